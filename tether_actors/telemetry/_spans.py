"""Spans, as read from a log. Their ids follow from it too, so that any host, at any time, gives the same."""

import contextlib
import hashlib
import itertools
from collections.abc import Mapping
from typing import Any

import attrs
import trio

import tether_actors as ta
from tether_actors import events
from tether_actors.log.fold.activity import Activities, Activity, looking_back, outline
from tether_actors.telemetry._content import Content
from tether_actors.telemetry._records import Redactor, reason_of
from tether_actors.telemetry._waits import ENDS_OF_WAITS, Wait, Waits

# The events that can end a span.
ENDINGS = frozenset(
    type.name for type in (events.ASSISTANT_MESSAGE, events.STEP_START, events.TURN_END, *ENDS_OF_WAITS)
)
# The turn after one that ended like this goes on with its run.
_PAUSES = "interrupted", "suspended", "parked"
_OPERATIONS = {"turn": "invoke_agent", "model": "chat", "tool": "execute_tool"}
_FINISH_REASONS = {"length": "length", "refused": "content_filter", "failed": "error", "paused": "paused"}
_MOST_SESSIONS = 1024
_MOST_INPUTS = 64


@attrs.frozen(kw_only=True)
class Span:
    trace_id: bytes
    id: bytes
    parent_id: bytes | None
    name: str
    is_request: bool
    start: int
    end: int
    is_error: bool
    attributes: Mapping[str, Any]


def _id(size: int, *parts: object) -> bytes:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).digest()[:size]


def _has_turns(snapshot: ta.Snapshot, stop: int) -> bool:
    """Whether one began before `stop`. What comes later must not change an id."""
    last = snapshot.latest(events.TURN_START)
    if last is None:
        return False
    return last.seq < stop or any(event.is_a(events.TURN_START) for event in looking_back(snapshot, stop))


def _last_mark_of_attempt(snapshot: ta.Snapshot, stop: int) -> str | None:
    """The type of the event that last began or ended an attempt, if nothing else has driven it since."""
    if snapshot.latest(events.ATTEMPT_START) is None:
        return None
    for event in looking_back(snapshot, stop, snapshot.header.inherited_event_count):
        if event.is_a(events.ATTEMPT_START) or event.is_a(events.ATTEMPT_END):
            return event.type_name
        if event.is_a(events.ATTEMPT) or (event.is_a(events.TURN_START) and not event.data.get("served")):
            break
    return None


def _ends_run(snapshot: ta.Snapshot, event: ta.Event) -> bool:
    """A served run outlasts its turns: it ends when its agent has finished, has failed or is stopped."""
    match event.type_name:
        case events.TURN_END.name if event.data["reason"] not in _PAUSES:
            return _last_mark_of_attempt(snapshot, event.seq) != events.ATTEMPT_START.name
        case events.ATTEMPT_END.name:
            return event.data["outcome"] in ("finished", "stopped")
        case events.REST.name:
            return _last_mark_of_attempt(snapshot, event.seq) == events.ATTEMPT_END.name
    return False


def _run_start(snapshot: ta.Snapshot, seq: int) -> int:
    """Where the run with the event at `seq` begins: at its first turn, or with none at its question."""
    start, own = None, snapshot.header.inherited_event_count
    has_turns = _has_turns(snapshot, seq + 1)
    for event in looking_back(snapshot, seq + 1, own):
        if event.is_a(events.TURN_START):
            start = event.seq
        elif event.seq < seq and _ends_run(snapshot, event):
            return event.seq + 1 if start is None else start
        elif not has_turns and event.is_a(events.USER_MESSAGE):
            return event.seq
    return own if start is None else start


@attrs.frozen
class _Ancestry:
    """What a sub-agent's spans hang from."""

    conversation: ta.SessionId
    trace_id: bytes | None = None
    call: bytes | None = None


