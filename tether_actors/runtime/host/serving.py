"""The scheduler behind `host.serve`: it finds the sessions that are due, and gives each a job."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import trio

from tether_actors.errors import SessionBusyError, SessionNotFoundError, TetherError
from tether_actors.log.values.identity import Labels
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.common.changes import Signal
from tether_actors.runtime.common.closed import HostClosedError
from tether_actors.runtime.common.nesting import detached_context
from tether_actors.runtime.host.job import Job, pause_after
from tether_actors.runtime.host.retries import Retries
from tether_actors.runtime.host.session import Session
from tether_actors.runtime.host.supervisor import Supervisor
from tether_actors.stores.values import SessionInfo

# An owner's death sends no notification.
_LOOK_SECONDS = 0.5
_SHORTEST_REST = 0.002
# A list of due sessions is good for this many times as long as it took to get.
_STALE_AFTER = 20
_BATCH = 256


class Servers:
    """All of one host's `serve` blocks. A session has one job among them."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor
        self.active: list[Server] = []
        self.jobs: dict[int, Job] = {}
        self.retries = Retries()
        supervisor.listeners.append(self._note_work)

    def _note_work(self, actor: Actor | None) -> None:
        if actor is not None and actor.token in self.jobs:
            self.jobs[actor.token].note_work(actor)
        elif actor is None or actor.journal.fold.status == "due":
            self.wake()

    def wake(self) -> None:
        for server in self.active:
            server.news.set()

    @contextlib.asynccontextmanager
    async def serving(self, server: "Server") -> AsyncIterator[None]:
        await trio.lowlevel.checkpoint()
        self.supervisor.context.check_open()
        self.active.append(server)
        server.start(server.dispatch)
        try:
            yield
        finally:
            await self._stop(server)

    async def _stop(self, server: "Server") -> None:
        if server in self.active:
            self.active.remove(server)
        server.scope.cancel()
        for job in (jobs := list(server.jobs)):
            job.suspend()
        with trio.CancelScope(shield=True):
            for job in jobs:
                await job.done.wait()
        self.wake()

    async def stop_all(self) -> None:
        """For a host that is left while some task is still in a `serve` block."""
        for server in self.active:
            server.scope.cancel()
            for job in server.jobs:
                job.suspend()
        for job in list(self.jobs.values()):
            await job.done.wait()


class Server:
    def __init__(
        self,
        servers: Servers,
        agent: Callable[[Session], Awaitable[object]],
        labels: Labels,
        limit: int,
        attempts: int,
    ) -> None:
        self._servers = servers
        self._supervisor = servers.supervisor
        self._context = servers.supervisor.context
        self._store = self._context.store
        self._agent = agent
        self._limit = limit
        self._variables = detached_context()
        self.labels = labels
        self.attempts = attempts
        self.retries = servers.retries
        self.scope = trio.CancelScope()
        self.news = Signal()
        self.jobs: list[Job] = []
        self._working: set[Job] = set()
        self._room = trio.lowlevel.ParkingLot()
        # By token: how often a session could not be served, and when to try it again.
        self._put_off: dict[int, tuple[int, float]] = {}

    def start(self, function: Callable[..., Awaitable[object]], *arguments: object) -> None:
        # Among the host's shielded tasks, so that a turn is cancelled only once it is known to be suspended.
        self._variables.copy().run(self._context.nursery.start_soon, function, *arguments)

    async def wait_for_room(self) -> None:
        while len(self._working) >= self._limit:
            await self._room.park()

    def note_idle(self, job: Job, is_idle: bool) -> None:
        if is_idle:
            self._working.discard(job)
            self._room.unpark_all()
        elif job in self.jobs:
            self._working.add(job)

    @trio.lowlevel.enable_ki_protection
    async def dispatch(self) -> None:
        with self.scope:
            failures = 0
            while True:
                began = trio.current_time()
                try:
                    due = await self._context.ask(self._store.list_due, self.labels, self._batch_size())
                except TetherError as error:
                    self._context.reporter.report(None, None, "serve", error)
                    await trio.sleep(min(pause_after(failures := failures + 1), 2))
                    continue
                failures, rest = 0, min(max(_SHORTEST_REST, trio.current_time() - began), _LOOK_SECONDS)
                await self._start_each(due, trio.current_time() + _STALE_AFTER * rest)
                await trio.sleep(rest)
                with trio.move_on_after(_LOOK_SECONDS):
                    await self.news.wait()

    def _batch_size(self) -> int:
        return _BATCH + len(self._servers.jobs) + len(self._put_off)

    async def _start_each(self, due: list[SessionInfo], stale_at: float) -> None:
        self._put_off = {info.token: self._put_off[info.token] for info in due if info.token in self._put_off}
        for info in due:
            if (
                info.token in self._servers.jobs
                or self._put_off.get(info.token, (0, 0))[1] > trio.current_time()
            ):
                continue
            while len(self._working) >= self._limit:
                await self._room.park()
                if (
                    trio.current_time() > stale_at
                ):  # Others may have served some, which then belong at the back.
                    self.news.set()
                    return
            if info.token not in self._servers.jobs and not self.scope.cancel_called:
                job = self._servers.jobs[info.token] = Job(self)
                self.jobs.append(job)
                self._working.add(job)
                self.start(self._serve, info, job)

    @trio.lowlevel.enable_ki_protection
    async def _serve(self, info: SessionInfo, job: Job) -> None:
        held, was_served = None, False
        try:
            with job.scope:
                with self._context.operation():
                    held = await self._supervisor.open(info.id, None, True, "raise")
                    if (actor := held[0]).journal.fold.status != "due":
                        await self._supervisor.postman.deliver(actor.token)
                if actor.token == info.token and (was_served := actor.journal.fold.status == "due"):
                    await job.run(actor, self._agent, lambda: Session(self._supervisor, actor, None))
        except (SessionBusyError, SessionNotFoundError, HostClosedError):
            was_served = True  # Or soon will be, by another.
        except TetherError as error:
            self._context.reporter.report(info.id, None, "serve", error)
            was_served = False
        finally:
            self._note_outcome(info.token, was_served)
            closed = None if held is None else self._supervisor.let_go(*held)
            del self._servers.jobs[info.token]
            self.note_idle(job, True)
            self._servers.wake()
            if closed is not None:
                await closed.wait()
            self.jobs.remove(job)
            job.done.set()

    def _note_outcome(self, token: int, was_served: bool) -> None:
        misses, _ = self._put_off.pop(token, (-1, 0))
        if not was_served:  # The first time, the list may only have been out of date.
            self._put_off[token] = misses + 1, trio.current_time() + (misses >= 0) * pause_after(misses + 1)
