"""Starting and stopping actors, and the claims that go with them."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import trio

from tether_actors.errors import CorruptSessionError, SessionNotFoundError, StoreError, TetherError
from tether_actors.log.event import Event, record_of
from tether_actors.log.identity import SessionId, SessionRef, id_and_name
from tether_actors.log.journal import Journal
from tether_actors.log.repair import plan_repair
from tether_actors.runtime.actor import Actor
from tether_actors.runtime.closed import HostClosedError
from tether_actors.runtime.context import Context, Phase
from tether_actors.runtime.loading import Logs
from tether_actors.runtime.mailbox import Lane
from tether_actors.runtime.observers import Observer, Observers
from tether_actors.runtime.posts import Postman
from tether_actors.stores.protocol import Claim, NotStoredError, Parent, SessionInfo

T = TypeVar("T")


class Closing:
    """The closing of one handle, which goes on in a task of the host's whatever becomes of its caller."""

    def __init__(self) -> None:
        self.done = trio.Event()
        self.error: TetherError | None = None


class Supervisor:
    def __init__(self, context: Context, borrow: Callable[["Supervisor", Actor], object]) -> None:
        self.context = context
        self.logs = Logs(context)
        # The actor that holds each claim. `running` also has those that lost theirs and still have handles.
        self.owners: dict[int, Actor] = {}
        self.running: set[Actor] = set()
        self.postman = Postman(context, self.owners)
        self._borrow = borrow
        self._host_observers: dict[object, Callable[[Any, Event], object]] = {}
        self._subscriptions: dict[Actor, dict[object, Observer]] = {}
        self._locks: dict[SessionId, tuple[trio.Lock, list[None]]] = {}
        self._retries: dict[SessionId, trio.CancelScope] = {}

    def notify(self, token: int | None) -> None:
        self.context.changes.notify(token)
        self.postman.notice(token)

    @contextlib.asynccontextmanager
    async def _serialised(self, id: SessionId) -> AsyncIterator[None]:
        lock, users = self._locks.setdefault(id, (trio.Lock(), []))
        users.append(None)
        try:
            async with lock:
                yield
        finally:
            users.pop()
            if not users:
                del self._locks[id]

    async def find(self, ref: SessionRef, *, even_damaged: bool = False) -> SessionInfo:
        await trio.lowlevel.checkpoint_if_cancelled()
        info = await self.context.ask(self.context.store.find, *id_and_name(ref))
        if info is None:
            raise SessionNotFoundError(f"there is no session {str(ref)!r}")
        if info.is_damaged and not even_damaged:
            raise CorruptSessionError(info.id, 0, "its header is unreadable")
        return info

    def observers_of(self, actor: Actor) -> Observers:
        if actor.observers is None:
            actor.observers = Observers(self.context, actor.journal, self._borrow(self, actor))
        return actor.observers

    def observe_all(self, function: Callable[[Any, Event], object]) -> Callable[[], None]:
        """Observe every session, now and later. Gives the way to stop."""
        ticket = object()
        self._host_observers[ticket] = function
        for actor in self.running:
            if not actor.stopping:
                self._subscribe(actor, ticket)

        def stop() -> None:
            del self._host_observers[ticket]
            for actor, subscriptions in self._subscriptions.items():
                if ticket in subscriptions:
                    self.observers_of(actor).remove(subscriptions.pop(ticket))

        return stop

    def _subscribe(self, actor: Actor, ticket: object) -> None:
        observer = self.observers_of(actor).add(self._host_observers[ticket])
        self._subscriptions.setdefault(actor, {})[ticket] = observer

    def _owner(self, info: SessionInfo) -> Actor | None:
        actor = self.owners.get(info.token)
        if actor is not None and info.epoch > actor.writer.claim.epoch and info.owner != self.context.host_id:
            actor.writer.lose()
            self._lost(actor)
            return None
        return actor

    async def look(self, info: SessionInfo, stop: int, look: Callable[[Journal], T]) -> T:
        """Apply a function to a log of at least `stop` events, claiming nothing."""
        async with self._serialised(info.id):
            actor = self._owner(info)
            if actor is not None:
                await actor.drain()
                if actor.writer.failure is None:
                    return await actor.read(look)
            journal = await self.logs.load(info, stop)
            self.logs.keep(info.token, journal)
            return look(journal)

    async def create(self, journal: Journal, parent: Parent | None) -> Actor:
        """Store a new log. Gives its actor, with one handle counted."""
        records = list(map(record_of, journal.snapshot().events_between(parent.shared if parent else 0)))
        async with self._serialised(journal.header.id):
            notices = self.postman.notices
            claim = await self._claim(
                journal.header.id, self.context.store.create, journal.header, records, parent
            )
            if self.postman.notices != notices:
                self.postman.call()
            return self._attach(self._start(journal, claim))

    async def open(self, info: SessionInfo, repair: bool, takeover: bool) -> Actor:
        """Gives the session's actor, with one handle counted."""
        context, actor = self.context, None
        try:
            async with self._serialised(info.id):
                notices, has_posts = self.postman.notices, False
                if (owner := self._owner(info)) is None:
                    claim = await self._claim(info.id, context.store.claim, info.token, takeover)
                    owner, has_posts = self._start(await self._load(info, claim), claim), claim.has_posts
                    owner.needs_repair = repair and not claim.was_clean
                actor = self._attach(owner)
                if repair and actor.needs_repair:
                    await actor.mailbox.call(actor.planned(Lane(), plan_repair))
                    actor.needs_repair = False
                    self.postman.call()
                if has_posts:
                    await self.postman.deliver(info.token)
                elif self.postman.notices != notices:
                    self.postman.call()
                return actor
        except BaseException:
            if actor is not None:
                self.postman.call()
                await self.wait_closed(self.close_handle(actor))
            raise

    async def _claim(self, id: SessionId, call: Callable[..., Awaitable[Claim]], *arguments: object) -> Claim:
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            return await self.context.ask(call, *arguments, shield=True)
        except (StoreError, KeyboardInterrupt) as error:
            if not isinstance(error, NotStoredError):  # The claim may have landed all the same.
                self._disown_soon(id)
            raise

    async def _load(self, info: SessionInfo, claim: Claim) -> Journal:
        try:
            return await self.logs.load(info, claim.next_offset)
        except BaseException:
            with contextlib.suppress(StoreError):
                await self._release(info.id, claim, claim.was_clean, shield=True)
            raise

    def _start(self, journal: Journal, claim: Claim) -> Actor:
        if self.context.phase is Phase.CLOSED:
            raise HostClosedError("the host was closed during the call")
        actor = self.owners[claim.token] = Actor(self.context, journal, claim, self._lost)
        self.running.add(actor)
        self.context.nursery.start_soon(actor.run, name="tether_actors actor")
        for ticket in self._host_observers:
            self._subscribe(actor, ticket)
        return actor

    def _attach(self, actor: Actor) -> Actor:
        actor.handles += 1
        actor.openings += 1
        return actor

    def _lost(self, actor: Actor) -> None:
        self.context.changes.notify(actor.token)
        if self.owners.get(actor.token) is actor:
            del self.owners[actor.token]
            self._disown_soon(actor.journal.header.id)

    async def _release(self, id: SessionId, claim: Claim, clean: bool, shield: bool = False) -> None:
        try:
            await self.context.ask(self.context.store.release, id, claim.epoch, clean, shield=shield)
        except StoreError as error:
            self.context.reporter.report(id, None, "store", error)
            self._disown_soon(id)
            raise

    def _disown_soon(self, id: SessionId) -> None:
        """Keep trying to drop a claim that no actor stands behind, or other hosts would find it busy."""
        # Disconnecting frees every claim.
        if self.context.phase is not Phase.CLOSED and id not in self._retries:
            scope = self._retries[id] = trio.CancelScope()
            self.context.nursery.start_soon(self._disown, id, scope)

    @trio.lowlevel.enable_ki_protection
    async def _disown(self, id: SessionId, scope: trio.CancelScope) -> None:
        pause = 0.05
        with scope:
            while True:
                with contextlib.suppress(TetherError):
                    async with self._serialised(id):
                        if not any(actor.journal.header.id == id for actor in self.owners.values()):
                            await self.context.ask(self.context.store.release, id, None, False)
                    break
                await trio.sleep(pause)
                pause = min(2 * pause, 5)
        del self._retries[id]

    async def delete(self, info: SessionInfo, cascade: bool) -> None:
        async with self._serialised(info.id):
            await trio.lowlevel.checkpoint_if_cancelled()
            try:
                tokens = await self.context.ask(self.context.store.delete, info.token, cascade, shield=True)
            except (StoreError, KeyboardInterrupt):  # Any of the tree may be gone all the same.
                self.logs.clear()
                self.context.changes.notify(None)
                raise
            for token in tokens:
                self.logs.take(token)
                self.context.changes.notify(token)

    def close_handle(self, actor: Actor) -> Closing:
        closing = Closing()
        if actor.ended.is_set() or self.context.phase is Phase.INHERITED:
            closing.done.set()
        else:
            self.context.nursery.start_soon(self._close_handle, actor, closing)
        return closing

    async def wait_closed(self, closing: Closing) -> None:
        """An observer does not wait, since the closing may be waiting for it."""
        if not closing.done.is_set() and self.context.observed_here() is None:
            with trio.CancelScope(shield=True):
                await closing.done.wait()

    @trio.lowlevel.enable_ki_protection
    async def _close_handle(self, actor: Actor, closing: Closing) -> None:
        try:
            await actor.drain()
            actor.handles -= 1
            openings = actor.openings
            if actor.handles:
                return
            if actor.observers is not None:
                with trio.move_on_after(self.context.settings.observer_grace):
                    await actor.observers.finish()
            async with self._serialised(actor.journal.header.id):
                # Whoever opened it meanwhile now decides when it stops; so does a host that is being left.
                if actor.openings != openings or not self.context.is_open:
                    return
                await self._stop(actor)
            if actor.observers is not None:
                with trio.move_on_after(self.context.settings.observer_grace):
                    await actor.observers.finish()
        except TetherError as error:
            closing.error = error
        finally:
            closing.done.set()
            self.context.changes.notify(actor.token)

    async def _stop(self, actor: Actor) -> None:
        if actor not in self.running:
            return
        actor.stopping = True
        actor.mailbox.close()
        try:
            await actor.ended.wait()
        finally:
            if actor.observers is not None:
                actor.observers.cancel()
            self._subscriptions.pop(actor, None)
        try:
            if self.owners.get(actor.token) is actor:
                del self.owners[actor.token]
                self.logs.keep(actor.token, actor.journal)
                clean = not (actor.needs_repair or actor.open_scopes)
                await self._release(actor.journal.header.id, actor.writer.claim, clean)
        finally:
            self.running.remove(actor)

    async def shut_down(self) -> None:
        context = self.context
        self.postman.scope.cancel()
        async with trio.open_nursery() as nursery:
            for actor in self.running:
                if not actor.is_idle:
                    nursery.start_soon(actor.drain)
        remaining = trio.current_effective_deadline() - trio.current_time()
        with trio.move_on_after(max(0, min(context.settings.observer_grace, remaining / 2))):
            # Observers may write to each other's sessions, so look again until all are idle at once.
            while busy := [
                a.observers for a in self.running if a.observers is not None and a.observers.is_busy
            ]:
                for observers in busy:
                    await observers.finish()
        context.enter(Phase.CLOSED)
        for scope in self._retries.values():
            scope.cancel()
        context.changes.notify(None)
        await context.end_operations()
        async with trio.open_nursery() as nursery:
            for actor in self.running:
                nursery.start_soon(self._stop_for_good, actor)

    @trio.lowlevel.enable_ki_protection
    async def _stop_for_good(self, actor: Actor) -> None:
        try:
            async with self._serialised(actor.journal.header.id):
                await self._stop(actor)
        except TetherError as error:
            self.context.fail_exit(error)
