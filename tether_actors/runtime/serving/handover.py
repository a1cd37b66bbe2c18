"""A run's end is stored, and so `wait` returns, a moment before its worker lets go of the session."""

import contextlib
import itertools
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from tether_actors.backoff import pause_after
from tether_actors.errors import SessionBusyError, TetherError
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.lifecycle.supervisor import Supervisor
from tether_actors.runtime.serving.workers import Workers
from tether_actors.stores.values import SessionInfo

T = TypeVar("T")


class Handover:
    def __init__(self, context: Context, supervisor: Supervisor, workers: Workers) -> None:
        self._context = context
        self._supervisor = supervisor
        self._workers = workers

    async def outlast(
        self, action: Callable[[], Awaitable[T]], involved: Callable[[], Awaitable[list[SessionInfo]]]
    ) -> T:
        """Repeat an action that finds a session busy, while a worker is letting go of one that is involved.

        It is tried first, since a worker that has died leaves its session marked as served.
        """
        context = self._context
        if context.observing.around() is not None:  # The worker may be waiting for this observer.
            return await action()
        give_up_at = trio.current_time() + context.settings.store_timeout
        for tries in itertools.count(1):
            with contextlib.suppress(SessionBusyError):
                return await action()
            letting_go = [info for info in await involved() if await self._is_being_let_go(info)]
            if not letting_go or trio.current_time() >= give_up_at:
                break
            await trio.sleep(pause_after(tries, first=0.002, longest=0.25))
        return await action()  # It may have been let go just before we looked.

    async def _is_being_let_go(self, info: SessionInfo) -> bool:
        if info.status == "running" or not (info.is_served or self._workers.has_job(info.token)):
            return False
        with contextlib.suppress(TetherError):  # An agent that waits for its child shows the child's status.
            return await self._supervisor.inspect(
                info, info.next_offset, lambda log: not log.fold.work.in_attempt, with_media=False
            )
        return True
