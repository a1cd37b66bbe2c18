"""What a store's methods take and give."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import attrs

from tether_actors.log.fold.work import Status
from tether_actors.log.values.header import Header, Origin
from tether_actors.log.values.identity import Labels, SessionId


@attrs.frozen
class SessionInfo:
    """A session as its store has it, without its log.

    `token` is never given to another session, even one with the same id. `owner` is the id of the host
    that claimed it last, alive or not, or None after a clean release. If `is_damaged`, the header has only
    what the store's index remembers, and the session can be listed and deleted but not read. `status` and
    `inbox_size` take in undelivered input. `knocks` counts the calls of `knock`.
    """

    header: Header
    next_offset: int
    token: int
    epoch: int
    owner: int | None
    is_damaged: bool = False
    status: Status = "idle"
    inbox_size: int = 0
    updated_at: int = 0
    title: str | None = None
    preview: str | None = None
    labels: Labels = attrs.field(factory=dict, hash=False)
    knocks: int = attrs.field(default=0, eq=False, repr=False)

    @property
    def id(self) -> SessionId:
        return self.header.id

    @property
    def name(self) -> str | None:
        return self.header.name


@attrs.frozen
class Claim:
    """The right to write, and what the session was like when it was given.

    `last_record` may be left out. It spares a host that has the log cached a read to check that.
    """

    token: int
    epoch: int
    next_offset: int
    was_clean: bool = True
    has_posts: bool = False
    last_record: bytes | None = attrs.field(default=None, eq=False, repr=False)


class Parent(NamedTuple):
    """The session that a new one descends from, and how many of its records the new one shares."""

    token: int
    shared: int


class Page(NamedTuple):
    records: Sequence[bytes]
    next_offset: int


class Post(NamedTuple):
    id: int
    token: int
    record: bytes


class Mark(NamedTuple):
    """What a store keeps of a session's state, so that work is found without reading logs."""

    status: Status = "idle"
    inbox_size: int = 0


@attrs.frozen(kw_only=True)
class Selection:
    """Which sessions to list: those that meet every condition, greatest `(time, id)` first."""

    parent: SessionId | None = None
    origin: Origin | None = None
    unattended: bool = False
    labels: Labels = attrs.Factory(dict)
    cwd: str | None = None
    roots: bool = False
    status: Status | None = None
    updated_before: int | None = None
    order: Literal["created", "updated"] = "created"
    before: tuple[int, SessionId] | None = None
    limit: int | None = None

    def place_of(self, info: SessionInfo) -> tuple[int, SessionId]:
        time = info.header.created_at if self.order == "created" else info.updated_at
        return time, info.id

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
            and self.status in (None, info.status)
            and (self.updated_before is None or info.updated_at < self.updated_before)
            and (self.before is None or self.place_of(info) < self.before)
        ]
        return sorted(chosen, key=self.place_of, reverse=True)[: self.limit]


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
