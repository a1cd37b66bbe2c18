"""The store that a path or a URL stands for."""

import os

from tether_actors.errors import ArgumentError, StoreError
from tether_actors.stores.memory import MemoryStore
from tether_actors.stores.protocol import Store
from tether_actors.stores.sqlite import SqliteStore


def store_at(place: Store | str | os.PathLike[str] | None, *, read_only: bool = False) -> Store:
    if place is None or place == ":memory:":
        return MemoryStore()
    if isinstance(place, str) and place.startswith(("postgresql://", "postgres://")):
        try:
            from tether_actors.stores.postgres import PostgresStore
        except ImportError as error:
            raise StoreError(f"PostgreSQL cannot be used: {error}") from error
        return PostgresStore(place, read_only=read_only)
    if isinstance(place, str) and "://" in place:
        # Only the scheme is shown, as the rest may hold a password.
        raise ArgumentError(
            f"no store has the scheme {place.partition('://')[0]!r}; use a path or postgresql://"
        )
    if isinstance(place, str | os.PathLike):
        return SqliteStore(place, read_only=read_only)
    if not hasattr(place, "connect"):
        raise ArgumentError(f"expected a path, a URL or a Store, got {type(place).__name__}")
    return place
