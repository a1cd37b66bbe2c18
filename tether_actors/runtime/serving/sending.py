"""Sending to a session that any host may own: events, input and decisions."""

import contextlib
import itertools
import uuid
from collections.abc import Awaitable, Callable
from typing import TypeVar

import attrs
import trio

from tether_actors.backoff import pause_after
from tether_actors.errors import (
    ArgumentError,
    EventError,
    OutcomeUnknownError,
    SessionBusyError,
    SessionExistsError,
    SessionLostError,
    SessionNotFoundError,
    TetherError,
)
from tether_actors.log.fold.calls import PendingCall, split_key
from tether_actors.log.fold.journal import Journal
from tether_actors.log.plans import decisions, inbox
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event, unseal
from tether_actors.log.values.identity import SessionRef
from tether_actors.log.values.vocabulary import ENQUEUE, Decision, Enqueue
from tether_actors.runtime.actor.letters import inputs_in, post_record
from tether_actors.runtime.actor.requests import Deliver
from tether_actors.runtime.common.closed import SessionClosedError
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.lifecycle.supervisor import Supervisor
from tether_actors.runtime.reading.loading import read_pages
from tether_actors.runtime.reading.trees import tree_of
from tether_actors.runtime.serving.inputs import signed
from tether_actors.runtime.serving.job import calling_job
from tether_actors.stores.protocol import PostsWaitingError
from tether_actors.stores.values import Letter, NewSession, Receipt, SessionInfo

T = TypeVar("T")

# A timer is stored at once, and this is how long its sender waits to see it in the log.
_TIMER_SECONDS = 5


