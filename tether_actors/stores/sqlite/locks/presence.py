"""On POSIX systems a process loses SQLite's locks whenever it closes the file in any way. These stay."""

import contextlib
import os
import struct
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from tether_actors.errors import StoreError
from tether_actors.stores.forking import in_forked_child
from tether_actors.stores.sqlite.locks import system

if sys.platform != "win32":
    import fcntl

# Where SQLite says "I have this open": a suffix of the file's name, an offset and a length.
_PRESENCE = (("", 0x40000002, 510), ("-shm", 128, 1))


class Presence:
    """Says for this process that it has a file open, so that no other one removes the WAL.

    Its locks belong to their descriptors. One serves all the process's hosts, since closing those
    descriptors takes SQLite's locks from every connection that is left.
    """

    # Held while a file is created, opened or closed.
    lock = threading.RLock()
    _by_file: "dict[tuple[int, int], Presence]" = {}  # noqa: RUF012

    def __init__(self, file: tuple[int, int]) -> None:
        self._file = file
        self._process = os.getpid()
        self._descriptors: list[int] = []
        self._users = 0

    @classmethod
    def join(cls, path: Path) -> "Presence":
        """Call it before SQLite opens the file."""
        status = path.stat()
        file = status.st_dev, status.st_ino
        with cls.lock:
            presence = cls._by_file.setdefault(file, cls(file))
            if presence._process != os.getpid():
                raise StoreError(
                    f"{path}: the file was open when this process was forked, and SQLite cannot use it in the"
                    " child; fork before you open a host, or start the process with 'spawn'"
                )
            presence._users += 1
        return presence

    def show(self, path: Path) -> bool:
        """Call it once SQLite has made its own files. Says whether the WAL is now safe from removal."""
        if sys.platform == "win32":
            return True  # There SQLite loses no lock, and nobody can remove an open file.
        if sys.platform not in ("linux", "darwin") or not hasattr(fcntl, "F_OFD_SETLKW"):
            return False
        with self.lock:
            for suffix, start, length in _PRESENCE[len(self._descriptors) :]:
                descriptor = system.open_file(Path(f"{path}{suffix}"))
                self._descriptors.append(descriptor)
                _lock_range(descriptor, fcntl.F_RDLCK, start, length)
        return True

    @contextlib.contextmanager
    def leaving(self) -> Iterator[None]:
        """Close the connection in here. The last one must find no lock, or it would leave the WAL behind."""
        with self.lock:
            self._users -= 1
            descriptors = [] if self._users else self._by_file.pop(self._file)._descriptors
            for descriptor in descriptors:
                _lock_range(descriptor, fcntl.F_UNLCK, 0, 0)
            try:
                yield
            finally:
                for descriptor in descriptors:
                    system.close_file(descriptor)


def _lock_range(descriptor: int, kind: int, start: int, length: int) -> None:
    # Each system orders the fields of `struct flock` in its own way. These locks have no process id.
    process_id = 0
    if sys.platform == "darwin":
        request = struct.pack("qqihh", start, length, process_id, kind, os.SEEK_SET)
    else:
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, process_id)
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLKW, request)


@in_forked_child
def _renew_lock() -> None:
    Presence.lock = threading.RLock()
