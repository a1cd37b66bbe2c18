"""What a session was doing, and when: its turns, its waits for a model and its tool calls."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

import attrs

from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event, blobs_of
from tether_actors.log.values.messages import CallPlace, Usage

Outcome: TypeAlias = Literal["ok", "error", "interrupted", "unfinished"]

_CUT_SHORT = "cancelled", "suspended", "interrupted", "forked"
_EVENTS_AT_A_TIME = 256


@attrs.define(eq=False)
class Activity:
    """It lasts from the event at `first` to that at `last`. Times are in Unix milliseconds."""

    kind: Literal["turn", "model", "tool"]
    first: int
    start: int
    # The `first` of its turn.
    turn: int | None
    # The model's or the tool's; of a turn, why it ended.
    name: str | None = None
    last: int = -1
    end: int = 0
    outcome: Outcome = "unfinished"
    # False if no event marks its start, which is then that of the message before.
    is_marked: bool = True
    first_token: int | None = None
    usage: Usage | None = None
    call: CallPlace | None = None

    def close(self, event: Event, outcome: Outcome) -> "Activity":
        self.last = event.seq
        self.end = max(self.start, event.time)
        self.outcome = outcome
        return self


class Activities:
    """Give it events in order, from the start of a turn or of a log."""

    def __init__(self) -> None:
        self.turn: Activity | None = None
        self.model: Activity | None = None
        self._calls: dict[str, list[Activity]] = {}
        # What was cut short. How its turn ends tells why.
        self._cut_short: list[Activity] = []
        # The latest event's time, the time before that, and the latest message's.
        self.now = 0
        self._previous_time = 0
        self._last_message_time = 0

    def unsettled(self) -> list[Activity]:
        calls = [call for calls in self._calls.values() for call in calls if call.is_marked]
        return [*filter(None, (self.turn, self.model)), *calls, *self._cut_short]

    def take(self, event: Event) -> list[Activity]:
        """Gives those of which this event is the last word."""
        if event.time != self.now:
            self._previous_time = self.now or event.time
            self.now = event.time
        if event.replace is not None:
            return []
        turn = None if self.turn is None else self.turn.first
        match event.type_name:
            case vocabulary.ASSISTANT_CHUNK.name if self.model and self.model.first_token is None:
                if event.read(vocabulary.ASSISTANT_CHUNK).is_token:
                    self.model.first_token = event.time
            case vocabulary.TURN_START.name:
                self.turn = Activity("turn", event.seq, event.time, event.seq)
            case vocabulary.STEP_START.name:
                self.model = Activity("model", event.seq, event.time, turn)
                return self._settle(None)
            case vocabulary.USER_MESSAGE.name:
                self._last_message_time = event.time
            case vocabulary.ASSISTANT_MESSAGE.name:
                return self._reply(event, turn)
            case vocabulary.TOOL_CALL.name:
                self._start_call(event, turn)
            case vocabulary.TOOL_RESULT.name:
                return self._end_call(event)
            case vocabulary.STEP_END.name if self.model:
                model, self.model = self.model, None
                return self._ended(model.close(event, "interrupted"))
            case vocabulary.TURN_END.name if self.turn:
                reason = event.read(vocabulary.TURN_END).reason
                self.turn.name = reason
                self._cut_short.append(
                    self.turn.close(event, "interrupted" if reason in _CUT_SHORT else "ok")
                )
                self.turn = None
                return self._settle(reason)
        return []

    def _ended(self, activity: Activity) -> list[Activity]:
        if activity.outcome != "interrupted" or self.turn is None:
            return [activity]
        self._cut_short.append(activity)
        return []

    def _settle(self, reason: str | None) -> list[Activity]:
        cut, self._cut_short = self._cut_short, []
        for each in cut:
            if reason == "error":
                each.outcome = "error"
            elif reason == "interrupted" and each.end == self.now:  # A repair may come days after the crash.
                each.end = max(each.start, self._previous_time)
        return cut

    def _reply(self, event: Event, turn: int | None) -> list[Activity]:
        reply = event.read(vocabulary.ASSISTANT_MESSAGE)
        start = min(self._last_message_time or event.time, event.time)
        model = self.model or Activity("model", event.seq, start, turn, is_marked=False)
        model.name = reply.model
        model.usage = reply.usage
        if model.first_token is None:
            model.first_token = reply.first_token_time
        self.model = None
        self._last_message_time = event.time
        for index, call in reversed(list(enumerate(reply.message.tool_calls))):
            made = Activity(
                "tool", event.seq, event.time, turn, call.name, is_marked=False, call=(event.seq, index)
            )
            self._calls.setdefault(call.id, []).append(made)
        return self._ended(model.close(event, "interrupted" if reply.interrupted else "ok"))

    def _start_call(self, event: Event, turn: int | None) -> None:
        mark = event.read(vocabulary.TOOL_CALL)
        calls = self._calls.setdefault(mark.call_id, [])
        if not calls:  # It was made before the events that we have seen.
            calls.append(Activity("tool", 0, 0, turn, mark.name, is_marked=False, call=mark.call_place))
        waiting = [call for call in calls if not call.is_marked and mark.call_place in (None, call.call)]
        if waiting:
            call = waiting[-1]
            call.first = event.seq
            call.start = event.time
            call.turn = turn
            call.is_marked = True

    def _end_call(self, event: Event) -> list[Activity]:
        answer = event.read(vocabulary.TOOL_RESULT)
        self._last_message_time = event.time
        result = answer.message.tool_result
        if result is None or result.call_id not in self._calls:
            return []
        calls = self._calls[result.call_id]
        call = next((each for each in reversed(calls) if each.is_marked), calls[-1])
        calls.remove(call)
        if not calls:
            del self._calls[result.call_id]
        if answer.code == "not_started" or (answer.code in ("denied", "expired") and not call.is_marked):
            return []
        failure: Outcome = "interrupted" if answer.code == "outcome_unknown" else "error"
        return self._ended(call.close(event, failure if result.is_error else "ok"))


def outline(snapshot: Snapshot, start: int, stop: int) -> Iterator[Event]:
    """The events in a range, but of each stream only the chunks up to its first token, and its last."""
    segments = snapshot._events

    def stream(first: int, end: int) -> Iterator[Event]:
        for seq in range(first, end):
            chunk = segments[seq]
            yield chunk
            if chunk.read(vocabulary.ASSISTANT_CHUNK).is_token:
                if seq < end - 1:
                    yield segments[end - 1]
                return

    stream_start = start
    for event in segments.without_chunks(start, stop):
        if not event.is_a(vocabulary.ASSISTANT_CHUNK):
            yield from stream(stream_start, event.seq)
            yield snapshot.events[event.seq] if blobs_of(event) else event
            stream_start = event.seq + 1
    yield from stream(stream_start, stop)


def looking_back(snapshot: Snapshot, stop: int, start: int = 0) -> Iterator[Event]:
    """The events before `stop`, latest first, without most of the chunks."""
    for end in range(stop, start, -_EVENTS_AT_A_TIME):
        yield from reversed(list(snapshot._events.without_chunks(max(start, end - _EVENTS_AT_A_TIME), end)))
