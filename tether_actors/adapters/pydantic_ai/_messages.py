"""A message of Pydantic AI's, as JSON, in our messages. The way back is its own record."""

from collections.abc import Iterator
from typing import Any

import tether_actors as ta
from tether_actors.formats._mirroring import Said, as_text

_FROM_URL_SAFE = str.maketrans("-_", "+/")


def _file(item: Any) -> ta.Media | None:
    match item:
        case {"kind": "binary", "data": str(data), "media_type": str(media_type)}:
            return ta.Media(media_type, data=data.translate(_FROM_URL_SAFE))
        case {"kind": "image-url" | "audio-url" | "video-url" | "document-url", "url": str(url)}:
            return ta.Media(as_text(item.get("media_type") or "application/octet-stream"), url=url)
    return None


def _prompt(content: Any) -> Iterator[ta.Block | str]:
    for item in content if type(content) is list else [content]:
        match item:
            case str(text) | {"kind": "text-content", "content": str(text)}:
                yield text
            case {"kind": "cache-point"}:
                pass
            case _:
                yield _file(item) or as_text(item)


def _output(content: Any) -> list[ta.Block | str]:
    items = content if type(content) is list else [content]
    return [_file(item) or as_text(item) for item in items] if any(map(_file, items)) else [as_text(content)]


def _asked(part: dict[str, Any]) -> ta.Message:
    match part:
        case {"part_kind": "system-prompt", "content": content}:
            return ta.Message.system(*_prompt(content))
        case {"part_kind": "user-prompt", "content": content}:
            return ta.Message.user(*_prompt(content))
        case {"tool_name": str(), "tool_call_id": str(id), "content": content}:
            failed = part["part_kind"] == "retry-prompt" or part.get("outcome", "success") != "success"
            return ta.Message.tool(id, *_output(content), is_error=failed)
        case {"part_kind": str(kind), "content": content} if kind.startswith("retry"):
            return ta.Message.user(*_output(content))
    return ta.Message.user(ta.Opaque(part["part_kind"], part))


def _answered(part: dict[str, Any]) -> ta.Block:
    match part:
        case {"part_kind": "text", "content": str(text)}:
            return ta.Text(text)
        case {
            "part_kind": "thinking",
            "content": str(text),
            "provider_name": "anthropic",
            "signature": str(seal),
        } if text:
            return ta.Reasoning(text, extra={"anthropic": {"signature": seal}})
        case {"part_kind": "thinking", "content": str(text)}:
            return ta.Reasoning(text)
        case {"part_kind": "tool-call", "tool_call_id": str(id), "tool_name": str(name)}:
            return ta.ToolCall(id, name, part["args"])
        case {"part_kind": "file", "content": content} if media := _file(content):
            return media
    return ta.Opaque(part["part_kind"], part)


def _usage(tokens: dict[str, Any]) -> ta.Usage:
    names = (
        "input_tokens",
        "output_tokens",
        "cache_read_tokens",
        "cache_write_tokens",
        "output_reasoning_tokens",
    )
    asked, answered, read, written, reasoning = (max(0, tokens.get(name) or 0) for name in names)
    return ta.Usage(max(0, asked - read - written), answered, read, written, reasoning)


def said_in(message: dict[str, Any], *, is_counted: bool) -> list[Said]:
    """`is_counted` says that another conversation has the message's usage."""
    parts = ta.sanitize(message["parts"])
    for part, given in zip(parts, message["parts"], strict=True):
        if part["part_kind"] == "tool-call":
            part["args"] = as_text(given.get("args") or {})
    if message["kind"] != "response":
        return [Said(_asked(part)) for part in parts]
    usage = None if is_counted else _usage(message["usage"])
    return [Said(ta.Message.assistant(*map(_answered, parts)), message.get("model_name"), usage)]
