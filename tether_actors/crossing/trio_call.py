"""A trio call that is made for a caller elsewhere."""

from collections.abc import Awaitable, Callable
from typing import Any

import trio


class TrioCall:
    """Its caller may set `is_unwanted` and have trio cancel `scope`. The trio side decides how it ends."""

    __slots__ = ("_error", "_function", "_value", "is_unwanted", "scope")

    def __init__(self, function: Callable[[], Awaitable[Any]]) -> None:
        self.scope = trio.CancelScope()
        self.is_unwanted = False
        self._function = function
        self._value: Any = None
        self._error: BaseException | None = None

    async def run(self) -> None:
        if self.is_unwanted:
            self.scope.cancel()
        try:
            with self.scope:
                self._value = await self._function()
        except BaseException as error:
            self._error = error

    @property
    def was_withdrawn(self) -> bool:
        return self.scope.cancelled_caught and self._error is None

    def result(self) -> Any:
        if self._error is not None:
            raise self._error
        return self._value
