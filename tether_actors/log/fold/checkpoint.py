"""A log's checkpoint: its keys and some saved states. Whatever is wrong with one only costs a replay."""

import contextlib
import itertools
from collections.abc import Generator

import attrs

from tether_actors.log.fold import stats
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.saved import SavedState, can_be_saved, fold_as_text
from tether_actors.log.fold.segments import View
from tether_actors.log.fold.state import Fold
from tether_actors.log.values.checksum import digest, pack, unpack
from tether_actors.log.values.encoding import encoder_for
from tether_actors.log.values.json_values import MAX_SAFE_INTEGER, Budget

KEY = "tether/fold"
# Raise it with any change to the fold's rules, or stored checkpoints will outlive the change.
_VERSION = [4, stats.WHOLE_LOG.version]
# A checkpoint stands back from the end, so that a fork near the end finds a state before its cut.
_LAG = 128
_SLICE = 256


def due_state(journal: Journal, *, closing: bool) -> Fold | None:
    """The state to save now, if one is due. While a session is open, the work is spread over its appends."""
    fold, saved_at = journal.fold, journal.saved[-1].offset if journal.saved else 0
    mark = next((mark for mark in reversed(journal.marks) if mark.length <= fold.length - _LAG), None)
    size = fold.nodes.size + len(journal.keys)
    least = max(1, size // 32) if closing else max(2048, size // 2)
    return mark if mark is not None and mark.length - saved_at >= least and can_be_saved(mark) else None


def make(journal: Journal, fold: Fold) -> Generator[None, None, bytes]:
    """The checkpoint with this state added, which the journal also keeps. It pauses often."""
    import zstandard

    header, offset, tallies = journal.header, fold.length, []
    if journal.saved:
        journal.saved[-1].seed_statistics(header, journal.states)
    for reducer in (stats.WHOLE_LOG, stats.OWN_EVENTS)[: 2 if header.inherited_event_count else 1]:
        for stop in (*range(journal.saved[-1].offset if journal.saved else 0, offset, _SLICE), offset):
            tally = journal.states.reduce(reducer, header, View(journal.events.__getitem__, range(stop)))
            yield
        tallies.append(encoder_for(stats.Tally)(tally, 0, Budget(MAX_SAFE_INTEGER)))
    state = SavedState(
        offset, digest(journal.events.record(offset - 1)), fold_as_text(fold), *[*tallies, None][:2]
    )
    yield
    journal.saved = _thinned([*(each for each in journal.saved if each.offset < offset), state])
    keys = {key: seq for key, seq in journal.keys.items() if seq < offset}
    saved = [attrs.astuple(each, recurse=False) for each in journal.saved]
    return zstandard.compress(pack([_VERSION, keys, saved]), 1)


def _thinned(states: list[SavedState]) -> list[SavedState]:
    """Enough of them that a fork replays a few times what lies between its cut and the end, and no more."""
    end, kept = states[-1].offset, states[:1]
    for state, later in itertools.pairwise(states[1:]):
        if later.offset - kept[-1].offset > 3 * (end - later.offset):
            kept.append(state)
    return kept + states[1:][-1:]


def adopt(journal: Journal, checkpoint: bytes | None) -> None:
    """Give a journal that holds its events, and has not replayed them, the states that fit those events."""
    import zstandard

    with contextlib.suppress(Exception):
        version, keys, saved = unpack(zstandard.decompress(checkpoint or b""))
        states = [
            SavedState(*each) for each in saved if version == _VERSION and each[0] <= len(journal.events)
        ]
        while states and digest(journal.events.record(states[-1].offset - 1)) != states[-1].digest:
            states.pop()
        journal.keys = {key: seq for key, seq in keys.items() if seq < states[-1].offset}
        journal.saved = states
