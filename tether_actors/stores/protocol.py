"""What a store must do. It indexes headers and keeps records, and folds nothing."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeAlias

from tether_actors.errors import (
    SeedError,
    SessionBusyError,
    SessionLostError,
    SessionNotFoundError,
    StoreError,
)
from tether_actors.log.fold.work import Status
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import LabelChanges, Labels, SessionId
from tether_actors.log.values.pages import Packed, Rows
from tether_actors.log.values.words import Hit
from tether_actors.stores.values import Claim, Mark, Page, Parent, Post, Rewrite, Selection, SessionInfo

Notify: TypeAlias = Callable[[int | None], None]

# Stands as the owner of a session that was not let go cleanly. No host has this id.
ABANDONED = 0


class NotStoredError(StoreError):
    """The store is certain that the write, or the claim, has not landed and never will."""


class Connection(Protocol):
    """One host's use of a store. The host is live for as long as this is open.

    Any call may be cancelled, and may still take effect. A token that names no session raises
    `SessionNotFoundError`, unless a method says otherwise.
    """

    # Whether sessions outlive the process. If not, the host makes no pages or checkpoints of its logs.
    is_durable: bool

    # Finding sessions.

    async def find(self, id: SessionId | None, name: str | None) -> SessionInfo | None:
        """The session with the id, or failing that the one with the name."""

    async def list_sessions(self, selection: Selection) -> list[SessionInfo]: ...

    async def tree(self, token: int, forks: bool) -> list[SessionInfo]:
        """A session and its descendants, each once, in any order. Without `forks`, it stops at those."""

    async def search(self, text: str, labels: Labels, within: int | None, limit: int) -> list[Hit]:
        """`host.search`, with `within` as a token. It may have an index to catch up, so it has no timeout."""

    async def update(self, token: int, title: str | None, labels: LabelChanges) -> None:
        """Change the labels and, unless it is None, the title. An empty one brings back the log's."""

    # Owning a session.

    async def create(
        self, header: Header, records: Sequence[bytes], parent: Parent | None, labels: LabelChanges
    ) -> Claim:
        """Create and claim a session in one step. Its records follow the shared ones.

        It starts with its parent's labels, as `labels` changes them. Raises `SessionExistsError` if the id
        or the name is taken.
        """

    async def claim(self, token: int, takeover: bool) -> Claim:
        """Raise the epoch and own the session. Raises `SessionBusyError` if another live host does."""

    async def knock(self, token: int) -> None:
        """Add one to `knocks`, which tells the owner that another host waits for the session."""

    async def write(
        self, claim: Claim, start: int, records: Sequence[bytes], mark: Mark | None, seconds: float
    ) -> None:
        """Store all the records durably, with the mark if there is one; or nothing.

        Raises `SessionLostError` unless the owner, the epoch and the offset all match. It keeps its own time,
        and raises after `seconds`. After any error but that or `NotStoredError`, the host asks `fence` and
        `read` what happened.
        """

    async def fence(self, claim: Claim) -> Claim | None:
        """Wait out any write under the claim, then raise its epoch by one, so that none can land later.

        Asking again with the same claim gives the same epoch. None means that the claim is lost.
        """

    async def release(self, id: SessionId, epoch: int | None, clean: bool) -> None:
        """Let go, if this host owns the session at this epoch (at any, for None). Otherwise do nothing."""

    # Reading logs, and keeping them quick to read. None of this needs a claim.

    async def read(self, token: int, start: int, limit: int) -> Page:
        """`limit` records from `start`, shared ones included; fewer only at the end of the log."""

    async def read_runs(self, token: int, start: int, stop: int) -> tuple[Sequence[Packed | Rows], int]:
        """Records as they are kept, packed or not, and the session's `next_offset`.

        The first run holds seq `start`, and none leaves a gap or goes past `stop`. They may stop short.
        """

    async def lengths(self, tokens: Sequence[int]) -> Mapping[int, int]:
        """The `next_offset` of each of these sessions that exists."""

    async def pack(self, token: int) -> Sequence[Packed]:
        """Put full pages in place of some of the oldest records, and give them. It may always give none."""

    async def load_checkpoint(self, token: int, key: str) -> bytes | None:
        """None if there is no such checkpoint, or no such session."""

    async def save_checkpoint(self, token: int, key: str, checkpoint: bytes, known: int) -> None:
        """Keep it, unless a `rewrite` has appended to the log after its first `known` events."""

    # Posts, and finding work.

    async def post(self, token: int, record: bytes, inputs: int | None) -> None:
        """Keep a record for the session's owner. With `inputs`, it makes the session due."""

    async def posts(self, token: int | None) -> list[Post]:
        """The posts for a session, or for all that this host owns, oldest first."""

    async def drop_post(self, id: int) -> None: ...

    async def list_due(self, labels: Labels, limit: int) -> list[SessionInfo]:
        """The sessions with these labels that this host can claim and should open, longest waiting first."""

    # Forgetting.

    async def delete(
        self, token: int, cascade: bool, keep_forks: bool, updated_before: int | None
    ) -> list[int]:
        """Delete all or nothing, and give the tokens. Raises `HasDescendantsError` or `SessionBusyError`.

        A fork that is kept gets its own copy of what it inherits, and loses its `parent_id`. A session is
        busy if it is open, or if it is not as old as `updated_before`.
        """

    async def rewrite(self, rewrites: Sequence[Rewrite]) -> bool:
        """Do all or nothing, and drop all that was derived from the old records, checkpoints too.

        Gives False if a session has changed since it was read. Raises `SessionBusyError`.
        """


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
