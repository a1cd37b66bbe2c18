"""Where sessions are kept. `PostgresStore` is in `tether_actors.stores.postgres`, as it needs an extra."""

from tether_actors.log.values.pages import Packed, Rows
from tether_actors.log.values.records import blobs_in
from tether_actors.stores.memory import MemoryStore
from tether_actors.stores.protocol import (
    BudgetSpentError,
    Connection,
    NotStoredError,
    PostsWaitingError,
    Store,
)
from tether_actors.stores.sqlite import SqliteStore
from tether_actors.stores.values import (
    Backlog,
    Candidate,
    Claim,
    Due,
    Effects,
    Letter,
    Mark,
    NewSession,
    Page,
    Parent,
    Post,
    Receipt,
    Rewrite,
    Selection,
    SessionInfo,
)

__all__ = [
    "Backlog",
    "BudgetSpentError",
    "Candidate",
    "Claim",
    "Connection",
    "Due",
    "Effects",
    "Letter",
    "Mark",
    "MemoryStore",
    "NewSession",
    "NotStoredError",
    "Packed",
    "Page",
    "Parent",
    "Post",
    "PostsWaitingError",
    "Receipt",
    "Rewrite",
    "Rows",
    "Selection",
    "SessionInfo",
    "SqliteStore",
    "Store",
    "blobs_in",
]
