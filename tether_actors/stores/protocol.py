"""What a store must do. It indexes headers; records are opaque bytes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol, TypeAlias

import attrs

from tether_actors.errors import (
    SeedError,
    SessionBusyError,
    SessionLostError,
    SessionNotFoundError,
    StoreError,
)
from tether_actors.log.fold.work import Status
from tether_actors.log.values.header import Header, Origin
from tether_actors.log.values.identity import Labels, SessionId

Notify: TypeAlias = Callable[[int | None], None]

# Stands as the owner of a session that was not let go cleanly. No host has this id.
ABANDONED = 0


class NotStoredError(StoreError):
    """The store is certain that the write, or the claim, has not landed and never will."""


@attrs.frozen
class SessionInfo:
    """A session as its store has it, without its log.

    `token` is never given to another session, even one with the same id. `owner` is the id of the host
    that claimed it last, alive or not, or None after a clean release. If `is_damaged`, the header has only
    what the store's index remembers, and the session can be listed and deleted but not read. `status` and
    `inbox_size` take in undelivered input. They, `updated_at`, `title` and `preview` are None where the
    store does not keep them.
    """

    header: Header
    next_offset: int
    token: int
    epoch: int
    owner: int | None
    is_damaged: bool = False
    status: Status | None = None
    inbox_size: int | None = None
    updated_at: int | None = None
    title: str | None = None
    preview: str | None = None
    labels: Labels = attrs.field(factory=dict, hash=False)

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


@attrs.frozen(kw_only=True)
class Listing:
    """Which sessions to list. They are ordered by `(created_at, id)`, greatest first."""

    parent: SessionId | None = None
    origin: Origin | None = None
    unattended: bool = False
    limit: int | None = None
    before: Header | None = None


class Connection(Protocol):
    """One host's use of a store. The host is live for as long as this is open.

    Any call may be cancelled, and may still take effect. A token that names no session raises
    `SessionNotFoundError`, unless a method says otherwise.
    """

    # False promises that `write` never waits, and spares each append a timer.
    writes_wait: bool = True

    async def find(self, id: SessionId | None, name: str | None) -> SessionInfo | None:
        """The session with the id, or failing that the one with the name."""

    async def list_sessions(self, listing: Listing) -> list[SessionInfo]: ...

    async def create(self, header: Header, records: Sequence[bytes], parent: Parent | None) -> Claim:
        """Create and claim a session in one step. Its records follow the shared ones.

        Raises `SessionExistsError` if the id or the name is taken.
        """

    async def claim(self, token: int, takeover: bool) -> Claim:
        """Raise the epoch and own the session. Raises `SessionBusyError` if another live host does."""

    async def write(self, claim: Claim, start: int, records: Sequence[bytes]) -> None:
        """Store all the records durably, or none.

        Raises `SessionLostError` unless the owner, the epoch and the offset all match. After any error but
        that or `NotStoredError`, the host asks `fence` and `read` what happened.
        """

    async def fence(self, claim: Claim) -> Claim | None:
        """Wait out any write under the claim, then raise its epoch by one, so that none can land later.

        Asking again with the same claim gives the same epoch. None means that the claim is lost.
        """

    async def release(self, id: SessionId, epoch: int | None, clean: bool) -> None:
        """Let go, if this host owns the session at this epoch (at any, for None). Otherwise do nothing."""

    async def read(self, token: int, start: int, limit: int) -> Page:
        """`limit` records from `start`, shared ones included; fewer only at the end of the log."""

    async def delete(self, token: int, cascade: bool) -> list[int]:
        """Delete all or nothing, and return the tokens. Raises `HasDescendantsError`, `SessionBusyError`."""

    async def post(self, token: int, record: bytes) -> None: ...

    async def posts(self) -> list[Post]:
        """The posts for the sessions that this host owns, oldest first."""

    async def drop_post(self, id: int) -> None: ...

    async def load_checkpoint(self, token: int, key: str) -> bytes | None:
        """None if there is no such checkpoint, or no such session."""

    async def save_checkpoint(self, token: int, key: str, checkpoint: bytes) -> None: ...


class Store(Protocol):
    def connect(self, host_id: int, notify: Notify) -> AbstractAsyncContextManager[Connection]:
        """Connect a host, whose id is a random integer from 1 to 2**62.

        Soon after another host writes to, posts to or deletes a session, call `notify` on the trio thread
        with its token, or with None for "any session". Extra calls are harmless.
        """


def gone() -> SessionNotFoundError:
    return SessionNotFoundError("the session has been deleted")


def busy(session_id: object) -> SessionBusyError:
    return SessionBusyError(f"session {session_id} is open in a live host")


def too_new(session_id: object) -> SessionBusyError:
    return SessionBusyError(f"session {session_id} has been written to since that time")


def lost() -> SessionLostError:
    return SessionLostError("another host has claimed the session")


def outgrown() -> SeedError:
    return SeedError("the store no longer has the events that the new session inherits")


def with_posts(status: Status, inbox_size: int, posted: int | None) -> tuple[Status, int]:
    """`posted` is the number of messages in waking posts, or None if there is no such post."""
    if posted is None:
        return status, inbox_size
    return "running" if status == "running" else "due", inbox_size + posted
