"""OpenAI's Chat Completions API, and the servers that copy it."""

import re
from collections.abc import Iterable
from typing import Any, TypedDict

import attrs

from tether_actors.errors import FormatError
from tether_actors.formats._providers import history, reading
from tether_actors.formats._providers.history import Answer, Json, Reply, own_fields, plain_text, present
from tether_actors.formats._providers.reading import field, kept, take
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.json_values import Invalid
from tether_actors.log.values.messages import Block, Media, Message, Opaque, Reasoning, Text, ToolCall, Usage
from tether_actors.log.values.vocabulary import Chunk

__all__ = ["Request", "chunks", "parse", "parse_reply", "render", "usage"]

_KEY = "openai_chat"
_CALL_ID = re.compile(r"\S{1,40}")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


class Request(TypedDict):
    messages: list[Any]


def render(snapshot: Snapshot, *, resolve_media: history.ResolveMedia | None = None) -> Request:
    """The keyword arguments that give `chat.completions.create` the history."""
    messages: list[Json] = []
    for item in history.arrange(snapshot, _CALL_ID, resolve_media):
        if isinstance(item, Reply):
            _add_reply(messages, item)
        elif content := plain_text(item.content) or _parts(item):
            messages.append({"role": item.role, "content": content})
            if item.extra:
                messages[-1] = present(own_fields(item, _KEY)) | messages[-1]
    return {"messages": messages or [{"role": "user", "content": history.OPENING}]}


def _parts(message: Message) -> list[Json]:
    return history.parts_of(message.content, _user_part if message.role == "user" else _text_part)


def _text_part(block: Block) -> Json | None:
    if type(block) is not Text:
        return None
    return {**present(own_fields(block, _KEY), "field"), "type": "text", "text": block.text}


def _user_part(block: Block) -> Json | None:
    fields = own_fields(block, _KEY)
    if type(block) is Opaque and fields is not None:
        return dict(history.mutable(block.data))
    if type(block) is not Media or block.offloaded:
        return _text_part(block)
    source: Json
    if block.media_type in history.IMAGE_TYPES and (url := history.media_url(block)):
        kind, source = "image_url", {"url": url}
    elif block.media_type in _AUDIO_FORMATS and block.data:
        kind, source = "input_audio", {"data": block.data, "format": _AUDIO_FORMATS[block.media_type]}
    elif block.data and (block.media_type == history.PDF or field(fields, "type") == "file"):
        kind, source = "file", {"file_data": history.media_url(block), "filename": block.name or "file.pdf"}
    elif block.ref and fields is not None:
        kind, source = "file", {"file_id": block.ref}
    else:
        return None
    fields = fields if fields and fields.get("type") == kind else {}
    return {**fields, "type": kind, kind: {**fields.get(kind, {}), **source}}


def _add_reply(messages: list[Json], reply: Reply) -> None:
    texts = [text for _, piece in reply.pieces if (text := history.spoken(piece.content))]
    if not texts and not reply.answers:
        return
    message: Json = {"role": "assistant", "content": "\n\n".join(texts) or None}
    for _, piece in reply.pieces:
        if _KEY in piece.extra:
            message = _vendor_fields(piece) | message
    messages.append(message)
    if not reply.answers:
        return
    message["tool_calls"] = [_call(answer) for answer in reply.answers]
    media: list[Json] = []
    for answer in reply.answers:
        text = plain_text(answer.result.content) or _result_text(answer, media)
        content = history.flagged(text, answer.result)
        messages.append({"role": "tool", "tool_call_id": answer.id, "content": content})
    if media:
        messages.append({"role": "user", "content": media})


def _vendor_fields(message: Message) -> Json:
    """Compatible servers want their own fields back, reasoning above all."""
    fields = present(own_fields(message, _KEY), "annotations", "audio", "function_call", "tool_calls")
    for block in message.content:
        if type(block) is Reasoning and (name := field(block.extra, _KEY, "field")) in _REASONING_FIELDS:
            fields[name] = block.text
    return fields


def _call(answer: Answer) -> Json:
    call = answer.call
    name = history.tool_name(call)
    fields = present(own_fields(call, _KEY), "index") if call.extra else {}
    if fields.get("type") == "custom":
        return {**fields, "id": answer.id, "custom": {"name": name, "input": call.arguments}}
    function = {"name": name, "arguments": history.arguments_text(call.arguments)}
    return {**fields, "id": answer.id, "type": "function", "function": function}


def _result_text(answer: Answer, media: list[Json]) -> str:
    """A tool message holds only text, so its media are added to `media`, for a user message."""
    texts = []
    for part in history.parts_of(answer.result.content, _user_part):
        if part.get("type") == "text":
            texts.append(part["text"])
        else:
            texts.append("[See the attachment that follows.]")
            media += [{"type": "text", "text": f"[Attached by the tool call {answer.id}:]"}, part]
    return "\n".join(texts) or history.NO_OUTPUT


