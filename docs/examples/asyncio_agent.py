"""An agent loop on asyncio, with a time limit that cuts its second reply short. The model is scripted."""

import asyncio
import contextlib

from tether_actors import Message, aio


async def scripted_model(step: aio.Step, words: int) -> Message:
    for _ in range(words):
        await step.stream("la ")
        await asyncio.sleep(0.02)
    return Message.assistant("la " * words)


async def main() -> None:
    async with aio.open_host("agents.db") as host, await host.create() as session:
        for question, words in (("Sing a line.", 3), ("Sing an opera.", 10_000)):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1), session.turn(Message.user(question)) as turn:
                    while await turn.needs_step():
                        async with turn.step() as step:
                            await step.reply(await scripted_model(step, words))
        for message in await session.messages():
            print(f"{message.role}: {message.text[:40].strip()}")


if __name__ == "__main__":
    asyncio.run(main())
