"""Trio as the guest of an asyncio loop. It runs for as long as it has a job, on the loop's own thread."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import trio

from tether_actors.aio._interrupts import DeferredInterrupts
from tether_actors.stores.forking import in_forked_child

# A job gives the function that reports its end.
Job: TypeAlias = Callable[[], Awaitable[Callable[[], None]]]


class _Guest(threading.local):
    """A thread can hold only one trio run, so its hosts share this one."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._waiting: deque[tuple[Job, contextvars.Context]] = deque()
        self._jobs = 0
        self._last_report: Callable[[], None] | None = None

    def start(self, loop: asyncio.AbstractEventLoop, job: Job) -> None:
        if self._loop is None:
            self._begin(loop)
        elif self._loop is not loop:
            raise RuntimeError("a host of another event loop is still open in this thread")
        self._waiting.append((job, contextvars.copy_context()))
        if not self._idle.is_set():
            self._spawn()

    def _begin(self, loop: asyncio.AbstractEventLoop) -> None:
        self._idle = trio.Event()
        self._interrupts = DeferredInterrupts(loop)
        trio.lowlevel.start_guest_run(
            self._idle.wait,
            run_sync_soon_threadsafe=loop.call_soon_threadsafe,
            run_sync_soon_not_threadsafe=loop.call_soon,
            done_callback=self._ended,
            host_uses_signal_set_wakeup_fd=True,
        )
        self._loop = loop

    def _spawn(self) -> None:
        self._jobs += 1
        trio.lowlevel.spawn_system_task(
            self._run_next, name="tether_actors.aio", context=contextvars.Context()
        )

    async def _run_next(self) -> None:
        # Trio starts tasks in any order, so each takes the oldest job, and calls queue up as they were made.
        job, context = self._waiting.popleft()
        for variable, value in context.items():
            variable.set(value)
        report = await job()
        self._jobs -= 1
        if self._jobs:
            report()
        else:
            self._last_report = report  # Held back, so that its caller finds nothing left running.
            self._idle.set()

    def _ended(self, outcome: Any) -> None:
        loop, self._loop = self._loop, None
        self._interrupts.close()
        if self._waiting and loop is not None:
            self._begin(loop)
            for _ in self._waiting:
                self._spawn()
        if self._last_report is not None:
            self._last_report()
            self._last_report = None
        outcome.unwrap()


guest = _Guest()
_inherited: list[object] = []


@in_forked_child
def _forget_the_parents_run() -> None:
    """The child has none of the run's threads, but trio would take it for live and refuse a new one."""
    if guest._loop is not None:
        run = vars(trio._core._run.GLOBAL_RUN_CONTEXT)  # Trio has no public way to disown a run.
        _inherited.append((run.copy(), vars(guest).copy()))  # Or its tasks would unwind in this process.
        run.clear()
        guest._interrupts.close()
        _Guest.__init__(guest)
