"""What was said in a span, as far as a redactor lets it out, in the shapes of the GenAI conventions."""

from collections.abc import Iterable, Iterator
from typing import Any

import orjson

import tether_actors as ta
from tether_actors.log.fold.activity import Activity
from tether_actors.log.values.sources import message_in
from tether_actors.telemetry._records import Redactor


def _parts(blocks: Iterable[ta.Block]) -> Iterator[dict[str, Any]]:
    for block in blocks:
        match block:
            case ta.Text() | ta.Reasoning():
                yield {"type": type(block).__name__.lower(), "content": block.text}
            case ta.ToolCall():
                yield {"type": "tool_call", "id": block.id, "name": block.name, "arguments": block.arguments}
            case ta.ToolResult():
                yield {"type": "tool_call_response", "id": block.call_id, "response": _output(block)}
            case ta.Media():
                yield {"type": "text", "content": f"[{block.media_type}]"}


def _output(result: ta.ToolResult) -> str:
    return "".join([part.get("content", "") for part in _parts(result.content)])


class Content:
    def __init__(self, snapshot: ta.Snapshot, redact: Redactor) -> None:
        self._snapshot, self._redact = snapshot, redact

    def _message(self, seq: int) -> ta.Message | None:
        event = self._snapshot.events[seq]
        payload = self._redact(self._snapshot.header, event)
        return None if payload is None else message_in(ta.Event(event.type_name, seq, event.time, payload))

    def _messages(self, seqs: Iterable[int]) -> str | None:
        messages = filter(None, map(self._message, seqs))
        listed = [{"role": message.role, "parts": list(_parts(message.content))} for message in messages]
        return orjson.dumps(listed).decode() if listed else None

    def of(self, activity: Activity, inputs: list[int], reply: int | None) -> dict[str, Any]:
        """`inputs` are the messages that are new to it, and `reply` is the latest."""
        if activity.kind == "tool":
            return self._call(activity)
        replies = [reply] if reply is not None and activity.first <= reply <= activity.last else []
        return {
            "gen_ai.input.messages": self._messages([seq for seq in inputs if seq < activity.last]),
            "gen_ai.output.messages": self._messages(replies),
        }

    def _call(self, activity: Activity) -> dict[str, Any]:
        facts: dict[str, Any] = {}
        if activity.call is not None:
            seq, index = activity.call
            reply = self._message(seq)
            if reply is not None and index < len(reply.tool_calls):  # A redactor may have removed it.
                call = reply.tool_calls[index]
                facts = {"name": call.name, "call.id": call.id, "call.arguments": call.arguments}
        answer = self._message(activity.last)
        if answer is not None and answer.tool_result is not None:
            facts["call.result"] = _output(answer.tool_result)
        return {f"gen_ai.tool.{name}": value for name, value in facts.items()}
