"""An actor's queue, and how a caller waits for its answer."""

from typing import Any

import trio
from trio.lowlevel import checkpoint_if_cancelled, current_task, wait_task_rescheduled

from tether_actors.runtime.actor.requests import BOUND, OVER, Request, Write
from tether_actors.runtime.common.chores import Chore
from tether_actors.runtime.common.closed import SessionClosedError
from tether_actors.runtime.common.context import Context

_MOST_LINGERING = 256


class StreamClock:
    """Lets go of the chunks that linger in all a host's mailboxes at once, so that they share a commit."""

    def __init__(self, context: Context) -> None:
        self.delay = context.settings.stream_delay
        self.waiting: list[Mailbox] = []
        self.chore = Chore(context, self._tick)

    async def _tick(self) -> None:
        await trio.sleep(self.delay)
        waiting, self.waiting = self.waiting, []
        for mailbox in waiting:
            mailbox.hurry()


class Mailbox:
    __slots__ = ("_clock", "_send", "_size", "lingering", "requests")

    def __init__(self, size: int, clock: StreamClock) -> None:
        self._send, self.requests = trio.open_memory_channel[Request](size)
        self._size = size
        self._clock = clock
        # Chunks that have not been sent on. While there are any, the channel has room for them.
        self.lingering: Write | None = None

    def hurry(self) -> None:
        if self.lingering is not None:
            lingering, self.lingering = self.lingering, None
            self._send.send_nowait(lingering)

    def linger(self, request: Write) -> bool:
        """Hold an unawaited write until the clock ticks or another request comes. False if it cannot be."""
        if (lingering := self.lingering) is not None:
            if lingering.run is not request.run or len(lingering.batch) >= min(self._size, _MOST_LINGERING):
                return False
            lingering.batch += request.batch
            return True
        channel = self._send.statistics()
        if not self._clock.delay or channel.current_buffer_used or not channel.open_send_channels:
            return False
        self.lingering = request
        if not self._clock.waiting:
            self._clock.chore.call()
        self._clock.waiting.append(self)
        return True

    @trio.lowlevel.enable_ki_protection
    async def call(self, request: Request) -> Any:
        await checkpoint_if_cancelled()
        if self.lingering is not None:
            self.hurry()
        try:
            self._send.send_nowait(request)
        except (trio.WouldBlock, trio.ClosedResourceError):
            await self.put(request)
        if request.progress is not OVER:
            request.task = current_task()
            await wait_task_rescheduled(request.withdraw)
        if request.error is not None:
            if request.error is request.run.failure:
                request.run.raised = True
            raise request.error
        return request.result

    @trio.lowlevel.enable_ki_protection
    async def call_uninterrupted(self, request: Request) -> Any:
        """For finished work. A shield would not do: trio lets a Ctrl-C through it."""
        request.progress, request.task = BOUND, current_task()
        try:
            self.put_nowait(request)
        except trio.WouldBlock:
            trio.lowlevel.spawn_system_task(self._put_or_refuse, request)
        await wait_task_rescheduled(request.withdraw)
        if request.error is not None:
            raise request.error
        return request.result

    async def _put_or_refuse(self, request: Request) -> None:
        try:
            await self.put(request)
        except SessionClosedError as error:
            request.error = error
            request.answer()

    async def put(self, request: Request) -> None:
        self.hurry()
        try:
            await self._send.send(request)
        except trio.ClosedResourceError:
            raise SessionClosedError("the session is closed") from None

    def put_nowait(self, request: Request) -> None:
        self.hurry()
        try:
            self._send.send_nowait(request)
        except trio.ClosedResourceError:
            raise SessionClosedError("the session is closed") from None

    def close(self) -> None:
        """Refuse new requests. Those already queued stay to be answered."""
        self.hurry()
        self._send.close()
