"""Google's Gemini API, as the `google-genai` client speaks it."""

import base64
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

import attrs

from tether_actors.errors import FormatError
from tether_actors.formats._providers import history, reading
from tether_actors.formats._providers.gemini_request import KEY, MODELS_OWN, SIGNATURE, request_of
from tether_actors.formats._providers.reading import kept, take
from tether_actors.formats._providers.writing import REPLY_ID, UNREADABLE, Json
from tether_actors.log.fold.calls import placement_problem
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.fold.tokens import CONTEXT_TOKENS
from tether_actors.log.values.json_values import Invalid
from tether_actors.log.values.messages import (
    Block,
    Media,
    Message,
    Opaque,
    Reasoning,
    Role,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from tether_actors.log.values.vocabulary import Chunk

__all__ = ["Request", "chunks", "parse", "parse_reply", "render", "usage"]

_ROLES: dict[str, Role] = {
    "user": "user",
    "model": "assistant",
    "system": "system",
    "tool": "user",
    "function": "user",
}
# What these hold is the user's, and keeps its spelling.
_FREE = ("args", "response", "part_metadata")
_REFUSALS = re.compile("SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|LANGUAGE|MODEL_ARMOR")
_STOPS: dict[str, reading.Stop | None] = {
    "STOP": None,
    "FINISH_REASON_UNSPECIFIED": None,
    "MAX_TOKENS": "length",
    "CONTINUATION": "paused",
}


class Request(TypedDict):
    contents: list[Any]
    config: Any


def render(snapshot: Snapshot, *, resolve_media: history.ResolveMedia | None = None) -> Request:
    """The keyword arguments that give `generate_content` the history. Add tools and settings to `config`."""
    system, contents = request_of(snapshot, resolve_media)
    return {"contents": contents, "config": {"system_instruction": {"parts": system}} if system else {}}


def _plain(value: Any, depth: int = 10) -> Any:
    """An SDK object, or JSON in either spelling, as JSON in the SDK's, with no nulls."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(exclude_none=True, warnings=False)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, list | tuple) and depth:
        return [_plain(item, depth - 1) for item in value]
    if isinstance(value, Mapping) and depth:
        named = ((re.sub("(?<=[a-z])[A-Z]", r"_\g<0>", str(name)).lower(), v) for name, v in value.items())
        return {name: v if name in _FREE else _plain(v, depth - 1) for name, v in named if v is not None}
    return value.value if isinstance(value, str) and hasattr(value, "value") else value


def parse(items: Iterable[object]) -> list[Message]:
    """The API's contents, given as dicts or SDK objects. Each function response becomes a message."""
    if (
        isinstance(items, Iterable)
        and not isinstance(items, str | Mapping)
        and not hasattr(items, "model_dump")
    ):
        items = map(_plain, items)
    return [message for messages in reading.read_each(items, _messages, KEY) for message in messages]


def _messages(fields: Json) -> list[Message]:
    if (role := _ROLES.get(name := take({"role": "user"} | fields, "role", str))) is None:
        raise Invalid(f"the role {name!r:.40} is not supported").within("role")
    if "parts" not in fields and (foreign := fields.keys() - {"role"}):
        raise Invalid(f"expected parts, and found {min(foreign)!r:.40}")
    blocks = reading.take_each(fields, "parts", _block)
    messages = [Message("tool", [block]) for block in blocks if type(block) is ToolResult and role == "user"]
    if (
        rest := [block for block in blocks if type(block) is not ToolResult or role != "user"]
    ) or not messages:
        messages.append(Message(role, rest))
    for message in messages:
        if problem := placement_problem(message):
            raise Invalid(problem).within("parts")
    return messages


def _block(part: Json) -> Block:
    match part:
        case {"function_call": dict(call)}:
            del part["function_call"]
            name, arguments = reading.as_text(call.get("name")), reading.as_text(call.get("args", {}))
            fields = part | {"has_id": True} if call.get("id") else part
            return ToolCall(reading.as_text(call.get("id") or name), name, arguments, extra=kept(KEY, fields))
        case {"function_response": dict(response)}:
            return _result(response)
        case {"inline_data": {"data": str(data), "mime_type": str(media_type), **more}}:
            del part["inline_data"]
            data = data.replace("-", "+").replace("_", "/")
            return Media(media_type, data=data, name=_name(more), extra={KEY: part})
        case {"file_data": {"file_uri": str(url), **more}}:
            del part["file_data"]
            return Media(str(more.get("mime_type", "*/*")), url=url, name=_name(more), extra={KEY: part})
        case {"text": _}:
            text = take(part, "text", str)
            return (Reasoning if part.pop("thought", False) else Text)(text, extra=kept(KEY, part))
        case {"audio_transcription": {"text": str(text)}}:
            return Text(text)
    if kind := next((kind for kind in MODELS_OWN if kind in part), None):
        return Opaque(kind, part, extra={KEY: {}})
    return (
        Opaque(UNREADABLE, {"part": part})
        if part.keys() - {SIGNATURE, "thought"}
        else Text("", extra=kept(KEY, part))
    )


def _name(source: Mapping[Any, Any]) -> str | None:
    return reading.as_text(source.get("display_name")) or None


def _result(fields: Json) -> ToolResult:
    call_id, response = reading.as_text(fields.get("id") or fields.get("name")), fields.get("response", {})
    media = reading.take_each(fields, "parts", _block)
    match response:
        case {"output": str(text)} | {"error": str(text)} if len(response) == 1:
            return ToolResult(call_id, [text, *media], "error" in response)
    failed = type(response) is dict and bool(response.get("error"))
    return ToolResult(call_id, [reading.as_text(response), *media], failed, extra={KEY: {"is_object": True}})


def _responses(response: object) -> list[Json]:
    found = [
        reading.storable(_plain(each)) for each in (response if isinstance(response, list) else [response])
    ]
    return [each for each in found if type(each) is dict]


def _first_candidate(response: Json) -> Json:
    candidates = reading.listed(response.get("candidates"))
    return next((each for each in candidates if type(each) is dict and not each.get("index")), {})


def _reply_blocks(response: Json) -> list[Block]:
    parts = reading.listed(reading.field(_first_candidate(response), "content", "parts"))
    return list(map(reading.forgiving(_reply_block), parts))


def _reply_block(part: Json) -> Block:
    if type(block := _block(part)) is ToolResult:
        raise Invalid("a reply holds no result")
    return block


def parse_reply(response: object) -> Message:
    """The assistant message of the first candidate of a response, or of the list of a stream's responses."""
    responses = _responses(response)
    if not any("candidates" in each or "prompt_feedback" in each for each in responses):
        raise FormatError(f"{KEY}: expected a response with candidates")
    stop: reading.Stop | None = None
    marks: Json = {}
    for each in responses:
        if reading.field(each, "prompt_feedback", "block_reason"):
            stop = "refused"
        elif reason := reading.as_text(_first_candidate(each).get("finish_reason")):
            stop = _STOPS.get(reason, "refused" if _REFUSALS.search(reason) else "failed")
        if type(each.get("response_id")) is str:
            marks[REPLY_ID] = each["response_id"]
        match each.get("usage_metadata"):
            case {"total_token_count": int(total), "tool_use_prompt_token_count": int(hidden)} if hidden:
                marks[CONTEXT_TOKENS] = total - hidden
    blocks = _joined([block for each in responses for block in _reply_blocks(each)])
    return reading.finished(Message.assistant(*blocks), stop, **marks)


def _joined(blocks: list[Block]) -> list[Block]:
    """Each run of streamed text as one block. A signature ends a run, and may come with no text."""
    runs: list[list[Block]] = []
    for block in blocks:
        last = runs[-1][-1] if runs else None
        if (
            isinstance(block, Text | Reasoning)
            and type(last) is type(block)
            and not reading.field(last, "extra", KEY, SIGNATURE)
        ):
            runs[-1].append(block)
        else:
            runs.append([block])
    joined: list[Block] = []
    for run in runs:
        if not isinstance(last := run[-1], Text | Reasoning):
            joined.append(last)
        elif (text := "".join([reading.field(block, "text") for block in run])) or last.extra:
            joined.append(attrs.evolve(last, text=text))
    return joined


def usage(response: object) -> Usage | None:
    """What a response, or the list of a stream's responses, cost. None if the server did not say."""
    each = reversed(response) if isinstance(response, list) else [response]
    stated = (reading.field(one, "usage_metadata") or reading.field(one, "usageMetadata") for one in each)
    if (tokens := _plain(next(filter(None, stated), None))) is None:
        return None
    prompt, tools, cached, said, thought, total = (
        reading.count(tokens, f"{name}_token_count")
        for name in ("prompt", "tool_use_prompt", "cached_content", "candidates", "thoughts", "total")
    )
    # Some models count their thoughts among the candidates' tokens.
    output = max(total - prompt - tools, said) if total else said + thought
    return Usage(max(prompt + tools - cached, 0), output, cached, 0, thought)


def chunks(event: object) -> list[Chunk]:
    """What one response of a stream adds to the first candidate."""
    found = []
    for block in (block for each in _responses(event) for block in _reply_blocks(each)):
        if type(block) is ToolCall:
            found += reading.chunk_of("tool_call", block.arguments, block.id, block.name)
        elif isinstance(block, Text | Reasoning):
            found += reading.chunk_of("text" if type(block) is Text else "reasoning", block.text)
    return found
