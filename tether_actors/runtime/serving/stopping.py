"""Stop: one transaction stores it for a whole tree, and the caller then sees the tree come to rest."""

import contextlib
import itertools

import trio

from tether_actors.backoff import pause_after
from tether_actors.errors import (
    CorruptSessionError,
    EventError,
    SessionNotFoundError,
    StoreError,
    TetherError,
)
from tether_actors.runtime.actor.letters import stop_letter
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.lifecycle.supervisor import Supervisor
from tether_actors.runtime.reading.trees import tree_of
from tether_actors.runtime.serving.sending import Sender
from tether_actors.runtime.serving.workers import Workers
from tether_actors.stores.values import SessionInfo

_AT_ONCE = 64


class Stopper:
    def __init__(self, context: Context, supervisor: Supervisor, sender: Sender, workers: Workers) -> None:
        self._workers = workers
        self._context = context
        self._supervisor = supervisor
        self._sender = sender

    async def cancel(self, root: SessionInfo) -> None:
        await self._sender.post(stop_letter(root.token, root.id))
        await self._sender.within_timeout("the Stop is stored", self._see_at_rest(root))

    async def _see_at_rest(self, root: SessionInfo) -> None:
        limiter = trio.CapacityLimiter(_AT_ONCE)
        unsettled: list[SessionInfo] = []

        async def settle(info: SessionInfo) -> None:
            async with limiter:
                if not await self._is_settled(info):
                    unsettled.append(info)

        for looks in itertools.count(1):
            unsettled.clear()
            try:
                tree = await tree_of(self._context, root, forks=False)
            except SessionNotFoundError:
                return
            except StoreError:
                tree, unsettled = [], [root]
            async with trio.open_nursery() as nursery:
                for info in tree:
                    is_served = info.is_served or self._workers.has_job(info.token)
                    if info.is_stopping or is_served or info.status == "due":
                        nursery.start_soon(settle, info)
            if not unsettled:
                return
            await trio.sleep(pause_after(looks, first=0.002, longest=0.1))

    async def _is_settled(self, info: SessionInfo) -> bool:
        """One that is served must also have been let go, unless later input has revived it."""
        if not info.is_stopping and info.status != "due":
            return info.status != "stopped" or await self._is_free(info)
        try:
            work = await self._supervisor.inspect(
                info, info.next_offset, lambda log: log.fold.work, with_media=False
            )
            # If it only seems due, it has a post, such as one that a stopped run sent as it unwound.
            if not info.is_stopping and work.rest != "stopped":
                return True
            await self._sender.deliver_if_free(info)
        except (SessionNotFoundError, CorruptSessionError, EventError):  # This host can do no more for it.
            return info.owner is None or await self._is_free(info)
        except StoreError:
            return False
        return (
            work.is_stopping and not work.in_attempt
        )  # A turn that `serve` did not start is not interrupted.

    async def _is_free(self, info: SessionInfo) -> bool:
        """Whether no live worker has it. One that has died leaves it marked as served."""
        if self._workers.has_job(info.token):
            return False
        with contextlib.suppress(TetherError):
            await self._sender.deliver_if_free(info)
        with contextlib.suppress(StoreError):
            now = await self._context.ask(self._context.store.find, info.id, None)
            return now is None or not now.is_served
        return False
