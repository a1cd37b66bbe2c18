"""One turn at a time in a session."""

import trio

from tether_actors.errors import ReentrantAppendError


def nested_turn() -> ReentrantAppendError:
    return ReentrantAppendError("a turn cannot be opened inside a turn of the same session")


class TurnLock:
    def __init__(self) -> None:
        self._free = trio.Semaphore(1)
        self._holder: trio.lowlevel.Task | None = None
        self._outer_nurseries: list[trio.Nursery] = []

    async def acquire(self) -> None:
        if self._is_inside():
            raise nested_turn()
        await self._free.acquire()
        self._holder = trio.lowlevel.current_task()
        self._outer_nurseries = self._holder.child_nurseries

    def release(self) -> None:
        self._holder, self._outer_nurseries = None, []
        self._free.release()

    def _is_inside(self) -> bool:
        """Whether the holder will wait for the current task before it lets go."""
        task, nursery = trio.lowlevel.current_task(), None
        while task is not self._holder:
            if (nursery := task.parent_nursery) is None:
                return False
            task = nursery.parent_task
        return nursery not in self._outer_nurseries
