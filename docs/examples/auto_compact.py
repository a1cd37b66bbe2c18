"""Compacting a conversation when it grows long. The model and the summaries are scripted."""

import trio

import tether_actors as ta
from tether_actors import Message


async def summarise(messages: list[Message]) -> str:
    return f"A summary of everything up to: {messages[-1].text}"


async def agent(session: ta.Session) -> None:
    async with session.turn() as turn:
        while await turn.needs_step():
            if (await session.snapshot()).context_tokens > 40:
                await session.compact(summarise, keep=2)
            async with turn.step() as step:
                question = step.snapshot.messages()[-1].text
                await step.reply(Message.assistant(question.replace("Question", "Answer")))


async def main() -> None:
    async with ta.open_host() as host, host.serve(agent):
        for number in range(1, 11):
            await host.enqueue("chat", Message.user(f"Question {number}"), create=True)
            snapshot = await host.wait("chat")
    print(f"{len(snapshot.transcript())} messages were said. The model sees:")
    for message in snapshot.messages():
        print(f"  {message.role}: {message.text}")


if __name__ == "__main__":
    trio.run(main)
