"""Everything that is printed passes through here, so that a log's text cannot command the terminal."""

import contextlib
import functools
import io
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import click
import orjson

# Controls, other line breaks, and the marks that reorder the text around them.
_ACTIVE = "\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_ACTIVE_IN_A_LINE = re.compile(f"[\0-\x1f{_ACTIVE}]")
_ACTIVE_IN_JSON = re.compile(f"[{_ACTIVE}]")


def prepare_streams() -> None:
    """Windows would write to a pipe or a file in a code page, which lacks most characters."""
    encoding = "utf-8" if sys.platform == "win32" else None
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def shell_command(words: Iterable[str]) -> str:
    """A command for the user to paste. Windows' cmd knows only double quotes."""
    if sys.platform == "win32":
        return " ".join(word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"' for word in words)
    return shlex.join(words)


def inert(text: str) -> str:
    """The text on one line, with whatever a terminal would obey spelled as an escape."""
    return _ACTIVE_IN_A_LINE.sub(lambda found: ascii(found[0])[1:-1], text)


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def indented(text: str, indent: str = "    ") -> list[str]:
    """Indented lines, which cannot pass for headings of ours."""
    return [indent + inert(line.expandtabs(4)) for line in re.split(r"\r?\n", text.rstrip("\r\n"))]


def inert_json(data: bytes) -> bytes:
    """Equal JSON, with the active characters that JSON allows in a string escaped too."""
    return _ACTIVE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()


def json_bytes(value: object, option: int | None = None) -> bytes:
    return orjson.dumps(value, default=dict, option=option)


def print_json(value: object) -> None:
    click.echo(inert_json(json_bytes(value, orjson.OPT_INDENT_2)))


def print_json_line(value: object) -> None:
    click.echo(inert_json(json_bytes(value)))


def print_lines(lines: Iterable[str], *, err: bool = False) -> None:
    """The lines must be inert already. click drops their colours in a pipe."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    text = "".join(f"{line}\n" for line in lines)
    click.echo(text, nl=False, file=sys.stderr if err else sys.stdout, color=False if plain else None)


def tell(text: str) -> None:
    """A line for the user, which is no part of the command's output."""
    print_lines([inert(text)], err=True)


def error(text: str) -> None:
    print_lines([f"{click.style('error:', fg='red', bold=True)} {inert(text)}"], err=True)


def warning(text: str) -> None:
    print_lines([f"{click.style('warning:', fg='yellow', bold=True)} {inert(text)}"], err=True)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def table(headings: Sequence[str], align: str, rows: Iterable[Sequence[str]]) -> list[str]:
    """Columns, each aligned by its `<` or `>`. rich's own tables take seconds over thousands of rows."""
    columns = []
    for side, column in zip(align, zip(headings, *rows, strict=True), strict=True):
        cells = [cell if cell.isprintable() else inert(cell) for cell in column]
        widths = list(map(_width, cells))
        widest = max(widths)
        padded = []
        for cell, width in zip(cells, widths, strict=True):
            padding = " " * (widest - width)
            padded.append(cell + padding if side == "<" else padding + cell)
        columns.append(padded)
    heading, *lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    return [click.style(heading, bold=True), *lines]


@functools.lru_cache(maxsize=1)
def _local_time(seconds: int) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
    except (OverflowError, OSError, ValueError):
        return f"@{seconds}"


def moment(unix_ms: int) -> str:
    return _local_time(unix_ms // 1000)


def duration(ms: float) -> str:
    return f"{ms:.0f} ms" if ms < 1000 else f"{ms / 1000:,.1f} s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextlib.contextmanager
def progress(what: str, total: int | None) -> Iterator[Callable[[int], Any]]:
    """Gives a function that advances a bar, which is drawn on a terminal only and leaves no trace."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = what, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        yield functools.partial(bar.advance, bar.add_task(what, total=total))
