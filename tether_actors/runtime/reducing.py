"""Reducing a stored log from its checkpoint, and adding statistics up over a tree of sessions."""

import contextlib
from collections.abc import Mapping
from typing import Any, TypeVar

import attrs
import trio

from tether_actors.errors import TetherError
from tether_actors.log.checksum import pack, unpack
from tether_actors.log.decoding import decoder_for
from tether_actors.log.encoding import encoder_for, is_record
from tether_actors.log.event import unseal
from tether_actors.log.identity import SessionId
from tether_actors.log.json_values import MAX_EVENT_BYTES, Budget
from tether_actors.log.reducer import Reducer, advance, starting_point
from tether_actors.log.stats import OWN_EVENTS, Stats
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
            if identity == _identity(reducer, info) and offset <= info.next_offset:
                declared = _state_type(reducer)
                return offset, decoder_for(declared)(state, declared)
    return starting_point(reducer, info.header)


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
    """Each session's own events, counted once. A descendant's own origin decides its group."""

    own: Stats
    forks: Stats
    spawned: Stats
    by_session: Mapping[SessionId, Stats]

    @property
    def total(self) -> Stats:
        return self.own + self.forks + self.spawned


async def roll_up(context: Context, root: SessionInfo) -> RollUp:
    by_session: dict[SessionId, Stats] = {}
    forks = spawned = Stats()
    tree = [root]
    for info in tree:
        stats = by_session[info.id] = (await reduce_stored(context, info, OWN_EVENTS)).stats
        if info is not root and info.header.origin == "fork":
            forks += stats
        elif info is not root:
            spawned += stats
        children = await context.ask(context.store.list_sessions, Listing(parent=info.id))
        tree += [child for child in children if child.id != root.id]
    return RollUp(by_session[root.id], forks, spawned, by_session)
