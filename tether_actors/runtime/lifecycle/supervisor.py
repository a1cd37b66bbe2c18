"""Taking sessions through their lives: the I/O behind each transition of `Life`."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Literal, TypeAlias, TypeVar

import trio

from tether_actors.errors import (
    CorruptSessionError,
    SessionBusyError,
    SessionExistsError,
    SessionLostError,
    SessionNotFoundError,
    StoreError,
    TetherError,
)
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import LabelChanges, SessionId, SessionRef, id_and_name
from tether_actors.log.values.pages import PAGE_BYTES
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.actor.effects import mark_of
from tether_actors.runtime.actor.letters import stop_letter
from tether_actors.runtime.actor.life import Life, Reference, State
from tether_actors.runtime.actor.mailbox import StreamClock
from tether_actors.runtime.actor.requests import Deliver
from tether_actors.runtime.common.blobs import hold_needed
from tether_actors.runtime.common.closed import HostClosedError
from tether_actors.runtime.common.context import Context, Phase
from tether_actors.runtime.lifecycle.batch_claims import BatchClaims
from tether_actors.runtime.lifecycle.fairness import Fairness
from tether_actors.runtime.lifecycle.locks import SessionLocks
from tether_actors.runtime.lifecycle.stray_claims import StrayClaims
from tether_actors.runtime.reading.lengths import LengthWatcher
from tether_actors.runtime.reading.loading import LogCache, is_stored, with_pauses
from tether_actors.runtime.reading.upkeep import Upkeep
from tether_actors.stores.protocol import NotStoredError, PostsWaitingError, outgrown
from tether_actors.stores.values import Candidate, Claim, NewSession, Parent, SessionInfo

T = TypeVar("T")

OnBusy: TypeAlias = Literal["raise", "wait", "takeover"]
Opened: TypeAlias = tuple[Actor, Reference]
# Called with each session that is open or is opened. Gives the way to undo what it did there.
Companion: TypeAlias = Callable[[Actor], Callable[[], None]]

# How long leaving the host waits for checkpoints and pages. The next opener does what is left.
_UPKEEP_SECONDS = 5
_HISTORY_LOST = "the store no longer has its latest events"


class Supervisor:
    def __init__(self, context: Context, cache: LogCache, locks: SessionLocks) -> None:
        self._context = context
        self._cache = cache
        self._locks = locks
        # The actor that holds each claim. `_running` also has those that lost theirs and still have handles.
        self._owners: dict[int, Actor] = {}
        self._by_id: dict[SessionId, Actor] = {}
        self._running: dict[Actor, dict[Companion, Callable[[], None]]] = {}
        self._companions: list[Companion] = []
        self._strays = StrayClaims(context, locks, self._is_accounted_for)
        self._batches = BatchClaims(context, locks, self._strays)
        self._fairness = Fairness(context)
        self._upkeep = Upkeep(context)
        self._length_watcher = LengthWatcher(context)
        self.stream_clock = StreamClock(context)

    def _is_accounted_for(self, id: SessionId) -> bool:
        return id in self._by_id or self._batches.has(id)

    def actor_of(self, token: int) -> Actor | None:
        return self._owners.get(token)

    def actors(self) -> list[Actor]:
        return list(self._running)

    @property
    def has_actors(self) -> bool:
        return bool(self._owners)

    def notify(self, token: int | None, only_records: bool) -> None:
        """The store says that another host has changed a session."""
        if self._context.phase is Phase.CLOSED or not self._context.is_connected:
            return
        self._length_watcher.notify(token)
        if not only_records or token in self._owners:
            self._context.announce(token)
        if token in self._owners and self._context.is_open:
            self._context.start_soon(self._check_history, self._owners[token])

    def accompany(self, companion: Companion) -> Callable[[], None]:
        """Gives the way to stop."""
        self._companions.append(companion)
        for actor, undoings in self._running.items():
            if actor.life.is_serving:
                undoings[companion] = companion(actor)

        def stop() -> None:
            self._companions.remove(companion)
            for undoings in self._running.values():
                undoings.pop(companion, lambda: None)()

        return stop

    async def find(self, ref: SessionRef, *, even_damaged: bool = False) -> SessionInfo:
        return _found(ref, await self._find(ref), even_damaged)

    async def _find(self, ref: SessionRef) -> SessionInfo | None:
        await trio.lowlevel.checkpoint_if_cancelled()
        return await self._context.ask(self._context.store.find, *id_and_name(ref))

    async def inspect(
        self, info: SessionInfo, stop: int, inspect: Callable[[Journal], T], *, with_media: bool = True
    ) -> T:
        """Apply a function to a log of at least `stop` events, claiming nothing."""
        async with self._locks[info.id]:
            if (actor := await self._owner(info)) is not None:
                with contextlib.suppress(SessionLostError):  # A write that is queued may find that out.
                    return await actor.read(inspect)
            journal = await self._cache.load(info, stop)
            if with_media and journal.fold.blobs:
                await hold_needed(self._context, journal)
                journal.drop_spare_blobs()
            self._cache.keep(info.token, journal)
            return inspect(journal)

    async def read_at(self, info: SessionInfo, offset: int) -> Snapshot:
        prefix = await self.inspect(
            info, offset, lambda journal: journal.branch(info.header, offset), with_media=False
        )
        await with_pauses(prefix.replay())
        await hold_needed(self._context, prefix)
        return prefix.snapshot()

    async def open(
        self,
        ref: SessionRef,
        new: Header | None,
        repair: bool,
        on_busy: OnBusy,
        labels: LabelChanges | None = None,
    ) -> Opened:
        """`new` is the header to create the session with, if there is none."""
        knocked_at = trio.current_time()
        while True:
            info = await self._find(ref)
            if info is None and new is not None:
                with contextlib.suppress(SessionExistsError):
                    return await self.create(Journal(new, self._context.catalog), None, labels)
                continue
            info = _found(ref, info)
            if on_busy != "takeover":
                await self._fairness.give_way(info, self._owners)
            try:
                return await self._open(info, repair, on_busy == "takeover")
            except SessionBusyError:
                if on_busy != "wait":
                    raise
            except SessionNotFoundError:
                if new is None:
                    raise
            knocked_at = await self._fairness.wait(info.token, knocked_at)

    async def create(
        self, journal: Journal, parent: Parent | None, labels: LabelChanges | None = None
    ) -> Opened:
        context, header, life = self._context, journal.header, Life(journal.header.id)
        shared = parent.shared if parent else 0
        records = list(map(journal.events.record, range(shared, journal.snapshot().next_offset)))
        await hold_needed(context, journal)
        async with self._locks[header.id]:
            if parent is not None and shared and not await is_stored(context, parent.token, journal, shared):
                await self.find(header.parent_id or header.id)
                raise outgrown()
            announcements = context.announcements
            new = NewSession(header, records, parent, labels, mark_of(journal.fold), blobs=journal.unsaved)
            try:
                claim = await self._claim(life, journal.fold.length, context.store.create, new, True)
            except PostsWaitingError:  # Its parent has been stopped, and the Stop covers this child too.
                life, stop = Life(header.id), stop_letter(header.id, header.parent_id or header.id)
                new = new._replace(letters=[stop])
                claim = await self._claim(life, journal.fold.length, context.store.create, new, True)
            actor = self._start(life, journal, claim, must_repair=False)
            if claim.has_posts or claim.mark.has_work or context.announcements != announcements:
                context.announce(actor.token)
            return actor, life.hold(trio.current_time(), trio.lowlevel.current_task())

    async def claim_due(self, candidates: Sequence[Candidate], limit: int) -> list[SessionInfo]:
        """Each that it gives must go to `open_to_serve` or `give_back`."""
        return await self._batches.claim(candidates, limit)

    async def open_to_serve(self, info: SessionInfo) -> Opened:
        """Any repair and the posts are left for the caller's first delivery."""
        async with self._locks[info.id]:
            return await self._join(_found(info.id, info), repair=True, takeover=False)

    async def give_back(self, info: SessionInfo) -> None:
        """Release a claim from `claim_due`, unless it has been used."""
        claim = self._batches.take(info.token)
        if claim is not None:
            with contextlib.suppress(StoreError):
                await self._release(Life(info.id), claim, claim.next_offset if claim.was_clean else None)

    async def _open(self, info: SessionInfo, repair: bool, takeover: bool) -> Opened:
        opened = None
        try:
            async with self._locks[info.id]:
                opened = actor, _ = await self._join(info, repair, takeover)
                if not repair:  # It may have been left to us by an opener that has since been cancelled.
                    actor.life.repaired()
                if actor.life.holds == 1:
                    actor.note_other_use()
                if actor.is_behind:
                    await actor.mailbox.call(Deliver(fetch=False))
                return opened
        except BaseException:
            if opened is not None:
                await self.wait_closed(self.let_go(*opened))
            raise

    async def _join(self, info: SessionInfo, repair: bool, takeover: bool) -> Opened:
        announcements = self._context.announcements
        actor = await self._owner(info)
        if actor is None:
            actor = await self._claim_and_load(info, repair, takeover)
            if self._context.announcements != announcements:  # One may have come before the actor was there.
                self._context.announce(actor.token)
        reference = actor.life.hold(trio.current_time(), trio.lowlevel.current_task())
        if actor.attachments is not None:
            actor.attachments.resume()
        return actor, reference

    async def _claim_and_load(self, info: SessionInfo, repair: bool, takeover: bool) -> Actor:
        life, known_clean_at = Life(info.id), self._strays.clean_at(info.id)
        await self._batches.settle(info.token)
        claim = self._batches.take(info.token)
        if claim is None:
            clean_at = info.next_offset if info.owner is None else known_clean_at
            claim = await self._claim(life, clean_at, self._context.store.claim, info.token, takeover)
        else:
            life.claimed()
        was_clean = claim.was_clean or claim.next_offset == known_clean_at
        try:
            journal = await self._cache.load(info, claim.next_offset, claim.last_record)
            await hold_needed(self._context, journal)
        except BaseException:
            with contextlib.suppress(StoreError), trio.CancelScope(shield=True):
                await self._release(life, claim, claim.next_offset if was_clean else None)
            life.end()
            raise
        return self._start(life, journal, claim, must_repair=repair and not was_clean)

    async def _claim(
        self, life: Life, clean_at: int | None, call: Callable[..., Awaitable[Claim]], *arguments: object
    ) -> Claim:
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            claim = await self._context.ask(call, *arguments, shield=True)
        except BaseException as error:
            if isinstance(error, StoreError | KeyboardInterrupt) and not isinstance(error, NotStoredError):
                self._strays.suspect(life.id, clean_at, may_land_later=True)
            life.end()
            raise
        life.claimed()
        return claim

    def _start(self, life: Life, journal: Journal, claim: Claim, *, must_repair: bool) -> Actor:
        if self._context.phase is Phase.CLOSED:
            self._strays.suspect(life.id, None if must_repair else claim.next_offset)
            life.end()
            raise HostClosedError("the host was closed during the call")
        if claim.token in self._owners:  # The store has lost that session, and has given its token again.
            self._lose(self._owners[claim.token], _HISTORY_LOST)
        if life.id in self._by_id:
            self._lose(self._by_id[life.id], "it has been deleted, and created again")
        life.loaded(must_repair=must_repair)
        actor = self._owners[claim.token] = Actor(self._context, life, journal, claim, self)
        self._by_id[life.id] = actor
        self._fairness.note_claim(claim.token)
        self._context.start_soon(actor.run)
        if journal.events.unpacked_weight(journal.header.inherited_event_count) > 2 * PAGE_BYTES:
            self.note_growth(actor)
        self._running[actor] = {companion: companion(actor) for companion in self._companions}
        return actor

    async def _owner(self, info: SessionInfo) -> Actor | None:
        """The session's actor, unless the store no longer agrees with it. Call it with the session's lock."""
        context, actor = self._context, self._owners.get(info.token)
        if actor is None:
            return None
        offset = actor.offset
        now: SessionInfo | None = info
        if (info.id, info.owner) != (actor.life.id, context.host_id) or info.next_offset < offset:
            # `info` may only be older than the actor's last write.
            now = await context.ask(context.store.find, actor.life.id, None)
        if now is None or now.token != actor.token or now.next_offset < offset:
            self._lose(actor, _HISTORY_LOST)
        elif now.owner != context.host_id:
            self._lose(actor, "another host has claimed it")
        return actor if actor.life.loss is None and actor.life.id == info.id else None

    @trio.lowlevel.enable_ki_protection
    async def _check_history(self, actor: Actor) -> None:
        with contextlib.suppress(TetherError), self._context.operation():
            if not await is_stored(self._context, actor.token, actor.journal, actor.offset):
                self._lose(actor, _HISTORY_LOST)

    async def check_claim(self, actor: Actor) -> None:
        """Find out whether another host has taken the session."""
        now = await self._context.ask(self._context.store.find, actor.life.id, None)
        if now is None or now.owner != self._context.host_id:
            self._lose(actor, "another host has claimed it")

    def _lose(self, actor: Actor, why: str) -> None:
        if actor.life.is_serving:
            actor.life.lose(why)
            self.note_loss(actor)

    def note_growth(self, actor: Actor) -> None:
        self._upkeep.note(actor.token, actor.journal)

    def note_loss(self, actor: Actor) -> None:
        self._context.changes.notify(actor.token)
        if self._forget(actor):
            if actor.activity.service is not None:
                actor.activity.service.interrupt()
            self._fairness.note_release(actor.token)
            self._strays.suspect(actor.life.id, None)

    def _forget(self, actor: Actor) -> bool:
        """Gives whether the claim was still taken for the actor's."""
        if self._owners.get(actor.token) is not actor:
            return False
        del self._owners[actor.token]
        del self._by_id[actor.life.id]
        return True

    async def _release(self, life: Life, claim: Claim, clean_at: int | None) -> None:
        try:
            await self._context.ask(
                self._context.store.release, life.id, claim.epoch, clean_at is not None, clean_at or 0
            )
        except StoreError as error:
            self._context.reporter.report(life.id, None, "store", error)
            self._strays.suspect(life.id, clean_at)
            raise
        self._strays.note_close(life.id, clean_at)

    @contextlib.contextmanager
    def keeping_open(self, actor: Actor) -> Iterator[None]:
        """For long work through a handle that was only lent, even if the session has begun to close."""
        if actor.life.state is not State.OPEN:
            yield
            return
        reference = actor.life.hold(trio.current_time(), trio.lowlevel.current_task())
        actor.note_other_use()
        try:
            yield
        finally:
            self.let_go(actor, reference)

    def let_go(self, actor: Actor, hold: Reference) -> trio.Event:
        """Close one handle, in a task of the host's. Gives an event that is set when that is done."""
        done = trio.Event()
        if actor.drained.is_set() or self._context.phase is Phase.INHERITED:
            done.set()
        else:
            self._context.start_soon(self._let_go, actor, hold, done)
        return done

    async def wait_closed(self, done: trio.Event) -> None:
        """An observer does not wait, since the closing may be waiting for it."""
        if not done.is_set() and self._context.observing.around() is None:
            with trio.CancelScope(shield=True):
                await done.wait()

    @trio.lowlevel.enable_ki_protection
    async def _let_go(self, actor: Actor, hold: Reference, done: trio.Event) -> None:
        life, grace = actor.life, self._context.settings.observer_grace
        try:
            await actor.catch_up()
            life.let_go(hold)
            if not life.is_left_to(hold):
                actor.note_other_use()
                return
            if actor.observers is not None or actor.attachments is not None:
                with trio.move_on_after(grace):
                    await self._let_companions_finish(actor)
            async with self._locks[life.id]:
                # A host that is being left closes its sessions itself.
                if not life.is_left_to(hold) or not self._context.is_open:
                    return
                await self._close(actor)
            if actor.observers is not None or actor.attachments is not None:
                with trio.move_on_after(grace):
                    await actor.tasks.ended.wait()
            await self._upkeep.keep_pace(actor.token)
        except TetherError as error:
            hold.error = error
        finally:
            done.set()
            self._context.changes.notify(actor.token)

    async def _let_companions_finish(self, actor: Actor) -> None:
        if actor.attachments is not None:
            actor.attachments.begin_closing()
            self._context.changes.notify(actor.token)
            await actor.attachments.finish()
        if actor.observers is not None:
            await actor.observers.finish()

    async def _close(self, actor: Actor) -> None:
        life = actor.life
        if not life.is_serving:
            return
        life.close()
        actor.mailbox.close()
        try:
            await actor.drained.wait()
            if self._forget(actor):
                self._cache.keep(actor.token, actor.journal)
                self._upkeep.note(actor.token, actor.journal, closing=True)
                try:
                    await self._release(life, actor.writer.claim, None if life.unfinished else actor.offset)
                finally:
                    self._fairness.note_release(actor.token)
                    if life.unfinished or actor.journal.fold.wake_at is not None:
                        self._context.announce(actor.token)
        finally:
            life.end()
            del self._running[actor]

    async def shut_down(self, stop_delivering: Callable[[], None]) -> None:
        context = self._context
        self._length_watcher.chore.stop()
        async with trio.open_nursery() as nursery:
            for actor in self._running:
                if not actor.is_idle:
                    nursery.start_soon(actor.catch_up)
        with _grace(context.settings.observer_grace):
            async with trio.open_nursery() as nursery:
                for actor in self._running:
                    if actor.attachments is not None:
                        nursery.start_soon(self._let_companions_finish, actor)
            # Observers may write to each other's sessions, so look again until all are idle at once.
            while busy := [
                a.observers for a in self._running if a.observers is not None and a.observers.is_busy
            ]:
                for observers in busy:
                    await observers.finish()
        context.enter(Phase.CLOSED)
        stop_delivering()
        context.changes.notify(None)
        await context.end_operations()
        self._strays.stop_watching()
        async with trio.open_nursery() as nursery:
            for actor in self._running:
                nursery.start_soon(self._close_for_good, actor)
        self.stream_clock.chore.stop()
        await self._strays.try_once_more()
        with _grace(_UPKEEP_SECONDS):
            await self._upkeep.finish()
        self._upkeep.chore.stop()

    def clear(self) -> None:
        self._running.clear()
        self._cache.clear()

    @trio.lowlevel.enable_ki_protection
    async def _close_for_good(self, actor: Actor) -> None:
        try:
            async with self._locks[actor.life.id]:
                await self._close(actor)
        except TetherError as error:
            self._context.fail_exit(error)


def _grace(seconds: float) -> trio.CancelScope:
    """Leaves at least half of the remaining time, if there is any, for what comes after."""
    remaining = trio.current_effective_deadline() - trio.current_time()
    return trio.move_on_after(max(0, min(seconds, remaining / 2)))


def _found(ref: SessionRef, info: SessionInfo | None, even_damaged: bool = False) -> SessionInfo:
    if info is None:
        raise SessionNotFoundError(f"there is no session {str(ref)!r}")
    if info.is_damaged and not even_damaged:
        raise CorruptSessionError(info.id, 0, "its header is unreadable")
    return info
