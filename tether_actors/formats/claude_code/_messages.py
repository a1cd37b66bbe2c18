"""What a line of Claude Code says, as our messages."""

import contextlib
import functools
import re
from typing import Any

import attrs
import orjson

from tether_actors.errors import FormatError
from tether_actors.formats import anthropic
from tether_actors.formats._transcripts.rows import text_at
from tether_actors.log.values.messages import Media, Message, Usage
from tether_actors.log.values.sanitize import sanitize
from tether_actors.log.values.sources import to_text

_NO_PROMPT = re.compile(
    r"\s*(<(command-|local-command-|bash-|task-notification|system-reminder|ide_|session-start-hook>|tick>|goal>)"
    r"|\[Request interrupted)"
)
# What the program puts before a person's words, in the same message.
_LEADING_CONTEXT = re.compile(r"(?:\s*<(ide_\w+|system-reminder)>.*?</\1>)*", re.DOTALL)
_TITLES = {"summary": "summary", "ai-title": "aiTitle", "custom-title": "customTitle"}


def content_of(line: dict[str, Any]) -> Any:
    """None unless a model saw the line."""
    match line:
        case {"isApiErrorMessage": True}:
            pass
        case {"type": "user" | "assistant", "message": {"content": str() | list() as content}}:
            return content
        case {
            "type": "attachment",
            "attachment": {"type": "queued_command", "prompt": str() | list() as content},
        }:
            return content
    return None


def blocks_of(line: dict[str, Any]) -> list[Any]:
    content = content_of(line)
    return [{"type": "text", "text": content}] if type(content) is str else content or []


def ids_in(line: dict[str, Any], kind: str, field: str) -> list[str]:
    return [id for block in blocks_of(line) if (id := text_at(block, field)) and block.get("type") == kind]


def messages_of(role: str, content: Any) -> list[Message]:
    with contextlib.suppress(FormatError):
        return anthropic.parse([{"role": role, "content": content}])
    content = sanitize(content)
    for block in content if type(content) is list else ():
        if text_at(block, "type") == "tool_result":
            block.setdefault("tool_use_id", "with no id")
    with contextlib.suppress(FormatError):
        return anthropic.parse([{"role": role, "content": content}])
    if role == "assistant":
        return [anthropic.parse_reply({"role": role, "content": content})]
    return [Message.user(orjson.dumps(content).decode())]


def prompt_of(line: dict[str, Any], message: Message) -> str | None:
    """What a person wrote to the model. None if the program wrote all of the message."""
    if line.get("isMeta") or line.get("isCompactSummary") or line["type"] != "user" or message.role != "user":
        return None
    words = _LEADING_CONTEXT.sub("", message.text, count=1)
    has_media = any(type(block) is Media for block in message.content)
    is_only_context = words != message.text and not words.strip() and not has_media
    return None if is_only_context or _NO_PROMPT.match(words) else words


def fingerprint(line: dict[str, Any]) -> tuple[str, int] | None:
    """The same for a line that is written again. A uuid alone can come back with other content."""
    uuid = text_at(line, "uuid")
    return None if uuid is None else (uuid, hash(to_text(content_of(line))))


def usage_of(line: dict[str, Any]) -> Usage | None:
    try:
        return _usage_in(orjson.dumps(line["message"].get("usage")))
    except (FormatError, orjson.JSONEncodeError):
        return None


@functools.lru_cache(maxsize=8)  # A reply's lines repeat it.
def _usage_in(text: bytes) -> Usage | None:
    return anthropic.usage({"usage": orjson.loads(text)})


def gain(before: Usage, after: Usage) -> Usage:
    return Usage(*[max(0, b - a) for a, b in zip(attrs.astuple(before), attrs.astuple(after), strict=True)])


def title_of(line: dict[str, Any]) -> tuple[int, str] | None:
    """With its rank: a title that a person gave holds against later ones that the program made up."""
    kind = line.get("type")
    if type(kind) is str and kind in _TITLES and (title := text_at(line, _TITLES[kind])):
        return list(_TITLES).index(kind), title
    return None
