"""Another program's records, which a log keeps as JSON text."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from tether_actors.errors import FormatError
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import ERASED, Event, data_of
from tether_actors.log.values.messages import Message
from tether_actors.log.values.vocabulary import Source

# In a record, it and the next character stand for a piece of a message. JSON text never has it.
HOLE = "\x01"

_STRING_OR_MARKER = re.compile(rf'"(?:[^"\\]|\\.)*"|([\w.+-]*{ERASED}[\w.+-]*)')


class JsonText(str):
    """A value as a file has it, which `from_text` reads."""


def to_text(value: object) -> str:
    """JSON that reads back equal. A leading space marks what only Python's own reader takes, such as NaN."""
    if type(value) is JsonText:
        return str(value)
    try:
        text = orjson.dumps(value)
        if orjson.loads(text) == value:
            return text.decode()
    except orjson.JSONEncodeError:
        pass
    try:
        return " " + json.dumps(value, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise FormatError(f"this is not JSON: {error}") from error


def from_text(text: str) -> Any:
    try:
        return json.loads(text) if text.startswith(" ") else orjson.loads(text)
    except ValueError:
        pass
    # An erased number leaves its marker outside any string.
    quoted = _STRING_OR_MARKER.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)
    try:
        return json.loads(quoted)
    except ValueError as error:
        raise FormatError(
            f"a stored record is no longer JSON; was its punctuation erased? {error}"
        ) from error


def message_in(event: Event) -> Message:
    if event.is_a(vocabulary.ASSISTANT_MESSAGE):
        return event.read(vocabulary.ASSISTANT_MESSAGE).message
    if event.is_a(vocabulary.TOOL_RESULT):
        return event.read(vocabulary.TOOL_RESULT).message
    message: Message = event.read(next(type for type in vocabulary.ALL if event.is_a(type)))
    return message


def sources_in(events: Iterable[Event]) -> Iterator[tuple[int, Source]]:
    """They were checked when they joined their log, and most of a long one is read this way."""
    name = vocabulary.SOURCE.name
    for event in events:
        if event.type_name == name:
            data = data_of(event)
            yield event.seq, Source(data["format"], data["text"], tuple(data.get("seqs", ())))
