"""One `serve` block: it claims the sessions that are due, as it has room, and gives each a job."""

import math
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import trio

from tether_actors.backoff import pause_after
from tether_actors.errors import SessionBusyError, SessionLostError, SessionNotFoundError, TetherError
from tether_actors.log.plans.attempts import Policy
from tether_actors.log.values.identity import Labels
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.common.changes import Signal
from tether_actors.runtime.common.closed import HostClosedError
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.common.nesting import detached_context
from tether_actors.runtime.lifecycle.supervisor import Supervisor
from tether_actors.runtime.serving.heartbeat import Heartbeat
from tether_actors.runtime.serving.job import AgentFunction, Job
from tether_actors.runtime.serving.places import Places
from tether_actors.runtime.serving.posts import Postman
from tether_actors.stores.protocol import ABANDONED
from tether_actors.stores.values import Backlog, Candidate, SessionInfo

# More candidates than there is room for are listed, since other workers will get some.
_SPARE_CANDIDATES = 32
_SHORTEST_REST = 0.001
_LONGEST_REST = 0.5
_SECONDS_BETWEEN_COUNTS = 1


class Offer(NamedTuple):
    """What `serve` was asked for."""

    agent: AgentFunction
    labels: Labels
    limit: int
    share_by: str | None
    limit_each: int | None
    policy: Policy
    drain: float


class Crew(NamedTuple):
    """What the dispatchers of one host share. A session has one job among them."""

    context: Context
    supervisor: Supervisor
    postman: Postman
    jobs: dict[int, Job]
    lend: Callable[[Actor], object]
    heartbeat: Heartbeat


class _PutOff(NamedTuple):
    misses: int
    until: float


