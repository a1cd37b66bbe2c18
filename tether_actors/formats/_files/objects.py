"""Plain JSON objects: an array of them, one on each line, or each over several lines."""

import contextlib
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

    Unless each object has a line of its own, the whole file is held to the limit on a line.
    """
    lines = split_lines(path, file_chunks(path), max_line_bytes)
    if (first := next(lines, None)) is None:
        raise FormatError(f"{place(path, 1)}: the file is empty")
    lines = itertools.chain([first], lines)
    if _text(first).lstrip().startswith("["):
        items = _array_items(path, _joined(lines, max_line_bytes))
    elif _is_unfinished(_text(first)):
        items = _spread_objects(path, _joined(lines, max_line_bytes))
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
                f"{line.place}: the JSON is larger than the limit of {limit} bytes; save it as JSON Lines"
            )
        parts.append("\n" * (line.number - number) + _text(line))
        number = line.number
    return "".join(parts)


def _is_unfinished(text: str) -> bool:
    try:
        _SCANNER.decode(text)
    except json.JSONDecodeError as error:
        return text.lstrip().startswith("{") and error.pos >= len(text.rstrip())
    except RecursionError:
        pass
    return False


class _Scan:
    def __init__(self, path: FilePath, text: str) -> None:
        self._path, self._text = path, text
        self._line, self._counted, self.at = 1, 0, 0
        self.take("")

    def take(self, mark: str) -> bool:
        """If it comes next, go past it and any space."""
        if found := self._text.startswith(mark, self.at):
            space = _SPACE.match(self._text, self.at + len(mark))
            self.at = space.end() if space else self.at
        return found

    def value(self) -> tuple[int, str]:
        start = self.at
        self._line, self._counted = self._line + self._text.count("\n", self._counted, start), start
        _, self.at = _SCANNER.raw_decode(self._text, start)
        text = self._text[start : self.at]
        self.take("")
        return self._line, text

    @contextlib.contextmanager
    def locating(self) -> Iterator[None]:
        try:
            yield
        except json.JSONDecodeError as error:
            where = place(self._path, error.lineno)
            raise FormatError(f"{where}: not JSON: {error.msg}: column {error.colno}") from None
        except RecursionError:
            raise FormatError(
                f"{place(self._path, self._line)}: nested deeper than {MAX_DEPTH} levels"
            ) from None


def _spread_objects(path: FilePath, text: str) -> Iterator[tuple[int, str]]:
    with (scan := _Scan(path, text)).locating():
        while scan.at < len(text):
            yield scan.value()


def _array_items(path: FilePath, text: str) -> Iterator[tuple[int, str]]:
    with (scan := _Scan(path, text)).locating():
        scan.take("[")
        if not scan.take("]"):
            yield scan.value()
            while scan.take(","):
                yield scan.value()
            if not scan.take("]"):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, scan.at)
        if scan.at < len(text):
            raise json.JSONDecodeError("Extra data after the array", text, scan.at)
