"""Keeping another program's record exactly, without a second copy of what our messages hold.

A record is its JSON text. Where that has a long piece of one of its messages, it has a hole instead:
U+0001, which JSON text never has, and one character that numbers the piece. The numbering is part of
the stored format.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import orjson

from tether_actors.log.values.event import Event
from tether_actors.log.values.json_values import LONG_NUMBER
from tether_actors.log.values.messages import (
    Block,
    Media,
    Message,
    Opaque,
    Reasoning,
    Text,
    ToolCall,
    innermost_blocks,
)
from tether_actors.log.values.sources import HOLE, from_text, message_in, to_text
from tether_actors.log.values.vocabulary import Source

_FIRST_NUMBER = 0xF0000
_MOST_BLOCKS = 30_000
_SHORTEST_PIECE = 24
_URL_SAFE = str.maketrans("+/", "-_")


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
    if type(block) is Text:
        return block.text if second else _escaped(block.text)
    if type(block) is ToolCall:
        return block.arguments if second else _escaped(block.arguments)
    if type(block) is Reasoning:
        return _escaped(_seal(block) if second else block.text)
    if type(block) is Media:
        data = block.data or ""
        return _escaped(data.translate(_URL_SAFE) if second else data)
    if type(block) is Opaque and not second:
        return orjson.dumps(block.data).decode()
    return ""


def _can_cut(piece: str, text: str) -> bool:
    """Whether the text has the piece, and not as part of another hole."""
    return (
        len(piece) >= _SHORTEST_PIECE
        and ord(piece[0]) < _FIRST_NUMBER
        and piece in text
        and HOLE not in piece
    )


def read_exactly(text: str) -> Any:
    """For JSON that another program wrote. `from_text` would round an integer of over 64 bits in it."""
    return from_text(" " + text if LONG_NUMBER.search(text) else text)


def source_of(format: str, value: object, seqs: Sequence[int], messages: Iterable[Message]) -> Source:
    text = to_text(value)
    for index, block in enumerate(itertools.islice(innermost_blocks(messages), _MOST_BLOCKS)):
        for second in (0, 1):
            if len(text) < _SHORTEST_PIECE:
                break
            piece = _piece(block, second)
            if _can_cut(piece, text):
                text = text.replace(piece, HOLE + chr(_FIRST_NUMBER + 2 * index + second))
    return Source(format, text, tuple(seqs))


def text_of(source: Source, events: Sequence[Event]) -> str:
    """The record's JSON, with its holes filled."""
    if HOLE not in source.text:
        return source.text
    return filled(source.text, [message_in(events[seq]) for seq in source.seqs])


def filled(text: str, messages: Iterable[Message]) -> str:
    blocks = list(innermost_blocks(messages))
    start, *after_holes = text.split(HOLE)
    parts = [start]
    for part in after_holes:
        index, second = divmod(ord(part[0]) - _FIRST_NUMBER, 2)
        parts += _piece(blocks[index], second), part[1:]
    return "".join(parts)


def value_of(source: Source, events: Sequence[Event]) -> Any:
    return from_text(text_of(source, events))
