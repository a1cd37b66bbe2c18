"""A LangChain message as one of ours. The way back is its own record, so this may leave things out."""

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, SystemMessage, ToolMessage

import tether_actors as ta
from tether_actors.formats._mirroring import Said, as_text
from tether_actors.log.values.json_values import is_count

_MEDIA = {"image": "image/*", "audio": "audio/*", "video": "video/*", "file": "application/octet-stream"}


def _block(part: Mapping[str, Any], provider: object) -> ta.Block:
    match part:
        case {"type": "text" | "text-plain", "text": str(text)}:
            return ta.Text(text)
        case {"type": "reasoning", "reasoning": str(text), "extras": {"signature": str(seal)}} if (
            provider == "anthropic"
        ):
            return ta.Reasoning(text, extra={"anthropic": {"signature": seal}})
        case {"type": "reasoning"}:
            return ta.Reasoning(as_text(part.get("reasoning", "")))
        case {"type": str(kind), "base64": str(data)} if kind in _MEDIA:
            return ta.Media(as_text(part.get("mime_type") or _MEDIA[kind]), data=data)
        case {"type": str(kind), "url": str(url)} if kind in _MEDIA:
            return ta.Media(as_text(part.get("mime_type") or _MEDIA[kind]), url=url)
    return ta.Opaque(as_text(part.get("type")), part)


def _blocks(message: BaseMessage) -> Iterator[ta.Block]:
    if type(message.content) is str:
        yield from [ta.Text(ta.sanitize(message.content))] if message.content else ()
        return
    try:
        parts: Any = message.content_blocks
    except Exception:  # Its translators trust the content, and a checkpoint must be saved whatever it holds.
        parts = [{"type": "text", "text": as_text(message.content)}]
    for part in ta.sanitize(parts):
        if part.get("type") not in ("tool_call", "tool_call_chunk", "invalid_tool_call"):
            yield _block(part, message.response_metadata.get("model_provider"))


def _usage(tokens: Any) -> ta.Usage:
    def count(*path: str) -> int:
        value = (tokens.get(path[0]) or {}).get(path[1]) if path[1:] else tokens.get(path[0])
        return value if type(value) is int and is_count(value) else 0

    read, written = count("input_token_details", "cache_read"), count("input_token_details", "cache_creation")
    asked = max(0, count("input_tokens") - read - written)
    return ta.Usage(asked, count("output_tokens"), read, written, count("output_token_details", "reasoning"))


def said_in(message: BaseMessage, *, is_counted: bool) -> Said:
    """`is_counted` says that an earlier version of the message has brought its usage."""
    blocks = list(_blocks(message))
    if isinstance(message, AIMessage):
        for call in (*message.tool_calls, *message.invalid_tool_calls):
            blocks.append(
                ta.ToolCall(as_text(call["id"] or ""), as_text(call["name"] or ""), as_text(call["args"]))
            )
        model = message.response_metadata.get("model_name") or message.response_metadata.get("model")
        usage = None if is_counted or not message.usage_metadata else _usage(message.usage_metadata)
        return Said(ta.Message.assistant(*blocks), as_text(model) if model else None, usage)
    if isinstance(message, ToolMessage):
        return Said(
            ta.Message.tool(as_text(message.tool_call_id), *blocks, is_error=message.status == "error")
        )
    role: Any = message.role if isinstance(message, ChatMessage) else "user"
    if isinstance(message, SystemMessage):
        role = "system"
    return Said(ta.Message(role if role in ("system", "developer", "assistant") else "user", blocks))
