"""All the `serve` blocks of one host."""

import contextlib
from collections.abc import AsyncIterator, Callable

import trio

from tether_actors.log.values.identity import Labels
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.lifecycle.supervisor import Supervisor
from tether_actors.runtime.serving.dispatcher import Crew, Dispatcher, Offer
from tether_actors.runtime.serving.heartbeat import Heartbeat
from tether_actors.runtime.serving.job import Job
from tether_actors.runtime.serving.posts import Postman


class Workers:
    def __init__(self, context: Context, supervisor: Supervisor, lend: Callable[[Actor], object]) -> None:
        self._context = context
        self._postman = Postman(context, supervisor)
        self._jobs: dict[int, Job] = {}
        self._heartbeat = Heartbeat(context, self._jobs)
        self._crew = Crew(context, supervisor, self._postman, self._jobs, lend, self._heartbeat)
        self._dispatchers: list[Dispatcher] = []
        context.listeners.append(self._wake)

    def _wake(self, token: int | None) -> None:
        if token not in self._jobs:
            for dispatcher in self._dispatchers:
                dispatcher.news.set()

    @property
    def running(self) -> int:
        return len(self._postman.served)

    @property
    def queued(self) -> int:
        return sum(each.backlog.sessions for each in self._dispatchers)

    @property
    def oldest_due_age(self) -> float:
        times = [each.backlog.since for each in self._dispatchers if each.backlog.since is not None]
        return max(0, self._context.store.now() - min(times)) / 1000 if times else 0.0

    def has_job(self, token: int) -> bool:
        return token in self._jobs

    def would_serve(self, token: int, labels: Labels) -> bool:
        return self.has_job(token) or any(
            each.offer.labels.items() <= labels.items() for each in self._dispatchers
        )

    @contextlib.asynccontextmanager
    async def serving(self, offer: Offer) -> AsyncIterator[None]:
        await trio.lowlevel.checkpoint()
        self._context.check_open()
        dispatcher = Dispatcher(self._crew, offer)
        self._dispatchers.append(dispatcher)
        dispatcher.start()
        try:
            yield
        finally:
            self._dispatchers.remove(dispatcher)
            await dispatcher.stop()

    async def stop_serving(self) -> None:
        """For a host that is left while some task is still in a `serve` block."""
        async with trio.open_nursery() as nursery:
            for dispatcher in self._dispatchers:
                nursery.start_soon(dispatcher.stop)
        for job in list(self._jobs.values()):
            await job.done.wait()
        self._heartbeat.chore.stop()

    def stop_delivering(self) -> None:
        self._postman.stop()
