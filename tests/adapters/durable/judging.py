"""Holding a durable agent to what its framework does by itself."""

import asyncio
import collections
import contextlib
import contextvars
import dataclasses
import functools

from tether_actors import Message, aio, events
from tether_actors.stores import MemoryStore
from tether_actors.testing import crash_everywhere

GO = Message.user("Go")


@dataclasses.dataclass
class Seen:
    requests: list = dataclasses.field(default_factory=list)
    effects: list = dataclasses.field(default_factory=list)
    # How many calls a worker found started, and without a result.
    cut_short: int = 0


seen = contextvars.ContextVar("seen")


def did(effect):
    seen.get().effects.append(effect)


def watch():
    seen.set(Seen())
    return seen.get()


def on_asyncio(test):
    @functools.wraps(test)
    def running(**fixtures):
        asyncio.run(test(**fixtures))

    return running


def count(snapshot, type):
    return sum(event.is_a(type) for event in snapshot.events)


def codes(snapshot):
    return [e.read(events.TOOL_RESULT).code for e in snapshot.events if e.is_a(events.TOOL_RESULT)]


async def approve(host, call):
    await (host.approve(call.key) if call.waits_for == "approval" else host.answer(call.key, "from outside"))


async def crashes(agent):
    """Each ending, with what the models and tools saw on the way to it."""
    by_root, roots = collections.defaultdict(Seen), {}

    async def watched(session):
        root = roots[session.id] = roots.get(session.header.parent_id, session.id)
        seen.set(by_root[root])
        seen.get().cut_short += sum(
            call.state == "started" for call in (await session.snapshot()).pending_calls
        )
        await agent(session)

    endings = await crash_everywhere(watched, GO, decide=approve)
    assert len(endings) > 5
    return [(ending, by_root[ending.header.id]) for ending in endings]


async def judge(agent, plain, output, *, may_repeat=()):
    """`plain` is what a run without us saw. Tools are resumable, so one that was cut short runs again."""
    outcomes = await crashes(agent)
    _, undisturbed = outcomes[-1]
    assert undisturbed.requests == plain.requests
    assert sorted(undisturbed.effects) == sorted(plain.effects)
    for ending, saw in outcomes:
        assert ending.answer().text == output
        # The one request whose reply the crash lost is made again.
        once = [each for at, each in enumerate(saw.requests) if saw.requests[at - 1 : at] != [each]]
        assert once == plain.requests
        assert len(saw.requests) <= len(plain.requests) + 1
        assert ending.stats.usage == outcomes[-1][0].stats.usage
        assert set(saw.effects) == set(plain.effects)
        repeated = collections.Counter(saw.effects) - collections.Counter(plain.effects)
        assert len([each for each in repeated.elements() if each not in may_repeat]) <= saw.cut_short
    return outcomes[-1][0]


@contextlib.asynccontextmanager
async def serving(agent, store=None, **options):
    saw = watch()

    async def watched(session):
        seen.set(saw)
        await agent(session)

    async with aio.open_host(store or MemoryStore()) as host, host.serve(watched, **options):
        yield host, saw


async def say(host, *messages):
    await host.enqueue("chat", *[Message.user(each) for each in messages], create=True)
    return await host.wait("chat")


async def judge_leaving(agent_with):
    """`agent_with(tool)` calls that resumable tool once, and then says "Done."."""
    store, started = MemoryStore(), asyncio.Event()

    async def hang():
        started.set()
        await asyncio.Event().wait()

    async def finish():
        return "Finished."

    async with serving(agent_with(hang), store) as (host, _):
        await host.enqueue("chat", GO, create=True)
        await started.wait()
    async with serving(agent_with(finish), store) as (host, saw):
        ending = await host.wait("chat")
    assert [message.text for message in ending.messages()] == ["Go", "", "Finished.", "Done."]
    assert len(saw.requests) == 1
