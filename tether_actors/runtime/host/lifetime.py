"""Opening a host, and leaving it in good order."""

import math
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import trio

from tether_actors.errors import StoreError
from tether_actors.log.fold.catalog import Catalog, catalog_or_core
from tether_actors.log.values.json_values import MAX_EVENT_BYTES
from tether_actors.runtime.common.context import Context, Phase, Settings
from tether_actors.runtime.host.forgetting import Forgetter
from tether_actors.runtime.host.host import Host
from tether_actors.runtime.host.session import Session
from tether_actors.runtime.lifecycle.locks import SessionLocks
from tether_actors.runtime.lifecycle.supervisor import Supervisor
from tether_actors.runtime.reading.loading import LogCache
from tether_actors.runtime.serving.workers import Workers
from tether_actors.stores.places import store_at
from tether_actors.stores.protocol import Store


def open_host(
    store: Store | str | os.PathLike[str] | None = None,
    *,
    catalog: Catalog | None = None,
    mailbox_size: int = 1024,
    max_event_bytes: int = MAX_EVENT_BYTES,
    max_delegation_depth: int = 16,
    cache_bytes: int = 256 * 2**20,
    error_capacity: int = 256,
    store_timeout: float = 30,
    observer_grace: float = 5,
    close_timeout: float = 40,
    stream_delay: float = 0.05,
    stall_timeout: float = 60,
) -> AbstractAsyncContextManager[Host, None]:
    """Open a host on memory (the default), a SQLite file, a PostgreSQL URL or a `Store`.

    Leaving it, however that comes about, stores what is queued, lets observers finish and releases every
    claim. An exception from the body comes out as it is, not in a group.
    """
    settings = Settings(
        mailbox_size=mailbox_size,
        max_event_bytes=max_event_bytes,
        max_delegation_depth=max_delegation_depth,
        cache_bytes=cache_bytes,
        error_capacity=error_capacity,
        store_timeout=store_timeout,
        observer_grace=observer_grace,
        close_timeout=close_timeout,
        stream_delay=stream_delay,
        stall_timeout=stall_timeout,
    )
    return _Protected(_hosting(store_at(store), catalog_or_core(catalog), settings))


class _Protected:
    """Keeps a Ctrl-C from landing in contextlib, between the body and the code that cleans up after it."""

    def __init__(self, inner: AbstractAsyncContextManager[Host]) -> None:
        self._inner = inner

    @trio.lowlevel.enable_ki_protection
    async def __aenter__(self) -> Host:
        if not trio.lowlevel.in_trio_task():
            raise RuntimeError("this open_host needs trio; on asyncio use tether_actors.aio.open_host")
        return await self._inner.__aenter__()

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(self, *exc_info: Any) -> None:
        await self._inner.__aexit__(*exc_info)


@asynccontextmanager
async def _hosting(store: Store, catalog: Catalog, settings: Settings) -> AsyncIterator[Host]:
    leaving = trio.Event()
    try:
        async with trio.open_nursery(strict_exception_groups=True) as nursery:
            context = Context(settings, catalog, secrets.randbelow(2**62) + 1, nursery.cancel_scope)
            try:
                yield await nursery.start(_supervise, store, context, leaving)
            finally:
                context.enter(Phase.LEAVING if context.is_open else context.phase)
                leaving.set()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error: BaseException | None = group.exceptions[0]
    else:
        error = context.interruption or context.final_failure
    # Raised out here, so that the group does not become its context.
    if error is not None:
        raise error


@trio.lowlevel.enable_ki_protection
async def _supervise(
    store: Store, context: Context, leaving: trio.Event, *, task_status: trio.TaskStatus[Host]
) -> None:
    """The parent of all the host's tasks. It shields them, so that cancelling the body loses nothing."""
    cache, locks = LogCache(context), SessionLocks()
    supervisor = Supervisor(context, cache, locks)
    workers = Workers(context, supervisor, lambda actor: Session(supervisor, actor, None))
    forgetter = Forgetter(context, supervisor, cache, locks)
    settings, connected = context.settings, False
    scope = trio.move_on_at(trio.current_time() + settings.store_timeout)

    def notify(token: int | None, only_records: bool = False) -> None:
        if connected:
            supervisor.notify(token, only_records)
        else:  # The store is being upgraded, which takes as long as it is large.
            scope.deadline = math.inf

    try:
        with scope:
            async with store.connect(context.host_id, notify) as connection:
                context.store = connection
                await trio.lowlevel.checkpoint()
                async with trio.open_nursery() as context.nursery:
                    # In this order, since setting the shield makes trio act on a deadline that has passed.
                    scope.deadline = math.inf
                    scope.shield = connected = True
                    context.host = Host(context, supervisor, workers, forgetter, cache)
                    task_status.started(context.host)
                    await leaving.wait()
                    scope.deadline = trio.current_time() + settings.close_timeout
                    await workers.stop_serving()
                    await supervisor.shut_down(workers.stop_delivering)
        if not connected:
            raise StoreError(f"the store did not connect within {settings.store_timeout} s")
        if scope.cancelled_caught:
            late = StoreError(f"the host was not closed in good order within {settings.close_timeout} s")
            context.reporter.report(None, None, "store", late)
            context.fail_exit(late)
    finally:
        context.enter(Phase.CLOSED)
        context.reporter.close()
        supervisor.clear()
