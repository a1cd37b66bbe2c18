"""What a store must do. It indexes headers and keeps records, and folds nothing."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from tether_actors.errors import (
    SeedError,
    SessionBusyError,
    SessionLostError,
    SessionNotFoundError,
    StoreError,
    TetherError,
)
from tether_actors.log.fold.work import Status
from tether_actors.log.values.budget import Budget
from tether_actors.log.values.identity import LabelChanges, Labels, SessionId
from tether_actors.log.values.pages import Packed, Rows
from tether_actors.log.values.words import Hit
from tether_actors.stores.values import (
    Backlog,
    Candidate,
    Claim,
    Due,
    Effects,
    Letter,
    NewSession,
    Page,
    Post,
    Receipt,
    Rewrite,
    Selection,
    SessionInfo,
)


class Notify(Protocol):
    def __call__(self, token: int | None, only_records: bool = False, /) -> None:
        """`only_records` promises that no post or work has come, which spares a worker a look."""


# Stands as the owner of a session that was not let go cleanly. No host has this id.
ABANDONED = 0


class NotStoredError(StoreError):
    """The store is certain that the write, or the claim, has not landed and never will."""


class PostsWaitingError(TetherError):
    """Nothing was stored, as a post waits that must be dealt with first. No user's code meets it."""


class BudgetSpentError(TetherError):
    """A step was not begun, as a budget that covers the session is used up."""


class Connection(Protocol):
    """One host's use of a store. The host is live for as long as this is open.

    Any call may be cancelled, and may still take effect. A token that names no session raises
    `SessionNotFoundError`, unless a method says otherwise.
    """

    # Whether sessions outlive the process. If not, the host makes no pages or checkpoints of its logs.
    is_durable: bool

    def now(self) -> int:
        """The time in Unix milliseconds, by a clock that all the store's hosts share. It may lag a little."""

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

    async def create(self, new: NewSession, claim: bool) -> Claim:
        """Create a session, and with `claim` own it, in one step.

        Raises `SessionExistsError` if the id or the name is taken. A spawned child of a session that is
        stopping is refused with `PostsWaitingError`, unless a Stop is among its letters.
        """

    async def claim(self, token: int, takeover: bool) -> Claim:
        """Raise the epoch and own the session.

        Raises `SessionBusyError` if another live host does, unless that is serving it and has stalled.
        """

    async def knock(self, token: int) -> None:
        """Add one to `knocks`, which tells the owner that another host waits for the session."""

    async def write(
        self, claim: Claim, start: int, records: Sequence[bytes], effects: Effects, seconds: float
    ) -> None:
        """Store all the records durably, with their effects; or nothing.

        Raises `SessionLostError` unless the owner, the epoch and the offset all match. It keeps its own time,
        and raises after `seconds`. After an error that does not say that nothing was stored, the host asks
        `fence` and `read` what happened.
        """

    async def fence(self, claim: Claim) -> Claim | None:
        """Wait out any write under the claim, then raise its epoch by one, so that none can land later.

        Asking again with the same claim gives the same epoch. None means that the claim is lost.
        """

    async def release(self, id: SessionId, epoch: int | None, clean: bool, length: int = 0) -> None:
        """Let go, if this host owns the session at this epoch (at any, for None). Otherwise do nothing.

        It is not clean if the log is shorter than `length`, as after a failover that took the end of a turn.
        """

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

    async def load_blob(self, digest: str) -> bytes | None:
        """A blob is kept for as long as any session holds it, and no longer."""

    async def load_checkpoint(self, token: int, key: str) -> bytes | None:
        """None if there is no such checkpoint, or no such session."""

    async def save_checkpoint(self, token: int, key: str, checkpoint: bytes, known: int) -> None:
        """Keep it, unless a `rewrite` has appended to the log after its first `known` events."""

    # Posts.

    async def post(self, letter: Letter, sender: int | None) -> Receipt:
        """Keep a letter. Raises `PostsWaitingError` if the session with the token `sender` is stopping."""

    async def posts(self, token: int) -> list[Post]:
        """The posts that wait for a session, oldest first."""

    async def owned(self) -> Mapping[int, bool]:
        """For each session that this host owns, and that is served or has posts, whether it has posts."""

    # Finding work.

    async def list_due(self, labels: Labels, share_by: str | None, limit: int) -> Due:
        """The sessions with these labels that have work, a waking post or a `wake_at` that has come.

        They are those that this host can claim, and its own that are neither served nor running. The longest
        waiting come first, and there are at most `limit` for each value of the label `share_by`.
        """

    async def count_due(self, labels: Labels) -> Backlog:
        """Count the sessions that `list_due` would give with no limit."""

    async def claim_due(self, candidates: Sequence[Candidate], limit: int) -> list[tuple[SessionInfo, Claim]]:
        """Claim as served the first `limit` of these that are still due, and can still be claimed."""

    async def heartbeat(self, seconds: float) -> None:
        """Promise to call this again within so many seconds. Once that is broken, the host has stalled."""

    # Budgets.

    async def set_budget(self, token: int, budget: Budget, notice: bytes) -> None:
        """Set the limits, and keep what was spent.

        The notice is posted to those of the session and its spawned descendants that have an owner or are
        paused, and makes the paused ones due.
        """

    async def is_spent(self, token: int) -> bool:
        """Whether a budget that covers the session is used up."""

    # Forgetting.

    async def delete(
        self,
        token: int,
        cascade: bool,
        keep_forks: bool,
        updated_before: int | None,
        letters: Sequence[Letter],
    ) -> list[int]:
        """Delete all or nothing, and give the tokens. Raises `HasDescendantsError` or `SessionBusyError`.

        A fork that is kept gets its own copy of what it inherits, holds the blobs that `blobs_in` finds
        there, and loses its `parent_id`. A session is busy if it is open. With `updated_before`, it also is
        if it has a `wake_at`, or a write or a post as new as that. The letters are posted with the deletion.
        """

    async def rewrite(self, rewrites: Sequence[Rewrite]) -> bool:
        """Do all or nothing, and drop all that was derived from the old records, checkpoints too.

        Gives False if a session has changed since it was read. Raises `SessionBusyError`.
        """


class Store(Protocol):
    def connect(self, host_id: int, notify: Notify) -> AbstractAsyncContextManager[Connection]:
        """Connect a host, whose id is a random integer from 1 to 2**62.

        Soon after another host writes to, posts to, takes over, releases or deletes a session, call `notify`
        on the trio thread with its token, or with None for "any session". Extra calls are harmless.

        Connecting has `store_timeout`. A call of `notify` meanwhile lifts that: make one before an upgrade,
        or the wait for another host's.
        """


def gone() -> SessionNotFoundError:
    return SessionNotFoundError("the session has been deleted")


def busy(session_id: object) -> SessionBusyError:
    return SessionBusyError(f"session {session_id} is open in a live host")


def too_new(session_id: object) -> SessionBusyError:
    return SessionBusyError(f"session {session_id} has been written to since that time, or waits for a time")


def lost() -> SessionLostError:
    return SessionLostError("another host has claimed the session")


def outgrown() -> SeedError:
    return SeedError("the store no longer has the events that the new session inherits")


def posts_waiting() -> PostsWaitingError:
    return PostsWaitingError("a post waits")


def budget_spent() -> BudgetSpentError:
    return BudgetSpentError("the budget is used up")


def shown_status(status: Status, has_waking_post: bool) -> Status:
    return "due" if has_waking_post and status != "running" else status
