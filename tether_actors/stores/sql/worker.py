"""A thread that makes blocking calls for trio tasks, and joins those that can share a transaction."""

import contextlib
import copy
import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import trio

from tether_actors.errors import StoreError, TetherError
from tether_actors.stores.sql.database import Database

T = TypeVar("T")
R = TypeVar("R")

# The longest that a lone writer holds the loop, waiting for its commit.
_BRIEF_SECONDS = 0.001
# So that a statement can bind a few values for each call of a group.
_GROUP = 4096


class Ticker(NamedTuple):
    """What a worker does between its calls."""

    tick: Callable[[], None]
    # How often, while there are calls.
    busy_seconds: float
    # How long to wait for a call before the next tick.
    idle_seconds: Callable[[], float]


class _Job:
    __slots__ = ("arguments", "function", "grouped", "outcome", "task", "wanted")

    def __init__(self, function: Callable[..., Any], arguments: Any, grouped: bool) -> None:
        self.function = function
        self.arguments = arguments
        self.grouped = grouped
        self.wanted = True
        self.task: trio.lowlevel.Task | None = None
        self.outcome: Any = None

    def abandon(self, _: object) -> trio.lowlevel.Abort:
        self.wanted, self.task = False, None
        return trio.lowlevel.Abort.SUCCEEDED


def _finish(jobs: list[_Job]) -> None:
    for job in jobs:
        if (task := job.task) is not None:
            job.task = None
            trio.lowlevel.reschedule(task)


class Worker:
    """A cancelled caller leaves at once, and its call is skipped unless it has begun.

    The thread is our own, not one of trio's pool, so that it can take all that queued up during a commit.
    """

    def __init__(self, db: Database, ticker: Ticker | None = None) -> None:
        """Each function that it calls gets `db` first."""
        self.db = db
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._token = trio.lowlevel.current_trio_token()
        self._last = _Job(type(db).close, (), False)
        self._closing = False
        self._closed = trio.Event()
        # The job that the trio thread waits for. The thread that takes it from here decides how it ends.
        self._awaited: dict[_Job, bool] = {}
        self._answers: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_quick = False
        self._deadlines: dict[_Job, float] = {}
        self._watch: trio.CancelScope | None = None
        # A daemon, so that a server that never answers cannot keep the process from exiting.
        threading.Thread(target=self._run, args=(ticker,), name="tether-store", daemon=True).start()

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        result: T = await self._submit(_Job(function, arguments, False))
        return result

    async def call_in_group(
        self,
        function: Callable[[Database, list[T]], Sequence[R | Exception]],
        item: T,
        is_alone: bool = False,
        seconds: float = math.inf,
    ) -> R:
        """`function` gets the items of all waiting calls to it, and gives each one's result or error.

        While calls are quick, one that `is_alone` is waited for on the spot: waking the loop takes as long.
        After `seconds` it raises `StoreError`. That costs far less than a cancel scope around each call.
        """
        result: R = await self._submit(_Job(function, item, True), is_alone and self._is_quick, seconds)
        return result

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            if self._watch is not None:
                self._watch.cancel()
            self._jobs.put(self._last)

    async def wait_closed(self) -> None:
        await self._closed.wait()

    def _is_done_briefly(self, job: _Job) -> bool:
        self._awaited[job] = True
        self._jobs.put(job)
        try:
            self._answers.get(timeout=_BRIEF_SECONDS)
        except queue.Empty:
            if self._awaited.pop(job, False):
                return False
            self._answers.get()
        return True

    @trio.lowlevel.enable_ki_protection
    async def _submit(self, job: _Job, on_the_spot: bool = False, seconds: float = math.inf) -> Any:
        if self._closing:
            raise StoreError("the store is closed")
        if not on_the_spot:
            self._jobs.put(job)
        if not (on_the_spot and self._is_done_briefly(job)):
            job.task = trio.lowlevel.current_task()
            if seconds < math.inf:
                self._deadlines[job] = trio.current_time() + seconds
                if self._watch is None:
                    self._watch = trio.CancelScope()
                    trio.lowlevel.spawn_system_task(self._end_late_jobs, self._watch)
            try:
                await trio.lowlevel.wait_task_rescheduled(job.abandon)
            finally:
                self._deadlines.pop(job, None)
            if not job.wanted:
                raise StoreError("the store did not answer in time")
        if job.grouped and isinstance(job.outcome, TetherError):
            # A group may share one error, whose traceback would gather the frames of all its callers.
            raise copy.copy(job.outcome) from job.outcome.__cause__
        if isinstance(job.outcome, Exception):
            raise job.outcome
        return job.outcome

    async def _end_late_jobs(self, scope: trio.CancelScope) -> None:
        with scope:
            while self._deadlines:
                job, deadline = next(iter(self._deadlines.items()))
                await trio.sleep_until(deadline)
                if self._deadlines.pop(job, None) is not None and (task := job.task) is not None:
                    job.abandon(None)
                    trio.lowlevel.reschedule(task)
        self._watch = None

    def _run(self, ticker: Ticker | None) -> None:
        last_tick = time.monotonic()
        while True:
            try:
                jobs = [self._jobs.get(timeout=None if ticker is None else ticker.idle_seconds())]
            except queue.Empty:
                jobs = []
            while not self._jobs.empty():
                jobs.append(self._jobs.get())
            self._serve(jobs)
            if jobs and jobs[-1] is self._last:
                with contextlib.suppress(trio.RunFinishedError):
                    self._token.run_sync_soon(self._closed.set)
                return
            if ticker is not None and (not jobs or time.monotonic() - last_tick >= ticker.busy_seconds):
                self._tick(ticker.tick)
                last_tick = time.monotonic()

    def _tick(self, tick: Callable[[], None]) -> None:
        try:
            tick()
        except Exception:  # Every later call needs this thread.
            logging.getLogger("tether_actors").exception("the store's upkeep failed")

    def _serve(self, jobs: list[_Job]) -> None:
        # All their callers are waiting at once, so none depends on another's having run.
        runs: dict[object, list[_Job]] = {}
        for job in jobs:
            runs.setdefault(job.function if job.grouped else job, []).append(job)
        for run in (each[at : at + _GROUP] for each in runs.values() for at in range(0, len(each), _GROUP)):
            if wanted := [job for job in run if job.wanted]:
                began = time.perf_counter()
                self._perform(wanted)
                self._is_quick = time.perf_counter() - began < _BRIEF_SECONDS
                others = [job for job in wanted if not self._awaited.pop(job, False)]
                if len(others) < len(wanted):
                    self._answers.put(None)
                if others:
                    with contextlib.suppress(trio.RunFinishedError):
                        self._token.run_sync_soon(_finish, others)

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
