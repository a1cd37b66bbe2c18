"""Gives a Python on Linux the `fcntl` of macOS, with the numbers and the layout of Darwin's <sys/fcntl.h>."""

import ctypes
import errno
import fcntl
import os
import sys
import sysconfig

import trio  # noqa: F401  It must choose its event loop while this is still Linux.


class DarwinFlock(ctypes.Structure):
    _fields_ = (
        ("start", ctypes.c_int64),
        ("length", ctypes.c_int64),
        ("pid", ctypes.c_int32),
        ("type", ctypes.c_short),
        ("whence", ctypes.c_short),
    )


class LinuxFlock(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_short),
        ("whence", ctypes.c_short),
        ("start", ctypes.c_int64),
        ("length", ctypes.c_int64),
        ("pid", ctypes.c_int32),
    )


DARWIN_COMMANDS = {"F_OFD_SETLK": 90, "F_OFD_SETLKW": 91}
DARWIN_TYPES = {"F_RDLCK": 1, "F_UNLCK": 2, "F_WRLCK": 3}
LINUX_COMMANDS = {number: getattr(fcntl, name) for name, number in DARWIN_COMMANDS.items()}
LINUX_TYPES = {number: getattr(fcntl, name) for name, number in DARWIN_TYPES.items()}
linux_fcntl, linux_flock = fcntl.fcntl, fcntl.flock


def darwin_fcntl(descriptor, command, argument=0):
    if command not in LINUX_COMMANDS:
        return linux_fcntl(descriptor, command, argument)
    lock = DarwinFlock.from_buffer_copy(argument)
    if lock.type not in LINUX_TYPES:
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    translated = LinuxFlock(LINUX_TYPES[lock.type], lock.whence, lock.start, lock.length, lock.pid)
    linux_fcntl(descriptor, LINUX_COMMANDS[command], bytes(translated))
    return argument


def darwin_flock(descriptor, operation):
    """Darwin keeps both kinds of lock in one list, so an flock would collide with SQLite's own locks."""
    name = os.readlink(f"/proc/self/fd/{descriptor}")
    assert not name.endswith((".db", ".db-shm")), f"an flock on {name}"
    linux_flock(descriptor, operation)


vars(fcntl).update(DARWIN_COMMANDS, **DARWIN_TYPES, fcntl=darwin_fcntl, flock=darwin_flock)
sysconfig.get_config_vars()  # Read now, since their file is named after the platform.
sys.platform = "darwin"
