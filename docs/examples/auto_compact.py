"""Compacting a conversation when it grows long. The model and the summaries are scripted."""

import trio

import tether_actors as ta
from tether_actors import Message


async def summarise(messages: list[Message]) -> str:
    return f"A summary of everything up to: {messages[-1].text}"


async def keep_short(session: ta.Session) -> None:
    async with session.follow((await session.snapshot()).next_offset) as feed:
        async for event in feed:
            if event.is_a(ta.events.TURN_END) and (await session.snapshot()).context_tokens > 40:
                await session.compact(summarise, keep=2)


async def main() -> None:
    async with ta.open_host() as host:
        host.attach(keep_short)
        for number in range(1, 11):
            session = await host.open("chat", create=True)
            async with session, session.turn(Message.user(f"Question {number}")) as turn, turn.step() as step:
                await step.reply(Message.assistant(f"Answer {number}"))
        snapshot = await host.read("chat")
    print(f"{len(snapshot.transcript())} messages were said. The model sees:")
    for message in snapshot.messages():
        print(f"  {message.role}: {message.text}")


if __name__ == "__main__":
    trio.run(main)
