"""The functions of `host.attach` that run beside one session."""

import contextvars
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from tether_actors.runtime.actor.life import Life
from tether_actors.runtime.actor.tasks import SessionTasks
from tether_actors.runtime.common.context import Context


class Attachment:
    """`function` gets an event that is set when the session starts to close."""

    def __init__(
        self, function: Callable[[trio.Event], Awaitable[object]], source: str, variables: contextvars.Context
    ) -> None:
        self.function = function
        self.source = source
        self.variables = variables
        self.scope = trio.CancelScope()
        self.ended = trio.Event()


@trio.lowlevel.disable_ki_protection
async def _call(function: Callable[[trio.Event], Awaitable[object]], closing: trio.Event) -> None:
    await function(closing)


class Attachments:
    def __init__(self, context: Context, life: Life, tasks: SessionTasks, offset: Callable[[], int]) -> None:
        self._context = context
        self._life = life
        self._tasks = tasks
        self._offset = offset
        self._all: list[Attachment] = []
        self._closing = trio.Event()

    def add(self, attachment: Attachment) -> None:
        self._all.append(attachment)
        self._start(attachment, None)

    def remove(self, attachment: Attachment) -> None:
        self._all.remove(attachment)
        attachment.scope.cancel()

    def begin_closing(self) -> None:
        self._closing.set()

    def resume(self) -> None:
        """A new handle has come during the grace, so the session is open anew: each function runs again."""
        if self._closing.is_set():
            self._closing = trio.Event()
            for attachment in self._all:
                earlier, attachment.ended = attachment.ended, trio.Event()
                self._start(attachment, earlier)

    async def finish(self) -> None:
        for attachment in list(self._all):
            await attachment.ended.wait()

    def cancel(self) -> None:
        for attachment in self._all:
            if not attachment.ended.is_set() and not attachment.scope.cancel_called:
                cut_off = TimeoutError("it was cut off, as it had not ended within the host's observer_grace")
                self._context.reporter.report(self._life.id, self._offset(), attachment.source, cut_off)
            attachment.scope.cancel()

    def _start(self, attachment: Attachment, earlier: trio.Event | None) -> None:
        run = partial(self._run, attachment, earlier, self._closing, attachment.ended)
        self._tasks.start(attachment.variables, run, attachment.source)

    @trio.lowlevel.enable_ki_protection
    async def _run(
        self, attachment: Attachment, earlier: trio.Event | None, closing: trio.Event, ended: trio.Event
    ) -> None:
        # As an observer, it is served while the host is being left, and never waits for a closing.
        frame = self._context.observing.enter(attachment)
        try:
            if earlier is not None:
                await earlier.wait()
                if attachment.scope.cancel_called:
                    return
                attachment.scope = trio.CancelScope()
            with attachment.scope:
                await _call(attachment.function, closing)
        except trio.Cancelled:
            raise
        except BaseException as error:
            self._context.blame(self._life.id, self._offset(), attachment.source, error)
        finally:
            self._context.observing.leave(frame)
            ended.set()
