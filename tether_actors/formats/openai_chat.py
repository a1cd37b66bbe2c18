"""OpenAI's Chat Completions API, and the servers that copy it."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypedDict

from tether_actors.errors import ArgumentError, FormatError
from tether_actors.formats._providers import chat_request, chat_stream, history, mistral, reading, writing
from tether_actors.formats._providers.chat_request import KEY, REASONING_FIELDS
from tether_actors.formats._providers.reading import field, kept, take
from tether_actors.formats._providers.writing import Json
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.json_values import Invalid
from tether_actors.log.values.messages import Block, Media, Message, Opaque, Reasoning, Text, ToolCall, Usage
from tether_actors.log.values.vocabulary import Chunk

__all__ = ["Request", "chunks", "parse", "parse_reply", "render", "usage"]

_STOPS: dict[str, reading.Stop] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "refused",
    "error": "failed",
    "abort": "failed",
    "insufficient_system_resource": "failed",
}


class Request(TypedDict):
    messages: list[Any]


def render(
    snapshot: Snapshot,
    *,
    dialect: Literal["mistral"] | None = None,
    resolve_media: history.ResolveMedia | None = None,
) -> Request:
    """The keyword arguments that give `chat.completions.create` the history."""
    if dialect is None:
        return {"messages": chat_request.messages_of(snapshot, chat_request.IDS, resolve_media)}
    if dialect != "mistral":
        raise ArgumentError(f"dialect must be 'mistral' or None, not {dialect!r:.40}")
    return {"messages": mistral.adapted(chat_request.messages_of(snapshot, mistral.IDS, resolve_media))}


def parse(items: Iterable[object]) -> list[Message]:
    """One message for each of the API's messages, given as dicts or SDK objects."""
    return reading.read_each(items, _message, KEY)


def parse_reply(completion: object) -> Message:
    """The assistant message of the first choice of a completion, or of the list of a stream's chunks."""
    if isinstance(completion, list):
        completion = chat_stream.joined(completion)
    choices = field(completion, "choices")
    fields = reading.storable(field(choices[0], "message")) if isinstance(choices, list) and choices else None
    if type(fields) is not dict:
        raise FormatError(f"{KEY}: expected a completion with a message in its first choice")
    fields.pop("role", None)  # Some servers stream none, and some repeat it, which the SDK then joins.
    content = fields.pop("content", None)
    parts = [content] if type(content) is str else map(reading.forgiving(_block), reading.listed(content))
    calls = map(reading.forgiving(_tool_call), reading.listed(fields.pop("tool_calls", None)))
    reason = field(choices[0], "finish_reason")
    stop = _STOPS.get(str(reason)) if reason else "failed"
    return reading.finished(_reply(fields, [*parts], [*calls]), stop, **reading.reply_mark(completion))


def _message(fields: Json) -> Message:
    role = take(fields, "role", str)
    content = reading.take_content(fields, "content", _block)
    if role == "tool" or role == "function":
        call_id = take(fields, "tool_call_id" if role == "tool" else "name", str)
        return Message.tool(call_id, *content, extra=kept(KEY, fields))
    if role == "system" or role == "developer" or role == "user":
        return Message(role, content, extra=kept(KEY, fields))  # type: ignore[arg-type]
    if role != "assistant":
        raise Invalid(f"the role {role!r:.40} is not supported").within("role")
    return _reply(fields, [*content], [*reading.take_each(fields, "tool_calls", _tool_call)])


def _reply(fields: Json, content: list[Block | str], calls: list[Block]) -> Message:
    reasoning = [
        Reasoning(fields.pop(name), extra={KEY: {"field": name}})
        for name in REASONING_FIELDS
        if type(fields.get(name)) is str
    ]
    if type(fields.get("refusal")) is str:
        content.append(Text(fields.pop("refusal"), extra={KEY: {"field": "refusal"}}))
    if fields.get("audio") and not any(content):
        transcript = field(fields, "audio", "transcript")
        content = [
            transcript if type(transcript) is str and writing.has_text(transcript) else Media("audio/*")
        ]
    if type(fields.get("images")) is list:
        content += map(reading.forgiving(_block), fields.pop("images"))
    if type(fields.get("function_call")) is dict and not calls:  # Its result names the function.
        legacy = fields.pop("function_call")
        name = reading.as_text(legacy.get("name"))
        calls = [ToolCall(name, name, reading.as_text(legacy.get("arguments")))]
    extra = {KEY: fields} if fields or reasoning else {}
    return Message.assistant(*reasoning, *content, *calls, extra=extra)


