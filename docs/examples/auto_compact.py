"""A follower that compacts a conversation when it grows long. The model and the summaries are scripted."""

import contextlib

import trio

import tether_actors as ta
from tether_actors import Message, events


async def summarise(messages: list[Message]) -> str:
    return f"A summary of everything up to: {messages[-1].text}"


async def keep_short(session: ta.Session, start: int) -> None:
    async with session.follow(start) as feed:
        async for event in feed:
            if event.is_a(events.TURN_END) and len(await session.messages()) > 6:
                # After a conflict, the end of the next turn brings another try.
                with contextlib.suppress(ta.CompactionConflictError):
                    await session.compact(summarise, keep=2)


async def main() -> None:
    async with ta.open_host() as host, await host.create() as session, trio.open_nursery() as nursery:
        nursery.start_soon(keep_short, session, (await session.snapshot()).next_offset)
        for number in range(1, 11):
            async with session.turn(Message.user(f"Question {number}")) as turn, turn.step() as step:
                await step.reply(Message.assistant(f"Answer {number}"))
            await trio.sleep(0.02)  # The user reads the answer.
        snapshot = await session.snapshot()
        nursery.cancel_scope.cancel()
        print(f"{len(snapshot.transcript())} messages were said. The model sees:")
        for message in snapshot.messages():
            print(f"  {message.role}: {message.text}")


if __name__ == "__main__":
    trio.run(main)
