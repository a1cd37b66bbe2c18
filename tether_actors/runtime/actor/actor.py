"""The task that owns one session's log: admit what is queued, write it at once, publish, answer."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any, Literal, Protocol, TypeVar

import trio

from tether_actors.errors import OutcomeUnknownError, ReentrantAppendError, SessionLostError, TetherError
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.fold.state import Fold
from tether_actors.log.fold.work import NO_WORK
from tether_actors.log.values.event import Draft, Event, Prepared, prepare_all
from tether_actors.log.values.messages import CallPlace
from tether_actors.log.values.pages import PAGE_BYTES, PAGE_RECORDS
from tether_actors.runtime.actor.attachments import Attachments
from tether_actors.runtime.actor.life import Life
from tether_actors.runtime.actor.mailbox import Mailbox, StreamClock
from tether_actors.runtime.actor.observers import Observers
from tether_actors.runtime.actor.requests import (
    BOUND,
    OVER,
    QUEUED,
    UNAWAITED,
    Plan,
    Read,
    Request,
    Run,
    Write,
)
from tether_actors.runtime.actor.tasks import SessionTasks
from tether_actors.runtime.actor.turn_lock import TurnLock
from tether_actors.runtime.actor.writer import Writer
from tether_actors.runtime.common.closed import HostClosedError
from tether_actors.runtime.common.context import Context
from tether_actors.stores.values import Claim, Mark

T = TypeVar("T")

_IDLE = Mark()


def _mark_of(fold: Fold) -> Mark:
    if fold.work is NO_WORK and fold.position.turn is None and not fold.pending:
        return _IDLE
    return Mark(fold.status, sum([each.messages for each in fold.work.inbox]))


class Keeper(Protocol):
    """An actor's host."""

    stream_clock: StreamClock

    def note_loss(self, actor: "Actor") -> None: ...

    def note_growth(self, actor: "Actor") -> None: ...

    def note_work(self, actor: "Actor") -> None: ...


