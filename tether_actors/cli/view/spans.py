"""The bars of a lane: work, and the waits that part it."""

from typing import Any, TypeAlias

import attrs

import tether_actors as ta
from tether_actors import events
from tether_actors.log.fold.activity import Activities, Activity, Outcome
from tether_actors.log.values import vocabulary

Json: TypeAlias = dict[str, Any]

_NEXT_ATTEMPT = "attempt", ""


@attrs.define
class _Break:
    """A time in which a call that had started did not run."""

    start: int
    is_interruption: bool
    resumption: ta.Event | None = None


@attrs.define
class _Call:
    activity: Activity
    is_resumable: bool
    breaks: list[_Break] = attrs.Factory(list)

    @property
    def is_running(self) -> bool:
        return not self.breaks or self.breaks[-1].resumption is not None

    @property
    def was_interrupted(self) -> bool:
        return any(each.is_interruption for each in self.breaks)

    def position_at(self, event: ta.Event) -> float:
        """For a bar's `first`, since one event may interrupt or resume several calls."""
        return event.seq + 1 / (2 + self.activity.first)


class Spans:
    """Give it a session's own events in order. A bar's `first` tells it from the others, and sorts it."""

    def __init__(self) -> None:
        self._activities = Activities()
        # Those that have started: by id until they have a result, and by activity until they are drawn.
        self._calls: dict[str, _Call] = {}
        self._undrawn: dict[Activity, _Call] = {}
        self._waits: dict[tuple[str, str], Json] = {}
        self._time_before = 0
        # The places of the calls that were interrupted, and then gave a result of their own.
        self.resumed: list[str] = []

    def unsettled(self) -> list[Json]:
        bars = [bar for activity in self._activities.unsettled() for bar in self._bars(activity)]
        return bars + [
            wait | {"end": max(wait["start"], self._activities.now)} for wait in self._waits.values()
        ]

    def take(self, snapshot: ta.Snapshot, event: ta.Event) -> list[Json]:
        """Gives the bars that this event settles."""
        if event.time != self._activities.now:
            self._time_before = self._activities.now or event.time
        ended = self._activities.take(event)
        bars = [] if event.replace is not None else self._follow_waits(snapshot, event)
        for activity in ended:
            bars += self._bars(activity)
            self._undrawn.pop(activity, None)
        return bars

    def _follow_waits(self, snapshot: ta.Snapshot, event: ta.Event) -> list[Json]:
        match event.type_name:
            case events.TOOL_CALL.name:
                return self._start(event)
            case events.TOOL_RESULT.name:
                return self._finish(event)
            case vocabulary.TOOL_PARK.name:
                mark = event.read(vocabulary.TOOL_PARK)
                earlier = self._end_wait(("call", mark.call_id), event)
                self._park(mark.call_id, "an answer" if mark.waits_for == "answer" else "a person", event)
                return earlier
            case vocabulary.DELEGATE.name:
                delegation = event.read(vocabulary.DELEGATE)
                if not delegation.background:
                    self._park(_call_id(snapshot, delegation.origin), "a sub-agent", event)
            case vocabulary.DECISION.name:
                origin = event.read(vocabulary.DECISION).origin
                return self._end_wait(("call", _call_id(snapshot, origin)), event)
            case events.TURN_END.name:
                self._interrupt(event.read(events.TURN_END).reason, event)
            case vocabulary.ATTEMPT_END.name:
                return self._end_attempt(event)
            case vocabulary.ATTEMPT_START.name | events.TURN_START.name:
                return self._end_wait(_NEXT_ATTEMPT, event) + self._resume(event)
            case vocabulary.REST.name:
                return self._end_wait(_NEXT_ATTEMPT, event)
            case vocabulary.TICK.name if self._activities.turn is None:
                if not event.read(vocabulary.TICK).skipped:
                    return [
                        _wait("a timer", event.seq, self._time_before) | {"end": event.time, "outcome": "ok"}
                    ]
        return []

    def _start(self, event: ta.Event) -> list[Json]:
        mark = event.read(events.TOOL_CALL)
        started = [each for each in self._activities.unsettled() if each.first == event.seq]
        call = self._calls.get(mark.call_id)
        if started:
            self._calls[mark.call_id] = self._undrawn[started[0]] = _Call(started[0], mark.resumable)
        elif call is not None and not call.is_running:
            call.breaks[-1].resumption = event
        return self._end_wait(("call", mark.call_id), event)

    def _finish(self, event: ta.Event) -> list[Json]:
        answer = event.read(events.TOOL_RESULT)
        result = answer.message.tool_result
        if result is None:
            return []
        call = self._calls.pop(result.call_id, None)
        if call is not None and call.was_interrupted and answer.code is None and call.activity.call:
            self.resumed.append("{} {}".format(*call.activity.call))
            if not call.is_running and call.breaks[-1].is_interruption:  # It went on outside any turn.
                call.breaks[-1].resumption = event
        return self._end_wait(("call", result.call_id), event)

    def _resume(self, event: ta.Event) -> list[Json]:
        """No event marks a resumption, but it is the first thing that the next attempt or turn does."""
        bars = []
        for call_id, call in self._calls.items():
            if call.is_resumable and not call.is_running and call.breaks[-1].is_interruption:
                call.breaks[-1].resumption = event
                bars += self._end_wait(("call", call_id), event)
        return bars

    def _park(self, call_id: str, awaited: str, event: ta.Event) -> None:
        call = self._calls.get(call_id)
        if call is not None and call.is_running:
            call.breaks.append(_Break(event.time, is_interruption=False))
        self._waits.setdefault(("call", call_id), _wait(awaited, event.seq, event.time))

    def _interrupt(self, reason: str, event: ta.Event) -> None:
        if reason not in ("interrupted", "suspended", "cancelled", "error"):
            return
        # A repair may come days after the crash.
        time = self._time_before if reason == "interrupted" else event.time
        for call_id, call in self._calls.items():
            is_outside_turns = call.activity.turn is None and not call.breaks
            if not call.is_running or (event.is_a(events.TURN_END) and is_outside_turns):
                continue
            call.breaks.append(_Break(time, is_interruption=True))
            if call.is_resumable and reason != "error":
                wait = _wait("a worker", event.seq, time)
                self._waits["call", call_id] = wait | {"first": call.position_at(event)}

    def _end_attempt(self, event: ta.Event) -> list[Json]:
        end = event.read(vocabulary.ATTEMPT_END)
        if end.outcome == "crashed":
            self._interrupt("interrupted", event)
        if end.outcome == "paused":
            awaited = "a person to let it go on"
        elif end.retry_at is not None:
            awaited = "a provider" if end.outcome == "passing" else "a retry"
        else:
            return []
        self._waits[_NEXT_ATTEMPT] = _wait(awaited, event.seq, event.time)
        replaced = [key for key, wait in self._waits.items() if wait["name"] == "a worker"]
        return [bar for key in replaced for bar in self._end_wait(key, event)]

    def _end_wait(self, key: tuple[str, str], event: ta.Event) -> list[Json]:
        wait = self._waits.pop(key, None)
        return [] if wait is None else [wait | {"end": max(wait["start"], event.time), "outcome": "ok"}]

    def _bars(self, activity: Activity) -> list[Json]:
        if activity.kind == "turn" or not activity.is_marked:
            return []
        bar: Json = {
            "kind": activity.kind,
            "name": activity.name or activity.kind,
            "first": activity.first,
            "seq": _seq_to_show(activity),
            "start": activity.start,
            "end": activity.end if activity.last >= 0 else max(activity.start, self._activities.now),
            "first_token": activity.first_token,
            "outcome": activity.outcome,
        }
        call = self._undrawn.get(activity)
        if call is None:
            return [bar]
        pieces = []
        for each in call.breaks:
            outcome: Outcome = "interrupted" if each.is_interruption else "ok"
            is_last = each.resumption is None
            if is_last and activity.last >= 0 and not each.is_interruption:
                outcome = activity.outcome
            pieces.append({**bar, "end": max(bar["start"], each.start), "outcome": outcome})
            if each.resumption is None:
                return pieces
            bar = bar | {"first": call.position_at(each.resumption), "start": each.resumption.time}
        return [*pieces, bar]


def _wait(awaited: str, seq: int, start: int) -> Json:
    bar = {"kind": "wait", "name": awaited, "first": seq, "seq": seq, "start": start}
    return bar | {"first_token": None, "outcome": "open"}


def _call_id(snapshot: ta.Snapshot, origin: str) -> str:
    """An origin begins with the place of its call. One that names no call stands for itself."""
    try:
        seq, index = map(int, origin.split(":")[:2])
        return snapshot.events[seq].read(events.ASSISTANT_MESSAGE).message.tool_calls[index].id
    except (ValueError, IndexError, ta.TetherError):
        return origin


def _seq_to_show(activity: Activity) -> int:
    """Its last event. Until it has one, the message that made the call, or else its first."""
    if activity.last >= 0:
        return activity.last
    return activity.call[0] if activity.call else activity.first
