"""Serving one session: calling its agent until it makes progress, fails or is stopped."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, Protocol

import trio

from tether_actors.errors import TetherError
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.plans.repair import plan_repair
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.actor.requests import Run
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.common.reports import source_of
from tether_actors.runtime.host.retries import Retries

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 30


def pause_after(failures: int) -> float:
    return min(_FIRST_PAUSE * 2.0 ** min(failures - 1, 16), _LONGEST_PAUSE)


class Employer(Protocol):
    attempts: int
    retries: Retries

    async def wait_for_room(self) -> None: ...

    def note_idle(self, job: "Job", is_idle: bool) -> None:
        """The job has begun, or has ceased, to take up no place under the limit."""


@trio.lowlevel.disable_ki_protection
async def _call(agent: Callable[[Any], Awaitable[object]], session: object) -> None:
    await agent(session)


class Job:
    def __init__(self, employer: Employer) -> None:
        self._employer = employer
        self.actor: Actor | None = None
        self.scope = trio.CancelScope()
        self.done = trio.Event()
        self._is_suspended = self._has_raised = False
        self._number = 0
        # For a retry: whether it runs alone, and whether it is among the running ones now.
        self._alone = self._is_admitted = False
        self._waits = 0
        self._changing = trio.Lock()

    def suspend(self) -> None:
        self._is_suspended = True
        if self.actor is not None and self.actor.service is not None:
            self.actor.service = "suspending"
        self.scope.cancel()

    def note_work(self, actor: Actor) -> None:
        work = actor.journal.fold.work
        if actor is self.actor and (
            actor.life.loss is not None or work.is_stopping or work.rest == "stopped"
        ):
            self.scope.cancel()

    async def run(
        self, actor: Actor, agent: Callable[[Any], Awaitable[object]], lend: Callable[[], Any]
    ) -> None:
        """Call it inside `scope`, with a session that is due."""
        self.actor, failures = actor, actor.journal.fold.work.attempts
        end = actor.journal.snapshot().latest(vocabulary.TURN_END) if failures else None
        has_crashed = end is None or end.read(vocabulary.TURN_END).reason != "suspended"
        while True:
            await self._attempt(actor, agent, lend, failures, has_crashed)
            fold, has_crashed = actor.journal.fold, False
            if fold.status != "due" or not (fold.work.attempts or self._has_raised):
                return
            failures += 1

    async def _attempt(
        self,
        actor: Actor,
        agent: Callable[[Any], Awaitable[object]],
        lend: Callable[[], Any],
        failures: int,
        has_crashed: bool,
    ) -> None:
        made, allowed = actor.journal.fold.work.attempts, self._employer.attempts
        self._number, self._alone, self._has_raised = made + 1, has_crashed and made + 1 == allowed, False
        try:
            if failures and made < allowed:
                self._employer.note_idle(self, True)
                await trio.sleep(pause_after(failures))
                await self._admit()
                await self._employer.wait_for_room()
                self._employer.note_idle(self, False)
            if await self._begin(actor):
                await self._call_agent(actor, agent, lend())
        finally:
            self._dismiss()
            actor.service = None
            if self._is_suspended:
                with contextlib.suppress(TetherError):
                    await actor.mailbox.call_uninterrupted(
                        actor.planned(Run(), self._counting(self._number - 1))
                    )

    async def _begin(self, actor: Actor) -> bool:
        def plan(snapshot: Snapshot) -> list[Draft[Any]]:
            if snapshot.status != "due":
                return []
            if (made := state_of(snapshot).work.attempts) >= self._employer.attempts:
                return [Draft(vocabulary.REST, vocabulary.Rest("failed"))]
            self._number = made + 1
            return [Draft(vocabulary.ATTEMPT, vocabulary.Attempt(self._number))]

        return any(
            event.is_a(vocabulary.ATTEMPT) for event in await actor.mailbox.call(actor.planned(Run(), plan))
        )

    async def _call_agent(
        self, actor: Actor, agent: Callable[[Any], Awaitable[object]], session: object
    ) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        context, actor.service = actor.context, "calling"
        frame, began_at, self._has_raised = context.serving.enter(self), actor.offset, True
        try:
            await _call(agent, session)
            self._has_raised = False
        except trio.Cancelled:
            raise
        except BaseException as error:
            if actor.journal.fold.work.rest != "stopped":
                context.blame(actor.life.id, actor.offset, source_of("agent", agent), error)
            if context.interruption is not None:
                self.suspend()
        finally:
            context.serving.leave(frame)
            if self._has_raised:
                with contextlib.suppress(TetherError):
                    await actor.mailbox.call_uninterrupted(
                        actor.planned(Run(), partial(self._plan_retry, began_at))
                    )
        await trio.lowlevel.checkpoint_if_cancelled()
        if actor.journal.fold.position.turn is not None:  # The store failed as the turn was ending.
            await actor.mailbox.call(actor.planned(Run(), plan_repair))

    def _plan_retry(self, began_at: int, snapshot: Snapshot) -> list[Draft[Any]]:
        """A timeout around a turn ends it as cancelled, and only afterwards turns out to be a failure."""
        end, stop = snapshot.latest(vocabulary.TURN_END), snapshot.latest(vocabulary.REST)
        if end is None or end.seq < began_at or (stop is not None and stop.seq >= began_at):
            return []
        if end.read(vocabulary.TURN_END).reason != "cancelled":
            return []
        return [
            Draft(vocabulary.ENQUEUE, vocabulary.Enqueue()),
            Draft(vocabulary.ATTEMPT, vocabulary.Attempt(self._number)),
        ]

    def _counting(self, count: int) -> Callable[[Snapshot], list[Draft[Any]]]:
        """A plan that takes this attempt back or makes it count again, unless its turn has settled that."""
        other = 2 * self._number - 1 - count

        def plan(snapshot: Snapshot) -> list[Draft[Any]]:
            is_open = state_of(snapshot).work.attempts == other
            return [Draft(vocabulary.ATTEMPT, vocabulary.Attempt(count))] if is_open else []

        return plan

    async def _admit(self) -> None:
        await self._employer.retries.enter(alone=self._alone)
        self._is_admitted = True

    def _dismiss(self) -> None:
        if self._is_admitted:
            self._is_admitted = False
            self._employer.retries.leave()

    @contextlib.asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        """While an agent waits for another session it takes up no place, and a crash is not its fault."""
        self._waits += 1
        try:
            if self._waits == 1:
                self._employer.note_idle(self, True)
                self._dismiss()
                await self._recount()
            yield
        except BaseException:
            if self._waits == 1 and self._number > 1 and (actor := self.actor) is not None:
                with contextlib.suppress(TetherError):
                    await actor.mailbox.call_uninterrupted(actor.planned(Run(), self._counting(self._number)))
            if self._waits == 1:
                self._employer.note_idle(self, False)
            raise
        finally:
            self._waits -= 1
        try:  # Admission comes before a place, as for any retry, or each could wait for the other.
            await self._recount()
        finally:
            if not self._waits:
                self._employer.note_idle(self, False)

    async def _recount(self) -> None:
        """Only a retry pays for this: a first attempt is never the last that a crash can take."""
        if self._number > 1 and (actor := self.actor) is not None:
            async with self._changing:
                if self._waits:
                    self._dismiss()
                elif not self._is_admitted:
                    await self._admit()
                with contextlib.suppress(TetherError):
                    await actor.mailbox.call(
                        actor.planned(Run(), self._counting(self._number - bool(self._waits)))
                    )


def stepping_aside(context: Context) -> contextlib.AbstractAsyncContextManager[None]:
    """If the caller is a served agent, it waits in this block."""
    job: Job | None = context.serving.around()
    return contextlib.nullcontext() if job is None else job.waiting()
