"""Which hosts of a database are alive: each holds a lock on a file of its own beside it."""

import glob
import math
import os
import sys
from pathlib import Path

from tether_actors.stores.sqlite.locks import system

_ANY_HOST_ID = "[0-9a-f]" * 16


def _is_locked(path: Path) -> bool:
    try:
        descriptor = system.open_file(path)
    except FileNotFoundError:
        return False
    try:
        # Shared, so that two hosts that look at once do not take each other for the owner.
        return not system.try_lock(descriptor, shared=True)
    finally:
        system.close_file(descriptor)


class HostLocks:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._held: tuple[Path, int] | None = None

    def _path(self, host_id: int) -> Path:
        return Path(f"{self._database}-host-{host_id:016x}")

    def is_live(self, host_id: int) -> bool:
        return _is_locked(self._path(host_id))

    def hold(self, host_id: int) -> None:
        """Call it in a write transaction, or a new host's file could be swept before it is locked."""
        if self._held is not None:
            return
        self._sweep_dead_hosts()
        path = self._path(host_id)
        descriptor = system.open_file(path, create=True)
        self._held = path, descriptor
        if sys.platform != "win32":  # There the file takes its folder's permissions, as the database did.
            os.fchmod(descriptor, self._database.stat().st_mode & 0o666)
        system.lock_within(descriptor, math.inf)

    def _sweep_dead_hosts(self) -> None:
        for path in self._database.parent.glob(f"{glob.escape(self._database.name)}-host-{_ANY_HOST_ID}"):
            if not _is_locked(path):
                system.remove_file(path)

    def release(self) -> None:
        if self._held is None:
            return
        path, descriptor = self._held
        self._held = None
        system.close_file(descriptor)
        system.remove_file(path)