class _Cursor:
    def __init__(self, snapshot: ta.Snapshot, seq: int, ancestry: _Ancestry) -> None:
        self.ancestry, self.activities = ancestry, Activities()
        self.offset = self.run = _run_start(snapshot, seq)
        self.waits = Waits()
        # The first turn of the run that is open.
        self._first_turn: int | None = None
        self.inputs: list[int] = []
        self.turn_inputs: list[int] = []
        self.reply: int | None = None
        self.context: events.RequestContext | None = None
        if snapshot.latest(events.REQUEST_CONTEXT) is not None:
            found = (e for e in looking_back(snapshot, self.offset) if e.is_a(events.REQUEST_CONTEXT))
            self.context = next((event.read(events.REQUEST_CONTEXT) for event in found), None)
        self._has_turns = _has_turns(snapshot, self.offset)

    def take(self, snapshot: ta.Snapshot, event: ta.Event) -> list[Activity | Wait]:
        ended = self.waits.take(snapshot, event, self._first_turn)
        if _ends_run(snapshot, event):
            self._first_turn, self.waits = None, Waits()
        match event.type_name if event.replace is None else None:
            case events.TURN_START.name:
                if self._first_turn is None:
                    self.run = self._first_turn = event.seq
                self._has_turns = True
                self.inputs, self.turn_inputs, self.reply = [], [], None
            case events.USER_MESSAGE.name:
                if not self._has_turns:
                    self.run = event.seq
                self.inputs = [*self.inputs, event.seq][-_MOST_INPUTS:]
                self.turn_inputs = [*self.turn_inputs, event.seq][-_MOST_INPUTS:]
            case events.TOOL_RESULT.name:
                self.inputs = [*self.inputs, event.seq][-_MOST_INPUTS:]
            case events.ASSISTANT_MESSAGE.name:
                self.reply = event.seq
            case events.REQUEST_CONTEXT.name:
                self.context = event.read(events.REQUEST_CONTEXT)
        return [*ended, *self.activities.take(event)]


class Tracer:
    def __init__(self, host: ta.Host, redact: Redactor | None) -> None:
        self._host, self._redact = host, redact
        self._cursors: dict[ta.SessionId, _Cursor] = {}

    async def ended_by(self, header: ta.Header, event: ta.Event) -> list[Span]:
        """The spans of which this event is the last word."""
        snapshot, cursor = await self._host.read(header.id), self._cursors.pop(header.id, None)
        if cursor is None or cursor.offset > event.seq:
            cursor = _Cursor(snapshot, event.seq, await self._ancestry(header))
        ended: list[Activity | Wait] = []
        for count, each in enumerate(outline(snapshot, cursor.offset, event.seq + 1), 1):
            ended, inputs = cursor.take(snapshot, each), cursor.inputs
            if each.is_a(events.ASSISTANT_MESSAGE):
                cursor.inputs = []
            if not count % 64:
                await trio.lowlevel.checkpoint()
        cursor.offset = event.seq + 1
        self._cursors[header.id] = cursor
        if len(self._cursors) > _MOST_SESSIONS:
            least_recent = next(iter(self._cursors))
            del self._cursors[least_recent]
        return [
            _span_of_wait(header.id, cursor.ancestry, each, event)
            if isinstance(each, Wait)
            else self._span(snapshot, cursor, each, inputs)
            for each in ended
        ]

    async def _ancestry(self, header: ta.Header) -> _Ancestry:
        lineage = [header]
        trace_id = call = None
        with contextlib.suppress(ta.SessionNotFoundError):
            while lineage[-1].origin == "spawn":
                parent_id = lineage[-1].parent_id
                if parent_id is None or any(each.id == parent_id for each in lineage):
                    break
                lineage.append((await self._host.info(parent_id)).header)
        linked = list(itertools.takewhile(lambda pair: pair[0].parent_call, itertools.pairwise(lineage)))
        if linked:
            top, root = linked[-1]
            call = _id(8, header.parent_id, "call", header.parent_call)
            assert top.parent_call is not None
            trace_id = _id(16, root.id, _run_start(await self._host.read(root.id), top.parent_call[0]))
        return _Ancestry(lineage[-1].id, trace_id, call)

    def _span(self, snapshot: ta.Snapshot, cursor: _Cursor, activity: Activity, inputs: list[int]) -> Span:
        id, ancestry, kind = snapshot.header.id, cursor.ancestry, activity.kind
        turn = activity.turn
        if kind == "turn":  # A run's later turns hang from its first.
            turn = None if activity.first == cursor.run else cursor.run
        facts: dict[str, Any] = {
            "gen_ai.operation.name": _OPERATIONS[kind],
            **_whose(id, ancestry, activity.first),
            "tether.outcome": _ending(activity),
            "error.type": "_OTHER" if activity.outcome == "error" else None,
        }
        if kind != "tool":
            facts["gen_ai.provider.name"] = cursor.context and cursor.context.provider
        if kind == "model":
            facts |= _request(activity, cursor.context)
            facts["gen_ai.response.finish_reasons"] = _finish_reasons(activity, snapshot)
        if self._redact is not None:
            content = Content(snapshot, self._redact)
            facts |= content.of(activity, cursor.turn_inputs if kind == "turn" else inputs, cursor.reply)
        subject = facts.get("gen_ai.request.model") or facts.get("gen_ai.tool.name")
        return Span(
            trace_id=ancestry.trace_id or _id(16, id, cursor.run),
            id=_id(8, id, "call", activity.call) if activity.call else _id(8, id, activity.first),
            parent_id=ancestry.call if turn is None else _id(8, id, turn),
            name=f"{_OPERATIONS[kind]} {subject or ''}".strip(),
            is_request=kind == "model",
            start=activity.start,
            end=activity.end,
            is_error=activity.outcome == "error",
            attributes={name: value for name, value in facts.items() if value is not None},
        )