def parse(items: Iterable[object]) -> list[Message]:
    """One message for each of the API's messages, given as dicts or SDK objects."""
    return reading.read_each(items, _message, _KEY)


def parse_reply(completion: object) -> Message:
    """The assistant message of a completion's first choice."""
    choices = field(completion, "choices")
    if not isinstance(choices, list) or not choices or (message := field(choices[0], "message")) is None:
        raise FormatError(f"{_KEY}: expected a completion with a message in its first choice")
    fields = reading.storable(message)
    # Some servers stream no role, and some repeat it in every chunk, which the SDK then joins.
    (parsed,) = parse([fields | {"role": "assistant"} if isinstance(fields, dict) else fields])
    return attrs.evolve(parsed, extra={**parsed.extra, **reading.reply_mark(completion)})


def _message(fields: Json) -> Message:
    role = take(fields, "role", str)
    content = reading.take_content(fields, "content", _block)
    if role == "tool":
        return Message.tool(take(fields, "tool_call_id", str), *content, extra=kept(_KEY, fields))
    if role == "system" or role == "developer" or role == "user":
        return Message(role, content, extra=kept(_KEY, fields))  # type: ignore[arg-type]
    if role != "assistant":
        raise Invalid(f"the role {role!r:.40} is not supported").within("role")
    reasoning = [
        Reasoning(fields.pop(name), extra={_KEY: {"field": name}})
        for name in _REASONING_FIELDS
        if type(fields.get(name)) is str
    ]
    refusal = []
    if type(fields.get("refusal")) is str:
        refusal.append(Text(fields.pop("refusal"), extra={_KEY: {"field": "refusal"}}))
    calls = reading.take_each(fields, "tool_calls", _tool_call)
    extra = {_KEY: fields} if fields or reasoning else {}
    return Message.assistant(*reasoning, *content, *refusal, *calls, extra=extra)


def _tool_call(fields: Json) -> ToolCall:
    kind, text = ("custom", "input") if fields.get("type") == "custom" else ("function", "arguments")
    call_id = "" if fields.get("id") is None else take(fields, "id", str)
    body = take(fields, kind, dict)
    try:
        name = take(body, "name", str)
        arguments = "" if body.get(text) is None else take(body, text, str)
    except Invalid as error:
        raise error.within(kind) from None
    if fields.get("type") == "function":
        del fields["type"]
    return ToolCall(call_id, name, arguments, extra=kept(_KEY, fields | {kind: body} if body else fields))


def _block(part: Json) -> Block:
    kind = part.get("type")
    if kind == "text" or kind == "refusal":
        text = take(part, kind, str)
        del part["type"]
        return Text(text, extra=kept(_KEY, part if kind == "text" else part | {"field": "refusal"}))
    source = part.get(kind) if type(kind) is str else None

    def extra(*taken: str) -> Json:
        rest = {name: value for name, value in part[str(kind)].items() if name not in taken}
        return {_KEY: {**part, str(kind): rest}}

    match kind, source:
        case "image_url", {"url": str(url)}:
            return reading.media_at(url, "image/*", None, extra("url"))
        case "input_audio", {"data": str(data), "format": "wav" | "mp3" as name}:
            return Media("audio/wav" if name == "wav" else "audio/mpeg", data=data, extra=extra("data"))
        case "file", {"file_data": str(url), "filename": str(name)} if url.startswith("data:"):
            return reading.media_at(url, history.PDF, name, extra("file_data", "filename"))
        case "file", {"file_id": str(ref)}:
            return Media("application/octet-stream", ref=ref, extra=extra("file_id"))
    return Opaque(str(kind), part, extra={_KEY: {}})


def usage(completion: object) -> Usage | None:
    """What a completion, or a stream's last chunk, cost. None if the server did not say."""
    return reading.openai_usage(completion, "prompt_tokens", "completion_tokens")


def chunks(event: object) -> list[Chunk]:
    """What a raw chunk, or an event of the SDK's `stream` helper, adds to the first choice."""
    found = []
    for choice in field(event, "choices") or field(event, "chunk", "choices") or ():
        if not field(choice, "index"):
            delta = field(choice, "delta")
            found += reading.chunk_of(
                "reasoning", field(delta, "reasoning_content") or field(delta, "reasoning")
            )
            found += reading.chunk_of("text", field(delta, "content") or field(delta, "refusal"))
            for call in field(delta, "tool_calls") or ():
                arguments, name = field(call, "function", "arguments"), field(call, "function", "name")
                found += reading.chunk_of("tool_call", arguments, field(call, "id"), name)
    return found
