"""The check that what a file's record says has reached the messages that were made of it.

It knows no one format: a reader that is given a look-alike of its own would agree with itself.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tether_actors.formats._providers.writing import UNREADABLE
from tether_actors.log.values.json_values import Invalid, is_count
from tether_actors.log.values.messages import (
    Block,
    Message,
    Opaque,
    Reasoning,
    Text,
    ToolCall,
    innermost_blocks,
)
from tether_actors.log.values.sanitize import sanitize

# The fields under which programs keep what was said.
_SPEECH_FIELDS = "message", "messages", "content", "parts", "text"
_CALL_FIELDS = "tool_calls", "toolCalls", "function_call"
# Each role that a file may name, and ours that can stand for it.
_ROLES = {
    "system": {"system"},
    "developer": {"developer"},
    "user": {"user", "tool"},
    "assistant": {"assistant"},
    "model": {"assistant"},
    "tool": {"user", "tool"},
    "function": {"user", "tool"},
}


def check_complete(record: Mapping[str, Any], messages: Sequence[Message], path: str = "$") -> None:
    """Raise `Invalid` if the messages lack a text or the calls of the record, or have another role."""
    blocks = list(innermost_blocks(messages))
    _check_texts(record, blocks, path)
    if type(record.get("message")) is dict:
        record, path = record["message"], f"{path}.message"
    for name in _CALL_FIELDS:
        if record.get(name) and not any(type(block) is ToolCall for block in blocks):
            raise _not_understood(f"{path}.{name}", "these calls")
    if declares_tools(record):
        return
    if not any(message.content for message in messages) and not _says_nothing(record):
        raise _not_understood(path, f"a message with the fields {', '.join(record):.120}")
    role = record.get("role")
    if role is not None and not {message.role for message in messages} <= _ROLES.get(str(role), set()):
        raise _not_understood(f"{path}.role", f"the role {role!r:.40}")


def declares_tools(record: Mapping[str, Any]) -> bool:
    """Such a record may have a role, but nobody speaks in it."""
    return "tools" in record and record.keys() <= {"type", "id", "role", "tools"}


def check_counts(usage: object, path: str) -> None:
    """Raise `Invalid` for a count of tokens that would be taken for none."""
    for name, count in usage.items() if type(usage) is dict else ():
        if name.endswith("_tokens") and count is not None and not is_count(count):
            raise Invalid(f"{path}.{name}: expected a whole number of tokens, got {count!r:.40}")


def _not_understood(path: str, what: str) -> Invalid:
    return Invalid(f"{path}: {what} cannot be read here, and would be lost")


def _check_texts(record: Mapping[str, Any], blocks: Sequence[Block], path: str) -> None:
    kept = {block.text for block in blocks if isinstance(block, Text | Reasoning)}
    for block in blocks:
        if type(block) is Opaque and block.kind != UNREADABLE:
            kept.update(text for _, text in _texts(block.data, path))
    for where, text in _texts(record, path):
        if text in kept or sanitize(text) in kept:
            continue
        # The parts of one thought are joined.
        if not any(type(block) is Reasoning and sanitize(text) in block.text for block in blocks):
            raise _not_understood(where, f"the text {text[:40]!r}")


def _texts(value: object, path: str) -> Iterator[tuple[str, str]]:
    """Each with its path."""
    waiting = [(path, value)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, str) and value and not value.isspace():
            yield path, value
        elif isinstance(value, dict):
            waiting += [(f"{path}.{name}", value[name]) for name in _SPEECH_FIELDS if name in value]
        elif isinstance(value, list | tuple):
            waiting += reversed([(f"{path}[{index}]", item) for index, item in enumerate(value)])


def _says_nothing(record: Mapping[str, Any]) -> bool:
    contents = [record[name] for name in ("content", "parts") if name in record]
    return not any(contents) if contents else record.keys() <= {"role", "type"}