def _tool_call(fields: Json) -> ToolCall:
    kind, text = ("custom", "input") if fields.get("type") == "custom" else ("function", "arguments")
    call_id = "" if fields.get("id") is None else reading.as_text(fields.pop("id"))
    body = take(fields, kind, dict)
    try:
        name = take(body, "name", str)
    except Invalid as error:
        raise error.within(kind) from None
    arguments = "" if body.get(text) is None else reading.as_text(body.pop(text))
    if fields.get("type") == "function":
        del fields["type"]
    return ToolCall(call_id, name, arguments, extra=kept(KEY, fields | {kind: body} if body else fields))


def _thought(part: object) -> str:
    """The text of one of Mistral's thinking parts."""
    pieces = reading.listed(field(part, "thinking"))
    return "".join(
        [piece if type(piece) is str else reading.as_text(field(piece, "text")) for piece in pieces]
    )


def _block(part: Json) -> Block:
    kind = part.get("type")
    if kind == "text" or kind == "refusal":
        text = take(part, kind, str)
        del part["type"]
        return Text(text, extra=kept(KEY, part if kind == "text" else part | {"field": "refusal"}))
    if kind == "thinking":
        return Reasoning(_thought(part))
    source = part.get(kind) if type(kind) is str else None

    def extra(*taken: str) -> Json:
        rest = {name: value for name, value in part[str(kind)].items() if name not in taken}
        return {KEY: {**part, str(kind): rest}}

    match kind, source:
        case "image_url", {"url": str(url)}:
            return reading.media_at(url, "image/*", None, extra("url"))
        case "input_audio", {"data": str(data), "format": "wav" | "mp3" as name}:
            return Media("audio/wav" if name == "wav" else "audio/mpeg", data=data, extra=extra("data"))
        case "file", {"file_data": str(url), "filename": str(name)} if url.startswith("data:"):
            return reading.media_at(url, writing.PDF, name, extra("file_data", "filename"))
        case "file", {"file_id": str(ref)}:
            return Media("application/octet-stream", ref=ref, extra=extra("file_id"))
    return Opaque(str(kind), part, extra={KEY: {}})


def usage(completion: object) -> Usage | None:
    """What a completion, or the list of a stream's chunks, cost. None if the server did not say."""
    if isinstance(completion, list):
        raw = (field(event, "chunk") or event for event in reversed(completion))
        completion = next((chunk for chunk in raw if field(chunk, "usage")), None)
    return reading.openai_usage(completion, "prompt_tokens", "completion_tokens")


def chunks(event: object) -> list[Chunk]:
    """What a raw chunk, or an event of the SDK's `stream` helper, adds to the first choice."""
    choices = field(event, "choices") or field(event, "chunk", "choices") or ()
    return [c for choice in choices if not field(choice, "index") for c in _chunks(field(choice, "delta"))]


def _chunks(delta: object) -> Iterator[Chunk]:
    if thought := field(delta, "reasoning_content") or field(delta, "reasoning"):
        yield from reading.chunk_of("reasoning", thought)
    else:
        for detail in reading.listed(field(delta, "reasoning_details")):
            yield from reading.chunk_of("reasoning", field(detail, "text") or field(detail, "summary"))
    content = field(delta, "content") or field(delta, "refusal") or field(delta, "audio", "transcript")
    for part in reading.listed(content):
        yield from reading.chunk_of("reasoning", _thought(part))
        yield from reading.chunk_of("text", part if type(part) is str else field(part, "text"))
    calls, legacy_call = field(delta, "tool_calls"), field(delta, "function_call")
    if legacy_call and not calls:
        calls = [{"function": legacy_call}]
    for call in map(reading.storable, reading.listed(calls)):
        body = field(call, "function") or field(call, "custom")
        arguments = field(body, "arguments")
        text = reading.as_text(field(body, "input") if arguments is None else arguments)
        yield from reading.chunk_of(
            "tool_call", text, field(call, "id"), field(body, "name"), field(call, "index")
        )
