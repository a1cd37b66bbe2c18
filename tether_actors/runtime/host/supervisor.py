"""Taking sessions through their lives: the I/O behind each transition of `Life`."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Literal, TypeAlias, TypeVar

import trio

from tether_actors.errors import (
    CorruptSessionError,
    SessionBusyError,
    SessionExistsError,
    SessionNotFoundError,
    StoreError,
    TetherError,
)
from tether_actors.log.fold.journal import Journal
from tether_actors.log.plans.repair import plan_repair
from tether_actors.log.values.event import record_of
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import LabelChanges, SessionId, SessionRef, id_and_name
from tether_actors.log.values.pages import PAGE_BYTES
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.actor.life import Hold, Life, State
from tether_actors.runtime.actor.mailbox import StreamClock
from tether_actors.runtime.actor.posts import Postman
from tether_actors.runtime.actor.requests import Run
from tether_actors.runtime.common.closed import HostClosedError
from tether_actors.runtime.common.context import Context, Phase
from tether_actors.runtime.host.fairness import Fairness
from tether_actors.runtime.host.locks import SessionLocks
from tether_actors.runtime.host.stray_claims import StrayClaims
from tether_actors.runtime.reading.loading import LogCache, is_stored
from tether_actors.runtime.reading.lookout import Lookout
from tether_actors.runtime.reading.upkeep import Upkeep
from tether_actors.stores.protocol import NotStoredError, outgrown
from tether_actors.stores.values import Claim, Parent, SessionInfo

T = TypeVar("T")

OnBusy: TypeAlias = Literal["raise", "wait", "takeover"]
Held: TypeAlias = tuple[Actor, Hold]
# Called with each session that is open or is opened. Gives the way to undo what it did there.
Companion: TypeAlias = Callable[[Actor], Callable[[], None]]

# How long leaving the host waits for checkpoints and pages. The next opener does what is left.
_UPKEEP_SECONDS = 5
_HISTORY_LOST = "the store no longer has its latest events"


class Supervisor:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.cache = LogCache(context)
        # The actor that holds each claim. `running` also has those that lost theirs and still have handles.
        self.owners: dict[int, Actor] = {}
        self.running: dict[Actor, dict[Companion, Callable[[], None]]] = {}
        self.postman = Postman(context, self.owners)
        self._companions: list[Companion] = []
        self.locks = SessionLocks()
        self._by_id: dict[SessionId, Actor] = {}
        self._strays = StrayClaims(context, self.locks, self._by_id.__contains__)
        self._fairness = Fairness(context)
        # Told of each commit that changes a session's work, of a loss, and, with None, of other hosts' news.
        self.listeners: list[Callable[[Actor | None], None]] = []
        self._upkeep = Upkeep(context)
        self._lookout = Lookout(context)
        self.stream_clock = StreamClock(context)

    def notify(self, token: int | None) -> None:
        if self.context.phase is Phase.CLOSED or not self.context.is_connected:
            return
        self._lookout.notify(token)
        self.postman.notice(token)
        self.note_work(None)
        if token in self.owners and self.context.is_open:
            self.context.start_soon(self._check_history, self.owners[token])

    def accompany(self, companion: Companion) -> Callable[[], None]:
        """Gives the way to stop."""
        self._companions.append(companion)
        for actor, undoings in self.running.items():
            if actor.life.is_serving:
                undoings[companion] = companion(actor)

        def stop() -> None:
            self._companions.remove(companion)
            for undoings in self.running.values():
                undoings.pop(companion, lambda: None)()

        return stop

    async def find(self, ref: SessionRef, *, even_damaged: bool = False) -> SessionInfo:
        return _found(ref, await self._find(ref), even_damaged)

    async def _find(self, ref: SessionRef) -> SessionInfo | None:
        await trio.lowlevel.checkpoint_if_cancelled()
        return await self.context.ask(self.context.store.find, *id_and_name(ref))

    async def inspect(self, info: SessionInfo, stop: int, inspect: Callable[[Journal], T]) -> T:
        """Apply a function to a log of at least `stop` events, claiming nothing."""
        async with self.locks[info.id]:
            if (actor := await self._owner(info)) is not None:
                await actor.catch_up()
                if actor.life.loss is None:
                    return await actor.read(inspect)
            journal = await self.cache.load(info, stop)
            self.cache.keep(info.token, journal)
            return inspect(journal)

    async def open(
        self,
        ref: SessionRef,
        new: Header | None,
        repair: bool,
        on_busy: OnBusy,
        labels: LabelChanges | None = None,
    ) -> Held:
        """`new` is the header to create the session with, if there is none."""
        held, knocked_at = None, trio.current_time()
        while held is None:
            info = await self._find(ref)
            if info is None and new is not None:
                held = await _unless(
                    SessionExistsError, self.create(Journal(new, self.context.catalog), None, labels)
                )
                continue
            info = _found(ref, info)
            if on_busy != "takeover":
                await self._fairness.give_way(info, self.owners)
            passing = (SessionBusyError,) * (on_busy == "wait") + (SessionNotFoundError,) * (new is not None)
            held = await _unless(passing, self._open(info, repair, on_busy == "takeover"))
            if held is None:
                knocked_at = await self._fairness.wait(info.token, knocked_at)
        return held

    async def create(
        self, journal: Journal, parent: Parent | None, labels: LabelChanges | None = None
    ) -> Held:
        context, header, life = self.context, journal.header, Life(journal.header.id)
        shared = parent.shared if parent else 0
        records = list(map(record_of, journal.snapshot().events_between(shared)))
        async with self.locks[header.id]:
            if parent is not None and shared and not await is_stored(context, parent.token, journal, shared):
                await self.find(header.parent_id or header.id)
                raise outgrown()
            notice = self.postman.next_notice
            claim = await self._claim(
                life, journal.fold.length, context.store.create, header, records, parent, labels or {}
            )
            actor = self._start(life, journal, claim, must_repair=False)
            if notice.is_set():
                self.postman.call()
            return actor, life.hold(trio.current_time(), trio.lowlevel.current_task())

    async def _open(self, info: SessionInfo, repair: bool, takeover: bool) -> Held:
        held = None
        try:
            async with self.locks[info.id]:
                notice, has_posts = self.postman.next_notice, False
                if (actor := await self._owner(info)) is None:
                    actor, has_posts = await self._claim_and_load(info, repair, takeover)
                held = actor, actor.life.hold(trio.current_time(), trio.lowlevel.current_task())
                if actor.attachments is not None:
                    actor.attachments.resume()
                if (
                    actor.life.state is State.REPAIRING
                ):  # Perhaps for an opener that has since been cancelled.
                    if repair:
                        await actor.mailbox.call(actor.planned(Run(), plan_repair))
                    actor.life.repaired()
                    self.postman.call()
                if has_posts:
                    await self.postman.deliver(info.token)
                elif notice.is_set():
                    self.postman.call()
                return held
        except BaseException:
            if held is not None:
                self.postman.call()
                await self.wait_closed(self.let_go(*held))
            raise

    async def _claim_and_load(self, info: SessionInfo, repair: bool, takeover: bool) -> tuple[Actor, bool]:
        """Also gives whether posts are waiting."""
        life, known_clean_at = Life(info.id), self._strays.clean_at(info.id)
        clean_at = info.next_offset if info.owner is None else known_clean_at
        claim = await self._claim(life, clean_at, self.context.store.claim, info.token, takeover)
        was_clean = claim.was_clean or claim.next_offset == known_clean_at
        try:
            journal = await self.cache.load(info, claim.next_offset, claim.last_record)
        except BaseException:
            with contextlib.suppress(StoreError), trio.CancelScope(shield=True):
                await self._release(life, claim, claim.next_offset if was_clean else None)
            life.end()
            raise
        return self._start(life, journal, claim, must_repair=repair and not was_clean), claim.has_posts

    async def _claim(
        self, life: Life, clean_at: int | None, call: Callable[..., Awaitable[Claim]], *arguments: object
    ) -> Claim:
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            claim = await self.context.ask(call, *arguments, shield=True)
        except BaseException as error:
            if isinstance(error, StoreError | KeyboardInterrupt) and not isinstance(error, NotStoredError):
                self._strays.suspect(life.id, clean_at, may_land_later=True)
            life.end()
            raise
        life.claimed()
        return claim

    def _start(self, life: Life, journal: Journal, claim: Claim, *, must_repair: bool) -> Actor:
        if self.context.phase is Phase.CLOSED:
            self._strays.suspect(life.id, None if must_repair else claim.next_offset)
            life.end()
            raise HostClosedError("the host was closed during the call")
        if claim.token in self.owners:  # The store has lost that session, and has given its token again.
            self._lose(self.owners[claim.token], _HISTORY_LOST)
        if life.id in self._by_id:
            self._lose(self._by_id[life.id], "it has been deleted, and created again")
        life.loaded(must_repair=must_repair)
        actor = self.owners[claim.token] = Actor(self.context, life, journal, claim, self)
        self._by_id[life.id] = actor
        self._fairness.note_claim(claim.token)
        self.context.start_soon(actor.run)
        if journal.events.unpacked_weight(journal.header.inherited_event_count) > 2 * PAGE_BYTES:
            self.note_growth(actor)
        self.running[actor] = {companion: companion(actor) for companion in self._companions}
        return actor

    async def _owner(self, info: SessionInfo) -> Actor | None:
        """The session's actor, unless the store no longer agrees with it. Call it with the session's lock."""
        context, actor = self.context, self.owners.get(info.token)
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
        with contextlib.suppress(TetherError), self.context.operation():
            if not await is_stored(self.context, actor.token, actor.journal, actor.offset):
                self._lose(actor, _HISTORY_LOST)

    def _lose(self, actor: Actor, why: str) -> None:
        if actor.life.is_serving:
            actor.life.lose(why)
            self.note_loss(actor)

    def note_work(self, actor: Actor | None) -> None:
        for listener in self.listeners:
            listener(actor)

    def note_growth(self, actor: Actor) -> None:
        self._upkeep.note(actor.token, actor.journal)

    def note_loss(self, actor: Actor) -> None:
        self.context.changes.notify(actor.token)
        if self._forget(actor):
            self.note_work(actor)
            self._fairness.note_release(actor.token)
            self._strays.suspect(actor.life.id, None)

    def _forget(self, actor: Actor) -> bool:
        """Gives whether the claim was still taken for the actor's."""
        if self.owners.get(actor.token) is not actor:
            return False
        del self.owners[actor.token]
        del self._by_id[actor.life.id]
        return True

    async def _release(self, life: Life, claim: Claim, clean_at: int | None) -> None:
        try:
            await self.context.ask(self.context.store.release, life.id, claim.epoch, clean_at is not None)
        except StoreError as error:
            self.context.reporter.report(life.id, None, "store", error)
            self._strays.suspect(life.id, clean_at)
            raise
        self._strays.note_close(life.id, clean_at)

    def let_go(self, actor: Actor, hold: Hold) -> trio.Event:
        """Close one handle, in a task of the host's. Gives an event that is set when that is done."""
        done = trio.Event()
        if actor.drained.is_set() or self.context.phase is Phase.INHERITED:
            done.set()
        else:
            self.context.start_soon(self._let_go, actor, hold, done)
        return done

    async def wait_closed(self, done: trio.Event) -> None:
        """An observer does not wait, since the closing may be waiting for it."""
        if not done.is_set() and self.context.observing.around() is None:
            with trio.CancelScope(shield=True):
                await done.wait()

    @trio.lowlevel.enable_ki_protection
    async def _let_go(self, actor: Actor, hold: Hold, done: trio.Event) -> None:
        life, grace = actor.life, self.context.settings.observer_grace
        try:
            await actor.catch_up()
            life.let_go(hold)
            if not life.is_left_to(hold):
                return
            if actor.observers is not None or actor.attachments is not None:
                with trio.move_on_after(grace):
                    await self._let_companions_finish(actor)
            async with self.locks[life.id]:
                # A host that is being left closes its sessions itself.
                if not life.is_left_to(hold) or not self.context.is_open:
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
            self.context.changes.notify(actor.token)

    async def _let_companions_finish(self, actor: Actor) -> None:
        if actor.attachments is not None:
            actor.attachments.begin_closing()
            self.context.changes.notify(actor.token)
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
                self.cache.keep(actor.token, actor.journal)
                self._upkeep.note(actor.token, actor.journal, closing=True)
                try:
                    await self._release(life, actor.writer.claim, None if life.unfinished else actor.offset)
                    if life.has_had_work and not life.unfinished:
                        await self._check_release(actor)
                finally:
                    self._fairness.note_release(actor.token)
        finally:
            life.end()
            del self.running[actor]

    async def _check_release(self, actor: Actor) -> None:
        """A failover just before it may have taken the end of a turn. Then the release was not clean."""
        context, id = self.context, actor.life.id
        with contextlib.suppress(TetherError):
            info = await context.ask(context.store.find, id, None)
            if info and (info.token, info.owner) == (actor.token, None) and info.next_offset < actor.offset:
                claim = await self._claim(life := Life(id), None, context.store.claim, actor.token, False)
                await self._release(life, claim, None)

    async def shut_down(self) -> None:
        context = self.context
        self._lookout.chore.stop()
        async with trio.open_nursery() as nursery:
            for actor in self.running:
                if not actor.is_idle:
                    nursery.start_soon(actor.catch_up)
        remaining = trio.current_effective_deadline() - trio.current_time()
        with trio.move_on_after(max(0, min(context.settings.observer_grace, remaining / 2))):
            async with trio.open_nursery() as nursery:
                for actor in self.running:
                    if actor.attachments is not None:
                        nursery.start_soon(self._let_companions_finish, actor)
            # Observers may write to each other's sessions, so look again until all are idle at once.
            while busy := [
                a.observers for a in self.running if a.observers is not None and a.observers.is_busy
            ]:
                for observers in busy:
                    await observers.finish()
        context.enter(Phase.CLOSED)
        self.postman.stop()
        context.changes.notify(None)
        await context.end_operations()
        self._strays.stop_watching()
        async with trio.open_nursery() as nursery:
            for actor in self.running:
                nursery.start_soon(self._close_for_good, actor)
        self.stream_clock.chore.stop()
        await self._strays.try_once_more()
        with trio.move_on_after(
            min(_UPKEEP_SECONDS, (trio.current_effective_deadline() - trio.current_time()) / 2)
        ):
            await self._upkeep.finish()
        self._upkeep.chore.stop()

    @trio.lowlevel.enable_ki_protection
    async def _close_for_good(self, actor: Actor) -> None:
        try:
            async with self.locks[actor.life.id]:
                await self._close(actor)
        except TetherError as error:
            self.context.fail_exit(error)


async def _unless(refusals: type[Exception] | tuple[type[Exception], ...], attempt: Awaitable[T]) -> T | None:
    """None if another host was quicker, in one of these ways."""
    try:
        return await attempt
    except refusals:
        return None


def _found(ref: SessionRef, info: SessionInfo | None, even_damaged: bool = False) -> SessionInfo:
    if info is None:
        raise SessionNotFoundError(f"there is no session {str(ref)!r}")
    if info.is_damaged and not even_damaged:
        raise CorruptSessionError(info.id, 0, "its header is unreadable")
    return info
