"""A host on a thread of its own."""

import atexit
import contextlib
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, Self, TypeAlias, TypeVar, TypeVarTuple

import trio

from tether_actors.crossing.errand import Errand
from tether_actors.errors import ArgumentError
from tether_actors.runtime.common.closed import HostClosedError
from tether_actors.runtime.host.host import Host
from tether_actors.runtime.host.lifetime import open_host
from tether_actors.stores.forking import in_forked_child
from tether_actors.stores.places import store_at
from tether_actors.stores.protocol import Store
from tether_actors.stores.sqlite import SqliteStore

T = TypeVar("T")
Args = TypeVarTuple("Args")

Place: TypeAlias = "BackgroundHost | str | os.PathLike[str]"


class _Run:
    """One life of the thread. It takes errands from the start, and they wait until the host is open."""

    def __init__(self, opening: AbstractAsyncContextManager[Host]) -> None:
        self.is_accepting = True
        self.exit_error: BaseException | None = None
        self._host: Host | None = None
        self._open_error: BaseException | None = None
        self._opened, self._leaving = trio.Event(), trio.Event()
        self._listening = threading.Event()
        self.thread = threading.Thread(
            target=trio.run, args=(self._main, opening), name="tether-host", daemon=True
        )
        self.thread.start()
        self._listening.wait()

    async def _main(self, opening: AbstractAsyncContextManager[Host]) -> None:
        async with trio.open_nursery() as self._nursery:
            self._token = trio.lowlevel.current_trio_token()
            self._listening.set()
            try:
                async with opening as self._host:
                    self._opened.set()
                    await self._leaving.wait()
            except BaseException as error:
                self._open_error, self.exit_error = (None, error) if self._host else (error, None)
            with _state.lock:
                self.is_accepting = False
            # Callbacks run in order, so every errand that was accepted has a task after this.
            self.in_trio((started := trio.Event()).set)
            await started.wait()
            self._nursery.cancel_scope.cancel()

    def in_trio(self, function: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function, *arguments)

    async def with_host(self, function: Callable[..., Awaitable[T]], arguments: tuple[object, ...]) -> T:
        try:
            if self._host is None:
                await self._opened.wait()
            await trio.lowlevel.checkpoint_if_cancelled()
            return await function(self._host, *arguments)
        except trio.Cancelled:
            if not self._nursery.cancel_scope.cancel_called:
                raise
        raise self._open_error or HostClosedError("the host was closed during the call")

    def submit(self, errand: Errand, done: Callable[[], object]) -> bool:
        async def run() -> None:
            await errand.run()
            with contextlib.suppress(RuntimeError):  # The caller's event loop has ended.
                done()

        with _state.lock:
            if self.is_accepting:
                self.in_trio(self._nursery.start_soon, run)
            return self.is_accepting

    def leave(self) -> None:
        self.in_trio(self._leaving.set)
        self.thread.join()


class _State:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.runs: dict[BackgroundHost, _Run] = {}


_state = _State()
_shared: "dict[str, BackgroundHost]" = {}
_inherited: list[object] = []


@in_forked_child
def _forget_the_parents_threads() -> None:
    _inherited.append(_state.runs)  # Or their tasks would unwind in this process.
    _State.__init__(_state)


@atexit.register
def _close_all() -> None:
    with contextlib.ExitStack() as stack:
        for host in list(_state.runs):
            stack.callback(host.close)


class BackgroundHost:
    """A host for any thread or event loop. It takes `open_host`'s arguments, and starts on first use."""

    def __init__(self, store: Store | str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self._opening = partial(open_host, store_at(store), **settings)
        self._opening()  # It checks the settings, and opens nothing.
        self._is_closed = False

    def _run(self) -> _Run:
        with _state.lock:
            if self._is_closed:
                raise HostClosedError("the background host is closed")
            if (run := _state.runs.get(self)) is None or not run.is_accepting:
                run = _state.runs[self] = _Run(self._opening())
            return run

    def _refuse_own_thread(self, run: _Run | None) -> None:
        if run is not None and run.thread is threading.current_thread():
            raise RuntimeError("this would block the host's own thread; use the host that you were given")

    def call(self, function: Callable[[Host, *Args], Awaitable[T]], *args: *Args) -> T:
        """Run the trio function `function(host, *args)`, and block until it has ended."""
        self._refuse_own_thread(run := self._run())
        errand, running = Errand(partial(run.with_host, function, args)), threading.Lock()
        running.acquire()
        if not run.submit(errand, running.release):
            return self.call(function, *args)
        try:
            running.acquire()
        except BaseException:  # Ctrl-C.
            run.in_trio(errand.scope.cancel)
            raise
        value: T = errand.result()
        return value

    async def acall(self, function: Callable[[Host, *Args], Awaitable[T]], *args: *Args) -> T:
        """`call`, from asyncio or trio. Cancelling it cancels `function`, and waits for that to end."""
        run = self._run()
        errand = Errand(partial(run.with_host, function, args))
        wait = _wait_in_trio if trio.lowlevel.in_trio_task() else _wait_in_asyncio
        value: T = errand.result() if await wait(run, errand) else await self.acall(function, *args)
        return value

    def close(self) -> None:
        """Leave the host, as the end of its `async with` would. Calls that are still running then fail."""
        with _state.lock:
            self._refuse_own_thread(run := _state.runs.get(self))
            self._is_closed = True
        if run is not None:
            run.leave()
            if _state.runs.pop(self, None) and run.exit_error is not None:
                raise run.exit_error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


async def _wait_in_trio(run: _Run, errand: Errand) -> bool:
    await trio.lowlevel.checkpoint_if_cancelled()
    done = trio.Event()
    if not run.submit(errand, partial(trio.lowlevel.current_trio_token().run_sync_soon, done.set)):
        return False
    try:
        await done.wait()
    except BaseException as error:
        run.in_trio(errand.scope.cancel)
        with trio.CancelScope(shield=True):
            await done.wait()
        if errand.was_withdrawn or not isinstance(error, trio.Cancelled):
            raise
    return True


async def _wait_in_asyncio(run: _Run, errand: Errand) -> bool:
    import asyncio  # It is slow to import, and a trio program never needs it.

    from tether_actors.crossing.asyncio_calls import Call

    call = Call(loop := asyncio.get_running_loop(), errand, run.in_trio)
    if accepted := run.submit(errand, partial(loop.call_soon_threadsafe, call.finish)):
        await call.outcome()
    return accepted


def host_at(place: Place) -> BackgroundHost:
    """For adapters: those given the same file or URL share a host, until the interpreter ends."""
    if isinstance(place, BackgroundHost):
        return place
    if not isinstance(place, str | os.PathLike):
        raise ArgumentError(f"expected a path, a URL or a BackgroundHost, got {type(place).__name__}")
    name = os.path.realpath(place) if isinstance(store_at(place), SqliteStore) else str(place)
    return _shared.get(name) or _shared.setdefault(name, BackgroundHost(name))
