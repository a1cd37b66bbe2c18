"""One call of the agent for one session: its start, its cancellation, and the commit that ends it."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import trio

from tether_actors.backoff import pause_after
from tether_actors.errors import StoreError
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.plans import attempts
from tether_actors.log.plans.attempts import Ending, Policy
from tether_actors.log.plans.results import Drafts
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Prepared, prepare_all
from tether_actors.log.values.json_values import MAX_SAFE_INTEGER
from tether_actors.runtime.actor.activity import Service
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.actor.requests import Deliver, Plan, Run
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.common.reports import ErrorReport, logger, source_of
from tether_actors.runtime.serving.failures import ending_for
from tether_actors.runtime.serving.places import Places

AgentFunction = Callable[[Any], Awaitable[object]]


@trio.lowlevel.disable_ki_protection
async def _call(agent: AgentFunction, session: object) -> None:
    await agent(session)


class Job:
    """It begins with a place under the limit, and gives that up while its agent waits for another session."""

    actor: Actor

    def __init__(self, context: Context, policy: Policy, places: Places, share: str | None) -> None:
        self._context = context
        self._policy = policy
        self._places = places
        self._share = share
        self._scope = trio.CancelScope()
        self._shields: set[trio.CancelScope] = set()
        self._has_place = True
        self._waits = 0
        self._returning = trio.Lock()
        self.service = Service(self.cancel)
        self.done = trio.Event()
        places.take(share)

    def cancel(self) -> None:
        self.service.is_cancelled = True
        self._scope.cancel()
        for shield in self._shields:
            shield.shield = False

    @trio.lowlevel.enable_ki_protection
    async def cancel_when_drained(self) -> None:
        await self.service.drain()
        self.cancel()

    @property
    def is_cancelled(self) -> bool:
        return self._scope.cancel_called

    async def run(self, actor: Actor, agent: AgentFunction, session: object) -> None:
        self.actor = actor
        is_left_open = actor.journal.fold.status == "running" or actor.journal.fold.work.in_attempt
        start = Deliver(
            fetch=False, repair=is_left_open and not actor.activity.is_busy, then=self._plan_start
        )
        actor.life.begin(self)
        try:
            if await actor.mailbox.call(start):
                await self._attempt(agent, session)
        finally:
            if actor.activity.service is self.service:
                actor.activity.end_service()
            self.service.end()
            if not actor.journal.fold.work.in_attempt:
                actor.life.finish(self)

    def _plan_start(self, snapshot: Snapshot) -> Drafts:
        if self.service.state != "calling":
            return []
        drafts = attempts.plan_start(snapshot, self._context.store.now())
        if drafts:  # Already now, or a Stop could take the attempt for a dead worker's.
            self.actor.activity.begin_service(self.service)
        return drafts

    async def _attempt(self, agent: AgentFunction, session: object) -> None:
        ending = await self._call_agent(agent, session)
        self.leave_place()
        await self._end(ending)

    async def _call_agent(self, agent: AgentFunction, session: object) -> Ending:
        context = self._context
        frame = context.serving.enter(self)
        try:
            with self._scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                await _call(agent, session)
                return Ending("returned")
            return Ending("suspended")
        except trio.Cancelled:
            raise
        except BaseException as error:
            ending = ending_for(error)
            self._report(source_of("agent", agent), error, ending)
            return Ending("suspended") if self.is_cancelled or context.interruption is not None else ending
        finally:
            context.serving.leave(frame)

    def _report(self, source: str, error: BaseException, ending: Ending) -> None:
        """An error that will pass gets one line in the log, until patience runs out."""
        context, actor = self._context, self.actor
        work, is_failure = actor.journal.fold.work, isinstance(error, Exception)
        if work.is_stopping and is_failure:
            return
        will_pass = attempts.will_pass(work.setbacks, ending, self._policy, context.store.now())
        if is_failure and will_pass and ending.failure is not None:
            what = f"{ending.failure.type}: {ending.failure.text!r:.300}"
            logger.warning("%s will be called again (session %s) after %s", source, actor.life.id, what)
            context.reporter.keep(ErrorReport(actor.life.id, actor.offset, source, error))
        else:
            context.blame(actor.life.id, actor.offset, source, error)

    async def _end(self, ending: Ending) -> None:
        """If this is never stored, the attempt counts as a crash. So it outlasts trouble with the store."""
        actor = self.actor
        for failures in itertools.count(1):
            try:
                while not await self._store_end(ending) and actor.journal.fold.position.turn is not None:
                    # The store failed as the turn was ending, which is not the agent's fault.
                    ending = Ending("suspended") if ending.kind == "returned" else ending
                    await actor.mailbox.call(Deliver(repair=True))
                return
            except StoreError:
                if self.service.state != "calling":
                    raise
            await trio.sleep(pause_after(failures, first=0.1, longest=2))

    async def _store_end(self, ending: Ending) -> bool:
        request = Plan(Run(), lambda journal: self._plan_end(journal, ending))
        request.joins_tail = True
        return bool(await self.actor.mailbox.call(request))

    def _plan_end(self, journal: Journal, ending: Ending) -> list[Prepared]:
        fold = journal.staged_fold
        if fold.position.turn is not None:
            return []
        if ending.kind == "returned" and self.is_cancelled and fold.work.is_unfinished:
            ending = Ending("suspended")  # The agent has swallowed its cancellation.
        ran_out_at = self.service.ran_out_at
        if ran_out_at is not None and ending.kind in ("returned", "suspended"):
            has_changed = fold.latest.get(vocabulary.BUDGET_CHANGE.name, -1) >= ran_out_at
            ending = Ending("suspended" if has_changed else "out_of_budget")
        now, running = self._context.store.now(), self.actor.activity.running
        drafts = attempts.plan_end(journal.staged_snapshot(), ending, self._policy, now, running)
        return prepare_all(drafts, None, MAX_SAFE_INTEGER)

    def leave_place(self) -> None:
        if self._has_place:
            self._has_place = False
            self._places.leave(self._share)

    @contextlib.asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        self._waits += 1
        self.leave_place()
        try:
            yield
        finally:
            self._waits -= 1
            if not self._waits and not self.is_cancelled:
                await self._take_place_again()

    async def _take_place_again(self) -> None:
        """Even if the wait has timed out, since the agent goes on. Only the job's own end cuts this short."""
        with trio.CancelScope(shield=True) as shield:
            self._shields.add(shield)
            try:
                async with self._returning:
                    if not self._has_place:
                        await self._places.take_again(self._share)
                        self._has_place = True
                    if self._waits or self.service.state == "ended":
                        self.leave_place()
            finally:
                self._shields.remove(shield)


def calling_job(context: Context) -> Job | None:
    """The job of the served agent that the caller is in."""
    job: Job | None = context.serving.around()
    return job


def stepping_aside(context: Context) -> contextlib.AbstractAsyncContextManager[None]:
    """If the caller is a served agent, it takes up no place in this block."""
    job = calling_job(context)
    return contextlib.nullcontext() if job is None else job.waiting()
