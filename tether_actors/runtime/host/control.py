"""Queueing input, stopping and waiting: what any worker can do to a session that it does not own."""

import contextlib
from typing import Any

import trio

from tether_actors.errors import (
    CorruptSessionError,
    ReentrantAppendError,
    SessionBusyError,
    SessionNotFoundError,
    StoreError,
    TetherError,
    UnsupportedFormatError,
)
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event_type import EventType
from tether_actors.runtime.actor.posts import post_record
from tether_actors.runtime.host.job import stepping_aside
from tether_actors.runtime.host.serving import Servers
from tether_actors.runtime.host.supervisor import Supervisor
from tether_actors.stores.protocol import gone
from tether_actors.stores.values import Selection, SessionInfo

_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 2
# A session that is due, and open here for this long with nothing to serve it, is being held.
_HELD_SECONDS = 0.5
_STOP_SECONDS = 5
_BUSY = ("due", "running")


def inputs_in(type: EventType[Any], data: Any) -> int | None:
    """For a post that can make its session due, the number of messages that it queues."""
    if type is vocabulary.ENQUEUE:
        return len(data.messages)
    return 0 if type in (vocabulary.REST, vocabulary.TOOL_RESULT) else None


async def post(supervisor: Supervisor, token: int, record: bytes, inputs: int | None) -> None:
    context = supervisor.context
    await trio.lowlevel.checkpoint()
    try:
        await context.ask(context.store.post, token, record, inputs, shield=True)
    finally:
        supervisor.postman.notice(token)
        supervisor.note_work(None)


async def cancel(supervisor: Supervisor, root: SessionInfo) -> None:
    """Parents are stopped before their children are listed, so that none can spawn one unseen."""
    context, seen = supervisor.context, set[int]()
    stop = vocabulary.Rest("stopped")
    while True:
        level, tree = [root], []
        while level:
            tree += level
            for info in (info for info in level if info.token not in seen):
                with contextlib.suppress(SessionNotFoundError):
                    record = post_record(vocabulary.REST, stop, None, context.settings.max_event_bytes)
                    await post(supervisor, info.token, record, 0)
            listings = [Selection(parent=info.id, origin="spawn") for info in level]
            level = [
                c
                for each in listings
                for c in await context.ask(context.store.list_sessions, each)
                if c.id != root.id
            ]
        if not (new := [info for info in tree if info.token not in seen]):
            return
        seen.update(info.token for info in new)
        # The Stop is stored. Seeing it land keeps input that is queued after this call from coming before it.
        with trio.move_on_after(_STOP_SECONDS):
            async with trio.open_nursery() as nursery:
                for info in new:
                    nursery.start_soon(_see_stop_land, supervisor, info)


async def _see_stop_land(supervisor: Supervisor, info: SessionInfo) -> None:
    with contextlib.suppress(TetherError):
        while True:
            with contextlib.suppress(SessionBusyError):
                held = await supervisor.open(info.id, None, True, "raise")
                try:
                    return await supervisor.postman.deliver(info.token)
                finally:
                    await supervisor.wait_closed(supervisor.let_go(*held))
            now = await supervisor.find(info.id)
            seen = await supervisor.inspect(now, now.next_offset, Journal.snapshot)
            if (rest := seen.latest(vocabulary.REST)) is not None and rest.seq >= info.next_offset:
                return None
            await trio.sleep(_FIRST_PAUSE)


async def wait(servers: Servers, info: SessionInfo) -> Snapshot:
    supervisor, context = servers.supervisor, servers.supervisor.context
    actor, job = supervisor.owners.get(info.token), context.serving.around()
    if actor is not None and (
        (job is not None and job.actor is actor)
        or (actor.turn_lock is not None and actor.turn_lock.is_held_around())
        or context.observing.around() is actor.life
    ):
        raise ReentrantAppendError(f"session {info.id} cannot be waited for from inside itself")
    pause, unserved_since = _FIRST_PAUSE, None
    with context.changes.watch(info.token) as changed:
        async with stepping_aside(context):
            while True:
                try:
                    if (snapshot := await _if_at_rest(supervisor, info)) is not None:
                        return snapshot
                except StoreError as error:  # A wait outlasts a server's restart, but not damage.
                    if isinstance(error, CorruptSessionError | UnsupportedFormatError):
                        raise
                actor = supervisor.owners.get(info.token)
                if actor is None or actor.journal.fold.status != "due" or await _is_served(servers, info):
                    unserved_since = None
                elif unserved_since is None:
                    unserved_since = trio.current_time()
                elif trio.current_time() - unserved_since >= _HELD_SECONDS:
                    raise SessionBusyError(
                        f"session {info.id} is due, but this host holds it open and does not serve it"
                    )
                # Nothing announces that a post has been delivered, or that a handle has been opened.
                with trio.move_on_after(pause) as quiet:
                    await changed.wait()
                pause = min(2 * pause, _LONGEST_PAUSE) if quiet.cancelled_caught else _FIRST_PAUSE


async def _if_at_rest(supervisor: Supervisor, info: SessionInfo) -> Snapshot | None:
    if (now := await supervisor.find(info.id)).token != info.token:
        raise gone()
    if now.status in _BUSY:
        return None
    snapshot = await supervisor.inspect(now, now.next_offset, Journal.snapshot)
    return None if snapshot.status in _BUSY else snapshot


async def _is_served(servers: Servers, info: SessionInfo) -> bool:
    context = servers.supervisor.context
    if info.token in servers.jobs or any(not server.labels for server in servers.active):
        return True
    for server in list(servers.active):
        due = await context.ask(context.store.list_due, server.labels, 2**31)
        if any(each.token == info.token for each in due):
            return True
    return False
