"""Google's Gemini API, as the `google-genai` client speaks it."""

import base64
import re
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from tether_actors.errors import FormatError
from tether_actors.formats._providers import gemini_stream, history, reading
from tether_actors.formats._providers.gemini_request import (
    CONTINUATION_TOKEN,
    KEY,
    MODELS_OWN,
    SIGNATURE,
    request_of,
)
from tether_actors.formats._providers.reading import kept, take
from tether_actors.formats._providers.writing import REPLY_ID, UNREADABLE, Json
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
_USERS_FIELDS = ("args", "response", "part_metadata")
_REFUSALS = re.compile("SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|LANGUAGE|MODEL_ARMOR")
_STOPS: dict[str, reading.Stop | None] = {"STOP": None, "MAX_TOKENS": "length", "CONTINUATION": "paused"}
_RESPONSE_FIELDS = {"candidates", "prompt_feedback", "usage_metadata"}


class Request(TypedDict):
    contents: list[Any]
    config: Any


def render(snapshot: Snapshot, *, resolve_media: history.ResolveMedia | None = None) -> Request:
    """The keyword arguments that give `generate_content` the history. Add tools and settings to `config`."""
    contents, config = request_of(snapshot, resolve_media)
    return {"contents": contents, "config": config}


def _plain(value: Any, depth: int = 10) -> Any:
    """An SDK object, or JSON in either spelling, as JSON in the SDK's, with no nulls."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(exclude_none=True, warnings=False)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, list | tuple) and depth:
        return [_plain(item, depth - 1) for item in value]
    if isinstance(value, Mapping) and depth:
        members = {_snake_case(name): member for name, member in value.items() if member is not None}
        return {
            name: member if name in _USERS_FIELDS else _plain(member, depth - 1)
            for name, member in members.items()
        }
    is_enum = isinstance(value, str) and hasattr(value, "value")
    return value.value if is_enum else value


def _snake_case(name: object) -> str:
    return re.sub("(?<=[a-z])[A-Z]", r"_\g<0>", str(name)).lower()


def parse(items: Iterable[object]) -> list[Message]:
    """The API's contents, given as dicts or SDK objects. Each function response becomes a message."""
    if reading.is_list(items):
        items = map(_plain, items)
    return [message for messages in reading.read_each(items, _messages, KEY) for message in messages]


def _messages(fields: Json) -> list[Message]:
    name = take({"role": "user"} | fields, "role", str)
    role = _ROLES.get(name)
    if role is None:
        raise Invalid(f"the role {name!r:.40} is not supported").within("role")
    if "parts" not in fields and (foreign := fields.keys() - {"role"}):
        raise Invalid(f"expected parts, and found {min(foreign)!r:.40}")
    return reading.with_results_apart(role, reading.take_each(fields, "parts", _block), "parts")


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
            block_type = Reasoning if part.pop("thought", False) else Text
            return block_type(text, extra=kept(KEY, part))
        case {"audio_transcription": {"text": str(text)}}:
            return Text(text)
    for kind in MODELS_OWN:
        if kind in part:
            return Opaque(kind, part, extra={KEY: {}})
    if part.keys() - {SIGNATURE, "thought"}:
        return Opaque(UNREADABLE, {"part": part})
    return Text("", extra=kept(KEY, part))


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


def _reply_parts(response: Json) -> list[Any]:
    return reading.listed(reading.field(_first_candidate(response), "content", "parts"))


def parse_reply(response: object) -> Message:
    """The assistant message of the first candidate of a response, or of the list of a stream's responses."""
    responses = _responses(response)
    if response != [] and not any(_RESPONSE_FIELDS & each.keys() for each in responses):
        raise FormatError(f"{KEY}: expected a response with candidates")
    stop: reading.Stop | None = "failed"
    marks: Json = {}
    token = None
    for each in responses:
        stop = _stop_after(each, stop)
        token = _first_candidate(each).get(CONTINUATION_TOKEN, token)
        if type(each.get("response_id")) is str:
            marks[REPLY_ID] = each["response_id"]
        match each.get("usage_metadata"):
            case {"total_token_count": int(total), "tool_use_prompt_token_count": int(hidden)} if hidden:
                marks[CONTEXT_TOKENS] = total - hidden
    streamed = [part for each in responses for part in _reply_parts(each)]
    parts, are_calls_whole = gemini_stream.with_calls_joined(streamed)
    if not are_calls_whole and stop in (None, "paused"):
        stop = "failed"
    if stop == "paused" and token:
        marks[KEY] = {CONTINUATION_TOKEN: token}
    blocks = map(reading.forgiving(_block), gemini_stream.with_text_joined(parts))
    return reading.finished(Message.assistant(*blocks), stop, **marks)


def _stop_after(response: Json, so_far: reading.Stop | None) -> reading.Stop | None:
    """How the reply ends, if this is the last response of its stream."""
    if reading.field(response, "prompt_feedback", "block_reason"):
        return "refused"
    reason = reading.as_text(_first_candidate(response).get("finish_reason"))
    if reason in _STOPS:
        return _STOPS[reason]
    if reason not in ("", "FINISH_REASON_UNSPECIFIED"):
        return "refused" if _REFUSALS.search(reason) else "failed"
    has_gone_on = so_far == "paused" and _reply_parts(response)
    return "failed" if has_gone_on else so_far


def usage(response: object) -> Usage | None:
    """What a response, or the list of a stream's responses, cost. None if the server did not say."""
    each = reversed(response) if isinstance(response, list) else [response]
    stated = (reading.field(one, "usage_metadata") or reading.field(one, "usageMetadata") for one in each)
    tokens = _plain(next(filter(None, stated), None))
    if tokens is None:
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
    for part in [part for each in _responses(event) for part in _reply_parts(each)]:
        call = reading.field(part, "function_call")
        if type(call) is dict:
            found += _call_chunks(call)
            continue
        block = reading.forgiving(_block)(part)
        if isinstance(block, Text | Reasoning):
            found += reading.chunk_of("text" if type(block) is Text else "reasoning", block.text)
    return found


def _call_chunks(call: Json) -> list[Chunk]:
    """Arguments that come in pieces are no pieces of JSON text, so only the reply has them."""
    if not call.get("name"):
        return []
    is_in_pieces = call.get("will_continue") or call.get("partial_args")
    arguments = "" if is_in_pieces else reading.as_text(call.get("args", {}))
    # Nothing in one response says how many calls came before it, so only a new id tells them apart.
    call_id = call.get("id") or f"{call['name']}-{uuid.uuid4().hex[:12]}"
    return reading.chunk_of("tool_call", arguments, call_id, call["name"])
