"""Plans for changing what a model sees. Each is a pure function of a snapshot."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

import attrs

from tether_actors.errors import CompactionConflictError, PayloadError, SurfaceError
from tether_actors.log.fold.calls import is_paused, pair_calls
from tether_actors.log.fold.media import media_in
from tether_actors.log.fold.snapshot import Entry, Snapshot, state_of
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft, Replace
from tether_actors.log.values.event_type import EventType
from tether_actors.log.values.messages import Block, Message, is_blank

UNTIL_THE_RUN_ENDS = "the run may still be tried again"


def _replacing(type: EventType[Any], data: object, nodes: Sequence[int]) -> Draft[Any]:
    return Draft(type, data, replace=Replace(nodes[0], nodes[-1]), sources=nodes)


def compactable(snapshot: Snapshot, keep: int) -> list[Entry]:
    """The longest run after the leading instructions that a summary can stand for."""
    entries = snapshot.entries()
    start = 0
    while start < len(entries) and entries[start].message.role in ("system", "developer"):
        start += 1
    place = {entry.seq: index for index, entry in enumerate(entries)}
    answered, unanswered = pair_calls(entries)
    stop = len(entries) - keep
    # From the last result back, since moving the cut can part an earlier pair.
    for result_seq, call in reversed(answered.items()):
        if place[result_seq] >= stop:
            stop = min(stop, place[call.seq])
    pairs = [(place[call.seq], place[result_seq]) for result_seq, call in answered.items()]
    walls = _walls({place[call.seq] for call in unanswered} | _open_request(snapshot, entries), pairs)
    edges = [start - 1, *(wall for wall in walls if start <= wall < stop), max(start, stop)]
    spans = [entries[before + 1 : after] for before, after in itertools.pairwise(edges)]
    worthwhile = [span for span in spans if len(span) != 1 or not _is_summary(snapshot, span[0])]
    return max(reversed(worthwhile), key=len, default=[])


def _is_summary(snapshot: Snapshot, entry: Entry) -> bool:
    return entry.message.role == "user" and entry.seq in state_of(snapshot).nodes.origins


def _open_request(snapshot: Snapshot, entries: list[Entry]) -> set[int]:
    """The places of what the user has said in the open run, since the model last gave a final reply."""
    places: set[int] = set()
    run_start = state_of(snapshot).work.run_start
    if run_start is None:
        return places
    for place, entry in reversed(list(enumerate(entries))):
        message = entry.message
        if message.role == "assistant" and not message.tool_calls and not is_paused(message):
            break
        if message.role == "user" and entry.seq > run_start and not _is_summary(snapshot, entry):
            places.add(place)
    return places


def _walls(fixed: set[int], pairs: list[tuple[int, int]]) -> list[int]:
    """The places that must stay: these, and each call and result that one of them would part."""
    walls = sorted(fixed)
    while parted := [pair for pair in pairs if bisect_left(walls, pair[0]) != bisect_right(walls, pair[1])]:
        walls = sorted({*walls, *itertools.chain(*parted)})
        pairs = list(set(pairs).difference(parted))
    return walls


def plan_compaction(snapshot: Snapshot, span: list[Entry], summary: object) -> list[Draft[Any]]:
    if not isinstance(summary, str) or is_blank(summary):
        raise PayloadError(vocabulary.USER_MESSAGE.name, None, "a summary must be text, and not blank")
    entries = snapshot.entries()
    start = next((index for index, entry in enumerate(entries) if entry.seq == span[0].seq), len(entries))
    hidden = {entry.seq for entry in span}
    if entries[start : start + len(span)] != span or any(
        call.seq in hidden for call in snapshot.pending_calls
    ):
        raise CompactionConflictError(
            f"the messages from seq {span[0].seq} to seq {span[-1].seq} changed while they were summarised"
        )
    nodes = list(snapshot.surface.nodes)
    nodes = nodes[nodes.index(span[0].seq) : nodes.index(span[-1].seq) + 1]
    return [_replacing(vocabulary.USER_MESSAGE, Message.user(summary), nodes)]


def plan_rewind(snapshot: Snapshot, to: int) -> list[Draft[Any]]:
    nodes = state_of(snapshot).nodes
    if type(to) is not int or (start := nodes.index(to)) is None:
        raise SurfaceError(vocabulary.HISTORY_RETRACT.name, None, f"seq {to!r:.40} is not on the surface")
    return [_replacing(vocabulary.HISTORY_RETRACT, vocabulary.Retract(), nodes.between(start, nodes.size)[0])]


def plan_shortening(snapshot: Snapshot, seq: int, content: Sequence[Block | str]) -> list[Draft[Any]]:
    event = snapshot.event_at(seq)
    if event is None or not event.is_a(vocabulary.TOOL_RESULT):
        raise SurfaceError(vocabulary.TOOL_RESULT.name, None, f"seq {seq} is not a tool result")
    old = event.read(vocabulary.TOOL_RESULT)
    assert old.message.tool_result is not None
    message = attrs.evolve(old.message, content=[attrs.evolve(old.message.tool_result, content=content)])
    return [_replacing(vocabulary.TOOL_RESULT, vocabulary.amend_stored_result(old, message=message), [seq])]


def plan_offload(snapshot: Snapshot, keep: int, only: int | None) -> list[Draft[Any]]:
    nodes = state_of(snapshot).nodes
    if only is not None and (type(only) is not int or only not in nodes):
        return []
    loaded = [
        (seq, index)
        for seq in (nodes.with_media() if only is None else [only])
        for index, media in enumerate(media_in(nodes[seq].content))
        if not media.offloaded
    ]
    indexes: dict[int, list[int]] = {}
    for seq, index in loaded[: max(0, len(loaded) - keep)]:
        indexes.setdefault(seq, []).append(index)
    targets = tuple(vocabulary.OffloadTarget(seq, tuple(chosen)) for seq, chosen in indexes.items())
    return [Draft(vocabulary.MEDIA_OFFLOAD, vocabulary.MediaOffload(targets))] if targets else []


def hiding(seq: int, reason: str) -> Draft[Any]:
    return _replacing(vocabulary.HISTORY_RETRACT, vocabulary.Retract(reason), [seq])


def plan_showing_half_reply(snapshot: Snapshot) -> list[Draft[Any]]:
    """Bring back the half of a reply that the conversation ends with, if it was hidden only until now."""
    nodes = state_of(snapshot).nodes
    last = snapshot.event_at(nodes.seq_at(nodes.size - 1)) if nodes.size else None
    if last is None or not last.is_a(vocabulary.HISTORY_RETRACT):
        return []
    if last.read(vocabulary.HISTORY_RETRACT).reason != UNTIL_THE_RUN_ENDS:
        return []
    half = snapshot.events[last.sources[0]].read(vocabulary.ASSISTANT_MESSAGE)
    return [_replacing(vocabulary.ASSISTANT_MESSAGE, half, [last.seq])]


def stands_for(snapshot: Snapshot, node: int, seq: int) -> bool:
    """Whether a node is the message at `seq`, or an edit or a summary that has taken its place."""
    events, nodes, seen = snapshot.events, [node], set()
    while nodes and (node := nodes.pop()) != seq:
        if node > seq and node not in seen:
            seen.add(node)
            if (event := events[node]).replace is not None and not event.is_a(vocabulary.HISTORY_RETRACT):
                nodes += event.sources
    return node == seq


def was_rewound(then: Snapshot, now: Snapshot) -> bool:
    """Whether the last message that a model saw `then` has been taken back, with nothing in its place."""
    if then.surface.replace_generation == now.surface.replace_generation or not (seen := then.entries()):
        return False
    nodes, last = state_of(now).nodes, seen[-1].seq
    later = (node for node in now.surface.nodes if node > last and node in nodes.origins)
    return last not in nodes and not any(stands_for(now, node, last) for node in later)


def is_behind_an_edit(snapshot: Snapshot, seq: object) -> bool:
    """Whether it is the seq of a message of the transcript that is not on the surface."""
    state = state_of(snapshot)
    if (
        type(seq) is not int
        or state.nodes.index(seq) is not None
        or (event := snapshot.event_at(seq)) is None
    ):
        return False
    kind = state.definitions.types.get(event.type_name)
    return kind is not None and kind.surface_eligible and event.replace is None


def checkout(present: Sequence[int], wanted: Sequence[int], offset: int) -> vocabulary.Checkout:
    pairs = enumerate(zip(present, wanted, strict=False))
    kept = next((index for index, (one, other) in pairs if one != other), min(len(present), len(wanted)))
    back = set(wanted[kept:])
    hidden = tuple([seq for seq in present[kept:] if seq not in back])
    return vocabulary.Checkout(offset, kept, tuple(wanted[kept:]), hidden)


def plan_checkout(now: Snapshot, then: Snapshot) -> list[Draft[Any]]:
    present, wanted = (state_of(each).nodes.between(0, state_of(each).nodes.size)[0] for each in (now, then))
    return [Draft(vocabulary.CHECKOUT, checkout(present, wanted, then.next_offset))]
