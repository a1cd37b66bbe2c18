"""What a session was doing, and when: the bars of its lane."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

import attrs

import tether_actors as ta
from tether_actors import events


@attrs.define
class Span:
    """`seq` is where to look in the conversation. Times are in Unix milliseconds."""

    kind: Literal["model", "tool"]
    name: str
    seq: int
    start: int
    end: int = 0
    first_token: int | None = None
    outcome: Literal["ok", "error", "interrupted", "unfinished"] = "unfinished"

    def close(self, event: ta.Event, outcome: Literal["ok", "error", "interrupted"]) -> None:
        self.seq, self.end, self.outcome = event.seq, max(self.start, event.time), outcome


def spans_of(log: Iterable[ta.Event]) -> list[Span]:
    spans: list[Span] = []
    model: Span | None = None
    running: dict[str, list[Span]] = defaultdict(list)
    last_time = 0
    for event in log:
        last_time = event.time
        if event.replace is not None:
            continue
        if event.is_a(events.STEP_START):
            spans.append(model := Span("model", "model", event.seq, event.time))
        elif event.is_a(events.TOOL_CALL):
            call = event.read(events.TOOL_CALL)
            spans.append(Span("tool", call.name or "tool", event.seq, event.time))
            running[call.call_id].append(spans[-1])
        elif event.is_a(events.TOOL_RESULT):
            answer = event.read(events.TOOL_RESULT)
            if (result := answer.message.tool_result) and running[result.call_id]:
                failure: Literal["error", "interrupted"] = (
                    "interrupted" if answer.code == "outcome_unknown" else "error"
                )
                running[result.call_id].pop().close(event, failure if result.is_error else "ok")
        elif model is None:
            continue
        elif event.is_a(events.ASSISTANT_CHUNK):
            if model.first_token is None and event.read(events.ASSISTANT_CHUNK).is_token:
                model.first_token = event.time
        elif event.is_a(events.ASSISTANT_MESSAGE):
            reply = event.read(events.ASSISTANT_MESSAGE)
            model.name = reply.model or model.name
            if model.first_token is None:
                model.first_token = reply.first_token_time
            model.close(event, "interrupted" if reply.interrupted else "ok")
            model = None
        elif event.is_a(events.STEP_END):
            model.close(event, "interrupted")
            model = None
    for span in spans:
        if span.outcome == "unfinished":
            span.end = max(span.start, last_time)
    return spans
