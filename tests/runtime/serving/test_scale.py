"""The work for one input or one child does not grow with the others. It is counted in lines, not timed."""

import contextlib
import os
import sys

import pytest

import tether_actors as ta
from tests.support import calling
from tether_actors import Message, events

ABOVE_THE_STORES = tuple(os.path.join(os.path.dirname(ta.__file__), part) for part in ("log", "runtime"))


@contextlib.contextmanager
def counting(counts):
    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(ABOVE_THE_STORES):
            return None
        counts[-1] += 1
        return trace

    counts.append(0)
    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(earlier)


async def test_an_enqueue_among_many(host):
    counts = []
    for waiting in (1, 1000):
        async with await host.create() as session:
            await session.append_many([ta.Draft(events.ENQUEUE, events.Enqueue())] * waiting)
            with counting(counts):
                for number in range(20):
                    await session.enqueue(Message.user("one more"), key=str(number))
    assert counts[1] < 1.2 * counts[0]


@pytest.mark.slow
async def test_a_child_among_many(host):
    async def delegate(session, call_id):
        async with session.tool(call_id) as tool:
            await tool.delegate(Message.user("hi"), name=f"{session.id} {call_id}")

    counts = []
    for siblings in (1, 300):
        async with await host.create() as session:
            ids = [f"c{number}" for number in range(siblings + 10)]
            await session.add(calling(*ids))
            for call_id in ids[:-10]:
                await delegate(session, call_id)
            with counting(counts):
                for call_id in ids[-10:]:
                    await delegate(session, call_id)
                    async with await host.open(f"{session.id} {call_id}") as child, child.turn():
                        await child.add(Message.assistant("ok"))
                await session.enqueue()
            assert len((await session.snapshot()).pending_calls) == siblings
    assert counts[1] < 1.2 * counts[0]
