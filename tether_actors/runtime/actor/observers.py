"""One session's observers: a task for each, reading the log by cursor."""

import contextvars
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import trio

from tether_actors.errors import MissedEventsError
from tether_actors.log.fold.journal import Journal
from tether_actors.log.values.event import Event
from tether_actors.runtime.actor.life import Life
from tether_actors.runtime.actor.requests import Request
from tether_actors.runtime.actor.tasks import SessionTasks
from tether_actors.runtime.common.blobs import whole
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.common.reports import source_of

_LONG_BACKLOG = 1024


class Observer:
    __slots__ = ("cursor", "function", "handle", "idle", "keeps_alive", "scope", "subscribed")

    def __init__(self, function: Callable[[Any, Event], object], handle: object, cursor: int) -> None:
        self.function = function
        self.handle = handle
        self.cursor = cursor
        self.subscribed = True
        # The handle that subscribed it, which does not count as dropped while it lasts.
        self.keeps_alive: object = None
        self.idle: trio.Event | None = None
        self.scope = trio.CancelScope()

    @property
    def source(self) -> str:
        return source_of("observer", self.function)


@trio.lowlevel.disable_ki_protection
async def _deliver(function: Callable[[Any, Event], object], handle: object, event: Event) -> bool:
    """Gives whether the observer is an async one."""
    result = function(handle, event)
    if result is None or not inspect.isawaitable(result):
        return False
    await result
    return True


class Observers:
    """Trio runs woken tasks in any order, so answers are held back until every woken observer has run."""

    def __init__(self, context: Context, life: Life, journal: Journal, tasks: SessionTasks) -> None:
        self._context = context
        self._life = life
        self._journal = journal
        self._tasks = tasks
        self._offset = journal.fold.length
        self._running: list[Observer] = []
        self._waking = 0
        self._held: list[Request] = []
        self._moved: trio.Event | None = None

    def __len__(self) -> int:
        return sum(observer.subscribed for observer in self._running)

    @property
    def lag(self) -> int:
        """How many events the slowest observer has yet to finish with."""
        return max((self._offset - each.cursor for each in self._running if each.subscribed), default=0)

    def add(
        self,
        function: Callable[[Any, Event], object],
        handle: object,
        variables: contextvars.Context,
        subscriber: object,
    ) -> Observer:
        observer = Observer(function, handle, self._offset)
        observer.keeps_alive = subscriber
        self._running.append(observer)
        self._waking += 1
        self._tasks.start(variables, partial(self._run, observer), observer.source)
        return observer

    def remove(self, observer: Observer) -> None:
        """It is not called again; a call in progress may finish."""
        observer.subscribed, observer.keeps_alive = False, None
        self._wake(observer)
        self._announce_progress()

    def publish(self, offset: int) -> None:
        self._offset = offset
        for observer in self._running:
            self._wake(observer)

    def answer(self, request: Request) -> None:
        if self._waking:
            self._held.append(request)
        else:
            request.answer()

    async def settle(self) -> None:
        offset = self._offset
        while any(each.subscribed and each.cursor < offset for each in self._running):
            await self._progress()

    async def finish(self) -> None:
        """Wait until no observer has anything left to do."""
        while self.is_busy:
            await self._progress()

    @property
    def is_busy(self) -> bool:
        return any(observer.idle is None for observer in self._running)

    @property
    def is_waking(self) -> bool:
        """Whether any has been woken by a write, and has not had its turn to run."""
        return self._waking > 0

    def cancel(self) -> None:
        for observer in self._running:
            if observer.subscribed and observer.cursor < self._offset:
                self._report(observer, MissedEventsError(observer.cursor, self._offset))
            self.remove(observer)
            observer.scope.cancel()

    def _wake(self, observer: Observer) -> None:
        if observer.idle is not None:
            observer.idle.set()
            observer.idle = None
            self._waking += 1

    def _woke(self) -> None:
        # The callers run only once this task blocks, which is after it has called or entered the observer.
        self._waking -= 1
        if not self._waking:
            for request in self._held:
                request.answer()
            self._held.clear()

    async def _progress(self) -> None:
        if self._moved is None:
            self._moved = trio.Event()
        await self._moved.wait()

    def _announce_progress(self) -> None:
        if self._moved is not None:
            self._moved.set()
            self._moved = None

    def _report(self, observer: Observer, error: BaseException) -> None:
        self._context.reporter.report(self._life.id, observer.cursor, observer.source, error)

    @trio.lowlevel.enable_ki_protection
    async def _run(self, observer: Observer) -> None:
        frame = self._context.observing.enter(self._life)
        try:
            with observer.scope:
                self._woke()
                await self._observe(observer)
        finally:
            self._context.observing.leave(frame)
            self._running.remove(observer)
            self._announce_progress()

    async def _observe(self, observer: Observer) -> None:
        while observer.subscribed:
            if observer.cursor == self._offset:
                idle = observer.idle = trio.Event()
                self._announce_progress()
                try:
                    await idle.wait()
                finally:
                    if observer.idle is None:
                        self._woke()
                continue
            is_async = False
            try:
                event = self._journal.events[observer.cursor]
                if event._options.blobs:
                    event = await whole(self._context, self._life.id, event, self._journal.held)
                is_async = await _deliver(observer.function, observer.handle, event)
            except trio.Cancelled:
                raise
            except BaseException as error:
                self._context.blame(self._life.id, observer.cursor, observer.source, error)
            observer.cursor += 1
            if self._moved is not None:
                self._announce_progress()
            if is_async and self._offset - observer.cursor > _LONG_BACKLOG:
                await trio.lowlevel.checkpoint()
