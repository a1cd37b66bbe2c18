"""When a run waited, and for what."""

from collections.abc import Callable

import attrs

import tether_actors as ta
from tether_actors import events
from tether_actors.log.fold.activity import looking_back
from tether_actors.log.fold.work import ONGOING
from tether_actors.log.values.messages import CallPlace

ENDS_OF_WAITS = (
    events.DECISION,
    events.TOOL_CALL,
    events.TOOL_RESULT,
    events.CHILD,
    events.ATTEMPT_START,
    events.TICK,
    events.REST,
)
_BETWEEN_ATTEMPTS = "retry", "budget"


@attrs.define(eq=False)
class Wait:
    what: str
    first: ta.Event
    # The seq of its run's first turn, if there has been one.
    run: int | None
    call_id: str | None = None
    place: CallPlace | None = None
    outcome: str = "ok"

    def is_of(self, call_id: str, place: CallPlace | None) -> bool:
        return call_id == self.call_id and (place is None or self.place in (None, place))


class Waits:
    """Give it a run's events in order."""

    def __init__(self) -> None:
        self._open: list[Wait] = []
        self._children: dict[str, Wait] = {}

    def take(self, snapshot: ta.Snapshot, event: ta.Event, run: int | None) -> list[Wait]:
        """Gives those that this event ends."""
        match event.type_name if event.replace is None else None:
            case events.TOOL_PARK.name:
                mark = event.read(events.TOOL_PARK)
                self._open.append(
                    Wait(mark.waits_for or "approval", event, run, mark.call_id, mark.call_place)
                )
            case events.DELEGATE.name if not event.read(events.DELEGATE).background:
                self._children[event.read(events.DELEGATE).child] = Wait("child", event, run)
            case events.ATTEMPT_END.name:
                end = event.read(events.ATTEMPT_END)
                if end.retry_at is not None or end.outcome == "paused":
                    self._open.append(Wait("budget" if end.retry_at is None else "retry", event, run))
            case events.ATTEMPT_START.name:
                return self._end("ok", lambda wait: wait.what in _BETWEEN_ATTEMPTS)
            case events.REST.name if event.read(events.REST).reason == "stopped":
                return self._end("stopped", lambda wait: wait.what in _BETWEEN_ATTEMPTS)
            case events.DECISION.name | events.TOOL_CALL.name | events.TOOL_RESULT.name if self._open:
                return self._end_parking(snapshot, event)
            case events.CHILD.name:
                return self._hear(event)
            case events.TICK.name if not event.read(events.TICK).skipped:
                return [Wait("timer", _when_set(snapshot, event), None)]
        return []

    def _end(self, outcome: str, is_meant: Callable[[Wait], bool]) -> list[Wait]:
        for wait in reversed(self._open):
            if is_meant(wait):
                self._open.remove(wait)
                return [attrs.evolve(wait, outcome=outcome)]
        return []

    def _end_parking(self, snapshot: ta.Snapshot, event: ta.Event) -> list[Wait]:
        """A call that is run or answered by hand has no decision."""
        if event.is_a(events.DECISION):
            decision = event.read(events.DECISION)
            seq, index, _ = map(int, decision.origin.split(":"))
            made = snapshot.events[seq]
            calls = (
                made.read(events.ASSISTANT_MESSAGE).message.tool_calls
                if made.is_a(events.ASSISTANT_MESSAGE)
                else ()
            )
            if index >= len(calls):  # A plug-in's event made it, and its result will tell.
                return []
            return self._end(decision.verdict, lambda wait: wait.is_of(calls[index].id, (seq, index)))
        if event.is_a(events.TOOL_CALL):
            mark = event.read(events.TOOL_CALL)
            return self._end("approved", lambda wait: wait.is_of(mark.call_id, mark.call_place))
        answer = event.read(events.TOOL_RESULT)
        result = answer.message.tool_result
        assert result is not None
        outcome = "answered" if answer.code is None else "interrupted"
        return self._end(outcome, lambda wait: wait.is_of(result.call_id, result.call_place))

    def _hear(self, event: ta.Event) -> list[Wait]:
        news = event.read(events.CHILD)
        wait = None if news.state in ONGOING else self._children.pop(news.child, None)
        return [] if wait is None else [attrs.evolve(wait, outcome=news.state)]


def _when_set(snapshot: ta.Snapshot, tick: ta.Event) -> ta.Event:
    """A schedule's last tick, or the event that set the timer."""
    seq = tick.read(events.TICK).seq
    earlier = (event for event in looking_back(snapshot, tick.seq, seq) if event.is_a(events.TICK))
    return next((event for event in earlier if event.read(events.TICK).seq == seq), snapshot.events[seq])
