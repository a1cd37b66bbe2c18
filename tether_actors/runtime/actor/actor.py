"""The task that owns one session's log: admit what is queued, write it at once, publish, answer."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

import trio

from tether_actors.errors import (
    OutcomeUnknownError,
    ReentrantAppendError,
    SessionLostError,
    StoreError,
    TetherError,
)
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.plans.spending import spent_since
from tether_actors.log.values.event import Draft, Event, Prepared, prepare_all
from tether_actors.log.values.pages import PAGE_BYTES, PAGE_RECORDS
from tether_actors.log.values.vocabulary import BUDGET_CHANGE
from tether_actors.runtime.actor.activity import Activity
from tether_actors.runtime.actor.alarm import Alarm
from tether_actors.runtime.actor.attachments import Attachments
from tether_actors.runtime.actor.delivery import Delivery
from tether_actors.runtime.actor.effects import mark_of, stage_consequences
from tether_actors.runtime.actor.life import Life, State
from tether_actors.runtime.actor.mailbox import Mailbox, StreamClock
from tether_actors.runtime.actor.observers import Observers
from tether_actors.runtime.actor.requests import (
    BOUND,
    OVER,
    QUEUED,
    UNAWAITED,
    Deliver,
    Plan,
    Read,
    Request,
    Run,
    Write,
)
from tether_actors.runtime.actor.tasks import SessionTasks
from tether_actors.runtime.actor.writer import REFUSALS, Writer
from tether_actors.runtime.common.blobs import hold_needed
from tether_actors.runtime.common.closed import HostClosedError
from tether_actors.runtime.common.context import Context
from tether_actors.stores.protocol import PostsWaitingError
from tether_actors.stores.values import NO_EFFECTS, Claim, Effects, Mark

T = TypeVar("T")


_AFTER_ALL_POSTS = Effects(seen_post=0, heeds_stop=True)


class Owner(Protocol):
    """What an actor needs of its host."""

    stream_clock: StreamClock

    def note_loss(self, actor: "Actor") -> None: ...

    def note_growth(self, actor: "Actor") -> None: ...


class Actor:
    __slots__ = (
        "_alarm",
        "_current",
        "_deciding",
        "_grown",
        "_is_budgeted",
        "_is_served",
        "_mark",
        "_may_have_posts",
        "_owner",
        "_records",
        "_refused",
        "_staged",
        "_unreadable_posts",
        "activity",
        "attachments",
        "context",
        "drained",
        "journal",
        "life",
        "mailbox",
        "observers",
        "offset",
        "tasks",
        "token",
        "writer",
    )

    def __init__(self, context: Context, life: Life, journal: Journal, claim: Claim, owner: Owner) -> None:
        self.context = context
        self.life = life
        self.journal = journal
        journal.is_stored = True
        if journal.held:
            journal.drop_spare_blobs()
        self.token = claim.token
        self.writer = Writer(context, life, claim)
        self.mailbox = Mailbox(context.settings.mailbox_size, owner.stream_clock)
        self.tasks = SessionTasks()
        self.activity = Activity()
        self.observers: Observers | None = None
        self.attachments: Attachments | None = None
        # The journal outlives the actor in the cache, and may grow there; this does not.
        self.offset = journal.fold.length
        # Set when the last request has been answered.
        self.drained = trio.Event()
        self._owner = owner
        # The store's mark, if that is known.
        self._mark: Mark | None = claim.mark
        self._is_served = claim.mark.is_served
        self._is_budgeted = claim.is_budgeted
        self._may_have_posts = claim.has_posts
        # The posts that wait for a catalog that can read them.
        self._unreadable_posts: tuple[int, ...] = ()
        self._alarm: Alarm | None = None
        # Since the owner last heard, with each event counted as enough bytes that 1,024 fill a page.
        self._grown = 0
        self._staged: list[Request] = []
        self._records: list[bytes] = []
        # Those of a write that the store refused, which are to be tried again.
        self._refused: deque[Request] | None = None
        self._current: Request | None = None
        self._deciding = False

    @property
    def is_budgeted(self) -> bool:
        return self._is_budgeted or BUDGET_CHANGE.name in self.journal.fold.latest

    @property
    def is_served(self) -> bool:
        """Whether a job has it open, and will let go by itself."""
        return self._is_served

    def note_other_use(self) -> None:
        """It stays open for something else than serving, which the store learns at the next delivery."""
        if self._is_served and not self.journal.fold.work.in_attempt:
            self._is_served = False
            self.context.announce(self.token)

    @property
    def has_unreadable_posts(self) -> bool:
        """They wait for the catalog to get their types."""
        return bool(self._unreadable_posts)

    def note_posts(self) -> None:
        self._may_have_posts = True

    @property
    def is_behind(self) -> bool:
        """Whether a delivery would have anything to do."""
        fold = self.journal.fold
        if self._may_have_posts or self.life.state is State.REPAIRING or self._mark != self._mark_now():
            return True
        is_stop_unfinished = fold.work.rest == "stopped" and any(
            call.state == "parked" for call in fold.pending
        )
        wake_at = fold.wake_at
        return is_stop_unfinished or (wake_at is not None and wake_at <= self.context.store.now())

    def _mark_now(self) -> Mark:
        fold = self.journal.staged_fold
        is_served = self._is_served or (fold.work.in_attempt and not self.journal.fold.work.in_attempt)
        is_busy = self.activity.is_busy or bool(self.life.unfinished)  # A scope's end may have been lost.
        return mark_of(fold, is_busy=is_busy, is_served=is_served)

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

    def attached(self) -> Attachments:
        if self.attachments is None:
            self.attachments = Attachments(self.context, self.life, self.tasks, lambda: self.offset)
        return self.attachments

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
    def _is_receiving(self) -> bool:
        return bool(self.mailbox.requests.statistics().tasks_waiting_receive)

    @property
    def is_idle(self) -> bool:
        return self.mailbox.lingering is None and self._is_receiving

    @property
    def is_settled(self) -> bool:
        """Whether the stored log has all that was asked for, but for the ends of scopes that are riding."""
        lingering, service = self.mailbox.lingering, self.activity.service
        if lingering is not None and (service is None or lingering.run is not service.riders):
            return False
        return self._is_receiving and self.life.loss is None and not self.journal.is_stale

    def let_ride(self, boundary: Prepared) -> Request | None:
        """Hold the end of a served step or turn for the next commit, and give the request that has it.

        Nobody relies on it: if it is lost, so is the attempt, whose repair writes it. None if it cannot wait.
        """
        service = self.activity.service
        if service is None or not self.is_settled or self.journal.fold.work.is_stopping:
            return None
        request = Write(service.riders, [boundary])
        request.progress = BOUND
        return self.mailbox.lingering if self.mailbox.linger(request) else None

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
                self._set_alarm(self.journal.fold.wake_at)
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
                    if type(request) is Deliver:
                        await self._serve_delivery(request)
                    elif not self._serve(request):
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
        joins_tail = type(request) is Write or (type(request) is Plan and request.joins_tail)
        if staged and (not joins_tail or self.journal.is_stale):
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
        request.result = journal.as_appended(events) if journal.held else events
        for event in events:
            self._records.append(event._record)
        return bool(events)

    async def _flush(self) -> None:
        error = await self._commit(self._guarded(against_any_post=True))
        if not isinstance(error, REFUSALS):
            self._answer_staged(error)
            return
        self._refused, self._staged = deque(self._staged), []
        if isinstance(error, PostsWaitingError):
            self.note_posts()
        while self._refused:
            await self._serve_alone(self._refused)
        self._refused = None

    async def _serve_alone(self, refused: deque[Request]) -> None:
        """Try the first again, after the posts. Only a Stop turns it back now, so no flood starves it."""
        error = await self._deliver(Deliver(fetch=False)) if self._may_have_posts else None
        request = refused.popleft()
        if error is not None:
            self._answer(request, StoreError(f"session {self.life.id}: nothing was stored: {error}"))
            return
        self._serve(request)
        if self._staged:
            error = await self._commit(self._guarded(against_any_post=False))
            if isinstance(error, PostsWaitingError):
                self.note_posts()
                refused.appendleft(self._staged.pop())
            self._answer_staged(error)

    def _guarded(self, *, against_any_post: bool) -> Effects:
        """A write that moves the run must not pass what the store has acknowledged to others before it."""
        before, after = self.journal.fold, self.journal.staged_fold
        if (
            after.work is before.work
            and after.position is before.position
            and after.pending is before.pending
        ):
            return NO_EFFECTS
        children = [child for request in self._staged if type(request) is Plan for child in request.children]
        if against_any_post and not (children or self._unreadable_posts):
            return _AFTER_ALL_POSTS
        if against_any_post:
            return Effects(
                seen_post=max(self._unreadable_posts, default=0), heeds_stop=True, children=children
            )
        return Effects(heeds_stop=True, children=children)

    async def _serve_delivery(self, request: Deliver) -> None:
        self._current = request
        if self._staged:
            await self._flush()
        if request.progress is not OVER:
            request.progress = BOUND
            self._answer(request, await self._deliver(request))
        self._current = None

    async def _deliver(self, request: Deliver) -> Exception | None:
        context, journal = self.context, self.journal
        if self.life.loss is not None:
            return SessionLostError(str(self.life.loss))
        fetch, self._may_have_posts = request.fetch or self._may_have_posts, False
        delivery = Delivery(journal, self.activity, context.store.now())
        try:
            posts = await context.ask(context.store.posts, self.token) if fetch else []
            self._deciding = True
            delivery.stage(posts, must_repair=request.repair or self.life.state is State.REPAIRING)
            request.result = request.then is not None and delivery.plan(request.then)
        except Exception as error:
            journal.discard()
            self._may_have_posts |= fetch
            return error
        finally:
            self._deciding = False
        self._records = journal.staged_records()
        failure = None
        if self._records or delivery.taken or self._mark != self._mark_now():
            failure = await self._commit(Effects(taken=delivery.taken))
        if failure is not None:
            self._may_have_posts |= fetch
            self._answer_staged(failure)
            return failure
        self.life.repaired()
        for id, refusal in delivery.refusals.items():
            if id in delivery.taken or id not in self._unreadable_posts:
                context.reporter.report(self.life.id, None, "post", refusal)
        if fetch:
            self._unreadable_posts = tuple(delivery.refusals.keys() - delivery.taken)
        return None

    def _with_all_effects(self, effects: Effects) -> Effects:
        letters = stage_consequences(self.journal)
        if self.journal.staged_fold.length - self.offset > len(self._records):
            self._records = self.journal.staged_records()
        mark = self._mark_now()
        if mark == self._mark and not letters:
            return effects
        return effects._replace(mark=None if mark == self._mark else mark, letters=letters)

    async def _commit(self, effects: Effects) -> Exception | None:
        """Write the staged tail, and publish or discard it."""
        has_blobs = bool(self.journal.staged_fold.blobs)
        if has_blobs:
            try:
                await hold_needed(self.context, self.journal)
            except Exception as failure:
                self._records = []
                self.journal.discard()
                return failure
        if effects is not NO_EFFECTS:
            effects = self._with_all_effects(effects)
        if self.is_budgeted:
            effects = effects._replace(spent=spent_since(self.journal.staged_snapshot(), self.offset))
        if self.journal.unsaved:
            effects = effects._replace(blobs=self.journal.unsaved)
        records, self._records = self._records, []
        error = await self.writer.write(self.offset, records, effects)
        if error is not None:
            self.journal.discard()
            if effects.mark is not None and not isinstance(error, REFUSALS):
                self._mark = None
            return error
        self.journal.commit()
        if has_blobs:
            self.journal.drop_spare_blobs()
        self.offset = self.journal.fold.length
        if self.observers is not None:
            self.observers.publish(self.offset)
        self.context.changes.notify(self.token)
        if effects is not NO_EFFECTS:
            self._note_effects(effects)
        if self.context.store.is_durable:
            self._note_growth(records)
        return None

    def _note_effects(self, effects: Effects) -> None:
        mark, service = effects.mark, self.activity.service
        if mark is not None:
            self._mark = mark
            self._is_served = self._is_served or (self.journal.fold.work.in_attempt and mark.is_served)
            self._set_alarm(mark.wake_at)
            if service is not None and mark.is_stopping:
                service.interrupt()
        if effects.letters or effects.children:
            self.context.announce(None)
        elif mark is not None and mark.status == "due" and not self._is_served:
            self.context.announce(self.token)

    def _set_alarm(self, at: int | None) -> None:
        if self._alarm is not None and self._alarm.at != at:
            self._alarm.cancel()
            self._alarm = None
        if self._alarm is None and at is not None:
            self._alarm = Alarm(self.context, self.token, at)

    def _note_growth(self, records: list[bytes]) -> None:
        self._grown += max(sum(map(len, records)), len(records) * (PAGE_BYTES // PAGE_RECORDS))
        if self._grown > PAGE_BYTES // 2:
            self._grown = 0
            self._owner.note_growth(self)

    def _answer_staged(self, error: BaseException | None) -> None:
        staged, self._staged = self._staged, []
        for request in staged:
            self._answer(request, error)
        if self.life.loss is not None:
            self._owner.note_loss(self)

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
        if self.journal.staged_fold is not self.journal.fold:
            self.life.lose("the host closed during a write")
            unknown = OutcomeUnknownError(f"the host closed during a write to session {self.life.id}")
            for request in self._staged:
                self._answer(request, unknown)
        self.mailbox.close()
        self._set_alarm(None)
        left = list(self._refused or ())
        if self._current is not None:
            left.append(self._current)
        with contextlib.suppress(trio.EndOfChannel):
            while True:
                left.append(self.mailbox.requests.receive_nowait())
        for request in left:
            if request.progress is not OVER:
                self._answer(request, HostClosedError("the host closed before the request was served"))
        self.drained.set()
        self.context.changes.notify(self.token)
