"""What all the parts of one host share."""

import enum
import math
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import attrs
import trio

from tether_actors.errors import ArgumentError, StoreError, TetherError
from tether_actors.log.fold.catalog import Catalog
from tether_actors.log.values.identity import SessionId
from tether_actors.runtime.common.changes import Changes, Signal
from tether_actors.runtime.common.closed import HostClosedError
from tether_actors.runtime.common.nesting import Nesting, detached_context
from tether_actors.runtime.common.reports import Reporter
from tether_actors.stores.forking import in_forked_child
from tether_actors.stores.protocol import Connection

T = TypeVar("T")


@attrs.frozen(kw_only=True)
class Settings:
    mailbox_size: int
    max_event_bytes: int
    max_delegation_depth: int
    cache_bytes: int
    error_capacity: int
    store_timeout: float
    observer_grace: float
    close_timeout: float
    stream_delay: float
    stall_timeout: float

    def __attrs_post_init__(self) -> None:
        for field in attrs.fields(Settings):
            value = getattr(self, field.name)
            may_be_zero = field.name in (
                "max_delegation_depth",
                "cache_bytes",
                "error_capacity",
                "observer_grace",
                "stream_delay",
            )
            if type(value) not in (int, field.type) or not (value > 0 or (may_be_zero and value == 0)):
                raise ArgumentError(f"{field.name} cannot be {value!r}")


class Phase(enum.Enum):
    OPEN = enum.auto()
    LEAVING = enum.auto()  # Only observers are still served.
    CLOSED = enum.auto()
    INHERITED = enum.auto()


class Context:
    store: Connection
    nursery: trio.Nursery
    # The `Host` that users hold, which is of a higher layer.
    host: Any

    def __init__(self, settings: Settings, catalog: Catalog, host_id: int, body: trio.CancelScope) -> None:
        self.settings = settings
        self.catalog = catalog
        self.host_id = host_id
        self.reporter = Reporter(settings.error_capacity)
        self.changes = Changes()
        self.phase = Phase.OPEN
        self.is_open = True
        self.trio_token = trio.lowlevel.current_trio_token()
        # The subject of an observer's frame is the life of the session that it observes.
        self.observing: Nesting[object] = Nesting(waits_for_starts=False)
        # The subject of an agent's frame is its `Job`.
        self.serving: Nesting[Any] = Nesting(waits_for_starts=True)
        # What the host's own tasks see, whoever's call happened to start them.
        self.variables = detached_context()
        self.interruption: BaseException | None = None
        self.final_failure: BaseException | None = None
        # Told that a session, or with None any, may have got posts or work. `announcements` counts the calls.
        self.listeners: list[Callable[[int | None], None]] = []
        self.announcements = 0
        self._body = body
        self._operations: set[trio.CancelScope] = set()
        self._operation_ended = Signal()
        _contexts.add(self)

    @property
    def is_connected(self) -> bool:
        return hasattr(self, "nursery")

    def announce(self, token: int | None) -> None:
        self.announcements += 1
        for listener in self.listeners:
            listener(token)

    def enter(self, phase: Phase) -> None:
        self.phase = phase
        self.is_open = False

    def start_soon(self, function: Callable[..., Awaitable[object]], *arguments: object) -> None:
        self.variables.copy().run(self.nursery.start_soon, function, *arguments)

    def check_open(self) -> None:
        if self.phase is Phase.INHERITED:
            raise HostClosedError("this host was inherited through os.fork; open a new one in this process")
        if self.phase is Phase.CLOSED or (self.phase is Phase.LEAVING and self.observing.around() is None):
            raise HostClosedError("the host is closed")

    def interrupt(self, exception: BaseException) -> None:
        """Leave the host, and raise from it the Ctrl-C that landed in one of its tasks."""
        self.interruption = exception
        self._body.cancel()

    def blame(self, id: SessionId, seq: int, source: str, error: BaseException) -> None:
        """Deal with what a user's function raised in one of the host's tasks."""
        group = BaseExceptionGroup("", [error])
        if group.subgroup((KeyboardInterrupt, SystemExit)):
            self.interrupt(error)
        elif (failures := group.split(trio.Cancelled)[1]) is not None:
            self.reporter.report(id, seq, source, failures.exceptions[0])

    def fail_exit(self, failure: BaseException) -> None:
        """While the host is being left, a failure may have no later call to be raised from."""
        if not self.is_open and self.final_failure is None:
            self.final_failure = failure

    @contextmanager
    def operation(self) -> Iterator[None]:
        """Use of the store from a caller's task, which the host ends before it disconnects."""
        self.check_open()
        with trio.CancelScope() as scope:
            self._operations.add(scope)
            try:
                yield
            finally:
                self._operations.remove(scope)
                self._operation_ended.set()
        if scope.cancelled_caught:
            raise HostClosedError("the host was closed during the call")

    async def end_operations(self) -> None:
        for scope in self._operations:
            scope.cancel()
        while self._operations:
            await self._operation_ended.wait()

    async def ask(
        self, call: Callable[..., Awaitable[T]], *arguments: Any, shield: bool = False, patient: bool = False
    ) -> T:
        """Call the store, for at most `store_timeout` unless `patient`. With `shield` it is seen through."""
        with trio.move_on_after(math.inf if patient else self.settings.store_timeout, shield=shield):
            try:
                return await call(*arguments)
            except TetherError:
                raise
            except Exception as error:
                raise StoreError(f"the store failed: {error!r}") from error
        raise StoreError(f"the store did not answer within {self.settings.store_timeout} s")


_contexts: weakref.WeakSet[Context] = weakref.WeakSet()


@in_forked_child
def _refuse_use_in_child() -> None:
    for context in _contexts:
        context.enter(Phase.INHERITED)
