"""What a store's methods take and give."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Literal, NamedTuple

import attrs

from tether_actors.log.fold.work import Status
from tether_actors.log.values.budget import Budget, Spent
from tether_actors.log.values.header import Header, Origin
from tether_actors.log.values.identity import LabelChanges, Labels, SessionId

# Later than any time, and greater than any post's id.
NEVER = 2**62
_NO_BLOBS: Mapping[str, bytes] = MappingProxyType({})


@attrs.frozen
class SessionInfo:
    """A session as its store has it, without its log.

    `token` is never given to another session, even one with the same id. `owner` is the id of the host
    that claimed it last, alive or not, or None after a clean release. If `is_damaged`, the header has only
    what the store's index remembers, and the session can be listed and deleted but not read. `status` and
    `inbox_size` take in undelivered input. `wake_at` is when its next timer, expiry or retry is due, in Unix
    milliseconds. `spent` is what has been charged to its own `budget`. The last three fields are for hosts.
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
    wake_at: int | None = None
    budget: Budget | None = None
    spent: Spent | None = None
    knocks: int = attrs.field(default=0, eq=False, repr=False)
    # As in `Mark`. A Stop that waits among the posts also counts as stopping.
    is_served: bool = attrs.field(default=False, eq=False, repr=False)
    is_stopping: bool = attrs.field(default=False, eq=False, repr=False)

    @property
    def id(self) -> SessionId:
        return self.header.id

    @property
    def name(self) -> str | None:
        return self.header.name


class Mark(NamedTuple):
    """What a store keeps of a session's state, so that work is found without reading logs."""

    status: Status = "idle"
    inbox_size: int = 0
    wake_at: int | None = None
    # A worker should have it open: it is due, or something is running that would have to be repaired.
    has_work: bool = False
    # Its owner has it open only to serve it. A claim sets this anew, and a release clears it.
    is_served: bool = False
    # A Stop has come, and the run has not ended yet.
    is_stopping: bool = False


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
    mark: Mark = attrs.field(default=Mark(), eq=False, repr=False)
    # It has a budget, or was spawned below a session that has.
    is_budgeted: bool = attrs.field(default=False, eq=False, repr=False)


class Parent(NamedTuple):
    """The session that a new one descends from, and how many of its records the new one shares."""

    token: int
    shared: int


class Page(NamedTuple):
    records: Sequence[bytes]
    next_offset: int


class Letter(NamedTuple):
    """A record to be kept for a session's owner. `to` is the session's token, or its id."""

    to: int | SessionId
    record: bytes
    # If it makes the session due, the number of messages that it adds to the inbox.
    inputs: int | None = None
    # It is not kept while another post with this key waits.
    key: str | None = None
    # A Stop also goes to all the session's spawned descendants.
    is_stop: bool = False


class Post(NamedTuple):
    """A letter as it waits. Ids rise in the order in which the store took them, and `time` is its clock's."""

    id: int
    time: int
    record: bytes


class Receipt(NamedTuple):
    """The post that now waits, which is an earlier one if that has the key, and the log's length then."""

    post: Post
    next_offset: int


class NewSession(NamedTuple):
    """Its records follow the shared ones. It starts with its parent's labels, as `labels` changes them."""

    header: Header
    records: Sequence[bytes] = ()
    parent: Parent | None = None
    labels: LabelChanges | None = None
    mark: Mark = Mark()
    letters: Sequence[Letter] = ()
    budget: Budget | None = None
    blobs: Mapping[str, bytes] = _NO_BLOBS


class Effects(NamedTuple):
    """What a write does beside adding records, all or nothing with them."""

    mark: Mark | None = None
    # `PostsWaitingError` refuses it if a post with a greater id waits, or if it heeds a Stop that does.
    seen_post: int = NEVER
    heeds_stop: bool = False
    # The ids of the posts that it has dealt with.
    taken: Sequence[int] = ()
    # A letter to a session that does not exist is dropped.
    letters: Sequence[Letter] = ()
    # They are created with no owner.
    children: Sequence[NewSession] = ()
    # Charged to each budget that covers the session. `BudgetSpentError` refuses a step if one is used up.
    spent: Spent | None = None
    # The data of the records' large media, by digest. The session holds them from now on.
    blobs: Mapping[str, bytes] = _NO_BLOBS


NO_EFFECTS = Effects()


class Candidate(NamedTuple):
    """A session that a worker could serve. `share` is its value of the label that was asked for."""

    token: int
    id: SessionId
    owner: int | None
    share: str | None


class Due(NamedTuple):
    candidates: Sequence[Candidate]
    # After this long there may be more, without any call of `notify`.
    seconds: float


class Backlog(NamedTuple):
    """How many sessions wait for a worker, and since when the oldest has. `seconds` is as in `Due`."""

    sessions: int = 0
    since: int | None = None
    seconds: float = 0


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

    def _place_of(self, info: SessionInfo) -> tuple[int, SessionId]:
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
            and (self.before is None or self._place_of(info) < self.before)
        ]
        return sorted(chosen, key=self._place_of, reverse=True)[: self.limit]


@attrs.frozen(kw_only=True)
class Rewrite:
    """What becomes of one session, as it was when `info` was read and had `children`, by token.

    `records` are by seq, shared ones included, and `posts` by id. `title` is what `info.title` becomes if
    `update` gave it. The session comes to hold `blobs`, and no longer holds `dropped_blobs`.
    """

    info: SessionInfo
    children: frozenset[int]
    must_be_closed: bool
    records: Mapping[int, bytes]
    appended: Sequence[bytes]
    posts: Mapping[int, bytes]
    blobs: Mapping[str, bytes] = _NO_BLOBS
    dropped_blobs: frozenset[str] = frozenset()
    title: str | None
