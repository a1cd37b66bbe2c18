"""The workloads that have no peer. Each gives its figures by name."""

import gc
import socket
import statistics
import subprocess
import sys
import time
import timeit
import tracemalloc
from functools import partial

import trio

import tether_actors as ta
from tests.benchmarks import finding, long, serving
from tests.benchmarks.measuring import LongestStep, clock, conversation, seconds_each, text
from tether_actors import Message, events
from tether_actors.formats import anthropic, openai_chat, openai_responses
from tether_actors.telemetry import open_telemetry


async def _session_of(host, length, name=None):
    session, messages = await host.create(name=name), [Message(*said) for said in conversation(1000)]
    for start in range(0, length, 1000):
        await session.add(*messages[: length - start])
    return session


async def _append_seconds(session, job):
    return await seconds_each(lambda said: session.add(Message(*said)), conversation(job.size(4000)))


async def chunks(job):
    count = job.size(50_000)
    async with ta.open_host(job.new_file()) as host:
        session, piece = await host.create(), text()
        start = clock()
        for _ in range(count):
            chunk = events.Chunk(piece, turn=1, step=1)
            while True:
                try:
                    session.append_nowait(events.ASSISTANT_CHUNK, chunk)
                    break
                except trio.WouldBlock:
                    await trio.sleep(0.0005)
        assert (await session.snapshot()).next_offset == count
        return {"chunks": count / (clock() - start)}


async def growth(job):
    """The two sessions take turns in one process, so that both meet the same heap and the same noise."""
    async with ta.open_host() as host:
        long, times = await _session_of(host, job.size(1_000_000)), ([], [])

        async def step(session, said):
            await session.add(Message(*said))
            await session.snapshot()

        for _ in range(5):
            for session, taken in zip((await _session_of(host, job.size(1000)), long), times, strict=True):
                taken.append(await seconds_each(partial(step, session), conversation(job.size(500))))
    return {"growth": statistics.median(times[1]) / statistics.median(times[0])}


async def _bytes_each(step, count):
    gc.collect()
    tracemalloc.start()
    for _ in range(count):
        await step()
    gc.collect()
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return used / count


async def memory(job):
    async with ta.open_host() as host:
        held = []

        async def open_one():
            held.append(await host.create())
            await held[-1].add(Message.user(text()))

        async def add_two():
            await held[0].add(Message.user(text()), Message.assistant(text()))

        return {
            "session memory": await _bytes_each(open_one, job.size(2000)) / 1e3,
            "message memory": await _bytes_each(add_two, job.size(10_000)) / 2e3,
        }


async def observed(job):
    async with ta.open_host() as host:
        session, ratios = await _session_of(host, job.size(10_000)), []
        # Bound and not listening, so every connection is refused.
        with socket.socket() as dead:
            dead.bind(("127.0.0.1", 0))
            exporting = partial(
                open_telemetry, host, f"http://127.0.0.1:{dead.getsockname()[1]}", close_timeout=0
            )
            for _ in range(3):
                alone = await _append_seconds(session, job)
                with host.observe(lambda session, event: None):
                    watched = await _append_seconds(session, job)
                async with exporting():
                    ratios.append((watched / alone, await _append_seconds(session, job) / watched))

            def add():
                return session.add(Message.user(text()))

            plain = await _bytes_each(add, job.size(10_000))
            async with exporting():
                await _append_seconds(session, job)
                extra = await _bytes_each(add, job.size(10_000)) - plain
    observer, collector = map(statistics.median, zip(*ratios, strict=True))
    return {"observer": observer, "dead collector": collector, "dead collector memory": extra}


async def many_sessions(job):
    async with ta.open_host(job.new_file()) as host:
        sessions = []

        async def create(_):
            sessions.append(await host.create())

        creating = await seconds_each(create, range(job.size(10_000)), at_most=60) * len(sessions)
        messages, start = [Message.user(text()) for _ in sessions], clock()
        async with trio.open_nursery() as nursery:
            for session, message in zip(sessions, messages, strict=True):
                nursery.start_soon(session.add, message)
        appended = clock()
    return {"many: create": creating, "many: append": appended - start, "many: leave": clock() - appended}


async def stall(job):
    path, steps = job.new_file(), LongestStep()
    async with ta.open_host(path) as host:
        await _session_of(host, job.size(100_000), "long")
    del host
    gc.collect()
    async with ta.open_host(path) as host:
        trio.lowlevel.add_instrument(steps)
        gc.callbacks.append(steps.on_collection)
        start = clock()
        assert len(await (await host.open("long")).messages()) == job.size(100_000)
        seconds = {
            "long open": clock() - start,
            "stall": steps.longest,
            "stall: gc": steps.longest_collection,
        }
        gc.callbacks.remove(steps.on_collection)
    return {figure: 1e3 * value for figure, value in seconds.items()}


async def render(job):
    """A quarter each of user messages, replies with a call, results and plain replies."""
    log, figures = ta.Log.create(), {}
    for index in range(job.size(2500)):
        call = ta.ToolCall(f"call_{index}", "search", '{"query": "weather"}')
        log.add(Message.user(text()), Message.assistant(text(), call), Message.tool(call.id, text()))
        log.add(Message.assistant(text()))
    for format in (openai_chat, openai_responses, anthropic):
        seconds = timeit.repeat(
            partial(format.render, log.snapshot()), "gc.enable(); gc.collect()", number=1, globals={"gc": gc}
        )
        figures[f"render {format.__name__.rpartition('.')[2]}"] = 1e3 * statistics.median(seconds)
    return figures


_OWNER = """
import sys, time, trio, tether_actors as ta

async def main(url, name, count):
    async with ta.open_host(url) as host:
        session = await host.open(name)
        for _ in range(int(count)):
            await trio.sleep(0.01)
            await session.add(ta.Message.user(repr(time.monotonic())))
        await trio.sleep_forever()

trio.run(main, *sys.argv[1:])
"""


async def two_processes(job):
    """The delay runs from before the owner's append, so it includes the commit."""
    if not job.postgres:
        return {}
    # For five seconds after the server starts, a dead owner is taken for one that has yet to reconnect.
    await trio.sleep(job.size(5))
    count, name = job.size(100), text()[:40] + str(clock())
    async with ta.open_host(job.postgres) as host:
        await (await host.create(name=name)).aclose()
        with subprocess.Popen([sys.executable, "-c", _OWNER, job.postgres, name, str(count)]) as owner:
            try:
                async with host.follow(name) as feed:
                    delays = []
                    for _ in range(count):
                        sent = float((await anext(feed)).read(events.USER_MESSAGE).text)
                        delays.append(time.monotonic() - sent)
            finally:
                owner.kill()
            died = clock()
            await (await host.open(name, on_busy="wait")).add(Message.user("taken over"))
            return {"follower": 1e3 * statistics.median(delays), "failover": 1e3 * (clock() - died)}


WORKLOADS = [
    chunks,
    growth,
    memory,
    observed,
    many_sessions,
    stall,
    render,
    two_processes,
    *long.ALONE,
    *serving.WORKLOADS,
    *finding.WORKLOADS,
]
