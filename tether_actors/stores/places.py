"""The store that a path or a URL stands for."""

import os
import re

from tether_actors.errors import ArgumentError, StoreError
from tether_actors.stores.memory import MemoryStore
from tether_actors.stores.protocol import Store
from tether_actors.stores.sqlite import SqliteStore

_KEYWORDS = "host|hostaddr|port|dbname|database|server|user|service|sslmode"
# libpq's and ODBC's keywords, and URLs that have lost their scheme or a slash.
_CONNECTION_STRING = re.compile(
    rf"(^|[\s;?&])(password|pwd)\s*=|^\s*({_KEYWORDS})\s*=.*[\s;]({_KEYWORDS})\s*="
    r"|^\s*(host|hostaddr|dbname|service)\s*=[^/]*$|^\s*postgres(ql)?[\w+]*:(?!//)|^[^/\\]*:[^/\\]*@",
    re.IGNORECASE,
)


def store_at(
    place: Store | str | os.PathLike[str] | None, *, read_only: bool = False, upgrade: bool = False
) -> Store:
    if place is None or place == ":memory:":
        return MemoryStore()
    if isinstance(place, str) and place.startswith(("postgresql://", "postgres://")):
        try:
            from tether_actors.stores.postgres import PostgresStore
        except ImportError as error:
            raise StoreError(f"PostgreSQL cannot be used: {error}") from error
        return PostgresStore(place, read_only=read_only, upgrade=upgrade)
    # No more than a scheme is ever shown, as the rest may hold a password.
    if isinstance(place, str) and (scheme := re.match(r"\s*([\w+.:-]*)://", place)):
        raise ArgumentError(f"no store has the scheme {scheme[1]!r}; use a path or postgresql://")
    if isinstance(place, str | os.PathLike):
        path = os.fspath(place)
        if ("://" in path or _CONNECTION_STRING.search(path)) and not os.path.isfile(path):
            raise ArgumentError(
                "this looks like a connection string, not a file's name: write it as a str of the form"
                " postgresql://user:password@host/database, or give a file to SqliteStore"
            )
        return SqliteStore(place, read_only=read_only)
    if not hasattr(place, "connect"):
        raise ArgumentError(f"expected a path, a URL or a Store, got {type(place).__name__}")
    return place
