"""Which hosts of a SQLite file are alive: each holds an flock on a file of its own beside it."""

import fcntl
import glob
import os
from pathlib import Path

from tether_actors.stores.forking import lock_descriptors


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            # Shared, so that two hosts that look at once do not take each other for the owner.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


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
        for other in self._database.parent.glob(f"{glob.escape(self._database.name)}-host-{'[0-9a-f]' * 16}"):
            if not _is_locked(other):
                other.unlink(missing_ok=True)
        path = self._path(host_id)
        descriptor = os.open(path, os.O_CREAT | os.O_RDONLY, 0o600)
        lock_descriptors.add(descriptor)
        self._held = path, descriptor
        os.fchmod(descriptor, self._database.stat().st_mode & 0o666)
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def release(self) -> None:
        if self._held is not None:
            (path, descriptor), self._held = self._held, None
            lock_descriptors.discard(descriptor)
            os.close(descriptor)
            path.unlink(missing_ok=True)
