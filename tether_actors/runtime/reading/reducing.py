"""Reducing a stored log from its checkpoint, and adding statistics up over a tree of sessions."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import attrs
import trio

from tether_actors.errors import SessionNotFoundError, TetherError
from tether_actors.log.fold.reducer import Reducer, advance
from tether_actors.log.fold.stats import OWN_EVENTS, OWN_EVENTS_ALONE, UNKNOWN_MODEL, Stats
from tether_actors.log.values.checksum import digest, pack, unpack
from tether_actors.log.values.decoding import decoder_for
from tether_actors.log.values.encoding import encoder_for, is_record
from tether_actors.log.values.event import unseal
from tether_actors.log.values.identity import SessionId
from tether_actors.log.values.json_values import MAX_EVENT_BYTES, Budget, is_count
from tether_actors.log.values.records import has_type
from tether_actors.log.values.vocabulary import ERASURE
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.reading.loading import read_pages
from tether_actors.runtime.reading.trees import tree_of
from tether_actors.stores.values import SessionInfo

S = TypeVar("S")

_CHECKPOINT_FORMAT = 2


class _Progress(NamedTuple):
    """A reducer's state at an offset, and a digest of the record before that."""

    offset: int
    digest: str | None
    state: Any


def _identity(reducer: Reducer[Any], info: SessionInfo) -> list[object]:
    return [_CHECKPOINT_FORMAT, reducer.key, reducer.version, reducer.own_only, info.token]


def _state_type(reducer: Reducer[Any]) -> Any:
    return type(reducer.initial) if is_record(type(reducer.initial)) else object


def _restored(reducer: Reducer[Any], info: SessionInfo, checkpoint: bytes | None) -> _Progress | None:
    with contextlib.suppress(Exception):  # Whatever is wrong with it, a refold mends.
        identity, offset, last, state = unpack(checkpoint or b"")
        if identity == _identity(reducer, info) and is_count(offset - 1):
            declared = _state_type(reducer)
            return _Progress(offset, last, decoder_for(declared)(state, declared))
    return None


def _checkpoint(reducer: Reducer[Any], info: SessionInfo, progress: _Progress) -> bytes | None:
    """None for a state that would not come back the same, as a tuple or a Counter would not."""
    with contextlib.suppress(Exception):
        data = encoder_for(_state_type(reducer))(progress.state, 0, Budget(MAX_EVENT_BYTES))
        checkpoint = pack([_identity(reducer, info), progress.offset, progress.digest, data])
        again = _restored(reducer, info, checkpoint)
        if again == progress and repr(again) == repr(progress):
            return checkpoint
    return None


async def _resume(context: Context, info: SessionInfo, reducer: Reducer[S]) -> tuple[int, bytes | None, S]:
    """The offset to go on from, the record before it, and the state there."""
    with contextlib.suppress(TetherError):
        checkpoint = await context.ask(context.store.load_checkpoint, info.token, reducer.key)
        if (saved := _restored(reducer, info, checkpoint)) is not None:
            for last in (await context.ask(context.store.read, info.token, saved.offset - 1, 1)).records:
                if digest(last) == saved.digest:
                    return saved.offset, last, saved.state
    return _beginning(reducer, info)


def _beginning(reducer: Reducer[S], info: SessionInfo) -> tuple[int, None, S]:
    start, state = reducer._start(info.header)
    return start, None, state


async def reduce_stored(context: Context, info: SessionInfo, reducer: Reducer[S]) -> S:
    await trio.lowlevel.checkpoint()
    return await _reduce_from(context, info, reducer, *await _resume(context, info, reducer))


async def _reduce_from(
    context: Context, info: SessionInfo, reducer: Reducer[S], offset: int, last: bytes | None, state: S
) -> S:
    resumed = last is not None
    if offset >= info.next_offset:  # Another reader may have got further since `info` was read.
        return state
    async with contextlib.aclosing(read_pages(context, info, offset, info.next_offset, last)) as pages:
        async for records in pages:
            if resumed and any(has_type(record, ERASURE.name) for record in records):  # Since it was loaded.
                return await _reduce_from(context, info, reducer, *_beginning(reducer, info))
            events = [unseal(record, seq, info.id)[0] for seq, record in enumerate(records, offset)]
            state = advance(reducer, state, events)
            offset += len(records)
    if (checkpoint := _checkpoint(reducer, info, _Progress(offset, digest(records[-1]), state))) is not None:
        with contextlib.suppress(TetherError):
            await context.ask(context.store.save_checkpoint, info.token, reducer.key, checkpoint, offset)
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
    by_session = {root.id: await _own_stats(context, root)}
    groups = {"forks": Stats(), "spawned": Stats()}
    group_of: dict[SessionId | None, str] = {}
    for info in (await tree_of(context, root))[1:]:
        own_group = "forks" if info.header.origin == "fork" else "spawned"
        group = group_of[info.id] = group_of.get(info.header.parent_id, own_group)
        with contextlib.suppress(SessionNotFoundError):  # Deleted since it was listed.
            by_session[info.id] = await _own_stats(context, info)
            groups[group] += by_session[info.id]
    return RollUp(own=by_session[root.id], by_session=by_session, **groups)
