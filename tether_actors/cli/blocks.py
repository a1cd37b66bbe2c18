"""A message as plain JSON, for `show --json` and for the page."""

from typing import Any

import attrs

import tether_actors as ta

_TYPES = {
    ta.Text: "text",
    ta.Reasoning: "reasoning",
    ta.Media: "media",
    ta.ToolCall: "tool_call",
    ta.ToolResult: "tool_result",
    ta.Opaque: "opaque",
}


def _fields(part: ta.Message | ta.Block, with_extra: bool) -> dict[str, Any]:
    fields = attrs.asdict(part, recurse=False)
    fields.pop("digest", None)
    if not (with_extra and part.extra):
        del fields["extra"]
    if "content" in fields:
        fields["content"] = [{"type": _TYPES[type(b)], **_fields(b, with_extra)} for b in fields["content"]]
    return fields


def entry_json(entry: ta.Entry, *, with_extra: bool) -> dict[str, Any]:
    return {"seq": entry.seq, **_fields(entry.message, with_extra)}
