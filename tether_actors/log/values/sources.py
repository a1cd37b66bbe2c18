"""Another program's records, kept exactly, without a second copy of what our messages hold.

A record is its JSON text. Where that has a long piece of one of its messages, it has a hole instead:
U+0001, which JSON text never has, and one character that numbers the piece. The numbering is part of
the stored format.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson

from tether_actors.errors import FormatError
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import ERASED, Event, data_of
from tether_actors.log.values.messages import (
    Block,
    Media,
    Message,
    Opaque,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from tether_actors.log.values.vocabulary import Source

_HOLE = "\x01"
_FIRST = 0xF0000
_MOST_BLOCKS = 30_000
_SHORTEST = 24
_URL_SAFE = str.maketrans("+/", "-_")
_STRING_OR_MARKER = re.compile(rf'"(?:[^"\\]|\\.)*"|([\w.+-]*{ERASED}[\w.+-]*)')


class JsonText(str):
    """A value as a file has it, which `from_text` reads."""


def to_text(value: object) -> str:
    """JSON that reads back equal. A leading space marks what only Python's own reader takes, such as NaN."""
    if type(value) is JsonText:
        return str(value)
    try:
        if orjson.loads(text := orjson.dumps(value)) == value:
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
    try:  # An erased number leaves its marker outside any string.
        return json.loads(
            _STRING_OR_MARKER.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)
        )
    except ValueError as error:
        raise FormatError(
            f"a stored record is no longer JSON; was its punctuation erased? {error}"
        ) from error


def _blocks(messages: Iterable[Message]) -> Iterator[Block]:
    for message in messages:
        for block in message.content:
            if type(block) is ToolResult:
                yield from block.content
            else:
                yield block


def _escaped(text: str) -> str:
    return orjson.dumps(text)[1:-1].decode()


def _seal(block: Reasoning) -> str:
    for fields in block.extra.values():
        match fields:
            case {"signature": str(seal)} | {"item": {"encrypted_content": str(seal)}}:
                return seal
    return ""


def _piece(block: Block, second: int) -> str:
    """A block has two pieces: its text within a JSON string, and another spelling or part of it."""
    if type(block) is Text or type(block) is ToolCall:
        text = block.text if type(block) is Text else block.arguments  # type: ignore[union-attr]
        return text if second else _escaped(text)
    if type(block) is Reasoning:
        return _escaped(_seal(block) if second else block.text)
    if type(block) is Media:
        return _escaped((block.data or "").translate(_URL_SAFE) if second else block.data or "")
    return orjson.dumps(block.data).decode() if type(block) is Opaque and not second else ""


def _is_there(piece: str, text: str) -> bool:
    """Never as part of another hole."""
    return len(piece) >= _SHORTEST and ord(piece[0]) < _FIRST and piece in text and _HOLE not in piece


def source_of(format: str, value: object, seqs: Sequence[int], messages: Iterable[Message]) -> Source:
    text = to_text(value)
    for number, block in zip(range(0, 2 * _MOST_BLOCKS, 2), _blocks(messages), strict=False):
        for second in (0, 1):
            if len(text) >= _SHORTEST and _is_there(piece := _piece(block, second), text):
                text = text.replace(piece, _HOLE + chr(_FIRST + number + second))
    return Source(format, text, tuple(seqs))


def message_in(event: Event) -> Message:
    if event.is_a(vocabulary.ASSISTANT_MESSAGE):
        return event.read(vocabulary.ASSISTANT_MESSAGE).message
    if event.is_a(vocabulary.TOOL_RESULT):
        return event.read(vocabulary.TOOL_RESULT).message
    message: Message = event.read(next(type for type in vocabulary.ALL if event.is_a(type)))
    return message


def text_of(source: Source, events: Sequence[Event]) -> str:
    """The record's JSON, with its holes filled."""
    if _HOLE not in source.text:
        return source.text
    blocks = list(_blocks([message_in(events[seq]) for seq in source.seqs]))
    first, *rest = source.text.split(_HOLE)
    places = [divmod(ord(part[0]) - _FIRST, 2) for part in rest]
    return first + "".join(
        [_piece(blocks[at], second) + part[1:] for (at, second), part in zip(places, rest, strict=True)]
    )


def value_of(source: Source, events: Sequence[Event]) -> Any:
    return from_text(text_of(source, events))


def sources_in(events: Iterable[Event]) -> Iterator[tuple[int, Source]]:
    """They were checked when they joined their log, and most of a long one is read this way."""
    name = vocabulary.SOURCE.name
    for event in events:
        if event.type_name == name:
            data = data_of(event)
            yield event.seq, Source(data["format"], data["text"], tuple(data.get("seqs", ())))