class Dispatcher:
    def __init__(self, crew: Crew, offer: Offer) -> None:
        self.offer = offer
        self.news = Signal()
        # What waits to be served, as it was last counted.
        self.backlog = Backlog()
        self._next_count = -math.inf
        self._crew = crew
        self._context = crew.context
        self._variables = detached_context()
        self._scope = trio.CancelScope()
        self._ended = trio.Event()
        self._places = Places(offer.limit, offer.limit_each, self.news.set)
        self._jobs: set[Job] = set()
        # By token, the sessions that were due and could not be served.
        self._put_off: dict[int, _PutOff] = {}

    def start(self) -> None:
        self._start_soon(self._run)

    def _start_soon(self, function: Callable[..., Awaitable[object]], *arguments: object) -> None:
        # Among the host's shielded tasks, so that a turn is cancelled only once it is known to be suspended.
        self._variables.copy().run(self._context.nursery.start_soon, function, *arguments)

    @trio.lowlevel.enable_ki_protection
    async def stop(self) -> None:
        """It is seen through, but a Ctrl-C ends the wait for calls that cannot be resumed."""
        self._scope.cancel()
        for job in self._jobs:
            job.service.suspend()
            self._start_soon(job.cancel_when_drained)
        try:
            with trio.move_on_after(self.offer.drain, shield=True):
                await self._wait_for_jobs()
        finally:
            for job in self._jobs:
                job.cancel()
            with trio.CancelScope(shield=True):
                await self._wait_for_jobs()

    async def _wait_for_jobs(self) -> None:
        await self._ended.wait()
        for job in list(self._jobs):
            await job.done.wait()

    @trio.lowlevel.enable_ki_protection
    async def _run(self) -> None:
        failures = 0
        with self._scope:
            while True:
                began = trio.current_time()
                try:
                    seconds, failures = await self._look(), 0
                except TetherError as error:
                    self._context.reporter.report(None, None, "serve", error)
                    self._crew.heartbeat.note_outage()
                    failures += 1
                    await trio.sleep(pause_after(failures, first=0.25, longest=2))
                    continue
                look_at = began + seconds
                # However much news there is, looking takes at most half of the time.
                await trio.sleep(
                    min(max(_SHORTEST_REST, trio.current_time() - began), _LONGEST_REST, seconds)
                )
                with trio.move_on_at(max(look_at, began + _SHORTEST_REST)):
                    await self.news.wait()
        self._ended.set()

    async def _look(self) -> float:
        """Gives the seconds after which to look again, even with no news."""
        seconds = math.inf
        if self._places.room:
            seconds, is_any_left = await self._fill_places()
            if not is_any_left:
                self.backlog = Backlog()
                return seconds
        return min(seconds, await self._count_backlog())

    async def _count_backlog(self) -> float:
        """A count takes as long as the queue is, so it is not made at every look."""
        context, now = self._context, trio.current_time()
        if now < self._next_count:
            return self._next_count - now
        self.backlog = await context.ask(context.store.count_due, self.offer.labels)
        self._next_count = trio.current_time() + _SECONDS_BETWEEN_COUNTS
        return self.backlog.seconds

    async def _fill_places(self) -> tuple[float, bool]:
        """Gives the seconds until there may be more to start, and whether any due session is left."""
        context, offer, heartbeat = self._context, self.offer, self._crew.heartbeat
        limit = self._places.room + _SPARE_CANDIDATES + len(self._put_off)
        due = await context.ask(context.store.list_due, offer.labels, offer.share_by, limit)
        listed, now = {each.token for each in due.candidates}, trio.current_time()
        self._put_off = {
            token: each
            for token, each in self._put_off.items()
            if token in listed or token in self._crew.jobs
        }
        resting = {token: each.until - now for token, each in self._put_off.items() if each.until > now}
        ready = [
            each for each in due.candidates if each.token not in self._crew.jobs and each.token not in resting
        ]
        pauses = [due.seconds, *resting.values()]
        if ready:
            await heartbeat.beat_if_due()
            grace = heartbeat.grace_ends - trio.current_time()
            if grace > 0:
                ready = [each for each in ready if each.owner in (None, ABANDONED, context.host_id)]
                pauses.append(grace)
            ready = self._places.in_turn(ready)
            await self._start_some(ready)
        if self._places.room and any(each.token not in self._crew.jobs for each in ready):
            pauses.append(_LONGEST_REST / 10)  # Some went to others, or were being opened here.
        return min(pauses), not listed <= self._crew.jobs.keys()

    async def _start_some(self, ready: list[Candidate]) -> None:
        host_id = self._context.host_id
        for candidate in ready[: self._places.room]:
            if candidate.owner == host_id and candidate.token not in self._crew.jobs:
                self._start_job(candidate, None)
        others = {each.token: each for each in ready if each.owner != host_id}
        if not others or not self._places.room:
            return
        self._places.note_claiming(True)
        try:
            for info in await self._crew.supervisor.claim_due(list(others.values()), self._places.room):
                self._start_job(others[info.token], info)
        finally:
            self._places.note_claiming(False)

    def _start_job(self, candidate: Candidate, claimed: SessionInfo | None) -> None:
        job = Job(self._context, self.offer.policy, self._places, candidate.share)
        if self._scope.cancel_called:
            job.service.suspend()
            job.cancel()
        self._jobs.add(job)
        self._start_soon(self._serve, candidate, claimed, job, self._crew.jobs.get(candidate.token))
        self._crew.jobs[candidate.token] = job
        self._crew.heartbeat.chore.call()

    @trio.lowlevel.enable_ki_protection
    async def _serve(
        self, candidate: Candidate, info: SessionInfo | None, job: Job, earlier: Job | None
    ) -> None:
        crew, opened, is_stuck = self._crew, None, False
        try:
            if earlier is not None:
                await earlier.done.wait()
            if not job.is_cancelled:
                with self._context.operation():
                    info = info or await crew.supervisor.find(candidate.id)
                    opened = await crew.supervisor.open_to_serve(info)
                is_stuck = not await self._call(opened[0], job)
        except (SessionBusyError, SessionLostError, SessionNotFoundError, HostClosedError):
            pass  # It is another's to serve, or nobody's.
        except Exception as error:  # One session's trouble must not end the worker.
            self._context.reporter.report(candidate.id, None, "serve", error)
            is_stuck = True
        finally:
            job.leave_place()
            self._note_outcome(candidate.token, is_stuck)
            closed = None if opened is None else crew.supervisor.let_go(*opened)
            if info is not None:
                await crew.supervisor.give_back(info)
            if closed is not None:
                await closed.wait()
            if crew.jobs.get(candidate.token) is job:
                del crew.jobs[candidate.token]
            self._jobs.remove(job)
            job.done.set()
            self._context.announce(candidate.token)

    async def _call(self, actor: Actor, job: Job) -> bool:
        """Gives whether the log has moved on."""
        served, offset = self._crew.postman.served, actor.offset
        served.add(actor)
        try:
            await job.run(actor, self.offer.agent, self._crew.lend(actor))
        finally:
            served.discard(actor)
        return actor.offset > offset

    def _note_outcome(self, token: int, is_stuck: bool) -> None:
        earlier = self._put_off.pop(token, None)
        if is_stuck and earlier is None:  # It may only have had a post that changed nothing.
            self._put_off[token] = _PutOff(0, 0)
        elif is_stuck and earlier is not None:
            pause = pause_after(earlier.misses + 1, first=0.25, longest=30)
            self._put_off[token] = _PutOff(earlier.misses + 1, trio.current_time() + pause)