def _whose(id: ta.SessionId, ancestry: _Ancestry, seq: int) -> dict[str, Any]:
    conversation = str(ancestry.conversation)
    return {
        "gen_ai.conversation.id": conversation,
        "gen_ai.agent.id": str(id),
        "session.id": conversation,
        "event.seq": seq,
    }


def _span_of_wait(id: ta.SessionId, ancestry: _Ancestry, wait: Wait, last: ta.Event) -> Span:
    first = wait.first.seq
    return Span(
        trace_id=ancestry.trace_id or _id(16, id, first if wait.run is None else wait.run),
        id=_id(8, id, "wait", first),
        parent_id=ancestry.call if wait.run is None else _id(8, id, wait.run),
        name=f"wait {wait.what}",
        is_request=False,
        start=wait.first.time,
        end=max(wait.first.time, last.time),
        is_error=wait.outcome in ("expired", "failed"),
        attributes=_whose(id, ancestry, first)
        | {"tether.waits_for": wait.what, "tether.outcome": wait.outcome},
    )


def _ending(activity: Activity) -> str:
    if activity.kind != "turn":
        return activity.outcome
    return "suspended" if activity.name == "suspended" else reason_of(activity.name or "")


def _finish_reasons(activity: Activity, snapshot: ta.Snapshot) -> list[str] | None:
    last = snapshot.events[activity.last]
    if not last.is_a(events.ASSISTANT_MESSAGE):
        return None if activity.first_token is None else ["error"]
    reply = last.read(events.ASSISTANT_MESSAGE)
    stop = reply.message.extra.get("stop")
    if reply.interrupted:
        return ["error"]
    if stop is not None:  # Users may write anything there, so only our own words pass.
        return [_FINISH_REASONS.get(str(stop), "other")]
    return ["tool_call" if reply.message.tool_calls else "stop"]


def _request(activity: Activity, context: events.RequestContext | None) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "gen_ai.request.model": context.model if context else activity.name,
        "gen_ai.response.model": activity.name,
    }
    if activity.first_token is not None:
        facts["gen_ai.response.time_to_first_chunk"] = max(0, activity.first_token - activity.start) / 1000
    usage = activity.usage
    if usage is not None:
        facts |= {
            "gen_ai.usage.input_tokens": usage.total_tokens - usage.output_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        }
    return facts