class Sender:
    def __init__(self, context: Context, supervisor: Supervisor) -> None:
        self._context = context
        self._supervisor = supervisor

    async def post(self, letter: Letter, sender: int | None = None) -> Receipt:
        context = self._context
        await trio.lowlevel.checkpoint()
        try:
            return await context.ask(context.store.post, letter, sender, shield=True)
        finally:
            context.announce(letter.to if isinstance(letter.to, int) and not letter.is_stop else None)

    async def enqueue(
        self, ref: SessionRef, queued: Enqueue, key: str | None, new: NewSession | None
    ) -> None:
        """`new` is what to create if there is no such session."""
        while True:  # Another host may create or delete the session meanwhile.
            try:
                await self._add_input(await self._supervisor.find(ref), queued, key)
                break
            except SessionNotFoundError:
                if new is None:
                    raise
            if await self._create_with(new, queued, key):
                break
        if queued._is_timer:
            with trio.move_on_after(_TIMER_SECONDS), contextlib.suppress(TetherError):
                info = await self._supervisor.find(ref)
                for post in (await self._context.ask(self._context.store.posts, info.token))[-1:]:
                    await self._see_delivered(info, post.id)

    def _input_letter(self, to: int, queued: Enqueue, key: str | None) -> Letter:
        record = post_record(ENQUEUE, queued, key, self._context.settings.max_event_bytes)
        return Letter(to, record, inputs_in(ENQUEUE, queued), key)

    async def _create_with(self, new: NewSession, queued: Enqueue, key: str | None) -> bool:
        context = self._context
        letter = self._input_letter(0, await signed(context, new.header, queued), key)
        await trio.lowlevel.checkpoint()
        try:
            await context.ask(context.store.create, new._replace(letters=[letter]), False, shield=True)
        except SessionExistsError:
            return False
        finally:
            context.announce(None)
        return True

    async def _add_input(self, info: SessionInfo, queued: Enqueue, key: str | None) -> None:
        job, queued = calling_job(self._context), await signed(self._context, info.header, queued)
        letter = self._input_letter(info.token, queued, key)
        if key is not None and await self._is_in_log(info, 0, queued, key):
            return
        try:
            receipt = await self.post(letter, job.actor.token if job and not queued.quiet else None)
        except PostsWaitingError:  # The sender has been stopped, and has not heard of it yet.
            receipt = await self.post(self._input_letter(info.token, attrs.evolve(queued, quiet=True), key))
        if key is None:
            return
        # Another sender's input with this key was either still waiting, or is in the log by now.
        later = attrs.evolve(info, next_offset=receipt.next_offset)
        if later.next_offset > info.next_offset and await self._is_in_log(
            later, info.next_offset, queued, key
        ):
            return
        first = unseal(receipt.post.record, 0, info.id)[0]
        if not inbox.is_same_input(first.read(ENQUEUE), queued, key):
            raise inbox.key_conflict(key, first, None)

    async def _is_in_log(self, info: SessionInfo, start: int, queued: Enqueue, key: str) -> bool:
        """Raises if the key is used for something else."""
        if not info.next_offset:
            return False

        def look(journal: Journal) -> list[Event] | None:
            """None if they have been erased, and so match anything."""
            events = [event for event in journal.keyed(key) if event.seq < journal.fold.length]
            return None if events and journal.was_erased(events[0]) else events

        try:
            found = await self._supervisor.inspect(info, info.next_offset, look, with_media=False)
        except EventError:  # A host that only sends input need not know the log's types.
            found = await self._read_for_key(info, start, key)
        if found and not (
            found[0].is_a(ENQUEUE) and inbox.is_same_input(found[0].read(ENQUEUE), queued, key)
        ):
            raise inbox.key_conflict(key, found[0], found[0].seq)
        return found != []

    async def _read_for_key(self, info: SessionInfo, start: int, key: str) -> list[Event]:
        seqs = itertools.count(start)
        async with contextlib.aclosing(read_pages(self._context, info, start, info.next_offset)) as pages:
            async for records in pages:
                events = [unseal(record, next(seqs), info.id)[0] for record in records]
                if found := [event for event in events if event.key == key]:
                    return found
        return []

    async def withdraw(self, info: SessionInfo, key: str) -> bool:
        request, own_key = vocabulary.Dequeue((), withdrawn=True, key=key), f"withdrawal:{uuid.uuid4().hex}"
        record = post_record(vocabulary.DEQUEUE, request, own_key)
        return await self._ask_owner(info, record, lambda journal: bool(journal.keyed(own_key)))

    async def decide(self, key: str, decision_for: Callable[[str], Decision]) -> bool:
        parts = split_key(key)
        if parts is None:
            raise ArgumentError(
                f"{key!r:.80} is not a call's key; a PendingCall and a Tool have one as `key`"
            )
        session_id, origin = parts
        decision = decision_for(origin)
        record = post_record(vocabulary.DECISION, decision, None, self._context.settings.max_event_bytes)
        info = await self._supervisor.find(session_id)
        return await self._ask_owner(
            info, record, lambda journal: decisions.counted(journal.snapshot(), decision)
        )

    async def _ask_owner(self, info: SessionInfo, record: bytes, outcome: Callable[[Journal], T]) -> T:
        """Post a request, and read what has come of it in the log."""
        receipt = await self.post(Letter(info.token, record, 0))
        await self.within_timeout("it is stored", self._see_delivered(info, receipt.post.id))
        now = await self._supervisor.find(info.id)
        return await self._supervisor.inspect(now, now.next_offset, outcome, with_media=False)

    async def within_timeout(self, what_is_sure: str, waiting: Awaitable[None]) -> None:
        timeout = self._context.settings.store_timeout
        with trio.move_on_after(timeout):
            return await waiting
        raise SessionBusyError(
            f"{what_is_sure}, but the session's owner has not acted on it within {timeout} s"
        )

    async def _see_delivered(self, info: SessionInfo, post_id: int) -> None:
        context = self._context
        with context.changes.watch(info.token) as changed:
            for looks in itertools.count(1):
                await self.deliver_if_free(info)
                if all(post.id != post_id for post in await context.ask(context.store.posts, info.token)):
                    return
                with trio.move_on_after(pause_after(looks, first=0.01, longest=0.5)):
                    await changed.wait()

    async def deliver_if_free(self, info: SessionInfo) -> None:
        """Have a session take its posts now, unless another host has it. Look afterwards whether it has."""
        supervisor = self._supervisor
        actor = supervisor.actor_of(info.token)
        with contextlib.suppress(SessionBusyError, SessionLostError, SessionClosedError, OutcomeUnknownError):
            if actor is not None:
                await actor.mailbox.call(Deliver())
            else:
                opened = await supervisor.open(info.id, None, True, "raise")
                await supervisor.wait_closed(supervisor.let_go(*opened))

    async def parked_calls(self, root: SessionInfo) -> list[PendingCall]:
        calls: list[PendingCall] = []
        now = self._context.store.now()
        for info in await tree_of(self._context, root, forks=False):
            if info.status != "stopped" and (info.status != "idle" or info.token == root.token):
                with contextlib.suppress(SessionNotFoundError):
                    calls += await self._supervisor.inspect(
                        info, info.next_offset, lambda log: log.fold.pending, with_media=False
                    )
        waiting = [call for call in calls if call.waits_for in ("approval", "answer")]
        return [call for call in waiting if call.expires_at is None or call.expires_at > now]
