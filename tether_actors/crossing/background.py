"""A host on a thread of its own."""

import atexit
import contextlib
import math
import os
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Self, TypeAlias, TypeVar, TypeVarTuple

import trio

from tether_actors.crossing.host_thread import HostRun, running
from tether_actors.crossing.trio_call import TrioCall
from tether_actors.errors import ArgumentError
from tether_actors.runtime.common.closed import HostClosedError
from tether_actors.runtime.host.host import Host
from tether_actors.runtime.host.lifetime import open_host
from tether_actors.stores.places import store_at
from tether_actors.stores.protocol import Store
from tether_actors.stores.sqlite import SqliteStore

T = TypeVar("T")
Args = TypeVarTuple("Args")

Place: TypeAlias = "BackgroundHost | str | os.PathLike[str]"
_Function: TypeAlias = Callable[..., Awaitable[object]]

_IDLE_SECONDS = 10
_MOST_IDLE_PLACES = 8


class BackgroundHost:
    """A host for any thread or event loop. It takes `open_host`'s arguments, and starts on first use."""

    def __init__(self, store: Store | str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self._store = store_at(store)
        self._opening = partial(open_host, self._store, **settings)
        self._opening()  # It checks the settings, and opens nothing.
        self._is_closed = False
        self._run: HostRun | None = None

    def _start(self) -> HostRun:
        return HostRun(self, self._store, self._opening(), math.inf)

    def _accepting_run(self) -> HostRun:
        """It accepts calls for as long as the caller holds `running.lock`."""
        if self._is_closed:
            raise HostClosedError("the background host is closed")
        # One that was started before a fork is not among this process's.
        if self._run is None or self._run not in running.hosts or not self._run.is_accepting:
            self._run = self._start()
        return self._run

    def _refuse_own_thread(self) -> None:
        if running.threads.get(id(self._store)) is threading.current_thread():
            raise RuntimeError("this would block the host's own thread; use the host that you were given")

    def _submit(
        self, function: _Function, args: tuple[object, ...], done: Callable[[], object]
    ) -> tuple[HostRun, TrioCall]:
        with running.lock:
            run = self._accepting_run()
            call = TrioCall(partial(run.with_host, function, args))
            run.submit(call, done)
        return run, call

    def call(self, function: Callable[[Host, *Args], Awaitable[T]], *args: *Args) -> T:
        """Run the trio function `function(host, *args)`, and block until it has ended."""
        self._refuse_own_thread()
        unfinished = threading.Lock()
        unfinished.acquire()
        run, call = self._submit(function, args, unfinished.release)
        try:
            unfinished.acquire()
        except BaseException:  # Ctrl-C.
            run.in_trio(call.scope.cancel)
            raise
        value: T = call.result()
        return value

    async def acall(self, function: Callable[[Host, *Args], Awaitable[T]], *args: *Args) -> T:
        """`call`, from asyncio or trio. Cancelling it cancels `function`, and waits for that to end."""
        call = self._call_from_trio if trio.lowlevel.in_trio_task() else self._call_from_asyncio
        value: T = await call(function, args)
        return value

    async def _call_from_trio(self, function: _Function, args: tuple[object, ...]) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        done = trio.Event()
        token = trio.lowlevel.current_trio_token()
        run, call = self._submit(function, args, lambda: token.run_sync_soon(done.set))
        try:
            await done.wait()
        except BaseException as error:
            run.in_trio(call.scope.cancel)
            with trio.CancelScope(shield=True):
                await done.wait()
            if call.was_withdrawn or not isinstance(error, trio.Cancelled):
                raise
        return call.result()

    async def _call_from_asyncio(self, function: _Function, args: tuple[object, ...]) -> Any:
        import asyncio  # It is slow to import, and a trio program never needs it.

        from tether_actors.crossing.asyncio_calls import CallWaiter

        def finish() -> None:
            waiter.finish()

        loop = asyncio.get_running_loop()
        run, call = self._submit(function, args, lambda: loop.call_soon_threadsafe(finish))
        waiter = CallWaiter(loop, call, run.in_trio)
        return await waiter.outcome()

    def close(self) -> None:
        """Leave the host, as the end of its `async with` would. Calls that are still running then fail."""
        self._refuse_own_thread()
        with running.lock:
            self._is_closed = True
            runs = [run for run in running.hosts if run.owner is self]
        for run in runs:
            run.leave()
        last, self._run = self._run, None
        if last is not None and last.exit_error is not None:
            raise last.exit_error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class _PlaceHost(BackgroundHost):
    """Nobody closes the host of a place. So it lets go when it is idle, and starts again on the next call."""

    def _start(self) -> HostRun:
        others = [run for run in running.hosts if isinstance(run.owner, _PlaceHost) and run.is_accepting]
        others.sort(key=lambda run: run.last_used, reverse=True)
        for run in others[_MOST_IDLE_PLACES - 1 :]:
            run.leave_if_idle(0)
        return HostRun(self, self._store, self._opening(), _IDLE_SECONDS)


_places: dict[str, _PlaceHost] = {}


def host_at(place: Place) -> BackgroundHost:
    """For adapters: those given the same file or URL share a host."""
    if isinstance(place, BackgroundHost):
        return place
    if not isinstance(place, str | os.PathLike):
        raise ArgumentError(f"expected a path, a URL or a BackgroundHost, got {type(place).__name__}")
    name = os.path.realpath(place) if isinstance(store_at(place), SqliteStore) else str(place)
    return _places.get(name) or _places.setdefault(name, _PlaceHost(name))


@atexit.register
def _close_all() -> None:
    with contextlib.ExitStack() as stack:
        for run in list(running.hosts):
            stack.callback(run.owner.close)
