"""`import`."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import attrs
import click
import trio

import tether_actors as ta
from tether_actors.cli import sessions, terminal
from tether_actors.cli.command import DASH, Exit, Place, command, explain, json_option
from tether_actors.formats import anthropic, dsh, jsonl, openai_chat, openai_responses
from tether_actors.log.values.gist import check_title

_Session: TypeAlias = tuple[ta.Header, Sequence[ta.Event]]
_Check: TypeAlias = Callable[[Sequence[ta.Event]], object]
_Notes: TypeAlias = dict[ta.SessionId, Any]
_Fail: TypeAlias = Callable[[ta.TetherError], object]

_PARSERS = {
    "openai-chat": openai_chat.parse,
    "openai-responses": openai_responses.parse,
    "anthropic": anthropic.parse,
}


def _read_messages(path: Path, format: str) -> _Session:
    log = ta.Log.create()
    for line, item in jsonl.read_objects(path):
        try:
            log.add(*_PARSERS[format]([item]))
        except ta.TetherError as error:
            # The parser is given one item at a time, so its index says nothing.
            raise ta.FormatError(f"{path}, line {line}: {str(error).replace('$[0]', '$', 1)}") from error
    if not log.snapshot().next_offset:
        raise ta.FormatError(f"{path}: there is no message in the file")
    return log.header, log.snapshot().events


def _read_file(path: Path, check: _Check, fail: _Fail, notes: _Notes) -> Iterator[_Session]:
    if path.stat().st_size == 0:
        raise ta.FormatError(f"{path}, line 1: the file is empty")
    if jsonl.is_export(path):
        yield from jsonl.read(path, check=check, on_error=fail, notes=notes)
        return
    try:
        snapshot = dsh.read(path, check=check)
    except ta.FormatError as error:
        if _is_message_list(path):
            choices = ", ".join(_PARSERS)
            raise ta.FormatError(f"{path}: for a list of messages, give --format ({choices})") from error
        raise
    yield snapshot.header, snapshot.events


def _is_message_list(path: Path) -> bool:
    try:
        return any("role" in item for _, item in itertools.islice(jsonl.read_objects(path), 1))
    except ta.FormatError:
        return False


def _read(
    path: Path, format: str | None, name: str | None, catalog: ta.Catalog | None, fail: _Fail, notes: _Notes
) -> Iterator[_Session]:
    def check(events: Sequence[ta.Event]) -> None:
        """Refuse what the host would, while the reader still knows the line."""
        ta.Log.create(seed=events, catalog=catalog)

    try:
        if format is not None:
            header, events = _read_messages(path, format)
            yield attrs.evolve(header, name=name), events
        elif path.is_dir():
            for found in dsh.read_folder(path, check=check, on_error=fail):
                yield found.header, found.events
        else:
            yield from _read_file(path, check, fail, notes)
    except ta.TetherError as error:
        fail(error)


async def _restore(host: ta.Host, header: ta.Header, events: Sequence[ta.Event], notes: Any) -> None:
    labels, title = notes.get("labels", {}), notes.get("title")
    if header.parent_id is not None and isinstance(labels, dict):
        with contextlib.suppress(ta.SessionNotFoundError):  # It gets its own labels, and no others.
            labels = dict.fromkeys((await host.info(header.parent_id)).labels) | labels
    if title is not None:
        check_title(title)
    await (await host.restore(header, events, labels=labels)).aclose()
    if title is not None:
        await host.update(header.id, title=title)


async def _add(
    host: ta.Host, header: ta.Header, events: Sequence[ta.Event], notes: Any
) -> Literal["imported", "present"]:
    try:
        stored = await host.info(header.id)
    except ta.SessionNotFoundError:
        await _restore(host, header, events, notes)
        return "imported"
    remedy = "to replace it, rm it first"
    async with host.follow(header.id, live=False) as feed:
        for event in events:
            if (found := await anext(feed, None)) is None:
                raise ta.SessionExistsError(f"the store has only its first {event.seq} events; {remedy}")
            if found != event:
                raise ta.SessionExistsError(f"the store's copy differs from seq {event.seq}; {remedy}")
    if header.parent_id not in (None, stored.header.parent_id):
        unlinked = f"session {sessions.describe(header)} was imported earlier without its parent; {remedy}"
        warnings.warn(unlinked, dsh.DataLossWarning, stacklevel=1)
    return "present"


@command("import")
@click.argument("path", type=click.Path(readable=False, path_type=Path))
@click.option("--format", type=click.Choice(list(_PARSERS)), help="PATH is a list of this API's messages.")
@click.option("--name", help="With --format, a name for the session.")
@json_option
async def import_command(
    place: Place, path: Path, format: str | None, name: str | None, as_json: bool
) -> Exit | None:
    """Add an export, dsh logs, or a list of messages.

    PATH is a file that `export` wrote, a dsh log, or a folder of dsh logs. The store is created if need be.
    A session that cannot be read is reported and left out.
    """
    if name is not None and format is None:
        raise ta.ArgumentError("--name goes with --format; other sessions keep the names that they have")
    # Telling a file's kind takes a reading of its own.
    if path == DASH or await trio.Path(path).is_fifo():
        raise ta.ArgumentError(f"{path}: import cannot read a pipe; save it to a file first")
    catalog = place.load_catalog()
    failures: list[str] = []
    notes: _Notes = {}
    outcomes: list[tuple[ta.Header, int, str]] = []
    with (
        warnings.catch_warnings(record=True) as caught,
        terminal.progress("Importing sessions", None) as advance,
    ):
        warnings.simplefilter("always", dsh.DataLossWarning)
        found = _read(path, format, name, catalog, lambda error: failures.append(explain(error)), notes)
        # Read first, so that a file with nothing to give creates no store.
        if (first := next(found, None)) is not None:
            async with place.open(write=True) as host:
                for header, events in itertools.chain([first], found):
                    try:
                        status = await _add(host, header, events, notes.pop(header.id, {}))
                        outcomes.append((header, len(events), status))
                    except (
                        ta.ArgumentError,
                        ta.UnsupportedError,
                        ta.EventError,
                        ta.SessionExistsError,
                        ta.CorruptSessionError,
                    ) as error:
                        failures.append(f"{path}: session {sessions.describe(header)}: {explain(error)}")
                    advance(1)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        terminal.warning(message)
    if as_json:
        terminal.print_json(
            [
                {"id": str(h.id), "name": h.name, "events": count, "status": status}
                for h, count, status in outcomes
            ]
        )
    elif outcomes:
        rows = [(sessions.short_id(h.id), f"{n:,}", status, sessions.label(h)) for h, n, status in outcomes]
        terminal.print_lines(terminal.table(("ID", "EVENTS", "STATUS", "NAME"), "<><<", rows))
    for failure in failures:
        terminal.error(failure)
    return Exit.FAILURE if failures else None
