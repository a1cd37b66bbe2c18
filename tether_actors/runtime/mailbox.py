"""Requests to an actor, and how a caller waits for its answer."""

from collections.abc import Callable
from typing import Any

import trio
from trio.lowlevel import Abort, checkpoint_if_cancelled, current_task, reschedule, wait_task_rescheduled

from tether_actors.log.event import Prepared
from tether_actors.log.journal import Journal
from tether_actors.runtime.closed import SessionClosedError


class Lane:
    """A run of requests that must have no hole: once an unawaited write fails, the rest are refused."""

    __slots__ = ("failure", "raised")

    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self.raised = False


class Request:
    """A write of `batch`; or, with `decide`, a write of what that returns; or, with no batch, a read.

    `decide` runs in the actor and sees only stored events. For a read its value is the answer.
    """

    __slots__ = (
        "answered",
        "awaited",
        "batch",
        "decide",
        "error",
        "key",
        "lane",
        "result",
        "taken",
        "task",
        "withdrawable",
    )

    def __init__(
        self,
        lane: Lane,
        batch: list[Prepared] | None,
        key: str | None = None,
        decide: Callable[[Journal], Any] | None = None,
    ) -> None:
        self.lane = lane
        self.batch = batch
        self.key = key
        self.decide = decide
        self.awaited = self.withdrawable = True
        self.taken = False
        self.answered = False
        self.task: trio.lowlevel.Task | None = None
        self.result: Any = None
        self.error: BaseException | None = None

    def answer(self) -> None:
        self.answered = True
        if self.task is not None:
            reschedule(self.task)

    def _withdraw(self, _: object) -> Abort:
        # Trio calls this at the moment of cancellation, so a request is withdrawn or taken, never both.
        if self.taken or not self.withdrawable:
            return Abort.FAILED
        self.answered = True
        self.task = None
        return Abort.SUCCEEDED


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
        if not request.answered:
            request.task = current_task()
            await wait_task_rescheduled(request._withdraw)
        if request.error is not None:
            if request.error is request.lane.failure:
                request.lane.raised = True
            raise request.error
        return request.result

    @trio.lowlevel.enable_ki_protection
    async def insist(self, request: Request) -> Any:
        """A call that nothing interrupts. A shield would not do: trio lets a Ctrl-C through it."""
        request.withdrawable, request.task = False, current_task()
        try:
            self.put_nowait(request)
        except trio.WouldBlock:
            trio.lowlevel.spawn_system_task(self._put_or_refuse, request)
        await wait_task_rescheduled(request._withdraw)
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
