"""The store that is served. A file that is removed or replaced is let go, and its successor opened."""

import contextlib
import os

import attrs
import trio

import tether_actors as ta
from tether_actors.cli.command import Place, explain
from tether_actors.cli.view.liveness import DeadWorkers

_REOPEN_SECONDS = 0.5


@attrs.frozen
class Opened:
    host: ta.Host
    dead_workers: DeadWorkers


@attrs.define
class Source:
    opened: Opened | None = None
    why_not: str = "the store has been removed"

    def get(self) -> Opened:
        if self.opened is None:
            raise ta.StoreError(self.why_not)
        return self.opened

    async def keep_open(self, place: Place, write: bool, task_status: trio.TaskStatus[None]) -> None:
        has_started = False
        while True:
            identity = _identity(place)
            try:
                if has_started and identity is None:  # Opening it to write would make it again.
                    raise ta.StoreError("the store has been removed")
                async with place.open(write=write) as host:
                    dead_workers = DeadWorkers(host)
                    await dead_workers.find()
                    self.opened = Opened(host, dead_workers)
                    if not has_started:
                        has_started = True
                        task_status.started()
                    while _identity(place) == identity:
                        with contextlib.suppress(ta.StoreError):  # The page's own requests will tell.
                            await dead_workers.find_later()
                    self.opened = None
            except ta.TetherError as error:
                if not has_started:
                    raise
                self.opened, self.why_not = None, explain(error)
                await trio.sleep(_REOPEN_SECONDS)


def _identity(place: Place) -> object:
    if place.is_url:
        return place.store
    try:
        found = os.stat(place.store)
    except OSError:
        return None
    return found.st_dev, found.st_ino
