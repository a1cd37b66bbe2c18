"""Ending a run for good, so that neither a retry nor a crash undoes a guardrail or hides an error."""

from typing import Any

import tether_actors as ta
from tether_actors.log.plans.editing import hiding
from tether_actors.log.plans.results import giving_up
from tether_actors.log.values.sources import from_text, to_text
from tether_actors.runtime.serving.failures import ending_for

_NOTE = "durable_failure"
_MAX_REASON = 2_000


def is_final(error: Exception, *, has_cut_a_call: bool) -> bool:
    """A framework ends its run at any error. Only one that will pass is tried again.

    Not even that if it `has_cut_a_call` that cannot be resumed: the model would go on without its result.
    """
    if any(isinstance(each, ta.TurnError | ta.ToolCallError) for each in (error, error.__cause__)):
        return False  # The run has been stopped or rewound under the framework.
    kind = ending_for(error).kind
    return kind != "store" and (kind != "passing" or has_cut_a_call)


def reason_for(error: Exception) -> str:
    text = str(error) if isinstance(error, ta.GiveUp) else f"{type(error).__name__}: {error}"
    return str(ta.sanitize(text[:_MAX_REASON]))


def plan_failure(
    snapshot: ta.Snapshot, reason: str, blocked: list[int], unaccepted: int | None
) -> list[ta.Draft[Any]]:
    """Answer the calls, hide `blocked` input and an `unaccepted` answer, and note the reason."""
    hidden = [entry.seq for entry in snapshot.entries() if entry.seq in blocked or entry.seq == unaccepted]
    calls = [call for call in snapshot.pending_calls if call.state != "parked"]
    note = ta.events.Source(_NOTE, to_text({"reason": reason, "is_blocked": bool(blocked)}))
    return [
        *giving_up(snapshot, calls, "the run failed"),
        *[hiding(seq, "the agent did not accept it") for seq in hidden],
        ta.Draft(ta.events.SOURCE, note),
    ]


def is_failure_note(event: ta.Event) -> bool:
    return event.is_a(ta.events.SOURCE) and event.read(ta.events.SOURCE).format == _NOTE


def refuse_if_failed(snapshot: ta.Snapshot) -> None:
    """New input ends a failure. So does a wake-up once the host has stored it, unless input was blocked."""
    event = snapshot.latest(ta.events.SOURCE)
    if event is None or not is_failure_note(event):
        return
    note = from_text(event.read(ta.events.SOURCE).text)
    endings: list[ta.EventType[Any]] = [ta.events.USER_MESSAGE, ta.events.TOOL_RESULT]
    if not note["is_blocked"]:
        endings.append(ta.events.REST)
    if not any(later.seq > event.seq for later in filter(None, map(snapshot.latest, endings))):
        raise ta.GiveUp(note["reason"])
