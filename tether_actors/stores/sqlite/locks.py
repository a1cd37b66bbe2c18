"""Our locks beside SQLite's own, which a process loses whenever it closes the file in any way."""

import contextlib
import glob
import os
import struct
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from tether_actors.errors import StoreError
from tether_actors.stores.forking import in_forked_child, lock_descriptors
from tether_actors.stores.protocol import NotStoredError

try:
    import fcntl
except ImportError:
    CAN_LOCK = False
else:
    CAN_LOCK = True

# Where SQLite says "I have this open": a suffix of the file's name, an offset and a length.
_PRESENCE = (("", 0x40000002, 510), ("-shm", 128, 1))


def _open(path: str | Path, flags: int = 0) -> int:
    descriptor = os.open(path, os.O_RDONLY | flags, 0o600)
    lock_descriptors.add(descriptor)
    return descriptor


def _close(descriptor: int) -> None:
    lock_descriptors.discard(descriptor)
    os.close(descriptor)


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
    """Which hosts of a file are alive: each holds an flock on a file of its own beside it."""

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
        descriptor = _open(path, os.O_CREAT)
        self._held = path, descriptor
        os.fchmod(descriptor, self._database.stat().st_mode & 0o666)
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def release(self) -> None:
        if self._held is not None:
            (path, descriptor), self._held = self._held, None
            _close(descriptor)
            path.unlink(missing_ok=True)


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
        """Call it once SQLite has made its own files. False where the system has no such locks."""
        if not hasattr(fcntl, "F_OFD_SETLKW"):
            return False
        with self.lock:
            for suffix, start, length in _PRESENCE[len(self._descriptors) :]:
                self._descriptors.append(descriptor := _open(f"{path}{suffix}"))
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
                    _close(descriptor)


def _lock_range(descriptor: int, kind: int, start: int, length: int) -> None:
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0))


@in_forked_child
def _renew_lock() -> None:
    Presence.lock = threading.RLock()


class WriteLock:
    """One of our hosts at a time writes or checkpoints: an flock on the WAL, which SQLite never locks.

    It stands in when SQLite's write lock is lost. And before 3.51.3, a checkpoint that overlaps another
    process's write can lose that write.
    """

    def __init__(self, database: Path, timeout: float, is_guarded: bool) -> None:
        """Unless the WAL `is_guarded` against removal, it is looked for around every write."""
        self._is_guarded = is_guarded
        self._database = database
        self._timeout = timeout
        self._descriptor = _open(f"{database}-wal")

    def __enter__(self) -> None:
        if not self._is_guarded:
            self.check_wal(NotStoredError)
        waited = 0.0
        while True:
            try:
                return fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if waited >= self._timeout:
                    raise NotStoredError(
                        f"{self._database}: the database is locked by another host"
                    ) from None
            before = time.monotonic()
            time.sleep(0.0002 if waited < 0.02 else 0.001)
            waited += time.monotonic() - before

    def __exit__(self, *exc_info: object) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        if not self._is_guarded:
            self.check_wal(StoreError)

    def check_wal(self, kind: type[StoreError]) -> None:
        if not os.fstat(self._descriptor).st_nlink:
            raise kind(
                f"{self._database}: its WAL was removed under this host, as can happen once this process has"
                " opened the file by other means; open a new host"
            )

    def close(self) -> None:
        _close(self._descriptor)
