"""What a store may do beyond `Connection`, which is frozen. Each ability is a protocol of its own."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from tether_actors.log.values.pages import Packed, Rows


class Measuring(Protocol):
    """Without it, every follower reads whenever the store says that any session may have changed."""

    async def lengths(self, tokens: Sequence[int]) -> Mapping[int, int]:
        """The `next_offset` of each of these sessions that exists."""


class Packing(Protocol):
    """Without it, a session is kept as it was written, and opening it replays all of it."""

    async def pack(self, token: int) -> Sequence[Packed]:
        """Put full pages in place of the session's oldest records, and give them. Ask until there are none.

        It needs no claim, and changes nothing that `read` gives.
        """

    async def read_runs(self, token: int, start: int, stop: int) -> tuple[Sequence[Packed | Rows], int]:
        """Records as they are kept, and the session's `next_offset`.

        The first run holds seq `start`, and none leaves a gap or goes past `stop`. They may stop short.
        """


def ability(connection: object, protocol: Any) -> Any:
    """The connection if it has the ability, or None.

    Only its class counts. A wrapper that changes what is stored, and passes unknown names on, has none.
    """
    methods = [name for name in vars(protocol) if not name.startswith("_")]
    return connection if all(hasattr(type(connection), name) for name in methods) else None
