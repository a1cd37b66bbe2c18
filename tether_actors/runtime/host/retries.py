"""Keeping a session that kills its process from failing its neighbours."""

import trio


class Retries:
    """Retries run together, but a last attempt after a crash runs alone: it may kill the process."""

    def __init__(self) -> None:
        self._entrance = trio.Lock()
        self._running = 0
        self._is_taken_alone = False
        self._ended = trio.Event()

    async def enter(self, *, alone: bool) -> None:
        async with self._entrance:
            while self._is_taken_alone or (alone and self._running):
                await self._ended.wait()
            self._running += 1
            self._is_taken_alone = alone

    def leave(self) -> None:
        self._running -= 1
        self._is_taken_alone = False
        self._ended.set()
        self._ended = trio.Event()