class Actor:
    __slots__ = (
        "_current",
        "_deciding",
        "_grown",
        "_keeper",
        "_mark",
        "_records",
        "_staged",
        "attachments",
        "context",
        "drained",
        "journal",
        "kept",
        "life",
        "mailbox",
        "observers",
        "offset",
        "running_calls",
        "service",
        "tasks",
        "token",
        "turn_lock",
        "writer",
    )

    def __init__(
        self, context: Context, life: Life, journal: Journal, claim: Claim, keeper: "Keeper"
    ) -> None:
        self.context = context
        self.life = life
        self.journal = journal
        self.token = claim.token
        self.writer = Writer(context, life, claim)
        self.mailbox = Mailbox(context.settings.mailbox_size, keeper.stream_clock)
        self.tasks = SessionTasks()
        self.observers: Observers | None = None
        # The journal outlives the actor in the cache, and may grow there; this does not.
        self.offset = journal.fold.length
        # Set when the last request has been answered.
        self.drained = trio.Event()
        self.turn_lock: TurnLock | None = None
        self.attachments: Attachments | None = None
        self.running_calls: set[CallPlace] = set()
        # Set while `host.serve` has the session. The agent's turns are then served, or are being suspended.
        self.service: Literal["calling", "suspending"] | None = None
        # The store's mark, if that is known. An import or an upgrade leaves every session marked idle.
        self._mark = _IDLE if _mark_of(journal.fold) == _IDLE else None
        self.kept: list[object] = []
        self._keeper = keeper
        # Since the keeper last heard, with each event counted as enough bytes that 1,024 fill a page.
        self._grown = 0
        self._staged: list[Request] = []
        self._records: list[bytes] = []
        self._current: Request | None = None
        self._deciding = False

    def refuse_reentry(self) -> None:
        if self._deciding:
            raise ReentrantAppendError(
                f"a condition or validator cannot write to its own session, {self.life.id}"
            )
        if self.observers is not None and self.context.observing.around() is self.life:
            raise ReentrantAppendError(
                f"an observer cannot write to the session it observes, {self.life.id}; use follow()"
            )

    def observed(self) -> Observers:
        if self.observers is None:
            self.observers = Observers(self.context, self.life, self.journal, self.tasks)
        return self.observers

    async def read(self, inspect: Callable[[Journal], T]) -> T:
        answer: T = await self.mailbox.call(Read(Run(), inspect))
        return answer

    def planned(
        self, run: Run, plan: Callable[[Snapshot], Iterable[Draft[Any]]], then: Iterable[Prepared] = ()
    ) -> Plan:
        """A request to write what `plan` makes of the log when its turn comes, and after that `then`."""
        limit = self.context.settings.max_event_bytes
        return Plan(run, lambda log: [*prepare_all(plan(log.snapshot()), None, limit), *then])

    @property
    def is_idle(self) -> bool:
        return self.mailbox.lingering is None and bool(
            self.mailbox.requests.statistics().tasks_waiting_receive
        )

    @trio.lowlevel.enable_ki_protection
    async def catch_up(self) -> None:
        """Wait until all that is queued has been answered."""
        if not self.is_idle:
            with contextlib.suppress(TetherError):
                await self.read(lambda journal: None)

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            self.tasks.open(nursery)
            try:
                await self._serve_all()
                while self.observers is not None and self.observers.is_waking:
                    await trio.lowlevel.checkpoint()
            finally:
                for companions in (self.observers, self.attachments):
                    if companions is not None:
                        companions.cancel()
            nursery.cancel_scope.cancel()
        self.tasks.ended.set()

    async def _serve_all(self) -> None:
        requests = self.mailbox.requests
        try:
            while True:
                request = await requests.receive()
                while True:
                    if not self._serve(request):
                        self._current = request
                        await self._flush()
                        await trio.lowlevel.checkpoint()  # A write need not have let anyone else run.
                        self._current = None
                        self._serve(request)
                    try:
                        request = requests.receive_nowait()
                    except (trio.WouldBlock, trio.EndOfChannel):
                        break
                del request
                if self._staged:
                    await self._flush()
        except trio.EndOfChannel:
            pass
        finally:
            self._end()

    def _serve(self, request: Request) -> bool:
        """Stage or answer a request. False means that it must first see what becomes of the staged tail."""
        progress, staged = request.progress, self._staged
        if progress is OVER:  # Withdrawn by its caller.
            return True
        if staged and (type(request) is not Write or self.journal.is_stale):
            return False
        if request.run.failure is not None or self.life.loss is not None:
            self._answer(request, request.run.failure or SessionLostError(str(self.life.loss)))
            return True
        if progress is QUEUED:  # Before any user code runs, since that could cancel the caller.
            request.progress = BOUND
        self._deciding = True
        try:
            is_staged = self._admit(request)
        except BaseException as error:
            # The refusal may rest on events that are never stored.
            if staged and isinstance(error, Exception):
                request.progress = progress
                return False
            self._answer(request, error)
            return True
        finally:
            self._deciding = False
        if is_staged:
            staged.append(request)
        else:
            self._answer(request, None)
        return True

    def _admit(self, request: Request) -> bool:
        """Sets the request's result, and gives whether that must wait for the next write."""
        journal = self.journal
        if isinstance(request, Write):
            batch = request.batch
        elif isinstance(request, Plan):
            batch = request.variables.run(request.decide, journal)
        else:
            assert isinstance(request, Read)
            request.result = request.inspect(journal)
            return False
        if request.key is not None and (first := journal.repeated(request.key, batch)):
            request.result = first
            return first[0].seq >= self.offset
        events: list[Event] = journal.stage(batch) if batch else []
        if type(request) is Plan and request.on_staged is not None:
            request.on_staged(journal)
        request.result = events
        for event in events:
            self._records.append(event._record)
        return bool(events)

    async def _flush(self) -> None:
        work, mark = self.journal.fold.work, _mark_of(self.journal._head)
        is_news = mark is not self._mark and mark != self._mark
        error = await self.writer.write(self.offset, self._records, mark if is_news else None)
        if self.context.store.is_durable:
            self._grown += max(
                sum(map(len, self._records)), len(self._records) * (PAGE_BYTES // PAGE_RECORDS)
            )
        staged, self._staged, self._records = self._staged, [], []
        if error is None:
            self.journal.commit()
            self.offset = self.journal.fold.length
            if self.observers is not None:
                self.observers.publish(self.offset)
            self.context.changes.notify(self.token)
            self._mark = mark
            if is_news or self.journal.fold.work is not work:
                self._keeper.note_work(self)
            if self._grown > PAGE_BYTES // 2:
                self._grown = 0
                self._keeper.note_growth(self)
        else:
            self.journal.discard()
        for request in staged:
            self._answer(request, error)
        if self.life.loss is not None:
            self._keeper.note_loss(self)

    def _answer(self, request: Request, error: BaseException | None) -> None:
        request.error = error
        if request.progress is UNAWAITED:
            if error is not None and request.run.failure is None:
                request.run.failure = error
                self.context.reporter.report(self.life.id, self.offset, "append_nowait", error)
                self.context.fail_exit(error)
        elif self.observers is None:
            request.answer()
        else:
            request.progress = BOUND
            self.observers.answer(request)

    def _end(self) -> None:
        """Answer whoever is left. There is anyone only if `close_timeout` has cut the actor short."""
        if self._staged:
            self.life.lose("the host closed during a write")
            unknown = OutcomeUnknownError(f"the host closed during a write to session {self.life.id}")
            for request in self._staged:
                self._answer(request, unknown)
        self.mailbox.close()
        left = [] if self._current is None else [self._current]
        with contextlib.suppress(trio.EndOfChannel):
            while True:
                left.append(self.mailbox.requests.receive_nowait())
        for request in left:
            if request.progress is not OVER:
                self._answer(request, HostClosedError("the host closed before the request was served"))
        self.drained.set()
        self.context.changes.notify(self.token)
