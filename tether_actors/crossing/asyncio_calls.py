"""How an asyncio task waits for trio, with trio's rule for cancellation: withdrawn, or seen through."""

import asyncio
from collections.abc import Callable
from typing import Any

from tether_actors.crossing.errand import Errand

# For each task whose cancellation came too late for a call: its `cancelling()` before that, and the message.
_owed: dict[asyncio.Task[Any], tuple[int, Any]] = {}


def _cancel_again(task: asyncio.Task[Any]) -> None:
    if task in _owed:
        earlier, message = _owed.pop(task)
        if task.cancelling() > earlier:
            task.uncancel()
            task.cancel(message)


class Call(asyncio.Future[None]):
    """Cancelling the task that waits for it cancels the errand. `in_trio` has trio call a function soon."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, errand: Errand, in_trio: Callable[[Callable[[], None]], object]
    ) -> None:
        super().__init__(loop=loop)
        self._errand = errand
        self._in_trio = in_trio
        self._message: Any = None
        self._earlier = 0

    def cancel(self, msg: Any = None) -> bool:
        self._errand.is_unwanted, self._message = True, msg
        self._earlier = min(self._earlier, self._waiter.cancelling() - 1)
        self._in_trio(self._errand.scope.cancel)
        return True

    def finish(self) -> None:
        self.set_result(None)

    async def outcome(self, *, withdrawable: bool = True) -> Any:
        task = asyncio.current_task()
        assert task is not None
        self._waiter, self._earlier = task, task.cancelling()
        if task in _owed and not self.done():
            self._earlier = min(self._earlier, _owed[task][0])
            _cancel_again(task)
        await self
        if self._errand.is_unwanted:
            message = self._message
            if withdrawable and self._errand.was_withdrawn:
                raise asyncio.CancelledError() if message is None else asyncio.CancelledError(message)
            # Not at once: an `asyncio.timeout` that ends before the task next waits takes its request back.
            _owed[task] = self._earlier, message
            self.get_loop().call_soon(_cancel_again, task)
        return self._errand.result()
