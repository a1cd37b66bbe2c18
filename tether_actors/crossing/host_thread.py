"""The threads on which background hosts run."""

import contextlib
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeVar

import trio

from tether_actors.crossing.trio_call import TrioCall
from tether_actors.runtime.common.closed import HostClosedError
from tether_actors.runtime.host.host import Host
from tether_actors.stores.forking import in_forked_child
from tether_actors.stores.protocol import Store

T = TypeVar("T")


class _Owner(Protocol):
    def close(self) -> None: ...


class _Running:
    """All that runs in this process. The lock also guards the counts and flags of these objects."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.threads: dict[int, _TrioThread] = {}
        self.hosts: set[HostRun] = set()


running = _Running()
_inherited: list[object] = []


@in_forked_child
def _forget_the_parents_threads() -> None:
    _inherited.append(vars(running).copy())  # Or their tasks would unwind in this process.
    _Running.__init__(running)


class _TrioThread(threading.Thread):
    """Runs all the hosts of one store object, which need not be thread-safe, and ends with the last."""

    def __init__(self) -> None:
        super().__init__(name="tether-host", daemon=True)
        self.hosts = 0
        self._listening = threading.Event()
        self.start()
        self._listening.wait()

    def run(self) -> None:
        trio.run(self._main)

    async def _main(self) -> None:
        async with trio.open_nursery() as self.nursery:
            self.token = trio.lowlevel.current_trio_token()
            self._listening.set()
            await trio.sleep_forever()


class HostRun:
    """One life of a background host. It takes calls from the start, and they wait until the host is open.

    It leaves by itself after `idle_seconds` without a call. Make it, and submit to it, under `running.lock`.
    """

    def __init__(
        self, owner: _Owner, store: Store, opening: AbstractAsyncContextManager[Host], idle_seconds: float
    ) -> None:
        self.owner = owner
        self.is_accepting = True
        self.last_used = time.monotonic()
        self.exit_error: BaseException | None = None
        self._store = store
        self._idle_seconds = idle_seconds
        self._calls = 0
        self._host: Host | None = None
        self._open_error: BaseException | None = None
        self._nursery: trio.Nursery | None = None
        self._early_tasks: list[Callable[[], Awaitable[None]]] = []
        self._opened = trio.Event()
        self._leaving = trio.Event()
        self._ended = threading.Event()
        if id(store) not in running.threads:
            running.threads[id(store)] = _TrioThread()
        self.thread = running.threads[id(store)]
        self.thread.hosts += 1
        running.hosts.add(self)
        self.in_trio(self.thread.nursery.start_soon, self._main, opening)

    def in_trio(self, function: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            self.thread.token.run_sync_soon(function, *arguments)

    async def _main(self, opening: AbstractAsyncContextManager[Host]) -> None:
        try:
            async with trio.open_nursery() as self._nursery:
                while self._early_tasks:
                    self._nursery.start_soon(self._early_tasks.pop(0))
                await self._keep_open(opening)
                with running.lock:
                    self.is_accepting = False
                # Callbacks run in order, so every call that was accepted has a task after this.
                started = trio.Event()
                self.in_trio(started.set)
                await started.wait()
                self._nursery.cancel_scope.cancel()
        finally:
            self._host = None
            with running.lock:
                running.hosts.remove(self)
                self.thread.hosts -= 1
                if not self.thread.hosts:
                    del running.threads[id(self._store)]
                    self.thread.nursery.cancel_scope.cancel()
            self._ended.set()

    async def _keep_open(self, opening: AbstractAsyncContextManager[Host]) -> None:
        try:
            async with opening as self._host:
                self._opened.set()
                while not self._leaving.is_set():
                    with trio.move_on_after(self._idle_seconds / 4):
                        await self._leaving.wait()
                    self.leave_if_idle(self._idle_seconds)
        except BaseException as error:
            if self._host is None:
                self._open_error = error
            else:
                self.exit_error = error

    async def with_host(self, function: Callable[..., Awaitable[T]], arguments: tuple[object, ...]) -> T:
        assert self._nursery is not None
        try:
            if self._host is None:
                await self._opened.wait()
            await trio.lowlevel.checkpoint_if_cancelled()
            return await function(self._host, *arguments)
        except trio.Cancelled:
            if not self._nursery.cancel_scope.cancel_called:
                raise
        raise self._open_error or HostClosedError("the host was closed during the call")

    def submit(self, call: TrioCall, done: Callable[[], object]) -> None:
        async def run() -> None:
            await call.run()
            with running.lock:
                self._calls -= 1
                self.last_used = time.monotonic()
            with contextlib.suppress(RuntimeError):  # The caller's event loop has ended.
                done()

        self._calls += 1
        self.in_trio(self._start, run)

    def _start(self, task: Callable[[], Awaitable[None]]) -> None:
        if self._nursery is None:
            self._early_tasks.append(task)
        else:
            self._nursery.start_soon(task)

    def leave_if_idle(self, seconds: float) -> None:
        with running.lock:
            if not self._calls and time.monotonic() - self.last_used >= seconds:
                self.is_accepting = False
                self.in_trio(self._leaving.set)

    def leave(self) -> None:
        """Blocks until it has ended."""
        self.in_trio(self._leaving.set)
        self._ended.wait()
        if not self.thread.hosts:
            self.thread.join()
