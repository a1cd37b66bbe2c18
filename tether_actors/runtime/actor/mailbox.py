"""An actor's queue, and how a caller waits for its answer."""

from typing import Any

import trio
from trio.lowlevel import checkpoint_if_cancelled, current_task, wait_task_rescheduled

from tether_actors.runtime.actor.requests import BOUND, OVER, Request
from tether_actors.runtime.common.closed import SessionClosedError


class Mailbox:
    __slots__ = ("_send", "requests")

    def __init__(self, size: int) -> None:
        self._send, self.requests = trio.open_memory_channel[Request](size)

    @trio.lowlevel.enable_ki_protection
    async def call(self, request: Request) -> Any:
        await checkpoint_if_cancelled()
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
        try:
            await self._send.send(request)
        except trio.ClosedResourceError:
            raise SessionClosedError("the session is closed") from None

    def put_nowait(self, request: Request) -> None:
        try:
            self._send.send_nowait(request)
        except trio.ClosedResourceError:
            raise SessionClosedError("the session is closed") from None

    def close(self) -> None:
        """Refuse new requests. Those already queued stay to be answered."""
        self._send.close()
