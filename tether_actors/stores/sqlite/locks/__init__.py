"""Our locks beside SQLite's own."""

from tether_actors.stores.sqlite.locks.liveness import HostLocks
from tether_actors.stores.sqlite.locks.presence import Presence
from tether_actors.stores.sqlite.locks.upgrading import upgrade_lock, wait_for_upgrade
from tether_actors.stores.sqlite.locks.writing import WriteLock

__all__ = ["HostLocks", "Presence", "WriteLock", "upgrade_lock", "wait_for_upgrade"]
