"""Waiting for a session to change."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio


class Signal:
    """Remembers a `set` until one task has waited for it, so that no change slips between two waits."""

    __slots__ = ("_event",)

    def __init__(self) -> None:
        self._event = trio.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self) -> None:
        await self._event.wait()
        self._event = trio.Event()


class Changes:
    def __init__(self) -> None:
        self._signals: dict[int, set[Signal]] = {}

    @contextmanager
    def watch(self, token: int) -> Iterator[Signal]:
        signal, signals = Signal(), self._signals.setdefault(token, set())
        signals.add(signal)
        try:
            yield signal
        finally:
            signals.remove(signal)
            if not signals:
                del self._signals[token]

    @property
    def watched(self) -> list[int]:
        return list(self._signals)

    def notify(self, token: int | None) -> None:
        """None stands for every session."""
        if token is None:
            for each in self._signals:
                self.notify(each)
        elif token in self._signals:
            for signal in self._signals[token]:
                signal.set()
