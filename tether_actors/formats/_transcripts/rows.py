"""The lines of a file that another program is still writing to."""

import json
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson
import zstandard

from tether_actors.errors import FormatError
from tether_actors.formats._files.lines import (
    MAX_LINE_BYTES,
    FilePath,
    Line,
    file_chunks,
    located,
    place,
    split_lines,
    warn_of_loss,
)
from tether_actors.log.values.json_values import Invalid, mismatch
from tether_actors.log.values.sources import JsonText, to_text

MAX_FILE_BYTES = 2**30

_CHUNK = 2**18


class Row(NamedTuple):
    value: dict[str, Any]
    # What to keep as its source: the value, or its text.
    original: object
    line: int = 0


def _chunks(path: FilePath) -> Iterator[bytes]:
    if not os.fspath(path).endswith((".zst", ".zstd")):
        yield from file_chunks(path, _CHUNK)
        return
    try:
        with open(path, "rb") as file:
            reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            while chunk := reader.read(_CHUNK):
                yield chunk
    except (OSError, zstandard.ZstdError) as error:
        raise FormatError(f"{os.fspath(path)}: {getattr(error, 'strerror', error)}") from error


def _row(line: Line) -> Row:
    try:
        value, text = orjson.loads(line.raw), line.raw.decode().strip()
    except orjson.JSONDecodeError:  # JavaScript writes half a surrogate pair where it has cut a string.
        try:
            value = json.loads(line.text())
        except json.JSONDecodeError as error:
            raise Invalid("not JSON") from error
        except (ValueError, RecursionError) as error:
            raise Invalid(f"not readable: {error}") from None
        text = to_text(value)
    if type(value) is not dict:
        raise mismatch("a JSON object", value)
    return Row(value, JsonText(text), line.number)


def rows_of(path: FilePath, *, warn: bool = True) -> Iterator[Row]:
    size, lines = 0, split_lines(path, _chunks(path), MAX_LINE_BYTES)
    for line in lines:
        if (size := size + len(line.raw)) > MAX_FILE_BYTES:
            raise FormatError(f"{line.place}: the file is larger than the limit of {MAX_FILE_BYTES} bytes")
        try:
            yield _row(line)
        except Invalid:
            # An editor or a copy may have put a line feed after the tear.
            if size == len(line.raw) or not line._replace(has_newline=False).is_torn() or next(lines, None):
                with located(place(path, line.number)):
                    raise
            if warn:
                warn_of_loss(line.place, "the last line is torn, and was dropped")


def time_of(text: object) -> int | None:
    """An ISO time as Unix milliseconds."""
    try:
        moment = datetime.fromisoformat(text)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None
    return max(0, round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000))


def text_at(value: object, *path: str) -> str | None:
    """A nested field, if it is text and not empty."""
    for name in path:
        value = value.get(name) if type(value) is dict else None
    return value if type(value) is str and value else None
