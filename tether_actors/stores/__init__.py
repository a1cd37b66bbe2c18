"""Where sessions are kept. `PostgresStore` is in `tether_actors.stores.postgres`, as it needs an extra."""

from tether_actors.log.values.pages import Packed, Rows
from tether_actors.stores.abilities import (
    Forgetting,
    Indexing,
    Mark,
    Measuring,
    Packing,
    Rewrite,
    Scheduling,
    Searching,
    Selection,
)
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
    "Forgetting",
    "Indexing",
    "Listing",
    "Mark",
    "Measuring",
    "MemoryStore",
    "NotStoredError",
    "Packed",
    "Packing",
    "Page",
    "Parent",
    "Post",
    "Rewrite",
    "Rows",
    "Scheduling",
    "Searching",
    "Selection",
    "SessionInfo",
    "SqliteStore",
    "Store",
]
