"""Running a conversation once for each of its commits, with a crash at that commit."""

import asyncio
import inspect
import itertools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeAlias, cast

import trio

import tether_actors as ta
from tether_actors import aio
from tether_actors.stores import Connection, MemoryStore
from tether_actors.stores.protocol import Notify

Served: TypeAlias = Callable[[ta.Session], Awaitable[object]]
Decide: TypeAlias = Callable[[ta.Host, ta.PendingCall], Awaitable[object]]

_NAME = "conversation"
_COMMITS = "write", "create", "post"


async def crash_everywhere(
    agent: Served,
    *messages: ta.Message,
    decide: Decide | None = None,
    after_crash: Served | None = None,
    catalog: ta.Catalog | None = None,
) -> list[ta.Snapshot]:
    """Serve these messages once for each commit: the worker dies as it makes that one, and another goes on.

    Gives the session as each run left it. The last run is the one that had no crash. It works on trio and on
    asyncio. `decide(host, call)` is awaited for each call that is parked; without it, a run ends there. The
    second worker serves `after_crash`, if that is given, as after a deploy.
    """
    open_host = ta.open_host if trio.lowlevel.in_trio_task() else aio.open_host
    endings = []
    for commits in itertools.count():
        store = MemoryStore()
        async with open_host(store, catalog=catalog) as host:
            await host.enqueue(_NAME, *messages, create=True)
        doomed = _DoomedStore(store, commits)
        async with doomed.until_the_crash(), open_host(doomed, catalog=catalog) as host:
            ending = await _serve(host, agent, decide)
        if not doomed.has_crashed:
            break
        async with open_host(store, catalog=catalog) as host:
            endings.append(await _serve(host, after_crash or agent, decide))
    return [*endings, ending]


async def _serve(host: ta.Host, agent: Served, decide: Decide | None) -> ta.Snapshot:
    async with host.serve(agent, drain=0):
        undecided = None
        while True:
            ending = await host.wait(_NAME)
            calls = await host.parked_calls(_NAME)
            state = ending.next_offset, [(call.key, call) for call in calls]
            if decide is None or not calls or state == undecided:
                return ending
            for call in calls:
                await decide(host, call)
            undecided = state


class _DoomedStore:
    """Takes so many commits. The next is lost, and from then on nothing reaches the store."""

    def __init__(self, store: MemoryStore, commits: int) -> None:
        self._store = store
        self._commits_left = commits
        self._interrupt: Callable[[], None] = lambda: None
        self.has_crashed = False

    @asynccontextmanager
    async def connect(self, host_id: int, notify: Notify) -> AsyncIterator[Connection]:
        async with self._store.connect(host_id, notify) as connection:
            yield cast(Connection, _Intercepted(connection, self._admit))

    def _admit(self, method: str) -> bool:
        if method in _COMMITS and not self.has_crashed:
            self._commits_left -= 1
            if self._commits_left < 0:
                self.has_crashed = True
                self._interrupt()
        if self.has_crashed and method in _COMMITS:
            raise ta.SessionLostError("the worker has crashed")
        return not (self.has_crashed and method == "release")

    @asynccontextmanager
    async def until_the_crash(self) -> AsyncIterator[None]:
        """The crash cancels the block. A dead worker says nothing, so what it raises or logs is dropped."""

        def is_alive(record: logging.LogRecord) -> bool:
            return not self.has_crashed

        logger = logging.getLogger("tether_actors")
        logger.addFilter(is_alive)
        try:
            if trio.lowlevel.in_trio_task():
                with trio.CancelScope() as scope:
                    self._interrupt = scope.cancel
                    yield
            else:
                async with asyncio.timeout(None) as timeout:
                    self._interrupt = lambda: timeout.reschedule(0)
                    yield
        except Exception:
            if not self.has_crashed:
                raise
        finally:
            logger.removeFilter(is_alive)


class _Intercepted:
    """A connection that asks before each call whether to make it."""

    def __init__(self, connection: Connection, admit: Callable[[str], bool]) -> None:
        self._connection = connection
        self._admit = admit

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._connection, name)

        async def call(*args: object, **kwargs: object) -> object:
            return await member(*args, **kwargs) if self._admit(name) else None

        return call if inspect.iscoroutinefunction(member) else member
