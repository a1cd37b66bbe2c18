"""Reading a file of JSON lines within limits, and saying where it is wrong."""

import contextlib
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from tether_actors.errors import FormatError, TetherError, UnknownEventTypeError, UnsupportedFormatError
from tether_actors.log.values.json_values import MAX_EVENT_BYTES, Invalid, mismatch, parse_foreign

FilePath: TypeAlias = str | os.PathLike[str]

MAX_LINE_BYTES = 2 * MAX_EVENT_BYTES

_BLANK_LINES = re.compile(rb"\s*\n")


class DataLossWarning(UserWarning):
    """A small part of a log could not be kept: a torn tail, or half of a character."""


def warn_of_loss(where: str, what: str) -> None:
    warnings.warn(f"{where}: {what}", DataLossWarning, stacklevel=2)


def place(path: FilePath, line: int) -> str:
    return f"{os.fspath(path)}, line {line}"


def describe(problem: Invalid) -> str:
    syntax = problem.__cause__
    if isinstance(syntax, json.JSONDecodeError):
        return f"not JSON: {syntax.msg}: column {syntax.colno}"
    return problem.refusal("").reason.removeprefix("$: ")


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Give whatever is refused inside the block its place in a file."""
    try:
        yield
    except Invalid as problem:
        raise FormatError(f"{where}: {describe(problem)}") from None
    except UnknownEventTypeError as error:
        raise UnknownEventTypeError(error.type_name, error.seq, f"{where}: {error.reason}") from None
    except UnsupportedFormatError as error:
        raise UnsupportedFormatError(f"{where}: {error}") from None
    except TetherError as error:
        raise FormatError(f"{where}: {error}") from error


def parse_object(text: str) -> dict[str, Any]:
    # The deepest envelope is that of a header's metadata.
    value = parse_foreign(text, outer_levels=2)
    if type(value) is not dict:
        raise mismatch("a JSON object", value)
    return value


def _ends_early(error: json.JSONDecodeError) -> bool:
    """A line that is whole but wrong, as with a comma too many, is not torn."""
    text = error.doc.rstrip()
    if error.msg.startswith("Unterminated string") or error.pos >= len(text):
        return True
    return error.msg != "Extra data" and not text.endswith(("}", "]"))


class Line(NamedTuple):
    path: FilePath
    number: int
    raw: bytes
    has_newline: bool

    @property
    def place(self) -> str:
        return place(self.path, self.number)

    def text(self) -> str:
        try:
            return self.raw.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise Invalid(f"not UTF-8 at byte {error.start + 1}; save the file as UTF-8") from error

    def is_torn(self) -> bool:
        """Whether the file ends here, part-way through a JSON value."""
        try:
            if not self.has_newline:
                parse_object(self.text())
        except Invalid as problem:
            cause = problem.__cause__
            if isinstance(cause, json.JSONDecodeError):
                return _ends_early(cause)
            return isinstance(cause, UnicodeDecodeError)
        return False


def file_chunks(path: FilePath, size: int = 2**16) -> Iterator[bytes]:
    try:
        with open(path, "rb") as file:
            while chunk := file.read(size):
                yield chunk
    except OSError as error:
        raise FormatError(f"{os.fspath(path)}: {error.strerror}") from error


def split_lines(path: FilePath, chunks: Iterable[bytes], max_line_bytes: int) -> Iterator[Line]:
    """The lines that are not blank. Only a line feed ends one: U+2028 and its like are text."""
    number, pending = 1, bytearray()
    for chunk in chunks:
        start = 0
        while start < len(chunk):
            blank = None if pending else _BLANK_LINES.match(chunk, start)
            if blank:
                number += chunk.count(b"\n", start, blank.end())
                start = blank.end()
            newline = chunk.find(b"\n", start)
            stop = len(chunk) if newline < 0 else newline
            pending += chunk[start:stop]
            if len(pending) > max_line_bytes:
                raise FormatError(f"{place(path, number)}: longer than the limit of {max_line_bytes} bytes")
            if newline >= 0:
                if not _is_blank(pending):
                    yield Line(path, number, bytes(pending), True)
                number += 1
                pending.clear()
            start = stop + 1
    if not _is_blank(pending):
        yield Line(path, number, bytes(pending), False)


def _is_blank(raw: bytearray) -> bool:
    return not raw or raw.removeprefix(b"\xef\xbb\xbf").strip() == b""
