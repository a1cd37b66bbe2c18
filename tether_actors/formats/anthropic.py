"""Anthropic's Messages API."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any, NotRequired, TypedDict

import attrs

from tether_actors.errors import FormatError
from tether_actors.formats._providers import history, reading, writing
from tether_actors.formats._providers.anthropic_request import KEY, Writer, stays_open
from tether_actors.formats._providers.history import Late, Reply
from tether_actors.formats._providers.reading import count, field, kept, take
from tether_actors.formats._providers.writing import Json
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.fold.tokens import CONTEXT_TOKENS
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

_IDS = history.Ids(re.compile(r"[a-zA-Z0-9_-]{1,64}"))
_STOPS: dict[str, reading.Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refused",
    "schema_enforcement_failed": "failed",
    "server_timeout": "failed",
    "pause_turn": "paused",
    "compaction": "paused",
}


class Request(TypedDict):
    system: NotRequired[str | list[Any]]
    messages: list[Any]


def render(snapshot: Snapshot, *, resolve_media: history.ResolveMedia | None = None) -> Request:
    """The keyword arguments that give `messages.create` the history."""
    writer = Writer(snapshot)
    for item in history.arrange(snapshot, _IDS, resolve_media, stays_open):
        if isinstance(item, Reply):
            writer.add_reply(item)
        elif isinstance(item, Late):
            writer.add_late(item)
        else:
            writer.add_prompt(item)
    writer.finish()
    system = writer.system
    if not system:
        return {"messages": writer.messages}
    is_plain_text = len(system) == 1 and system[0].keys() == {"type", "text"}
    return {"system": system[0]["text"] if is_plain_text else system, "messages": writer.messages}


def parse(items: Iterable[object]) -> list[Message]:
    """The API's messages, given as dicts or SDK objects. Each tool result becomes a message of its own."""
    return [message for messages in reading.read_each(items, _messages, KEY) for message in messages]


def parse_reply(response: object) -> Message:
    """The assistant message that `messages.create` or a stream's `get_final_message` returned.

    None stands for a stream that ended before its first event.
    """
    if response is None:
        return reading.finished(Message.assistant(), "failed")
    if field(response, "role") != "assistant":
        raise FormatError(f"{KEY}: expected a message with the role 'assistant'")
    fields = reading.storable(response)
    del fields["role"]
    content = fields.pop("content", None)
    parts = [{"type": "text", "text": content}] if type(content) is str else reading.listed(content)
    blocks = list(map(reading.forgiving(_block), parts))
    marks = {**kept(KEY, fields), **reading.reply_mark(fields)}
    fallbacks = [at for at, block in enumerate(blocks) if type(block) is Opaque and block.kind == "fallback"]
    for index in range(max(fallbacks, default=0)):
        if type(blocks[index]) is ToolCall:  # Its model declined. The extra keeps it from leaving a note.
            blocks[index] = attrs.evolve(reading.withheld(blocks[index]), extra={KEY: {}})
    if field(fields, "usage", "iterations"):
        with contextlib.suppress(FormatError):
            marks[CONTEXT_TOKENS] = _usage(fields["usage"]).total_tokens
    return reading.finished(Message.assistant(*blocks), _stop(fields), **marks)


def _stop(fields: Json) -> reading.Stop | None:
    if not fields:  # A role and content alone are a message from a history, which never has a stop reason.
        return None
    reason = fields.get("stop_reason")
    return _STOPS.get(str(reason)) if reason else "failed"


def _messages(fields: Json) -> list[Message]:
    role: Any = take(fields, "role", str)
    if role not in ("system", "user", "assistant"):
        raise Invalid(f"the role {role!r:.40} is not supported").within("role")
    content = reading.take_content(fields, "content", _block)
    extra = {**kept(KEY, fields), **reading.reply_mark(fields)}
    if role == "system" and not content and fields.get("output_config"):
        content = [""]  # A log shows no system message that has no content.
    messages = reading.with_results_apart(role, content, "content")
    return [attrs.evolve(message, extra=extra) for message in messages]


def _block(part: Json) -> Block:
    kind = take(part, "type", str)
    if kind == "text":
        return Text(take(part, "text", str), extra=kept(KEY, part))
    if kind == "thinking":
        return Reasoning(take(part, "thinking", str), extra=kept(KEY, part))
    if kind == "redacted_thinking":
        return Reasoning("", extra={KEY: {"type": kind, **part}})
    if kind == "tool_use":
        arguments = _take_arguments(part)
        return ToolCall(take(part, "id", str), take(part, "name", str), arguments, extra=kept(KEY, part))
    if kind == "tool_result":
        call_id, content = take(part, "tool_use_id", str), reading.take_content(part, "content", _block)
        failed = part.pop("is_error", None) is True or part.get("status") == "failed"
        return ToolResult(call_id, content, failed, extra=kept(KEY, part))
    if kind in ("image", "document"):
        unknown = "image/*" if kind == "image" else writing.PDF
        extra = {KEY: {name: value for name, value in part.items() if name != "source"}}
        match part.get("source"):
            case {"type": "base64", "media_type": str(media_type), "data": str(data), **more} if not more:
                return Media(media_type, data=data, extra=extra)
            case {"type": "url", "url": str(url), **more} if not more:
                return Media(unknown, url=url, extra=extra)
            case {"type": "file", "file_id": str(ref), **more} if not more:
                return Media(unknown, ref=ref, extra=extra)
    return Opaque(kind, {"type": kind, **part}, extra={KEY: {}})


def _take_arguments(part: Json) -> str:
    """`reading` has made text of them already if they hold an integer outside 64 bits."""
    if type(part.get("input")) is str and writing.arguments_object(part["input"]) is not None:
        return take(part, "input", str)
    return reading.as_text(take(part, "input", dict))


def usage(response: object) -> Usage | None:
    """What a message cost, over all the server's passes. None if the server did not say."""
    tokens = field(response, "usage")
    if tokens is None:
        return None
    passes = field(tokens, "iterations")
    if not isinstance(passes, list) or not passes:
        return _usage(tokens)
    total = sum(map(_usage, passes), Usage())
    return attrs.evolve(total, reasoning_tokens=total.reasoning_tokens or _usage(tokens).reasoning_tokens)


def _usage(tokens: object) -> Usage:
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
