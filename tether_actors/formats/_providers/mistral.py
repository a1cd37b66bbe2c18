"""Chat Completions messages as Mistral's validator takes them, from its version 3 on."""

import hashlib
import re

from tether_actors.formats._providers import history, writing
from tether_actors.formats._providers.writing import Json
from tether_actors.log.values.messages import Opaque

# A user may not speak right after a tool.
_AFTER_RESULTS = "[The results have arrived.]"


def _made_id(seq: int, count: int) -> str:
    return hashlib.sha256(b"%d %d" % (seq, count)).hexdigest()[:9]


IDS = history.Ids(re.compile(r"[a-zA-Z0-9]{9}"), _made_id)


def adapted(messages: list[Json]) -> list[Json]:
    """The same conversation with no field, part or order of roles that Mistral lacks."""
    result: list[Json] = []
    for message in messages:
        role, content = message["role"], message["content"]
        before = result[-1]["role"] if result else "system"
        if role == "tool":
            result.append(message)
        elif role == "assistant":
            if before == "system":
                result.append({"role": "user", "content": writing.OPENING})
            if content:  # Version 3 takes text or calls, but not both.
                result.append({"role": role, "content": content})
            if calls := message.get("tool_calls"):
                result.append({"role": role, "content": None, "tool_calls": list(map(_call, calls))})
        else:
            content = content if isinstance(content, str) else list(map(_part, content))
            if role != "user" and before == "system":
                result.append({"role": "system", "content": content})
                continue
            if role != "user":
                parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
                content = writing.labelled(role, parts)
            if before == "tool":
                result.append({"role": "assistant", "content": _AFTER_RESULTS})
            result.append({"role": "user", "content": content})
    last = result[-1]["role"]
    if last in ("system", "assistant"):
        result.append({"role": "user", "content": writing.OPENING if last == "system" else writing.CONTINUE})
    return result


def _call(call: Json) -> Json:
    function = call.get("function")
    if call["type"] == "custom":
        function = {
            "name": call["custom"]["name"],
            "arguments": writing.arguments_text(call["custom"]["input"]),
        }
    return {"id": call["id"], "type": "function", "function": function}


def _part(part: Json) -> Json:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "text", "text": text}
        case {"type": "image_url", "image_url": {"url": url}}:
            return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "text", "text": writing.note(Opaque(str(part.get("type"))))}
