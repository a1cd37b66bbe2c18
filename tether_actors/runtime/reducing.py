"""Reducing a stored log from its checkpoint, and adding statistics up over a tree of sessions."""

import contextlib
from collections.abc import Mapping
from typing import Any, TypeVar

import attrs
import trio

from tether_actors.errors import SessionNotFoundError, TetherError
from tether_actors.log.checksum import pack, unpack
from tether_actors.log.decoding import decoder_for
from tether_actors.log.encoding import encoder_for, is_record
from tether_actors.log.event import unseal
from tether_actors.log.identity import SessionId
from tether_actors.log.json_values import MAX_EVENT_BYTES, Budget, is_count
from tether_actors.log.reducer import Reducer, advance
from tether_actors.log.stats import OWN_EVENTS, OWN_EVENTS_ALONE, UNKNOWN_MODEL, Stats
from tether_actors.runtime.context import Context
from tether_actors.runtime.loading import read_page
from tether_actors.stores.protocol import Listing, SessionInfo

S = TypeVar("S")

_CHECKPOINT_FORMAT = 1


def _identity(reducer: Reducer[Any], info: SessionInfo) -> list[object]:
    return [_CHECKPOINT_FORMAT, reducer.key, reducer.version, reducer.own_only, info.token]


def _state_type(reducer: Reducer[Any]) -> Any:
    return type(reducer.initial) if is_record(type(reducer.initial)) else object


def _restored(reducer: Reducer[S], info: SessionInfo, checkpoint: bytes | None) -> tuple[int, S]:
    if checkpoint is not None:
        with contextlib.suppress(Exception):  # Whatever is wrong with it, a refold mends.
            identity, offset, state = unpack(checkpoint)
            if identity == _identity(reducer, info) and is_count(offset):
                declared = _state_type(reducer)
                return offset, decoder_for(declared)(state, declared)
    return reducer._start(info.header)


def _checkpoint(reducer: Reducer[S], info: SessionInfo, state: S) -> bytes | None:
    """None for a state that would not come back the same, as a tuple or a Counter would not."""
    with contextlib.suppress(Exception):
        data = encoder_for(_state_type(reducer))(state, 0, Budget(MAX_EVENT_BYTES))
        checkpoint = pack([_identity(reducer, info), info.next_offset, data])
        offset, again = _restored(reducer, info, checkpoint)
        if offset == info.next_offset and again == state and repr(again) == repr(state):
            return checkpoint
    return None


async def reduce_stored(context: Context, info: SessionInfo, reducer: Reducer[S]) -> S:
    await trio.lowlevel.checkpoint()
    store, checkpoint = context.store, None
    with contextlib.suppress(TetherError):
        checkpoint = await context.ask(store.load_checkpoint, info.token, reducer.key)
    start, state = _restored(reducer, info, checkpoint)
    if start > info.next_offset:  # Another reader got further since `info` was read, or the log was cut.
        latest = await context.ask(store.find, info.id, None)
        if latest is not None and latest.token == info.token and start <= latest.next_offset:
            return state
        start, state = reducer._start(info.header)
    offset = start
    while offset < info.next_offset:
        records = await read_page(context, info, offset, info.next_offset)
        events = [unseal(record, seq, info.id)[0] for seq, record in enumerate(records, offset)]
        state = advance(reducer, state, events)
        offset += len(records)
        await trio.lowlevel.checkpoint()
    if offset > start and (checkpoint := _checkpoint(reducer, info, state)) is not None:
        with contextlib.suppress(TetherError):
            await context.ask(store.save_checkpoint, info.token, reducer.key, checkpoint)
    return state


@attrs.frozen
class RollUp:
    """Each session's own events, counted once. A child's group takes in all that descends from it."""

    own: Stats
    forks: Stats
    spawned: Stats
    by_session: Mapping[SessionId, Stats]

    @property
    def total(self) -> Stats:
        return self.own + self.forks + self.spawned


async def _own_stats(context: Context, info: SessionInfo) -> Stats:
    stats = (await reduce_stored(context, info, OWN_EVENTS_ALONE)).stats
    if info.header.inherited_event_count and UNKNOWN_MODEL in stats.usage_by_model:
        return (await reduce_stored(context, info, OWN_EVENTS)).stats
    return stats


async def roll_up(context: Context, root: SessionInfo) -> RollUp:
    async def children(parent: SessionInfo) -> list[SessionInfo]:
        found = await context.ask(context.store.list_sessions, Listing(parent=parent.id))
        return [child for child in found if child.id != root.id]  # Restored headers can form a ring.

    by_session = {root.id: await _own_stats(context, root)}
    groups = {"forks": Stats(), "spawned": Stats()}
    for child in await children(root):
        group = "forks" if child.header.origin == "fork" else "spawned"
        branch = [child]
        for info in branch:
            with contextlib.suppress(SessionNotFoundError):  # Deleted since it was listed.
                by_session[info.id] = await _own_stats(context, info)
                groups[group] += by_session[info.id]
                branch += await children(info)
    return RollUp(own=by_session[root.id], by_session=by_session, **groups)
