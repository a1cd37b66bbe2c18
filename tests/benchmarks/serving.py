"""Running agents: how soon one starts, how many turns a host takes, and what waiting costs."""

import statistics
import sys
import time

import trio

import tether_actors as ta
from tests.benchmarks.measuring import clock
from tether_actors import Message
from tether_actors.stores import NewSession, SqliteStore

_SENDER = """
import random, sys, time, trio, tether_actors as ta

async def main(place, name, count):
    async with ta.open_host(place) as host:
        for _ in range(int(count)):
            await trio.sleep(0.06 + random.random() / 50)
            await host.enqueue(name, ta.Message.user(repr(time.monotonic())))

trio.run(main, *sys.argv[1:])
"""


async def _one_step(session):
    async with session.turn() as turn, turn.step() as step:
        await step.reply(Message.assistant("Done."))


async def _start_delay(place, count):
    async def agent(session):
        now = time.monotonic()
        delays.extend(now - float(message.text) for _, message in (await session.snapshot()).inbox)
        await _one_step(session)

    delays = []
    async with ta.open_host(place) as host, host.serve(agent):
        await (session := await host.create()).aclose()
        await trio.run_process([sys.executable, "-c", _SENDER, place, str(session.id), str(count)])
        await host.wait(session.id)
    return 1e3 * statistics.median(delays)


async def agent_start(job):
    figures = {"start sqlite": await _start_delay(job.new_file(), job.size(40))}
    return figures | (
        {"start postgres": await _start_delay(job.postgres, job.size(40))} if job.postgres else {}
    )


async def served_turns(job):
    """From the first `enqueue` until every session has answered and is closed."""

    async def agent(session):
        await _one_step(session)
        left.remove(session.id)
        if not left:
            done.set()

    done, left = trio.Event(), set()
    async with ta.open_host(job.new_file()) as host:
        for _ in range(count := job.size(1000)):
            async with await host.create() as session:
                left.add(session.id)
        start = clock()
        async with host.serve(agent), trio.open_nursery() as nursery:
            for id in list(left):
                nursery.start_soon(host.enqueue, id, Message.user("Go."))
            await done.wait()
        return {"served turns": count / (clock() - start)}


async def idle_serve(job):
    path = job.new_file()
    async with SqliteStore(path).connect(1, lambda *news: None) as store:
        for _ in range(job.size(100)):
            async with trio.open_nursery() as nursery:
                for _ in range(job.size(1000)):
                    nursery.start_soon(store.create, NewSession(ta.Header()), False)
    async with ta.open_host(path) as host, host.serve(_one_step):
        cpu, start = time.process_time(), clock()
        await trio.sleep(4 * job.scale)
        return {"idle serve": 100 * (time.process_time() - cpu) / (clock() - start)}


WORKLOADS = [agent_start, served_turns, idle_serve]
