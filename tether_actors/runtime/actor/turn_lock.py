"""One turn at a time in a session."""

import trio

from tether_actors.errors import ReentrantAppendError
from tether_actors.runtime.common.nesting import Frame, Nesting


class TurnLock:
    def __init__(self) -> None:
        self._free = trio.Semaphore(1)
        self._turns: Nesting[TurnLock] = Nesting(waits_for_starts=True)

    def is_held_around(self) -> bool:
        return self._turns.around() is not None

    async def acquire(self) -> Frame:
        if self.is_held_around():
            raise ReentrantAppendError("a turn cannot be opened inside a turn of the same session")
        await self._free.acquire()
        return self._turns.enter(self)

    def release(self, frame: Frame) -> None:
        self._turns.leave(frame)
        self._free.release()
