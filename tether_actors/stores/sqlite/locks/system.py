"""Locks on whole files. Each belongs to its descriptor, and ends with its process."""

import contextlib
import os
import sys
import time
from pathlib import Path

from tether_actors.stores.forking import lock_descriptors

if sys.platform == "win32":
    import portalocker
    from portalocker.portalocker import Win32Locker

    _locker = Win32Locker()

    def try_lock(descriptor: int, *, shared: bool = False) -> bool:
        kind = portalocker.LOCK_SH if shared else portalocker.LOCK_EX
        try:
            _locker.lock(descriptor, kind | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked:
            return False
        except portalocker.LockException as error:
            raise OSError(error.strerror) from error
        return True

    def unlock(descriptor: int) -> None:
        _locker.unlock(descriptor)

    def _open(path: Path, flags: int) -> int:
        # Windows denies access to a file for the moment in which another process removes it.
        for _ in range(50):
            with contextlib.suppress(PermissionError):
                return os.open(path, flags)
            time.sleep(0.01)
        return os.open(path, flags)

else:
    import fcntl

    def try_lock(descriptor: int, *, shared: bool = False) -> bool:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    def _open(path: Path, flags: int) -> int:
        return os.open(path, flags, 0o600)


def open_file(path: Path, *, create: bool = False) -> int:
    descriptor = _open(path, os.O_RDONLY | os.O_CREAT if create else os.O_RDONLY)
    lock_descriptors.add(descriptor)
    return descriptor


def close_file(descriptor: int) -> None:
    lock_descriptors.discard(descriptor)
    os.close(descriptor)


def remove_file(path: Path) -> None:
    """Windows keeps a file that anyone has open. It is then left for a later host to remove."""
    with contextlib.suppress(FileNotFoundError, PermissionError):
        path.unlink()


def lock_within(descriptor: int, timeout: float) -> bool:
    waited = 0.0
    while not try_lock(descriptor):
        if waited >= timeout:
            return False
        before = time.perf_counter()
        time.sleep(0.0002 if waited < 0.02 else 0.001)
        waited += time.perf_counter() - before
    return True
