"""Where sessions are kept. `PostgresStore` is in `tether_actors.stores.postgres`, as it needs an extra."""

from tether_actors.log.values.pages import Packed, Rows
from tether_actors.stores.memory import MemoryStore
from tether_actors.stores.protocol import Connection, NotStoredError, Store
from tether_actors.stores.sqlite import SqliteStore
from tether_actors.stores.values import Claim, Mark, Page, Parent, Post, Rewrite, Selection, SessionInfo

__all__ = [
    "Claim",
    "Connection",
    "Mark",
    "MemoryStore",
    "NotStoredError",
    "Packed",
    "Page",
    "Parent",
    "Post",
    "Rewrite",
    "Rows",
    "Selection",
    "SessionInfo",
    "SqliteStore",
    "Store",
]
