"""The lines of a file that another program is still writing to."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson

from tether_actors.formats._files.lines import FilePath, Line, located, warn_of_loss
from tether_actors.formats._files.log_file import LogFile
from tether_actors.log.values.json_values import Invalid, mismatch
from tether_actors.log.values.sources import JsonText, to_text


class Row(NamedTuple):
    value: dict[str, Any]
    # What to keep as its source: the value, or its text.
    original: object
    line: int = 0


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


def all_rows(path: FilePath) -> list[Row]:
    LogFile(path).check_whole()
    return list(rows_of(path))


def rows_of(path: FilePath, *, warn: bool = True) -> Iterator[Row]:
    lines = LogFile(path).lines(warn=warn)
    for index, line in enumerate(lines):
        try:
            yield _row(line)
        except Invalid:
            # An editor or a copy may have put a line feed after the tear.
            is_torn = index > 0 and line._replace(has_newline=False).is_torn()
            if not is_torn or next(lines, None) is not None:
                with located(line.place):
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
