"""What a store may do beyond `Connection`, which is frozen. Each ability is a protocol of its own."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import attrs

from tether_actors.log.fold.work import Status
from tether_actors.log.values.header import Header, Origin
from tether_actors.log.values.identity import LabelChanges, Labels, SessionId
from tether_actors.log.values.pages import Packed, Rows
from tether_actors.log.values.words import Hit
from tether_actors.stores.protocol import Claim, Listing, Parent, Post, SessionInfo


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
    """Without it, there is no `serve`, `wait`, `cancel` or `host.enqueue`.

    With it, each `SessionInfo` has the session's mark, or that of a due session while a waking post waits.
    """

    async def write_marked(self, claim: Claim, start: int, records: Sequence[bytes], mark: Mark) -> None:
        """`write`, and keep the mark, all or nothing."""

    async def post_waking(self, token: int, record: bytes, inputs: int) -> None:
        """`post` something that makes the session due, with so many messages for its inbox."""

    async def list_due(self, labels: Labels, limit: int) -> list[SessionInfo]:
        """The sessions with these labels that this host can claim and should open, longest waiting first.

        They are those that are due, and those that are running with no live owner to finish them.
        """


@attrs.frozen(kw_only=True)
class Selection:
    """Which sessions to list: those that meet every condition, greatest `(time, id)` first."""

    parent: SessionId | None = None
    origin: Origin | None = None
    unattended: bool = False
    labels: Labels = attrs.Factory(dict)
    cwd: str | None = None
    roots: bool = False
    due: bool = False
    updated_before: int | None = None
    order: Literal["created", "updated"] = "created"
    before: tuple[int, SessionId] | None = None
    limit: int | None = None

    @classmethod
    def _of(cls, listing: Listing) -> "Selection":
        return cls(
            parent=listing.parent,
            origin=listing.origin,
            unattended=listing.unattended,
            before=None if listing.before is None else (listing.before.created_at, listing.before.id),
            limit=listing.limit,
        )

    def _place_of(self, info: SessionInfo) -> tuple[int, SessionId]:
        return info.header.created_at if self.order == "created" else info.updated_at or 0, info.id

    def choose(self, infos: Iterable[SessionInfo]) -> list[SessionInfo]:
        """Apply all but `unattended`, which takes more than an info to tell."""
        chosen = [
            info
            for info in infos
            if self.parent in (None, info.header.parent_id)
            and self.origin in (None, info.header.origin)
            and self.labels.items() <= info.labels.items()
            and self.cwd in (None, info.header.cwd)
            and not (self.roots and info.header.parent_id is not None)
            and not (self.due and info.status != "due")
            and (self.updated_before is None or (info.updated_at or 0) < self.updated_before)
            and (self.before is None or self._place_of(info) < self.before)
        ]
        return sorted(chosen, key=self._place_of, reverse=True)[: self.limit]


class Indexing(Protocol):
    """Without it, there are no labels and no `update`, and the host filters listings itself.

    With it, each `SessionInfo` has its labels, `updated_at`, `title` and `preview`.
    """

    async def create_labelled(
        self, header: Header, records: Sequence[bytes], parent: Parent | None, labels: LabelChanges
    ) -> Claim:
        """`create`, with changes to the labels. By either method, a session starts with its parent's."""

    async def update(self, token: int, title: str | None, labels: LabelChanges) -> None:
        """Change the labels and, unless it is None, the title. An empty one brings back the log's."""

    async def select(self, selection: Selection) -> list[SessionInfo]: ...


class Searching(Protocol):
    """Without it, a search reads every log that it covers."""

    async def search(self, text: str, labels: Labels, within: int | None, limit: int) -> list[Hit]:
        """`host.search`, with `within` as a token. It may have an index to catch up, so it has no timeout."""


@attrs.frozen(kw_only=True)
class Rewrite:
    """What becomes of one session, as it was when `info` was read and had `children`, by token.

    `records` are by seq, shared ones included, and `posts` by id. `title` is what `info.title` becomes if
    `update` gave it.
    """

    info: SessionInfo
    children: frozenset[int]
    must_be_closed: bool
    records: Mapping[int, bytes]
    appended: Sequence[bytes]
    posts: Mapping[int, bytes]
    title: str | None


class Forgetting(Protocol):
    """Without it, there is no `erase_text`, and `delete` takes only `cascade`."""

    async def delete_some(
        self, token: int, cascade: bool, keep_forks: bool, updated_before: int | None
    ) -> list[int]:
        """`delete`. A fork that is kept gets its own copy of what it inherits, and loses its `parent_id`.

        Raises `SessionBusyError` if such a fork is open, or if a session to be deleted is not that old.
        """

    async def posts_for(self, token: int) -> list[Post]: ...

    async def rewrite(self, rewrites: Sequence[Rewrite]) -> bool:
        """Do all or nothing, and drop all that was derived from the old records, checkpoints too.

        Gives False if a session has changed since it was read. Raises `SessionBusyError`.
        """


def ability(connection: object, protocol: Any) -> Any:
    """The connection if it has the ability, or None.

    Only its class counts. A wrapper that changes what is stored, and passes unknown names on, has none.
    """
    methods = [name for name in vars(protocol) if not name.startswith("_")]
    return connection if all(hasattr(type(connection), name) for name in methods) else None
