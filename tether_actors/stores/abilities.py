"""What a store may do beyond `Connection`, which is frozen. Each ability is a protocol of its own."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from tether_actors.log.fold.work import Status
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import Labels
from tether_actors.log.values.pages import Packed, Rows
from tether_actors.stores.protocol import Claim, Parent, SessionInfo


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


class Mark(NamedTuple):
    """What a store keeps of a session's state, so that work is found without reading logs."""

    status: Status = "idle"
    inbox_size: int = 0


class Scheduling(Protocol):
    """Without it, there is no `serve`, `wait`, `cancel` or `host.enqueue`, and there are no labels.

    With it, each `SessionInfo` has the session's mark, or that of a due session while a waking post waits.
    """

    async def write_marked(self, claim: Claim, start: int, records: Sequence[bytes], mark: Mark) -> None:
        """`write`, and keep the mark, all or nothing."""

    async def post_waking(self, token: int, record: bytes, inputs: int) -> None:
        """`post` something that makes the session due, with so many messages for its inbox."""

    async def create_labelled(
        self, header: Header, records: Sequence[bytes], parent: Parent | None, labels: Labels
    ) -> Claim:
        """`create`, with labels. By either method, a session starts with its parent's."""

    async def list_due(self, labels: Labels, limit: int) -> list[SessionInfo]:
        """The sessions with these labels that this host can claim and should open, longest waiting first.

        They are those that are due, and those that are running with no live owner to finish them.
        """


def ability(connection: object, protocol: Any) -> Any:
    """The connection if it has the ability, or None.

    Only its class counts. A wrapper that changes what is stored, and passes unknown names on, has none.
    """
    methods = [name for name in vars(protocol) if not name.startswith("_")]
    return connection if all(hasattr(type(connection), name) for name in methods) else None
