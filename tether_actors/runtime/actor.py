"""The task that owns one session's log: admit what is queued, write it at once, publish, answer."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import trio

from tether_actors.errors import OutcomeUnknownError, ReentrantAppendError, SessionLostError, TetherError
from tether_actors.log.event import Draft, Event, Prepared, prepare_all
from tether_actors.log.journal import Journal
from tether_actors.log.snapshot import Snapshot
from tether_actors.runtime.closed import HostClosedError
from tether_actors.runtime.context import Context
from tether_actors.runtime.mailbox import Lane, Mailbox, Request
from tether_actors.runtime.observers import Observers
from tether_actors.runtime.turn_lock import TurnLock
from tether_actors.runtime.writer import Writer
from tether_actors.stores.protocol import Claim

T = TypeVar("T")


class Actor:
    __slots__ = (
        "_current",
        "_deciding",
        "_on_lost",
        "_records",
        "_staged",
        "context",
        "ended",
        "handles",
        "journal",
        "mailbox",
        "needs_repair",
        "observers",
        "offset",
        "open_scopes",
        "openings",
        "stopping",
        "token",
        "turn_lock",
        "writer",
    )

    def __init__(
        self, context: Context, journal: Journal, claim: Claim, on_lost: Callable[["Actor"], None]
    ) -> None:
        self.context = context
        self.journal = journal
        self.token = claim.token
        self.writer = Writer(context, journal.header.id, claim)
        self.mailbox = Mailbox(context.settings.mailbox_size)
        self.observers: Observers | None = None
        # The journal outlives the actor in the cache, and may grow there; this does not.
        self.offset = journal.fold.length
        self.handles = self.openings = 0
        self.needs_repair = self.stopping = False
        self.ended = trio.Event()
        # While any scope is here, the session is released as unclean, and its next opener repairs it.
        self.open_scopes: list[object] = []
        self.turn_lock: TurnLock | None = None
        self._on_lost = on_lost
        self._staged: list[Request] = []
        self._records: list[bytes] = []
        self._current: Request | None = None
        self._deciding = False

    def refuse_reentry(self) -> None:
        if self._deciding:
            raise ReentrantAppendError(
                f"a condition or validator cannot write to its own session, {self.journal.header.id}"
            )
        if self.observers is not None and self.context.observed_here() is self.observers:
            raise ReentrantAppendError(
                f"an observer cannot write to the session it observes, {self.journal.header.id}; use follow()"
            )

    async def read(self, look: Callable[[Journal], T]) -> T:
        answer: T = await self.mailbox.call(Request(Lane(), None, None, look))
        return answer

    def planned(
        self, lane: Lane, plan: Callable[[Snapshot], list[Draft[Any]]], then: list[Prepared] | None = None
    ) -> Request:
        """A request to write what `plan` makes of the log when its turn comes, and after that `then`."""
        limit = self.context.settings.max_event_bytes
        return Request(
            lane, [], None, lambda log: prepare_all(plan(log.snapshot()), None, limit) + (then or [])
        )

    @property
    def is_idle(self) -> bool:
        return bool(self.mailbox.requests.statistics().tasks_waiting_receive)

    @trio.lowlevel.enable_ki_protection
    async def drain(self) -> None:
        """Wait until all that is queued has been answered."""
        if not self.is_idle:
            with contextlib.suppress(TetherError):
                await self.read(id)

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        requests = self.mailbox.requests
        try:
            while True:
                request = await requests.receive()
                while True:
                    if not self._serve(request):
                        self._current = request
                        await self._flush()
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
        if request.answered:  # Withdrawn by its caller.
            return True
        staged, journal = self._staged, self.journal
        if staged and (request.decide is not None or journal.is_stale):
            return False
        if request.lane.failure is not None or self.writer.failure is not None:
            self._answer(request, request.lane.failure or SessionLostError(str(self.writer.failure)))
            return True
        # Taken before any user code runs, since that could cancel the caller.
        request.taken = self._deciding = True
        try:
            is_staged = self._admit(request)
        except BaseException as error:
            # The refusal may rest on events that are never stored.
            if staged and isinstance(error, Exception):
                request.taken = False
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
        journal, batch = self.journal, request.batch
        if batch is None:
            assert request.decide is not None
            request.result = request.decide(journal)
            return False
        if request.key is not None and (first := journal.repeated(request.key, batch)):
            request.result = first
            return first[0].seq >= self.offset
        if request.decide is not None and (batch := request.decide(journal)) is None:
            return False
        events: list[Event] = journal.stage(batch)
        request.result = events
        for event in events:
            self._records.append(event._record)
        return bool(events)

    async def _flush(self) -> None:
        error = await self.writer.write(self.offset, self._records)
        staged, self._staged, self._records = self._staged, [], []
        if error is None:
            self.journal.commit()
            self.offset = self.journal.fold.length
            if self.observers is not None:
                self.observers.publish(self.offset)
            self.context.changes.notify(self.token)
        else:
            self.journal.discard()
        for request in staged:
            self._answer(request, error)
        if self.writer.failure is not None:
            self._on_lost(self)

    def _answer(self, request: Request, error: BaseException | None) -> None:
        request.taken = True
        request.error = error
        if request.awaited:
            if self.observers is None:
                request.answer()
            else:
                self.observers.answer(request)
        elif error is not None and request.lane.failure is None:
            request.lane.failure = error
            self.context.reporter.report(self.journal.header.id, self.offset, "append_nowait", error)
            self.context.fail_exit(error)

    def _end(self) -> None:
        """Answer whoever is left. There is anyone only if `close_timeout` has cut the actor short."""
        if self._staged:
            self.writer.lose("the host closed during a write")
            unknown = OutcomeUnknownError(
                f"the host closed during a write to session {self.journal.header.id}"
            )
            for request in self._staged:
                self._answer(request, unknown)
        self.mailbox.close()
        left = [] if self._current is None else [self._current]
        with contextlib.suppress(trio.EndOfChannel):
            while True:
                left.append(self.mailbox.requests.receive_nowait())
        for request in left:
            if not request.answered:
                self._answer(request, HostClosedError("the host closed before the request was served"))
        self.stopping = True
        self.ended.set()
        self.context.changes.notify(self.token)
