"""The one transition function: what a log means after each event, live or replayed."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import orjson

from tether_actors.errors import (
    EventError,
    PayloadError,
    ProjectionError,
    ReentrantAppendError,
    SurfaceError,
    ToolCallError,
    TurnError,
    UnknownEventTypeError,
)
from tether_actors.log.fold import work_rules
from tether_actors.log.fold.calls import (
    CallState,
    PendingCall,
    calls_of,
    is_self_contained,
    origin_of,
    pair_calls,
    placement_problem,
    runs_on,
)
from tether_actors.log.fold.media import OFFLOAD_PROJECTION
from tether_actors.log.fold.nodes import Nodes
from tether_actors.log.fold.pending import Pending
from tether_actors.log.fold.recalling import as_projected
from tether_actors.log.fold.segments import Segments
from tether_actors.log.fold.state import Fold, Position, ReplyPlace, Tools
from tether_actors.log.fold.tokens import Counted, context_size, estimate
from tether_actors.log.values import vocabulary
from tether_actors.log.values.checksum import digest
from tether_actors.log.values.event import PLAIN, Event, Replace
from tether_actors.log.values.event_type import EventType, MessageProjection, decode_payload
from tether_actors.log.values.json_values import is_count
from tether_actors.log.values.messages import Message, ToolCall, ToolResult
from tether_actors.log.values.plain_text import is_plain_text

_Span: TypeAlias = tuple[Sequence[int], Sequence[Message | None]]

_REQUESTS = vocabulary.STEP_START.name, vocabulary.TOOL_PARK.name
_BOUNDARIES = vocabulary.STEP_START.name, vocabulary.STEP_END.name


def apply(fold: Fold, event: Event, data: Any, earlier: Segments, value: Any = None) -> None:
    """Move a private fold past an event. `value` is its typed payload, if that is known."""
    name, seq, options = event._type_name, event._seq, event._options
    type = fold.definitions.types.get(name)
    if type is None:
        if not options.ignorable:
            raise UnknownEventTypeError(name, seq, "the catalog has no such type; register it")
    elif type.project_message is not None:
        _join_surface(fold, event, type, decode_payload(type, data, seq, value), earlier)
    else:
        if options.replace is not None or options.sources:
            raise SurfaceError(name, seq, "a log-only event takes neither replace nor sources")
        payload = decode_payload(type, data, seq, value)
        if name in _RULES:
            _RULES[name](fold, event, payload)
        elif type is vocabulary.CHECKOUT:
            _check_out(fold, event, payload, earlier)
        if name in work_rules.RULES:
            work_rules.RULES[name](fold, event, payload)
        if name in fold.definitions.projections:
            _project(fold, event, fold.definitions.projections[name], payload, earlier)
        elif type.requires_message_projection:
            raise ProjectionError(name, seq, "the catalog has no message projection for it; register one")
    if options.blobs:
        fold.blobs[seq] = options.blobs
    fold.latest[name] = seq
    fold.length = seq + 1


def _join_surface(fold: Fold, event: Event, type: EventType[Any], payload: Any, earlier: Segments) -> None:
    message = _call(EventError, event, type.project_message, payload)
    options = event._options
    if options is not PLAIN:
        if options.ignorable:
            raise SurfaceError(type.name, event.seq, "a surface event cannot be ignorable")
        if options.sources and max(options.sources) >= event.seq:
            raise SurfaceError(type.name, event.seq, f"the source {max(options.sources)} is not earlier")
    fold.revision += 1
    if message is not None:
        if not is_plain_text(message) or message.role == "tool":
            _check_message(event, message)
            if options.replace is None:
                _track_calls(fold, event, message, payload)
        if message.role == "assistant":
            _note_reply(fold, event._seq, payload if type is vocabulary.ASSISTANT_MESSAGE else None)
    if options.replace is None:
        fold.nodes.append(event._seq, message)
        if type is vocabulary.ASSISTANT_MESSAGE and payload.usage is not None and payload.usage.total_tokens:
            fold.counted = Counted(event._seq, context_size(payload.message, payload.usage))
    else:
        start, stop = _span(fold, event, options.replace)
        if type.allows_replacement is not None:
            _check_replacement(event, type, payload, earlier[options.replace.first], stop - start)
        fold.replace_generation += 1
        _edit(fold, event, earlier, [(start, stop, event._seq, message)])


def _note_reply(fold: Fold, seq: int, reply: vocabulary.AssistantMessage | None) -> None:
    latest = fold.latest.get
    request = max(latest(_REQUESTS[0], -1), latest(_REQUESTS[1], -1))
    if reply is not None and reply.step is not None:
        boundary = max(latest(_BOUNDARIES[0], -1), latest(_BOUNDARIES[1], -1))
        fold.replies[seq] = ReplyPlace(request, boundary, reply.overtaken)
    elif request >= 0:
        fold.replies[seq] = ReplyPlace(request, None)


def _track_calls(fold: Fold, event: Event, message: Message, payload: object) -> None:
    if (result := message.tool_result) is None:
        calls = calls_of(fold.session_id, event.seq, event.time, message)
        if calls:
            fold.pending = Pending([*fold.pending, *calls])
    elif meant := fold.pending.meant_by(result.call_id, result.call_place):
        fold.pending = fold.pending.changing(meant[0], None)
        work_rules.after_result(fold, meant[0], payload)
    elif not runs_on(fold.nodes.newest_first(), result.call_id):
        raise ToolCallError(event.type_name, event.seq, f"the call {result.call_id!r} is not pending")


def _span(fold: Fold, event: Event, span: Replace) -> tuple[int, int]:
    """The indexes on the surface of what a replacement hides."""
    start, last = fold.nodes.index(span.first), fold.nodes.index(span.last)
    if start is None or last is None:
        reason = f"seq {span.first if start is None else span.last} is not on the surface"
    elif start > last:
        reason = f"seq {span.first} lies after seq {span.last} on the surface"
    elif uncited := set(fold.nodes.between(start, last + 1)[0]).difference(event.sources):
        reason = f"sources must cite every hidden node, and lack seq {min(uncited)}"
    else:
        return start, last + 1
    raise SurfaceError(event.type_name, event.seq, reason)


def _check_replacement(event: Event, type: EventType[Any], payload: Any, old: Event, hidden: int) -> None:
    if hidden != 1 or not old.is_a(type):
        raise SurfaceError(type.name, event.seq, "this type may replace only one node, of its own type")
    if not _call(SurfaceError, event, type.allows_replacement, old.read(type), payload):
        raise SurfaceError(type.name, event.seq, f"this type does not allow that change to seq {old.seq}")


def _project(
    fold: Fold, event: Event, projection: MessageProjection[Any], payload: Any, earlier: Segments
) -> None:
    nodes = fold.nodes
    visible: Mapping[int, Message] = nodes
    if projection is not OFFLOAD_PROJECTION:  # A user's function gets a dict of its own.
        visible = {seq: m for seq, m in zip(*nodes.between(0, nodes.size), strict=True) if m is not None}
    changes = _call(ProjectionError, event, lambda: dict(projection.project(payload, visible)))
    edits = []
    for seq, message in changes.items():
        _check_message(event, message)
        index = nodes.index(seq) if type(seq) is int and seq in nodes else None
        if index is None or message.role != nodes[seq].role:
            raise ProjectionError(
                event.type_name, event.seq, f"seq {seq} is no visible {message.role} message"
            )
        edits.append((index, index + 1, seq, message))
    fold.projections[event.seq] = dict.fromkeys(changes) if projection is OFFLOAD_PROJECTION else changes
    fold.revision += 1
    _edit(fold, event, earlier, edits)


def _check_out(fold: Fold, event: Event, checkout: vocabulary.Checkout, earlier: Segments) -> None:
    nodes, before, kept = fold.nodes, fold.nodes.copy(), checkout.kept
    if not 0 <= kept <= nodes.size or not all(0 <= seq < event.seq for seq in checkout.nodes):
        raise SurfaceError(event.type_name, event.seq, "it names nodes that the log does not have")
    places = [nodes.place(seq) for seq in (*nodes.between(max(0, kept - 1), kept)[0], *checkout.nodes)]
    if any(first >= second for first, second in itertools.pairwise(places)):
        raise SurfaceError(event.type_name, event.seq, "its nodes were never in this order")
    messages = _call(SurfaceError, event, as_projected, fold, earlier, checkout.nodes)
    nodes.cut(kept)
    for seq, message in zip(checkout.nodes, messages, strict=True):
        nodes.append(seq, message)
    nodes.origins[event.seq] = event.seq  # It is no node, but `hidden_by` looks for edits here.
    fold.revision += 1
    fold.replace_generation += 1
    _edited(fold, event, earlier, before, kept, before.between(kept, before.size), (checkout.nodes, messages))


def _edit(
    fold: Fold, event: Event, earlier: Segments, edits: list[tuple[int, int, int, Message | None]]
) -> None:
    """Each edit is a span of indexes, and the seq and the message that take its place."""
    before = fold.nodes.copy()
    spans = [before.between(start, stop) for start, stop, _, _ in edits]
    for edit in edits:
        fold.nodes.splice(*edit)
    old = [seq for span in spans for seq in span[0]], [message for span in spans for message in span[1]]
    new = [edit[2] for edit in edits], [edit[3] for edit in edits]
    _edited(fold, event, earlier, before, min((edit[0] for edit in edits), default=0), old, new)


def _edited(
    fold: Fold, event: Event, earlier: Segments, before: Nodes, start: int, old: _Span, new: _Span
) -> None:
    """`new` has taken the place of `old`, and nothing before the index `start` has changed."""
    fold.content_generation += 1
    if (counted := fold.counted).seq >= 0:
        gone, come = (
            estimate(m for seq, m in zip(*span, strict=True) if fold.nodes.place(seq) <= counted.seq)
            for span in (old, new)
        )
        fold.counted = Counted(counted.seq, counted.tokens - gone + come)
    traffic = _tool_traffic(new[1])
    if _tool_traffic(old[1]) == traffic and not any(isinstance(item, ToolCall) for item in traffic):
        return
    known = {call.place: call for call in fold.pending}
    replaced: dict[str, list[PendingCall]] = {}
    for call in fold.pending:
        if call.seq in event.sources:
            replaced.setdefault(call.id, []).append(call)

    def carried_over(call: PendingCall) -> PendingCall:
        is_new = call.seq == event.seq
        namesakes = replaced.get(call.id) if is_new else None
        was = namesakes.pop(0) if namesakes else known.get(call.place)
        if was is not None:
            return work_rules.carried_over(was, call)
        origin = origin_of(call.seq, call.index, (event if is_new else earlier[call.seq]).time)
        # A call whose result was hidden has run, and must not look safe to run again.
        state: CallState = "waiting" if is_new else "started"
        return attrs.evolve(call, state=state, session_id=fold.session_id, origin=origin)

    redone, unanswered = _pair_again(before, fold.nodes, start)
    children = [call.child for call in fold.pending if call.child is not None]
    untouched = [call for call in fold.pending if call.seq not in redone]
    fold.pending = Pending([*untouched, *map(carried_over, unanswered)])
    still_awaited = {call.child for call in fold.pending}
    fold.work = fold.work.orphaning([child for child in children if child not in still_awaited])


def _pair_again(before: Nodes, after: Nodes, start: int) -> tuple[set[int], list[PendingCall]]:
    """The seqs of an end of the old surface that holds the edits, and the calls now unanswered there.

    It is widened until no result in it, before or after the edits, can answer a call outside it.
    """
    reach = 1
    while True:
        old, new = (list(zip(*nodes.between(start, nodes.size), strict=True)) for nodes in (before, after))
        if not start or (is_self_contained(old) and is_self_contained(new)):
            return {seq for seq, _ in old}, pair_calls(new)[1]
        start, reach = max(0, start - reach), 2 * reach


def _call(refusal: type[EventError], event: Event, callback: Any, *arguments: Any) -> Any:
    try:
        return callback(*arguments)
    except ReentrantAppendError:
        raise
    except Exception as error:
        raise refusal(event.type_name, event.seq, str(error) or type(error).__name__) from error


def _check_message(event: Event, message: object) -> None:
    problem = placement_problem(message) if type(message) is Message else "it does not project to a Message"
    if problem is not None:
        raise PayloadError(event.type_name, event.seq, problem)


def _tool_traffic(messages: Sequence[Message | None]) -> list[ToolCall | str]:
    """The calls, and the ids that results answer."""
    return [
        block.call_id if isinstance(block, ToolResult) else block
        for message in filter(None, messages)
        for block in message.content
        if isinstance(block, ToolCall | ToolResult)
    ]


def _move(fold: Fold, event: Event, allowed: bool, to: Position) -> None:
    if not allowed:
        at = fold.position
        turn = f"turn {at.turn} is open" if at.turn is not None else "no turn is open"
        step = f"step {at.step} is open" if at.step is not None else "no step is open"
        raise TurnError(
            event.type_name, event.seq, f"turns and steps must nest, and numbers rise: {turn}, {step}"
        )
    fold.position = to


def _turn_start(fold: Fold, event: Event, new: vocabulary.TurnStart) -> None:
    at = fold.position
    allowed = at.turn is None and new.turn > at.last_turn and is_count(new.turn)
    _move(fold, event, allowed, Position(new.turn, None, new.turn))


def _turn_end(fold: Fold, event: Event, end: vocabulary.TurnEnd) -> None:
    at = fold.position
    _move(fold, event, (at.turn, at.step) == (end.turn, None), Position(None, None, end.turn))


def _step_start(fold: Fold, event: Event, new: vocabulary.StepBoundary) -> None:
    at = fold.position
    allowed = (at.turn, at.step) == (new.turn, None) and new.step > at.last_step and is_count(new.step)
    _move(fold, event, allowed, Position(new.turn, new.step, new.turn, new.step))


def _step_end(fold: Fold, event: Event, end: vocabulary.StepBoundary) -> None:
    at = fold.position
    _move(
        fold, event, (at.turn, at.step) == (end.turn, end.step), Position(end.turn, None, end.turn, end.step)
    )


def _request_header(fold: Fold, event: Event, header: vocabulary.RequestHeader) -> None:
    tools = {orjson.dumps(tool, option=orjson.OPT_SORT_KEYS) for tool in header.tools}
    if "instructions" in header.config:  # Thinking is bound to them as it is to the tools.
        tools.add(orjson.dumps(header.config["instructions"]))
    new = digest(b"".join(sorted(tools)))
    fold.tools = Tools(new, fold.tools.changed_at if fold.tools.digest in (None, new) else event.seq)


_RULES: dict[str, Callable[[Fold, Event, Any], None]] = {
    vocabulary.TURN_START.name: _turn_start,
    vocabulary.TURN_END.name: _turn_end,
    vocabulary.STEP_START.name: _step_start,
    vocabulary.STEP_END.name: _step_end,
    vocabulary.REQUEST_HEADER.name: _request_header,
}
