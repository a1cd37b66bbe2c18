"""Three forks answer the same question at once, and the original keeps the best. The model is scripted."""

import trio

import tether_actors as ta
from tether_actors import Message, Usage

SCRIPT = ["Tether: it holds.", "A place where conversations are kept safe.", "Never lose a word."]


async def attempt(session: ta.Session, text: str, answers: list[Message]) -> None:
    async with await session.fork() as fork:
        async with fork.turn() as turn:
            while await turn.needs_step():
                async with turn.step() as step:
                    usage = Usage(input_tokens=6, output_tokens=4)
                    await step.reply(Message.assistant(text), usage=usage, model="scripted")
        answers.append((await fork.snapshot()).answer())


async def main() -> None:
    async with ta.open_host() as host, await host.create() as session:
        await session.add(Message.user("Write a short slogan."))
        answers: list[Message] = []
        async with trio.open_nursery() as nursery:
            for text in SCRIPT:
                nursery.start_soon(attempt, session, text, answers)
        best = min(answers, key=lambda answer: len(answer.text))
        await session.add(best)
        spent = (await host.roll_up(session.id)).forks.usage.total_tokens
        print(f"Kept {best.text!r}. The {len(answers)} forks spent {spent} tokens.")


if __name__ == "__main__":
    trio.run(main)
