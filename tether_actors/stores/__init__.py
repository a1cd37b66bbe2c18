"""Where sessions are kept. `PostgresStore` is in `tether_actors.stores.postgres`, as it needs an extra."""

from tether_actors.log.values.pages import Packed, Rows
from tether_actors.stores.abilities import Mark, Measuring, Packing, Scheduling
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
    "Mark",
    "Measuring",
    "MemoryStore",
    "NotStoredError",
    "Packed",
    "Packing",
    "Page",
    "Parent",
    "Post",
    "Rows",
    "Scheduling",
    "SessionInfo",
    "SqliteStore",
    "Store",
]
