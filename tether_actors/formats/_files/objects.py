"""A list of plain JSON objects, saved as a JSON array or as JSON Lines."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tether_actors.errors import FormatError
from tether_actors.formats._files.lines import (
    MAX_LINE_BYTES,
    FilePath,
    Line,
    file_chunks,
    located,
    parse_object,
    place,
    split_lines,
)
from tether_actors.log.values.json_values import MAX_DEPTH

_SPACE = re.compile(r"[ \t\r\n]*")
# Only finds where an item ends, so it need not convert integers, which can be slow or fail.
_SCANNER = json.JSONDecoder(parse_int=len)


def read_objects(
    path: FilePath, *, max_line_bytes: int = MAX_LINE_BYTES
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object of a JSON array or a JSON Lines file, after the number of the line where it begins.

    An array is one JSON value, so the whole of it is held to the limit on a line.
    """
    lines = split_lines(path, file_chunks(path), max_line_bytes)
    if (first := next(lines, None)) is None:
        raise FormatError(f"{place(path, 1)}: the file is empty")
    lines = itertools.chain([first], lines)
    if _text(first).lstrip().startswith("["):
        items = _array_items(path, _joined(lines, max_line_bytes))
    else:
        items = ((line.number, _text(line)) for line in lines)
    for number, text in items:
        with located(place(path, number)):
            value = parse_object(text)
        yield number, value


def _text(line: Line) -> str:
    with located(line.place):
        return line.text()


def _joined(lines: Iterable[Line], limit: int) -> str:
    """The lines as one text, in which each has its own number."""
    parts, number, size = [], 1, 0
    for line in lines:
        size += line.number - number + len(line.raw)
        if size > limit:
            raise FormatError(
                f"{line.place}: the array is larger than the limit of {limit} bytes; save it as JSON Lines"
            )
        parts.append("\n" * (line.number - number) + _text(line))
        number = line.number
    return "".join(parts)


def _array_items(path: FilePath, text: str) -> Iterator[tuple[int, str]]:
    def skip_space(index: int) -> int:
        space = _SPACE.match(text, index)
        return space.end() if space else index

    number, counted, at = 1, 0, skip_space(text.index("[") + 1)
    try:
        more = not text.startswith("]", at)
        while more:
            number, counted = number + text.count("\n", counted, at), at
            _, end = _SCANNER.raw_decode(text, at)
            yield number, text[at:end]
            at = skip_space(end)
            if more := text.startswith(",", at):
                at = skip_space(at + 1)
        if not text.startswith("]", at):
            raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
        if (at := skip_space(at + 1)) < len(text):
            raise json.JSONDecodeError("Extra data after the array", text, at)
    except json.JSONDecodeError as error:
        where = place(path, error.lineno)
        raise FormatError(f"{where}: not JSON: {error.msg}: column {error.colno}") from None
    except RecursionError:
        raise FormatError(f"{place(path, number)}: nested deeper than {MAX_DEPTH} levels") from None
