"""What may leave the process about an event."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import attrs

from tether_actors import Event, EventType, Header, events

Redactor: TypeAlias = Callable[[Header, Event], object]

# Hosts may write any text in these two fields, so only our own words pass.
_REASONS = ("completed", "parked", "paused", "cancelled", "error", "interrupted", "forked")
_CODES = (
    "exception",
    "outcome_unknown",
    "not_started",
    "denied",
    "expired",
    "child_failed",
    "child_stopped",
    "child_deleted",
)

_TYPES_WITH_FACTS: dict[str, EventType[Any]] = {
    type.name: type
    for type in (
        events.TURN_START,
        events.TURN_END,
        events.STEP_START,
        events.STEP_END,
        events.ASSISTANT_CHUNK,
        events.ASSISTANT_MESSAGE,
        events.TOOL_CALL,
        events.TOOL_PARK,
        events.TOOL_RESULT,
        events.REQUEST_CONTEXT,
        events.MODEL_USAGE,
    )
}


@attrs.frozen(kw_only=True)
class Record:
    """One event, as an exporter gets it. `body` is what the redactor gave, as read-only JSON, or None."""

    name: str
    time: int
    severity: Literal["info", "error"]
    attributes: Mapping[str, str | int | bool]
    body: Any = None


def reason_of(reason: str) -> str:
    return reason if reason in _REASONS else "other"


def _facts(payload: Any) -> dict[str, Any]:
    facts = {name: getattr(payload, name, None) for name in ("turn", "step", "provider", "model")}
    usage = getattr(payload, "usage", None)
    if usage is not None:
        facts |= {f"usage.{name}": tokens for name, tokens in attrs.asdict(usage).items()}
    if isinstance(payload, events.TurnEnd):
        facts["turn.reason"] = reason_of(payload.reason)
    elif isinstance(payload, events.AssistantMessage):
        facts["interrupted"] = payload.interrupted
    elif isinstance(payload, events.ToolMessage) and payload.message.tool_result is not None:
        facts["tool.is_error"] = payload.message.tool_result.is_error
        facts["tool.code"] = payload.code if payload.code in (None, *_CODES) else "other"
    return facts


def record_of(header: Header, event: Event, redact: Redactor | None) -> Record:
    """Raises whatever the redactor does, and `PayloadError` if what it gives is not JSON."""
    name = event.type_name
    facts: dict[str, Any] = {
        "session.id": str(header.id),
        "session.parent_id": header.parent_id and str(header.parent_id),
        "session.origin": header.origin,
        "event.type": name,
        "event.seq": event.seq,
    }
    if event.replace is not None:  # An edit repeats its original's usage and outcome, which have been sent.
        facts["event.replaces"] = True
    elif name in _TYPES_WITH_FACTS:
        facts |= _facts(event.read(_TYPES_WITH_FACTS[name]))
    body = None if redact is None else redact(header, event)
    return Record(
        name=name,
        time=event.time,
        severity="error" if facts.get("tool.is_error") or facts.get("turn.reason") == "error" else "info",
        attributes={key: value for key, value in facts.items() if value is not None},
        # Checked and copied by the rules of a payload.
        body=None if body is None else Event(name, event.seq, event.time, body).data,
    )
