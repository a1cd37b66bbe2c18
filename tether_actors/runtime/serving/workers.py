"""All the `serve` blocks of one host, and its heartbeat."""

import contextlib
import math
from collections.abc import AsyncIterator, Callable

import trio

from tether_actors.errors import TetherError
from tether_actors.log.values.identity import Labels
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.common.chores import Chore
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.lifecycle.supervisor import Supervisor
from tether_actors.runtime.serving.dispatcher import Crew, Dispatcher, Offer
from tether_actors.runtime.serving.job import Job
from tether_actors.runtime.serving.posts import Postman

_BEATS_A_TIMEOUT = 4


class Workers:
    def __init__(self, context: Context, supervisor: Supervisor, lend: Callable[[Actor], object]) -> None:
        self._context = context
        self._postman = Postman(context, supervisor)
        self._jobs: dict[int, Job] = {}
        self._crew = Crew(context, supervisor, self._postman, self._jobs, lend, self._beat_if_due)
        self._dispatchers: list[Dispatcher] = []
        self._heartbeat = Chore(context, self._beat_while_serving)
        self._next_beat = -math.inf
        context.listeners.append(self._wake)

    def _wake(self, token: int | None) -> None:
        if token not in self._jobs:
            for dispatcher in self._dispatchers:
                dispatcher.news.set()

    @property
    def running(self) -> int:
        return len(self._postman.served)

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
        self._heartbeat.stop()

    def stop_delivering(self) -> None:
        self._postman.stop()

    async def _beat_if_due(self) -> None:
        context, now = self._context, trio.current_time()
        if now >= self._next_beat:
            await context.ask(context.store.heartbeat, context.settings.stall_timeout)
            self._next_beat = now + context.settings.stall_timeout / _BEATS_A_TIMEOUT
        self._heartbeat.call()

    async def _beat_while_serving(self) -> None:
        """It runs on the agents' loop, so it stops when they do."""
        await trio.sleep_until(self._next_beat)
        if self._jobs:
            try:
                await self._beat_if_due()
            except TetherError:  # The dispatcher reports that the store is down.
                await trio.sleep(min(1, self._context.settings.stall_timeout / _BEATS_A_TIMEOUT))
                self._heartbeat.call()
