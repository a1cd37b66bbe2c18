"""How a session stands, in words: what it waits for, its timers, its budget and its failure."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

import tether_actors as ta
from tether_actors import events
from tether_actors.cli import sessions
from tether_actors.cli.terminal import indented, inert, moment
from tether_actors.log.fold.snapshot import state_of
from tether_actors.log.values.event import data_of

_WITH_TIMES = events.ENQUEUE.name, events.TOOL_PARK.name, events.ATTEMPT_END.name, events.TICK.name
_AWAITED = {"approval": "approval", "answer": "an answer", "child": "a sub-agent"}


def call_lines(snapshot: ta.Snapshot, parked: Sequence[ta.PendingCall]) -> Iterator[str]:
    """Its own calls are read from its log, and its sub-agents' from `parked`."""
    id = snapshot.header.id
    for call in [*snapshot.pending_calls, *(call for call in parked if call.session_id != id)]:
        if call.waits_for is not None:
            heading = f"{call.name} waits for {_AWAITED[call.waits_for]}"
        elif call.is_cleared_to_start:
            heading = f"{call.name} is approved, and waits for a worker"
        else:
            continue
        if call.child is not None:
            heading += f", {sessions.short_id(ta.SessionId(call.child))}"
        if call.session_id not in (None, id):
            heading += f" in the sub-agent {sessions.short_id(ta.SessionId(str(call.session_id)))}"
        if call.expires_at is not None:
            heading += f" until {moment(call.expires_at)}"
        yield click.style(inert(heading), fg="yellow", bold=True)
        yield f"  key {call.key}"
        yield from indented(call.arguments)


def timer_lines(snapshot: ta.Snapshot) -> Iterator[str]:
    for timer in snapshot.timers:
        heading = f"#{timer.seq} timer at {moment(timer.at)}"
        if timer.every is not None:
            heading += f", and then every {timer.every}"
        if timer.key is not None:
            heading += f" ({timer.key})"
        yield click.style(inert(heading), fg="cyan", bold=True)
        for message in timer.messages:
            yield from indented(message.text)


def budget_line(info: ta.SessionInfo) -> str | None:
    budget, spent = info.budget or ta.Budget(), info.spent or ta.Spent()
    rows = ("tokens", spent.tokens, budget.tokens), ("steps", spent.steps, budget.steps)
    parts = [f"{used:,} of {limit:,} {unit}" for unit, used, limit in rows if limit is not None]
    return f"It has used {' and '.join(parts)}." if parts else None


def failure_lines(snapshot: ta.Snapshot) -> Iterator[str]:
    failure, retry_at = snapshot.failure, state_of(snapshot).work.retry_at
    if failure is not None:
        yield click.style(inert(f"failure {failure.type}: {failure.text}"), fg="red", bold=True)
        if failure.traceback:
            yield from indented(failure.traceback)
    if retry_at is not None:
        yield f"It will be tried again at {moment(retry_at)}."


def _without_base64(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_base64(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {name: _without_base64(member) for name, member in value.items()}
    if "media_type" in fields and isinstance(fields.get("data"), str):
        fields["data"] = f"⟦{len(fields['data']):,} characters of base64⟧"
    return fields


def readable_payload(event: ta.Event) -> object:
    """With its times as dates, and without the data of media or a traceback, which `show` prints apart."""
    payload = _without_base64(data_of(event))
    if event.type_name not in _WITH_TIMES:
        return payload
    for name in ("at", "expires_at", "retry_at", "next_at"):
        if isinstance(payload.get(name), int):
            payload[name] = moment(payload[name])
    if payload.get("failure"):
        payload["failure"] = "{type}: {text}".format_map(payload["failure"])
    return payload
