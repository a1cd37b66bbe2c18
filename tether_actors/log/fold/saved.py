"""A fold as it is stored. It holds seqs and numbers, and none of the messages' text."""

import itertools
import operator
from collections.abc import Generator
from typing import Any

import attrs
import orjson

from tether_actors.log.fold.calls import PendingCall, pair_calls
from tether_actors.log.fold.catalog import CORE, Definitions
from tether_actors.log.fold.media import media_in, offloaded
from tether_actors.log.fold.nodes import PIECE_SIZE
from tether_actors.log.fold.pending import Pending
from tether_actors.log.fold.recalling import messages_at
from tether_actors.log.fold.reducer import StateCache
from tether_actors.log.fold.segments import Segments
from tether_actors.log.fold.state import Fold, Position, ReplyPlace, Tools
from tether_actors.log.fold.stats import OWN_EVENTS, WHOLE_LOG, Tally
from tether_actors.log.fold.tokens import Counted
from tether_actors.log.fold.work import Work
from tether_actors.log.values.decoding import decoder_for
from tether_actors.log.values.encoding import encoder_for
from tether_actors.log.values.header import Header
from tether_actors.log.values.json_values import MAX_SAFE_INTEGER, Budget

_CALL_STATE = {
    field.name: field.alias or field.name
    for field in attrs.fields(PendingCall)
    if field.name not in ("call", "seq", "index", "session_id")
}


def _meaning(definitions: Definitions, name: str) -> list[bool] | None:
    """All that can be known, in another process, of what a type's events did to a fold."""
    if (type := definitions.types.get(name)) is None:
        return None
    return [type.surface_eligible, type.requires_message_projection, name in definitions.projections]


def can_be_saved(fold: Fold) -> bool:
    """What a user's projection did to a message is known only by replaying it."""
    return all(name in CORE.projections for name in fold.definitions.projections.keys() & fold.latest.keys())


def fold_as_text(fold: Fold) -> str:
    nodes = fold.nodes
    seqs, messages = nodes.between(0, nodes.size)
    projected = fold.projected_at()
    return orjson.dumps(
        {
            "types": {name: [seq, _meaning(fold.definitions, name)] for name, seq in fold.latest.items()},
            "steps": list(map(operator.sub, seqs, [0, *seqs])),
            "origins": [pair for pair in nodes.origins.items() if pair[0] < fold.length],
            "replies": [[seq, *place] for seq, place in fold.replies.items() if seq < fold.length],
            "projections": [[at, [*changed]] for at, changed in fold.projections.items() if at < fold.length],
            "blobs": [pair for pair in fold.blobs.items() if pair[0] < fold.length],
            "offloaded": [
                [
                    seq,
                    [
                        i
                        for i, media in enumerate(media_in(m.content))
                        if media.offloaded and media.data is None
                    ],
                ]
                for seq, m in (zip(seqs, messages, strict=True) if projected else ())
                if m is not None and seq in projected
            ],
            "pending": [
                [call.seq, call.index, *[getattr(call, name) for name in _CALL_STATE]]
                for call in fold.pending
            ],
            "position": attrs.astuple(fold.position),
            "tools": attrs.astuple(fold.tools),
            "work": encoder_for(Work)(fold.work, 0, Budget(MAX_SAFE_INTEGER)),
            "counted": attrs.astuple(fold.counted),
            "counters": [fold.revision, fold.replace_generation, fold.content_generation],
        }
    ).decode()


@attrs.frozen
class SavedState:
    """The fold and the statistics at an offset, and a digest of the record before it."""

    offset: int
    digest: str
    fold: str
    whole: Any
    own: Any

    def seed_statistics(self, header: Header, states: StateCache) -> None:
        whole = decoder_for(Tally)(self.whole, Tally)
        states.seed(WHOLE_LOG, self.offset, whole)
        if self.offset <= header.inherited_event_count:
            states.seed(
                OWN_EVENTS, self.offset, Tally(counted_from=header.inherited_event_count, model=whole.model)
            )
        elif self.own is not None:
            states.seed(OWN_EVENTS, self.offset, decoder_for(Tally)(self.own, Tally))

    def restore(self, earlier: Fold, events: Segments) -> Generator[None, None, Fold | None]:
        """The fold, with its messages decoded afresh; or None if a replay might give another."""
        try:
            return (yield from self._restore(orjson.loads(self.fold), earlier, events))
        except Exception:  # A replay mends it, or says what is wrong.
            return None

    def _restore(self, data: Any, earlier: Fold, events: Segments) -> Generator[None, None, Fold | None]:
        definitions = earlier.definitions
        if any(_meaning(definitions, name) != meaning for name, (_, meaning) in data["types"].items()):
            return None
        fold = Fold(
            definitions,
            earlier.session_id,
            self.offset,
            position=Position(*data["position"]),
            tools=Tools(*data["tools"]),
        )
        fold.latest = {name: seq for name, (seq, _) in data["types"].items()}
        fold.replies = {seq: ReplyPlace(*place) for seq, *place in data["replies"]}
        fold.projections = {at: dict.fromkeys(seqs) for at, seqs in data["projections"]}
        fold.blobs = {seq: tuple(digests) for seq, digests in data["blobs"]}
        fold.work, fold.counted = decoder_for(Work)(data["work"], Work), Counted(*data["counted"])
        fold.revision, fold.replace_generation, fold.content_generation = data["counters"]
        nodes, all_seqs, to_offload = (
            fold.nodes,
            list(itertools.accumulate(data["steps"])),
            dict(data["offloaded"]),
        )
        nodes.origins = dict(data["origins"])
        for start in range(0, len(all_seqs), PIECE_SIZE):
            seqs = all_seqs[start : start + PIECE_SIZE]
            messages = messages_at(definitions, events, seqs)
            if to_offload:
                pairs = zip(seqs, messages, strict=True)
                messages = [
                    offloaded(m, to_offload[seq]) if m and seq in to_offload else m for seq, m in pairs
                ]
            nodes.extend(seqs, messages)
            if not start % (8 * PIECE_SIZE):
                yield
        fold.pending = Pending(
            PendingCall(
                nodes[seq].tool_calls[index],
                seq,
                index,
                session_id=fold.session_id,
                **dict(zip(_CALL_STATE.values(), state, strict=True)),
            )
            for seq, index, *state in data["pending"]
        )
        # A user's type may project to other messages than it did, and so to other calls.
        if any(
            meaning and meaning[0] and name not in CORE.types for name, (_, meaning) in data["types"].items()
        ):
            _, unanswered = pair_calls(zip(*nodes.between(0, nodes.size), strict=True))
            if [call.place for call in unanswered] != [call.place for call in fold.pending]:
                return None
        return fold
