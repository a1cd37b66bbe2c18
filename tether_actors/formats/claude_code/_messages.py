"""What a line of Claude Code says, as our messages."""

import contextlib
import functools
import re
from collections.abc import Sequence
from typing import Any

import attrs
import orjson

from tether_actors.errors import FormatError
from tether_actors.formats import anthropic
from tether_actors.formats._transcripts.rows import text_at
from tether_actors.log.values.messages import Message, Usage
from tether_actors.log.values.sanitize import sanitize

_NO_PROMPT = re.compile(
    r"\s*(<(command-|local-command-|bash-|task-notification|system-reminder)|\[Request interrupted)"
)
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
    with contextlib.suppress(FormatError):
        return anthropic.parse([{"role": role, "content": (content := sanitize(content))}])
    if role == "assistant":
        return [anthropic.parse_reply({"role": role, "content": content})]
    return [Message.user(orjson.dumps(content).decode())]


def is_prompt(line: dict[str, Any], messages: Sequence[Message]) -> bool:
    """Whether a person wrote it to the model."""
    is_ours = line.get("isMeta") or line.get("isCompactSummary") or line["type"] != "user"
    return not is_ours and messages[0].role == "user" and not _NO_PROMPT.match(messages[0].text)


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
