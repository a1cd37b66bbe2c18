"""The public classes. A type checker or an editor reads the trio classes from which they are derived."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar, TypeVarTuple

import tether_actors as ta
from tether_actors.aio._faces import ErrorChannel

__all__ = ["ErrorChannel", "Feed", "Host", "Session", "Step", "Tool", "Turn"]

if TYPE_CHECKING:
    from tether_actors import Feed, Session, Step, Tool, Turn

    T = TypeVar("T")
    Args = TypeVarTuple("Args")

    class Host(ta.Host):
        """`tether_actors.Host`, for asyncio. Get one from `open_host`."""

        async def acall(self, function: Callable[[ta.Host, *Args], Awaitable[T]], *args: *Args) -> T:
            """Run the trio function `function(host, *args)` with the trio host. It is for adapters."""

        @property
        def errors(self) -> ErrorChannel:  # type: ignore[override]
            """Failures that had no caller to go to."""

else:
    from tether_actors.aio._faces import Feed, Host, Session, Step, Tool, Turn
