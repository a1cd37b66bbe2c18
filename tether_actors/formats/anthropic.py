"""Anthropic's Messages API."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, NotRequired, TypedDict

import attrs
import orjson

from tether_actors.errors import FormatError
from tether_actors.formats._providers import history, reading
from tether_actors.formats._providers.history import Answer, Json, Reply, own_fields, plain_text, present
from tether_actors.formats._providers.reading import count, field, kept, take
from tether_actors.formats._providers.thinking import Prefixes
from tether_actors.log.fold.calls import placement_problem
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.json_values import Invalid
from tether_actors.log.values.messages import (
    Block,
    Media,
    Message,
    Opaque,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from tether_actors.log.values.vocabulary import Chunk

__all__ = ["Request", "chunks", "parse", "parse_reply", "render", "usage"]

_KEY = "anthropic"
_CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_THINKING = ("thinking", "redacted_thinking")
_CONTINUE = "[Continue.]"


class Request(TypedDict):
    system: NotRequired[str | list[Any]]
    messages: list[Any]


def render(snapshot: Snapshot, *, resolve_media: history.ResolveMedia | None = None) -> Request:
    """The keyword arguments that give `messages.create` the history."""
    prefixes = functools.cache(lambda: Prefixes(snapshot))
    system: list[Json] = []
    messages: list[Json] = []
    paused = False
    for item in history.arrange(snapshot, _CALL_ID, resolve_media):
        if isinstance(item, Reply):
            if content := _reply_content(item, prefixes, is_first=not messages):
                if not paused and not (isinstance(content, list) and _is_summary(content[0])):
                    _end_with_user(messages)
                messages.append({"role": "assistant", "content": content})
                if item.answers:
                    messages.append({"role": "user", "content": [_result(answer) for answer in item.answers]})
                last = item.pieces[-1][1]
                paused = _KEY in last.extra and _can_resume(last, content)
        elif item.role == "user":
            if content := plain_text(item.content) or history.parts_of(item.content, _part):
                messages.append({"role": "user", "content": content})
        elif not messages:
            system += history.parts_of(item.content, _text_part)
        elif parts := history.parts_of(item.content, _part):
            # Only some models take a system message here, and only in some positions.
            label = {"type": "text", "text": f"[A {item.role} message:]"}
            messages.append({"role": "user", "content": [label, *parts]})
    if not paused:
        _end_with_user(messages)
    if not system:
        return {"messages": messages}
    return {
        "system": system[0]["text"] if len(system) == 1 and len(system[0]) == 2 else system,
        "messages": messages,
    }


def _end_with_user(messages: list[Json]) -> None:
    """The same words end a request and come before the reply to it, so that the next request extends it."""
    if not messages:
        messages.append({"role": "user", "content": history.OPENING})
    elif messages[-1]["role"] != "user":
        messages.append({"role": "user", "content": _CONTINUE})


def _can_resume(reply: Message, content: str | list[Json]) -> bool:
    """The server resumes a turn that it paused if that is the last message, which cannot end in a space."""
    text: str = content if isinstance(content, str) else content[-1].get("text", "")
    return field(reply.extra, _KEY, "stop_reason") == "pause_turn" and not text[-1:].isspace()


def _is_summary(part: Json) -> bool:
    """Whether this is the block of an on-demand compaction, which may only open a history."""
    return part.get("type") == "compaction" and bool(part.get("signature"))


def _reply_content(reply: Reply, prefixes: Callable[[], Prefixes], *, is_first: bool) -> str | list[Json]:
    if len(reply.pieces) == 1 and (text := plain_text(reply.pieces[0][1].content)):
        return text
    parts: list[Json] = []
    answers = iter(reply.answers)
    overtaken = None
    for seq, piece in reply.pieces:
        for block in piece.content:
            if type(block) is ToolCall:
                parts.append(_tool_use(next(answers)))
            elif type(block) is Reasoning:
                if (thinking := _signed(block)) and prefixes().is_intact(seq):
                    if overtaken is None:
                        overtaken = prefixes().was_overtaken(reply.pieces[0][0])
                    if not overtaken:
                        parts.append(thinking)
            elif type(block) is Opaque:
                if (part := _part(block)) and (not _is_summary(part) or (is_first and not parts)):
                    parts.append(part)
            else:
                parts += history.parts_of([block], _text_part)
    while parts and parts[-1].get("type") in _THINKING:
        parts.pop()
    return parts


def _signed(block: Reasoning) -> Json | None:
    fields = own_fields(block, _KEY) or {}
    if fields.get("type") == "redacted_thinking":
        return fields if fields.get("data") else None
    return {"type": "thinking", "thinking": block.text, **fields} if fields.get("signature") else None


def _tool_use(answer: Answer) -> Json:
    call = answer.call
    if (arguments := history.arguments_object(call.arguments)) is None:
        arguments = history.wrapped(call.arguments)
    part = {"type": "tool_use", "id": answer.id, "name": history.tool_name(call), "input": arguments}
    return present(own_fields(call, _KEY)) | part if call.extra else part


def _result(answer: Answer) -> Json:
    result = answer.result
    content = plain_text(result.content) or history.parts_of(result.content, _part) or history.NO_OUTPUT
    part: Json = {"type": "tool_result", "tool_use_id": answer.id, "content": content}
    if result.is_error:
        part["is_error"] = True
    # A log has one result for a call, so no status may keep the call open.
    return present(own_fields(result, _KEY), "status") | part if result.extra else part


def _text_part(block: Block) -> Json | None:
    if type(block) is not Text:
        return None
    return {"type": "text", "text": block.text, **present(own_fields(block, _KEY))}


def _part(block: Block) -> Json | None:
    fields = own_fields(block, _KEY)
    if type(block) is Opaque and fields is not None:
        return dict(history.mutable(block.data))
    if type(block) is not Media or block.offloaded:
        return _text_part(block)
    is_image = block.media_type in history.IMAGE_TYPES
    if not is_image and block.media_type != history.PDF:
        return None
    if block.data and block.media_type != "image/*":
        source = {"type": "base64", "media_type": block.media_type, "data": block.data}
    elif block.url and block.url.startswith(("https://", "http://")):
        source = {"type": "url", "url": block.url}
    elif block.ref and fields is not None:
        source = {"type": "file", "file_id": block.ref}
    else:
        return None
    return {"type": "image" if is_image else "document", "source": source, **present(fields)}


def parse(items: Iterable[object]) -> list[Message]:
    """The API's messages, given as dicts or SDK objects. Each tool result becomes a message of its own."""
    return [message for messages in reading.read_each(items, _messages, _KEY) for message in messages]


