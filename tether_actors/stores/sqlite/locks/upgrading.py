"""The lock that hosts take in turn to upgrade a file. SQLite's own needs the others to be gone."""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path

from tether_actors.errors import StoreError
from tether_actors.stores.sqlite.locks import system


def _path(database: Path) -> Path:
    return Path(f"{database.resolve()}-upgrade")


@contextlib.contextmanager
def upgrade_lock(database: Path) -> Iterator[None]:
    try:
        descriptor = system.open_file(_path(database), create=True)
    except OSError as error:
        raise StoreError(f"{database}: it cannot be upgraded: {error.strerror}") from error
    try:
        system.lock_within(descriptor, math.inf)
        yield
    finally:
        system.close_file(descriptor)
        system.remove_file(_path(database))


def wait_for_upgrade(database: Path, before_waiting: Callable[[], None]) -> None:
    with contextlib.suppress(OSError):
        descriptor = system.open_file(_path(database))
        try:
            before_waiting()
            system.lock_within(descriptor, math.inf)
        finally:
            system.close_file(descriptor)
