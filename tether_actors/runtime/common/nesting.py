"""Whether a call comes from inside an observer or a turn, which would then wait for itself.

On trio, the tree of tasks says so: a context variable would also reach a task started in another nursery.
asyncio has no such tree, so there a task is inside whatever it was created in, until that ends.
"""

import contextvars
from typing import Generic, TypeVar

import trio

T = TypeVar("T")


class Frame:
    """A stretch of code that others may be inside of, until `subject` is set to None."""

    __slots__ = ("outer_nurseries", "subject")

    def __init__(self, subject: object) -> None:
        self.subject = subject
        self.outer_nurseries: list[trio.Nursery] = []


_carried: contextvars.ContextVar[tuple[Frame, ...]] = contextvars.ContextVar("frames", default=())


def carry(frame: Frame) -> None:
    """Put the current context, and those copied from it, inside a frame. For asyncio's tasks."""
    _carried.set((*(each for each in _carried.get() if each.subject is not None), frame))


def detached_context() -> contextvars.Context:
    """The current context variables, for a task that nothing here waits for."""
    context = contextvars.copy_context()
    context.run(_carried.set, ())
    return context


class Nesting(Generic[T]):
    """The open frames of one kind. With `waits_for_starts`, `nursery.start` is inside its caller's frame."""

    __slots__ = ("_by_task", "_tasks", "_waits_for_starts")

    def __init__(self, *, waits_for_starts: bool) -> None:
        self._waits_for_starts = waits_for_starts
        self._by_task: dict[trio.lowlevel.Task, Frame] = {}
        self._tasks: dict[Frame, trio.lowlevel.Task | None] = {}

    def enter(self, subject: T, *, in_this_task: bool = True) -> Frame:
        frame = Frame(subject)
        task = self._tasks[frame] = trio.lowlevel.current_task() if in_this_task else None
        if task is not None:
            self._by_task[task], frame.outer_nurseries = frame, task.child_nurseries
        return frame

    def leave(self, frame: Frame) -> None:
        frame.subject = None
        if (task := self._tasks.pop(frame, None)) is not None:
            del self._by_task[task]

    def around(self) -> T | None:
        """The subject of the frame that the caller is in."""
        if not self._tasks:
            return None
        frame = next((each for each in _carried.get() if each in self._tasks), None) or self._above()
        return None if frame is None else frame.subject  # type: ignore[return-value]

    def _above(self) -> Frame | None:
        if not trio.lowlevel.in_trio_task():
            return None
        task, nursery = trio.lowlevel.current_task(), None
        while task not in self._by_task:
            nursery = (
                None if self._waits_for_starts else task.eventual_parent_nursery
            ) or task.parent_nursery
            if nursery is None:
                return None
            task = nursery.parent_task
        return None if nursery in self._by_task[task].outer_nurseries else self._by_task[task]