def parse_reply(response: object) -> Message:
    """The assistant message that `messages.create` or a stream's `get_final_message` returned."""
    if field(response, "role") != "assistant":
        raise FormatError(f"{_KEY}: expected a message with the role 'assistant'")
    return parse([reading.storable(response)])[0]


def _messages(fields: Json) -> list[Message]:
    role: Any = take(fields, "role", str)
    if role not in ("system", "user", "assistant"):
        raise Invalid(f"the role {role!r:.40} is not supported").within("role")
    content = reading.take_content(fields, "content", _block)
    extra = {**kept(_KEY, fields), **reading.reply_mark(fields)}
    results = [block for block in content if type(block) is ToolResult and role == "user"]
    rest = [block for block in content if type(block) is not ToolResult or role != "user"]
    messages = [Message("tool", [result]) for result in results]
    if rest or not results:
        messages.append(Message(role, rest))
    for message in messages:
        if problem := placement_problem(message):
            raise Invalid(problem).within("content")
    return [attrs.evolve(message, extra=extra) for message in messages]


def _block(part: Json) -> Block:
    kind = take(part, "type", str)
    if kind == "text":
        return Text(take(part, "text", str), extra=kept(_KEY, part))
    if kind == "thinking":
        return Reasoning(take(part, "thinking", str), extra=kept(_KEY, part))
    if kind == "redacted_thinking":
        return Reasoning("", extra={_KEY: {"type": kind, **part}})
    if kind == "tool_use":
        arguments = orjson.dumps(take(part, "input", dict)).decode()
        return ToolCall(take(part, "id", str), take(part, "name", str), arguments, extra=kept(_KEY, part))
    if kind == "tool_result":
        call_id, content = take(part, "tool_use_id", str), reading.take_content(part, "content", _block)
        failed = part.pop("is_error", None) is True or part.get("status") == "failed"
        return ToolResult(call_id, content, failed, extra=kept(_KEY, part))
    if kind in ("image", "document"):
        unknown = "image/*" if kind == "image" else history.PDF
        extra = {_KEY: {name: value for name, value in part.items() if name != "source"}}
        match part.get("source"):
            case {"type": "base64", "media_type": str(media_type), "data": str(data), **more} if not more:
                return Media(media_type, data=data, extra=extra)
            case {"type": "url", "url": str(url), **more} if not more:
                return Media(unknown, url=url, extra=extra)
            case {"type": "file", "file_id": str(ref), **more} if not more:
                return Media(unknown, ref=ref, extra=extra)
    return Opaque(kind, {"type": kind, **part}, extra={_KEY: {}})


def usage(response: object) -> Usage | None:
    """What a message cost. None if the server did not say."""
    tokens = field(response, "usage")
    if tokens is None:
        return None
    return Usage(
        count(tokens, "input_tokens"),
        count(tokens, "output_tokens"),
        count(tokens, "cache_read_input_tokens"),
        count(tokens, "cache_creation_input_tokens"),
        count(tokens, "output_tokens_details", "thinking_tokens"),
    )


def chunks(event: object) -> list[Chunk]:
    """What a raw event, or one of the SDK's `stream` helper, adds to the reply."""
    kind = field(event, "type")
    if kind == "content_block_start":
        block = field(event, "content_block")
        if str(field(block, "type")).endswith("tool_use"):
            return reading.chunk_of("tool_call", "", field(block, "id"), field(block, "name"))
    elif kind == "content_block_delta":
        delta = field(event, "delta")
        return [
            *reading.chunk_of("reasoning", field(delta, "thinking")),
            *reading.chunk_of("text", field(delta, "text")),
            *reading.chunk_of("tool_call", field(delta, "partial_json")),
        ]
    return []
