"""What waiting costs, on both databases: python -m tests.benchmarks.waiting"""

import argparse
import gc
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime, timedelta

import trio

import tether_actors as ta
from tests.support.cluster import Cluster
from tether_actors import Message, ToolCall, events
from tether_actors.log.values.event import record_of
from tether_actors.stores import Mark, NewSession
from tether_actors.stores.places import store_at


def _peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _agent(calls_for, run_call):
    async def agent(session):
        async with session.turn() as turn:
            for call in turn.calls:
                await run_call(session, call)
            while await turn.needs_step():
                async with turn.step() as step:
                    reply = Message.assistant(*calls_for(step.snapshot) or ["Done."])
                    await step.reply(reply, usage=ta.Usage(1, 1))
                    for call in reply.tool_calls:
                        await run_call(step, call)

    return agent


async def fill(place, count):
    """Sessions that each have a timer for tomorrow, as `enqueue(at=)` leaves them."""
    at = int(1000 * time.time()) + 86_400_000
    timer = record_of(ta.Log.create().append(events.ENQUEUE, events.Enqueue((Message.user("Go."),), at=at)))
    async with store_at(place).connect(1, lambda *news: None) as store:
        for start in range(0, count, 1000):
            async with trio.open_nursery() as nursery:
                for _ in range(min(1000, count - start)):
                    nursery.start_soon(
                        store.create, NewSession(ta.Header(), [timer], mark=Mark(wake_at=at)), False
                    )


async def idle(place, seconds):
    async with ta.open_host(place) as host, host.serve(_agent(lambda _: [], None)):
        await trio.sleep(1)
        cpu = time.process_time()
        await trio.sleep(seconds)
        return {
            "% of a core": 100 * (time.process_time() - cpu) / seconds,
            "MB": _peak_megabytes(),
            "open sessions": host.statistics().open_sessions,
        }


async def lateness(place, count):
    def note(snapshot):
        late.append(1000 * (time.time() - float(snapshot.messages()[-1].text)))

    late = []
    async with ta.open_host(place) as host, host.serve(_agent(note, None)), ta.open_host(place) as web:
        for number in range(count):
            at = datetime.now(UTC) + timedelta(seconds=1 + number / 10 + random.random() / 20)
            await web.enqueue(f"t{number}", Message.user(str(at.timestamp())), create=True, at=at, key="k")
        for number in range(count):
            await web.wait(f"t{number}", key="k")
    return {"median ms": statistics.median(late), "least ms": min(late)}


async def approver(place, count):
    sent = []
    async with ta.open_host(place) as host:
        for number in range(count):
            await host.enqueue(f"a{number}", Message.user("Pay."), create=True)
            (call,) = (await host.wait(f"a{number}")).pending_calls
            await trio.sleep(0.05 + random.random() / 20)
            sent.append(time.monotonic())
            assert await host.approve(call.key)
            await host.wait(f"a{number}")
    return sent


async def approval(place, count):
    async def pay(scope, call):
        if not await scope.park(call):
            async with scope.tool(call) as tool:
                started.append(time.monotonic())
                await tool.result("Paid.")

    def calls(snapshot):
        return [ToolCall("c", "pay", "{}")] if len(snapshot.messages()) == 1 else []

    started = []
    async with ta.open_host(place) as host, host.serve(_agent(calls, pay)):
        sent = await trio.to_thread.run_sync(apart, approver, place, count)
    return {"median ms": 1000 * statistics.median(b - a for a, b in zip(sent, started, strict=True))}


async def children(place, count):
    async def delegate(scope, call):
        async with scope.tool(call, resumable=True) as tool:
            await tool.delegate(Message.user("Work."))

    def calls(snapshot):
        is_first = snapshot.header.parent_id is None and len(snapshot.messages()) == 1
        width = int(snapshot.messages()[0].text) if is_first else 0
        return [ToolCall(f"c{number}", "help", "{}") for number in range(width)]

    async def run(name, width):
        await host.enqueue(name, Message.user(str(width)), create=True)
        assert len((await host.wait(name)).messages()) == width + 3

    async with ta.open_host(place) as host, host.serve(_agent(calls, delegate)):
        await run("warm", 2)
        gc.collect()
        cpu, memory = time.process_time(), _peak_megabytes()
        await run("parent", count)
        return {
            "CPU ms each": 1000 * (time.process_time() - cpu) / count,
            "kB each": 1024 * (_peak_megabytes() - memory) / count,
        }


async def enqueueing(place, waiting):
    """On an open session, and through a host for one that is closed."""

    async def median_ms(enqueue):
        async with trio.open_nursery() as nursery:
            for _ in range(waiting):
                nursery.start_soon(enqueue, Message.user("Earlier."))
        times = []
        for _ in range(200):
            began = time.perf_counter()
            await enqueue(Message.user("Now."))
            times.append(1000 * (time.perf_counter() - began))
        return statistics.median(times)

    async with ta.open_host(place) as host:
        async with await host.create() as session:
            on_session = await median_ms(session.enqueue)
        return {
            "session ms": on_session,
            "host ms": await median_ms(lambda said: host.enqueue(session.id, said)),
        }


def apart(workload, place, size):
    """Each has a process of its own."""
    command = [sys.executable, "-m", "tests.benchmarks.waiting", "--one", workload.__name__, place, str(size)]
    return json.loads(subprocess.check_output(command))


def report(store, new_place, scale):
    def show(workload, place, size, label=""):
        figures = ", ".join(f"{value:.3g} {name}" for name, value in apart(workload, place, size).items())
        print(f"{store}, {workload.__name__} {label or size}: {figures}", flush=True)

    def scaled(count):
        return max(2, round(count * scale))

    for count in (0, scaled(100_000)):
        apart(fill, place := new_place(), count)
        show(idle, place, max(1, round(8 * scale)), f"with {count} timers")
    show(lateness, place, scaled(30))
    show(approval, place, scaled(30))
    for count in (100, 1000):
        show(children, new_place(), scaled(count))
    for count in (0, scaled(9000)):
        show(enqueueing, new_place(), count, f"with {count} waiting")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="below 1, only to see that it works")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        name, place, size = options.one
        print(json.dumps(trio.run(globals()[name], place, int(size))))
        return
    with tempfile.TemporaryDirectory() as folder, Cluster() as cluster:
        report("SQLite", lambda: f"{folder}/{uuid.uuid4().hex}.db", options.scale)
        report("PostgreSQL", lambda: f"{cluster.url}?schema=s{uuid.uuid4().hex}", options.scale)


if __name__ == "__main__":
    main()
