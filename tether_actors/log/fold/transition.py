"""The one transition function: what a log means after each event, live or replayed."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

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
from tether_actors.log.fold.calls import (
    CallState,
    PendingCall,
    calls_of,
    first_unstarted,
    meant_by,
    pair_calls,
    placement_problem,
)
from tether_actors.log.fold.catalog import Definitions
from tether_actors.log.fold.segments import Segments
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import PLAIN, Event, Replace
from tether_actors.log.values.event_type import EventType, MessageProjection, decode_payload
from tether_actors.log.values.json_values import is_count
from tether_actors.log.values.messages import Message, ToolCall, ToolResult, is_plain_text

_MARK_INTERVAL = 256
_NOTHING: Mapping[int, Any] = {}


@attrs.frozen
class Position:
    """The open turn and step, if any, and the last numbers used."""

    turn: int | None = None
    step: int | None = None
    last_turn: int = -1
    last_step: int = -1


@attrs.define(eq=False, weakref_slot=False)
class Fold:
    """The state after `length` events.

    A fold is changed only while it is private, and a refused event leaves it unusable: apply events to a
    `copy()`. Copies share `nodes` and `messages`, which only grow, and each reads its first `size` items.
    An edit makes new lists.
    """

    definitions: Definitions
    length: int = 0
    record_bytes: int = 0
    nodes: list[int] = attrs.Factory(list)
    messages: list[Message | None] = attrs.Factory(list)
    size: int = 0
    has_blanks: bool = False
    latest: dict[str, Event] = attrs.Factory(dict)
    pending: tuple[PendingCall, ...] = ()
    position: Position = Position()
    projected_at: Mapping[int, int] = _NOTHING
    revision: int = 0
    replace_generation: int = 0
    content_generation: int = 0
    # An earlier state since the last edit, so that a fork need not replay from the start.
    mark: "Fold | None" = None

    def copy(self) -> "Fold":
        return Fold(
            self.definitions,
            self.length,
            self.record_bytes,
            self.nodes,
            self.messages,
            self.size,
            self.has_blanks,
            self.latest.copy(),
            self.pending,
            self.position,
            self.projected_at,
            self.revision,
            self.replace_generation,
            self.content_generation,
            self.mark,
        )

    def branch(self, at: int) -> "Fold":
        """The nearest known state at or before an offset, with lists of its own."""
        fold: Fold | None = self
        while fold is not None and fold.length > at:
            fold = fold.mark
        if fold is None:
            return Fold(self.definitions)
        fold = fold.copy()
        fold.nodes, fold.messages = fold.nodes[: fold.size], fold.messages[: fold.size]
        return fold

    def forget_later(self) -> None:
        """Drop what abandoned copies added to the shared lists."""
        del self.nodes[self.size :], self.messages[self.size :]

    def apply(self, event: Event, data: Any, earlier: Segments) -> None:
        name, seq, options = event._type_name, event._seq, event._options
        if seq % _MARK_INTERVAL == 0 and seq:
            self.mark = self.copy()
        type = self.definitions.types.get(name)
        if type is None:
            if not options.ignorable:
                raise UnknownEventTypeError(name, seq, "the catalog has no such type; register it")
        elif type.project_message is not None:
            self._join_surface(event, type, decode_payload(type, data, seq), earlier)
        else:
            if options.replace is not None or options.sources:
                raise SurfaceError(name, seq, "a log-only event takes neither replace nor sources")
            payload = decode_payload(type, data, seq)
            if name in _RULES:
                _RULES[name](self, event, payload)
            if name in self.definitions.projections:
                self._project(event, self.definitions.projections[name], payload)
            elif type.requires_message_projection:
                raise ProjectionError(name, seq, "the catalog has no message projection for it; register one")
        self.latest[name] = event
        self.length = seq + 1
        self.record_bytes += len(event._record)

    def _join_surface(self, event: Event, type: EventType[Any], payload: Any, earlier: Segments) -> None:
        message = _call(EventError, event, type.project_message, payload)
        options = event._options
        if options is not PLAIN:
            if options.ignorable:
                raise SurfaceError(type.name, event.seq, "a surface event cannot be ignorable")
            if options.sources and max(options.sources) >= event.seq:
                raise SurfaceError(type.name, event.seq, f"the source {max(options.sources)} is not earlier")
        self.revision += 1
        if message is None:
            self.has_blanks = True
        elif not is_plain_text(message) or message.role == "tool":
            _check_message(event, message)
            if options.replace is None:
                self._track_calls(event, message)
        if options.replace is not None:
            self._replace(event, options.replace, type, payload, message, earlier)
        else:
            self.nodes.append(event._seq)
            self.messages.append(message)
            self.size += 1

    def _track_calls(self, event: Event, message: Message) -> None:
        if (result := message.tool_result) is None:
            self.pending += tuple(calls_of(event.seq, message))
        elif meant := meant_by(self.pending, result.call_id, result.call_place):
            self.pending = tuple([call for call in self.pending if call is not meant[0]])
        else:
            raise ToolCallError(event.type_name, event.seq, f"the call {result.call_id!r} is not pending")

    def _replace(
        self,
        event: Event,
        span: Replace,
        type: EventType[Any],
        payload: Any,
        message: Message | None,
        earlier: Segments,
    ) -> None:
        def refusal(reason: str) -> SurfaceError:
            return SurfaceError(type.name, event.seq, reason)

        for end in (span.first, span.last):
            if end not in self.nodes:
                raise refusal(f"seq {end} is not on the surface")
        start, stop = self.nodes.index(span.first), self.nodes.index(span.last) + 1
        if start >= stop:
            raise refusal(f"seq {span.first} lies after seq {span.last} on the surface")
        if uncited := set(self.nodes[start:stop]).difference(event.sources):
            raise refusal(f"sources must cite every hidden node, and lack seq {min(uncited)}")
        if type.allows_replacement is not None:
            old = earlier[span.first]
            if stop - start != 1 or not old.is_a(type):
                raise refusal("this type may replace only one node, of its own type")
            if not _call(SurfaceError, event, type.allows_replacement, old.read(type), payload):
                raise refusal(f"this type does not allow that change to seq {span.first}")
        hidden = self.messages[start:stop]
        self.nodes = [*self.nodes[:start], event.seq, *self.nodes[stop:]]
        self.messages = [*self.messages[:start], message, *self.messages[stop:]]
        self.size = len(self.nodes)
        self.replace_generation += 1
        self._edited(event, hidden, [message])

    def _project(self, event: Event, projection: MessageProjection[Any], payload: Any) -> None:
        visible = {seq: m for seq, m in zip(self.nodes, self.messages, strict=True) if m is not None}
        changes = _call(ProjectionError, event, lambda: dict(projection.project(payload, dict(visible))))
        for seq, message in changes.items():
            _check_message(event, message)
            if seq not in visible or message.role != visible[seq].role:
                raise ProjectionError(
                    event.type_name, event.seq, f"seq {seq} is no visible {message.role} message"
                )
        self.messages = [changes.get(seq, old) for seq, old in zip(self.nodes, self.messages, strict=True)]
        self.nodes = self.nodes.copy()
        self.projected_at = {**self.projected_at, **dict.fromkeys(changes, event.seq)}
        self.revision += 1
        self._edited(event, [visible[seq] for seq in changes], list(changes.values()))

    def _edited(self, event: Event, old: list[Message | None], new: list[Message | None]) -> None:
        self.content_generation += 1
        self.mark = None
        before, after = _tool_traffic(old), _tool_traffic(new)
        if before == after and not any(isinstance(item, ToolCall) for item in after):
            return
        known = {call.place: call.state for call in self.pending}
        replaced = {call.id: call.state for call in self.pending if call.seq in event.sources}

        def state(call: PendingCall) -> CallState:
            if call.seq == event.seq:
                return replaced.get(call.id, "waiting")
            # A call whose result was hidden has run, and must not look safe to run again.
            return known.get(call.place, "started")

        _, unanswered = pair_calls(zip(self.nodes, self.messages, strict=True))
        self.pending = tuple([attrs.evolve(call, state=state(call)) for call in unanswered])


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


def _tool_traffic(messages: list[Message | None]) -> list[ToolCall | str]:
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


def _mark_call(fold: Fold, event: Event, mark: vocabulary.CallMark) -> None:
    parking = event.is_a(vocabulary.TOOL_PARK)
    if meant := meant_by(fold.pending, mark.call_id, mark.call_place):
        old = first_unstarted(meant)
        new = attrs.evolve(old, state="parked" if parking else "started")
        fold.pending = tuple([new if call is old else call for call in fold.pending])
    elif parking:
        raise ToolCallError(event.type_name, event.seq, f"the call {mark.call_id!r} is not pending")


_RULES: dict[str, Callable[[Fold, Event, Any], None]] = {
    vocabulary.TURN_START.name: _turn_start,
    vocabulary.TURN_END.name: _turn_end,
    vocabulary.STEP_START.name: _step_start,
    vocabulary.STEP_END.name: _step_end,
    vocabulary.TOOL_CALL.name: _mark_call,
    vocabulary.TOOL_PARK.name: _mark_call,
}
