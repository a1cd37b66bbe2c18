"""A thread that makes blocking calls for trio tasks, and joins those that can share a transaction."""

import contextlib
import copy
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import trio

from tether_actors.errors import StoreError, TetherError
from tether_actors.stores.sql.database import Database

T = TypeVar("T")
R = TypeVar("R")


class _Job:
    __slots__ = ("arguments", "done", "function", "grouped", "outcome", "wanted")

    def __init__(self, function: Callable[..., Any], arguments: Any, grouped: bool) -> None:
        self.function = function
        self.arguments = arguments
        self.grouped = grouped
        self.wanted = True
        self.done = trio.Event()
        self.outcome: Any = None


def _finish(jobs: list[_Job]) -> None:
    for job in jobs:
        job.done.set()


class Worker:
    """A cancelled caller leaves at once, and its call is skipped unless it has begun.

    The thread is our own, not one of trio's pool, so that it can take all that queued up during a commit.
    """

    def __init__(
        self, db: Database, tick: Callable[[], None] | None = None, interval: float | None = None
    ) -> None:
        """Each function that it calls gets `db` first."""
        self.db = db
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._token = trio.lowlevel.current_trio_token()
        self._last = _Job(type(db).close, (), False)
        self._closing = False
        # A daemon, so that a server that never answers cannot keep the process from exiting.
        threading.Thread(target=self._run, args=(tick, interval), name="tether-store", daemon=True).start()

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        result: T = await self._submit(_Job(function, arguments, False))
        return result

    async def call_in_group(
        self, function: Callable[[Database, list[T]], Sequence[R | Exception]], item: T
    ) -> R:
        """`function` gets the items of all waiting calls to it, and gives each one's result or error."""
        result: R = await self._submit(_Job(function, item, True))
        return result

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            self._jobs.put(self._last)

    async def wait_closed(self) -> None:
        await self._last.done.wait()

    async def _submit(self, job: _Job) -> Any:
        if self._closing:
            raise StoreError("the store is closed")
        self._jobs.put(job)
        try:
            await job.done.wait()
        finally:
            job.wanted = False
        if job.grouped and isinstance(job.outcome, TetherError):
            # A group may share one error, whose traceback would gather the frames of all its callers.
            raise copy.copy(job.outcome) from job.outcome.__cause__
        if isinstance(job.outcome, Exception):
            raise job.outcome
        return job.outcome

    def _run(self, tick: Callable[[], None] | None, interval: float | None) -> None:
        last_tick = time.monotonic()
        while True:
            try:
                jobs = [self._jobs.get(timeout=interval)]
            except queue.Empty:
                jobs = []
            while not self._jobs.empty():
                jobs.append(self._jobs.get())
            self._serve(jobs)
            if jobs and jobs[-1] is self._last:
                return
            if tick is not None and interval is not None and time.monotonic() - last_tick >= interval:
                tick()
                last_tick = time.monotonic()

    def _serve(self, jobs: list[_Job]) -> None:
        # All their callers are waiting at once, so none depends on another's having run.
        runs: dict[object, list[_Job]] = {}
        for job in jobs:
            runs.setdefault(job.function if job.grouped else job, []).append(job)
        for run in runs.values():
            if wanted := [job for job in run if job.wanted]:
                self._perform(wanted)
                with contextlib.suppress(trio.RunFinishedError):
                    self._token.run_sync_soon(_finish, wanted)

    def _perform(self, jobs: list[_Job]) -> None:
        first = jobs[0]
        try:
            if first.grouped:
                for job, outcome in zip(
                    jobs, first.function(self.db, [job.arguments for job in jobs]), strict=True
                ):
                    job.outcome = outcome
            else:
                first.outcome = first.function(self.db, *first.arguments)
        except Exception as error:
            for job in jobs:
                job.outcome = error
