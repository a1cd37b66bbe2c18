"""Where sessions are kept. `PostgresStore` is in `tether_actors.stores.postgres`, as it needs an extra."""

from tether_actors.stores.memory import MemoryStore
from tether_actors.stores.protocol import (
    Claim,
    Connection,
    Listing,
    NotStoredError,
    Page,
    Parent,
    Post,
    SessionInfo,
    Store,
)
from tether_actors.stores.sqlite import SqliteStore

__all__ = [
    "Claim",
    "Connection",
    "Listing",
    "MemoryStore",
    "NotStoredError",
    "Page",
    "Parent",
    "Post",
    "SessionInfo",
    "SqliteStore",
    "Store",
]
