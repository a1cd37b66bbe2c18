"""Small things that many tests share."""

import functools
from contextlib import asynccontextmanager

import attrs
import trio
import trio.testing

import tether_actors as ta
from tether_actors import Message, ToolCall, events
from tether_actors.stores import MemoryStore


@attrs.frozen
class Note:
    text: str


NOTE = ta.EventType("test/note", Note)
ANY = ta.EventType("test/any", object)


def catalog(*more):
    return ta.Catalog([NOTE, ANY, *more])


def calling(*ids):
    return Message.assistant(*[ToolCall(id, "tool", "{}") for id in ids])


def users(*texts):
    return [Message.user(text) for text in texts]


def texts(messages):
    return [message.text for message in messages]


def types(events):
    return [event.type_name for event in events]


def results(snapshot):
    """Each tool result in the log, as its call's id and the code that the library gave it."""
    payloads = [event.read(events.TOOL_RESULT) for event in snapshot.events if event.is_a(events.TOOL_RESULT)]
    return [(payload.message.tool_result.call_id, payload.code) for payload in payloads]


def reports(host):
    found = []
    while True:
        try:
            found.append(host.errors.receive_nowait())
        except (trio.WouldBlock, trio.EndOfChannel):
            return found


async def outcome(call, *arguments, **options):
    try:
        return await call(*arguments, **options)
    except Exception as error:
        return error


async def at_once(*calls):
    """Start calls in order, each once the one before is waiting. Gives their results or errors."""
    found = [None] * len(calls)

    async def run(index, task_status):
        task_status.started()
        found[index] = await outcome(calls[index])

    async with trio.open_nursery() as nursery:
        for index in range(len(calls)):
            await nursery.start(run, index)
            await trio.testing.wait_all_tasks_blocked()
    return found


class Rigged:
    """A real store whose calls pass through `hooks[name](call)`, where `await call()` makes the real one."""

    def __init__(self, store=None, **hooks):
        self.store = store or MemoryStore()
        self.hooks = hooks
        self.calls = []

    def once(self, name, hook):
        async def first_only(call):
            del self.hooks[name]
            return await hook(call)

        self.hooks[name] = first_only

    @asynccontextmanager
    async def connect(self, host_id, notify):
        async with self.store.connect(host_id, notify) as connection:
            yield _RiggedConnection(self, connection)


class _RiggedConnection:
    def __init__(self, rig, connection):
        self._rig = rig
        self._connection = connection
        self.is_durable = connection.is_durable
        self.now = connection.now

    def __getattr__(self, name):
        return functools.partial(self._call, name)

    async def _call(self, name, *arguments):
        self._rig.calls.append((name, *arguments))
        hook = self._rig.hooks.get(name, lambda call: call())
        return await hook(lambda: getattr(self._connection, name)(*arguments))

    async def write(self, *arguments):
        """A store keeps a write's time itself, so a hook that hangs must end as a real store's wait does."""
        *_, seconds = arguments
        with trio.move_on_after(seconds):
            return await self._call("write", *arguments)
        raise ta.StoreError("the store did not answer in time")


async def slowly(call):
    await trio.sleep(1)
    return await call()


async def fail(call):
    await trio.sleep(1)
    raise OSError("the disk is on fire")


async def lose_the_answer(call):
    await call()
    raise OSError("the line went dead")


async def hang(call):
    await trio.sleep_forever()


async def crash_after(store, name, *drafts):
    """Leave a session as a killed host would: with its events stored, and its claim never released."""

    async def never(call):
        return None

    async with ta.open_host(Rigged(store, release=never), catalog=catalog()) as host:
        session = await host.open(name, create=True)
        await session.append_many(events.draft_of(d) if isinstance(d, Message) else d for d in drafts)
