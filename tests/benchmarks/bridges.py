"""Trio as asyncio's guest, against trio in a thread: python -m tests.benchmarks.bridges"""

import asyncio
import statistics
import tempfile
import threading
from functools import partial

import trio

import tether_actors as ta
from tests.benchmarks.measuring import Job, clock, text


async def appends_a_second(as_guest, place, callers):
    loop = asyncio.get_running_loop()
    to_asyncio = (lambda function, *values: function(*values)) if as_guest else loop.call_soon_threadsafe
    ready, ended = loop.create_future(), loop.create_future()

    async def serve():
        async with ta.open_host(place) as host, trio.open_nursery() as nursery:
            sessions = [await host.create() for _ in range(callers)]
            to_asyncio(ready.set_result, (trio.lowlevel.current_trio_token(), nursery, sessions))
            await trio.sleep_forever()

    if as_guest:
        trio.lowlevel.start_guest_run(
            serve,
            run_sync_soon_threadsafe=loop.call_soon_threadsafe,
            run_sync_soon_not_threadsafe=loop.call_soon,
            done_callback=ended.set_result,
            host_uses_signal_set_wakeup_fd=True,
        )
    else:
        threading.Thread(target=lambda: to_asyncio(ended.set_result, trio.run(serve))).start()
    token, nursery, sessions = await ready
    to_trio = to_asyncio if as_guest else token.run_sync_soon
    message, each = ta.Message.user(text()), 3000 // callers

    async def add(session, answer):
        to_asyncio(answer.set_result, await session.add(message))

    async def call(session):
        for _ in range(each):
            to_trio(nursery.start_soon, add, session, answer := loop.create_future())
            await answer

    start = clock()
    await asyncio.gather(*map(call, sessions))
    seconds = clock() - start
    to_trio(nursery.cancel_scope.cancel)
    await ended
    return each * callers / seconds


def compare(new_place, callers):
    def run(as_guest):
        return asyncio.run(appends_a_second(as_guest, new_place(), callers))

    return map(statistics.median, zip(*[(run(True), run(False)) for _ in range(5)], strict=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for store, new_place in {
            "memory": partial(str, ":memory:"),
            "SQLite": Job(folder, 1, None).new_file,
        }.items():
            for callers in (1, 100):
                guest, thread = compare(new_place, callers)
                print(f"{store}, {callers} at once: {guest:,.0f}/s as a guest, {thread:,.0f} in a thread")
