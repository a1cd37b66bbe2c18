"""Long sessions: streamed, compacted and edited. The first two workloads also run on openai-agents."""

import gc
import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import trio

import tether_actors as ta
from tests.benchmarks.contenders import OpenAIAgents, Tether
from tests.benchmarks.measuring import LongestStep, clock, conversation
from tests.support import long_run
from tether_actors import Media, Message, ToolCall
from tether_actors.formats import anthropic


async def _written(contender, job, compact_every):
    """The file of the long run, which is written once for all rounds."""
    path = Path(job.folder).with_name(f"long-{contender.__name__}-{compact_every}.db")
    if not path.exists():
        async with contender(str(path)) as store:
            session = await store.create("main")
            if contender is Tether:
                await long_run.write(session, job.size(1000), compact_every)
            for question, call, result, deltas in (
                () if contender is Tether else long_run.turns(job.size(1000))
            ):
                await session.add_items(
                    [
                        {"role": "user", "content": question},
                        {
                            "type": "function_call",
                            "call_id": call.id,
                            "name": call.name,
                            "arguments": call.arguments,
                        },
                        {"type": "function_call_output", "call_id": call.id, "output": result},
                        {"role": "assistant", "content": "".join(deltas)},
                    ]
                )
    return str(path)


async def _cold_open(contender, path):
    times = []
    for _ in range(3):
        gc.collect()
        start = clock()
        async with contender(path) as store:
            assert await store.load("main")
            times.append(clock() - start)
    return 1e3 * statistics.median(times)


async def long_open(contender, job):
    if contender not in (Tether, OpenAIAgents):
        return {}
    path = await _written(contender, job, 50)
    return {"Long open": await _cold_open(contender, path), "Long file": os.path.getsize(path) / 1e6}


async def long_uncompacted(contender, job):
    if contender not in (Tether, OpenAIAgents):
        return {}
    return {"Long uncompacted": await _cold_open(contender, await _written(contender, job, 0))}


async def long_use(job):
    steps, path = LongestStep(), job.new_file()
    trio.lowlevel.add_instrument(steps)
    async with ta.open_host(path) as host:
        await long_run.write(await host.create(name="main"), job.size(1000))
    trio.lowlevel.remove_instrument(steps)
    async with ta.open_host(path) as host:
        gc.collect()
        tracemalloc.start()
        session = await host.open("main")
        memory = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        start = clock()
        await long_run.take_turn(session, *next(long_run.turns(1)))
        snapshot = await session.snapshot()
        assert anthropic.render(snapshot) and snapshot.stats.turns
        await (await session.fork(snapshot.next_offset - 10)).aclose()
        return {
            "long memory": memory / 1e6,
            "long first use": 1e3 * (clock() - start),
            "long stall": 1e3 * steps.longest,
        }


async def _shortened(session, count):
    for number in range(count // 3):
        call = ToolCall(f"c{number}", "look", "{}")
        *_, result = await session.add(
            Message.user("Look."), Message.assistant(call), Message.tool(call.id, "Long.")
        )
        await session.shorten(result.seq, "Short.")


async def _rewound(session, count):
    for number in range(count // 20):
        calls = [ToolCall(f"c{number}-{each}", "look", "{}") for each in range(10)]
        added = await session.add(
            *[m for c in calls for m in (Message.assistant(c), Message.tool(c.id, "Done."))]
        )
        await session.rewind(added[-4].seq)


async def _offloaded(session, count):
    for _ in range(count // 3):
        picture = Message.user(Media("image/png", data="aGk="))
        await session.add(Message.user("Look."), picture, Message.assistant("I see."))
        await session.offload_media(keep=1)


async def _fork_seconds(session):
    at, times = (await session.snapshot()).next_offset - 10, []
    for _ in range(5):
        start = clock()
        async with await session.fork(at):
            times.append(clock() - start)
    return statistics.median(times)


async def edited(job):
    """Writing is in memory and replaying uses no checkpoint, so that only the fold's growth is measured."""
    figures, forks = {}, []
    for fill in (_shortened, _rewound, _offloaded):
        writes, replays = [], []
        for count in (max(20, job.size(10_000)), max(60, job.size(30_000))):
            async with ta.open_host() as host, await host.create() as session:
                gc.collect()
                start = clock()
                await fill(session, count)
                writes.append(clock() - start)
                events = list((await session.snapshot()).events)
                gc.collect()
                start = clock()
                ta.Log.restore(session.header, events)
                replays.append(clock() - start)
        async with ta.open_host(job.new_file()) as host:
            forks.append(await _fork_seconds(await host.create(seed=events)))
        figures |= {
            f"write{fill.__name__}": writes[1] / writes[0],
            f"replay{fill.__name__}": replays[1] / replays[0],
        }
    async with ta.open_host(job.new_file()) as host, await host.create() as plain:
        await plain.add(*[Message(*said) for said in conversation(max(60, job.size(30_000)))])
        return figures | {"edited fork": max(forks) / await _fork_seconds(plain)}


def _bytes_written():
    return int(Path("/proc/self/io").read_text().split("wchar: ")[1].split()[0])


async def streams(job):
    """The CPU is that beyond the same tasks' when they only sleep."""

    async def tokens(send, offset):
        began = trio.current_time() + offset
        for number in range(count):
            await trio.sleep_until(began + number / 50)
            if send is not None:
                await send("word ")

    async def cost(senders):
        cpu, written = time.process_time(), _bytes_written()
        async with trio.open_nursery() as nursery:
            for index, send in enumerate(senders):
                nursery.start_soon(tokens, send, index / len(senders) / 50)
        return time.process_time() - cpu, _bytes_written() - written

    count, width = job.size(400), job.size(100)
    async with ta.open_host(job.new_file()) as host:
        steps = [
            await (await (await host.create()).turn().__aenter__()).step().__aenter__() for _ in range(width)
        ]
        idle, _ = await cost([None] * width)
        cpu, written = await cost([step.stream for step in steps])
    return {"stream bytes": written / count / width / 1e3, "stream cpu": 1e6 * (cpu - idle) / count / width}


_WRITER = """
import sys, trio, tether_actors as ta

async def main(path):
    async with ta.open_host(path) as host, await host.create() as session:
        print(flush=True)
        while True:
            await session.add(ta.Message.user("Hello"))
            await trio.sleep(0.005)

trio.run(main, sys.argv[1])
"""


async def idle_feeds(job):
    async def follow(id, task_status):
        async with host.follow(id) as feed:
            task_status.started()
            await anext(feed)

    path = job.new_file()
    async with ta.open_host(path) as host, trio.open_nursery() as nursery:
        for _ in range(job.size(1000)):
            async with await host.create() as session:
                await nursery.start(follow, session.id)
        with subprocess.Popen([sys.executable, "-c", _WRITER, path], stdout=subprocess.PIPE) as writer:
            try:
                writer.stdout.readline()
                await trio.sleep(1.5 * job.scale)
                cpu, start = time.process_time(), clock()
                await trio.sleep(4 * job.scale)
                share = (time.process_time() - cpu) / (clock() - start)
            finally:
                writer.kill()
        nursery.cancel_scope.cancel()
    return {"idle feeds": 100 * share}


COMPARED = [long_open, long_uncompacted]
ALONE = [long_use, edited, streams, idle_feeds]
