"""Where batches go."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeAlias

from tether_actors import TetherError
from tether_actors.telemetry._records import Record

Exporter: TypeAlias = Callable[[Sequence[Record]], Awaitable[object]]


class ExportError(TetherError):
    """From an exporter: the batch was not taken. `reason` is reported, so it must hold no user data.

    With `retry` the batch is offered again. Nothing is offered for the next `retry_after` seconds.
    """

    def __init__(self, reason: str, *, retry: bool = False, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry = retry
        self.retry_after = float(retry_after)


class Sink(Protocol):
    def encode(self, record: Any, /) -> tuple[Any, int]:
        """What `send` takes for a record or a span, and how many bytes that adds to a request."""

    async def send(self, batch: Sequence[Any]) -> int:
        """Gives how many of the batch were rejected."""

    async def aclose(self) -> None: ...


class ExporterSink:
    def __init__(self, exporter: Exporter) -> None:
        self._exporter = exporter

    def encode(self, record: Record) -> tuple[Record, int]:
        return record, 0

    async def send(self, batch: Sequence[Record]) -> int:
        await self._exporter(tuple(batch))
        return 0

    async def aclose(self) -> None:
        """An exporter's resources are its owner's to close."""
