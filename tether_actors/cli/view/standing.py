"""How a session stands: its status, why, and what it waits for."""

from datetime import timedelta

import attrs

import tether_actors as ta
from tether_actors import events
from tether_actors.cli.budgets import has_spent_its_budget
from tether_actors.cli.view.spans import Json
from tether_actors.log.values import vocabulary

_LONGEST_REASON = 300


def status_of(info: ta.SessionInfo, snapshot: ta.Snapshot, *, is_dead: bool) -> str | None:
    if is_dead:
        return "dead"
    if snapshot.open_turn is not None or snapshot.status == "running":
        return "unfinished" if info.owner is None else "running"
    status = info.status or snapshot.status
    if status in ("due", "waiting", "parked", "paused", "stopped", "failed"):
        return status
    end = snapshot.latest(events.TURN_END)
    return end.read(events.TURN_END).reason if end and snapshot.is_own_seq(end.seq) else None


def _decidable(snapshot: ta.Snapshot) -> list[ta.PendingCall]:
    return [call for call in snapshot.pending_calls if call.waits_for in ("approval", "answer")]


def reason_for(status: str | None, info: ta.SessionInfo, snapshot: ta.Snapshot) -> Json | None:
    """Why it does not go on, and since when."""
    failure, cause = snapshot.failure, snapshot.latest(vocabulary.ATTEMPT_END)
    last = snapshot.event_at(snapshot.next_offset - 1)
    if status == "dead":
        started = [call.name for call in snapshot.pending_calls if call.state == "started"]
        text, cause = "Its worker died" + (f" in {', '.join(started)}" if started else ""), last
        # The store lists a session alike whether its owner is gone or leaves a post untaken.
        if info.is_stopping or info.inbox_size > len({entry.seq for entry in snapshot.inbox}):
            text += ", or hangs: it takes nothing that is sent to it"
    elif status in ("failed", "waiting") and failure is not None:
        text = f"{failure.type}: {failure.text}"
    elif status == "parked" and _decidable(snapshot):
        text = ", ".join(f"{call.name} awaits an {call.waits_for}" for call in _decidable(snapshot))
        cause = snapshot.latest(vocabulary.TOOL_PARK)
    elif status == "parked":
        text, cause = "A sub-agent awaits an approval or an answer", last
    elif status == "paused" and has_spent_its_budget(info):
        text = "Its budget is used up"
    elif status == "paused":
        text = "It has reached its limit of steps, or a budget that it shares"
    else:
        return None
    if len(text) > _LONGEST_REASON:
        text = text[:_LONGEST_REASON] + "…"
    cause = cause or last
    return {"text": text, "since": cause.time if cause else info.updated_at}


def standing(info: ta.SessionInfo, snapshot: ta.Snapshot, *, is_dead: bool) -> Json:
    status = status_of(info, snapshot, is_dead=is_dead)
    return {
        "status": status,
        "reason": reason_for(status, info, snapshot),
        "wake_at": snapshot.wake_at,
        "budget": info.budget and attrs.asdict(info.budget),
        "spent": info.spent and attrs.asdict(info.spent),
        "timers": [
            {
                "key": timer.key,
                "at": timer.at,
                "every": timer.every and timer.every / timedelta(milliseconds=1),
                "text": " ".join(message.text for message in timer.messages),
            }
            for timer in snapshot.timers
        ],
        "parked": [
            {name: getattr(call, name) for name in ("key", "name", "arguments", "waits_for", "expires_at")}
            for call in _decidable(snapshot)
        ],
    }
