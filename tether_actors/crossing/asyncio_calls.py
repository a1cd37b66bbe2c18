"""How an asyncio task waits for trio, with trio's rule for cancellation: withdrawn, or seen through."""

import asyncio
from collections.abc import Callable
from typing import Any

from tether_actors.crossing.trio_call import TrioCall

# For each task whose cancellation came too late for a call: its `cancelling()` before that, and the message.
_owed: dict[asyncio.Task[Any], tuple[int, Any]] = {}


def _cancel_again(task: asyncio.Task[Any]) -> None:
    if task in _owed:
        earlier, message = _owed.pop(task)
        if task.cancelling() > earlier:
            task.uncancel()
            task.cancel(message)


def _is_from_anyio(message: object) -> bool:
    """It is also how anyio knows its own cancellations."""
    return isinstance(message, str) and message.startswith("Cancelled via cancel scope ")


class CallWaiter(asyncio.Future[None]):
    """Cancelling the task that waits for it cancels the call. `in_trio` has trio run a function soon."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, call: TrioCall, in_trio: Callable[[Callable[[], None]], object]
    ) -> None:
        super().__init__(loop=loop)
        self._call = call
        self._in_trio = in_trio
        self._message: Any = None
        self._earlier = 0
        # anyio repeats a cancellation by itself, wherever no shield forbids it. asyncio's come only once.
        self._must_repeat = False

    def cancel(self, msg: Any = None) -> bool:
        if not _is_from_anyio(msg):
            self._must_repeat = True
            self._message = msg
            self._earlier = min(self._earlier, self._task.cancelling() - 1)
        elif not self._must_repeat:
            self._message = msg
        self._call.is_unwanted = True
        self._in_trio(self._call.scope.cancel)
        return True

    def finish(self) -> None:
        self.set_result(None)

    async def outcome(self, *, withdrawable: bool = True) -> Any:
        task = asyncio.current_task()
        assert task is not None
        self._task, self._earlier = task, task.cancelling()
        if task in _owed and not self.done():
            self._earlier = min(self._earlier, _owed[task][0])
            _cancel_again(task)
        await self
        if withdrawable and self._call.is_unwanted and self._call.was_withdrawn:
            raise asyncio.CancelledError() if self._message is None else asyncio.CancelledError(self._message)
        if self._must_repeat:
            # Not at once: an `asyncio.timeout` that ends before the task next waits takes its request back.
            _owed[task] = self._earlier, self._message
            self.get_loop().call_soon(_cancel_again, task)
        return self._call.result()
