"""`import`."""

import contextlib
import gc
import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import attrs
import click
import trio

import tether_actors as ta
from tether_actors.cli import sessions, terminal
from tether_actors.cli.command import DASH, Exit, Place, command, explain, json_option
from tether_actors.cli.reading_files import SessionFinder, WholeLog
from tether_actors.formats import dsh
from tether_actors.formats._message_lists import PARSERS
from tether_actors.formats._transcripts.transcript import Transcript
from tether_actors.log.values.gist import check_title

_Status: TypeAlias = Literal["imported", "extended", "present"]
_Outcome: TypeAlias = tuple[ta.Header, int, _Status]

_REMEDY = "to replace it, rm it first"
_REFUSALS = (
    ta.ArgumentError,
    ta.EventError,
    ta.SessionBusyError,
    ta.SessionExistsError,
    ta.CorruptSessionError,
)


async def _restore(host: ta.Host, whole: WholeLog) -> None:
    header, labels, title = whole.header, whole.notes.get("labels", {}), whole.notes.get("title")
    if header.parent_id is not None and isinstance(labels, dict):
        with contextlib.suppress(ta.SessionNotFoundError):  # It gets its own labels, and no others.
            labels = dict.fromkeys((await host.info(header.parent_id)).labels) | labels
    if title is not None:
        check_title(title)
    await (await host.restore(header, whole.events, labels=labels)).aclose()
    if title is not None:
        await host.update(header.id, title=title)


async def _extend(host: ta.Host, header: ta.Header, stored: int, events: Sequence[ta.Event]) -> _Outcome:
    if len(events) > stored:
        await (await host.restore(header, events, extend=True)).aclose()
    return header, len(events), "extended" if len(events) > stored else "present"


def _point_out_lost_parent(header: ta.Header) -> None:
    unlinked = f"session {sessions.describe(header)} was imported earlier without its parent; {_REMEDY}"
    warnings.warn(unlinked, dsh.DataLossWarning, stacklevel=1)


async def _add_whole(host: ta.Host, whole: WholeLog) -> _Outcome:
    header, events = whole.header, whole.events
    try:
        info = await host.info(header.id)
    except ta.SessionNotFoundError:
        await _restore(host, whole)
        return header, len(events), "imported"
    stored = await sessions.read_events(host, header.id, lambda _: None)
    for old, new in zip(stored, events, strict=False):
        if old != new and (whole.other_id is None or (old.type_name, old.data) != (new.type_name, new.data)):
            if whole.other_id in (None, header.id):
                raise ta.SessionExistsError(f"the store's copy differs from seq {new.seq}; {_REMEDY}")
            return await _add_whole(host, attrs.evolve(whole, header=attrs.evolve(header, id=whole.other_id)))
    if header.parent_id not in (None, info.header.parent_id):
        _point_out_lost_parent(header)
    return await _extend(host, header, len(stored), [*stored[: len(events)], *events[len(stored) :]])


async def _read(host: ta.Host, *refs: ta.SessionId | str | None) -> ta.Snapshot | None:
    for ref in filter(None, refs):
        with contextlib.suppress(ta.SessionNotFoundError):
            return await host.read(ref, media_from=0)
    return None


async def _add_transcript(host: ta.Host, transcript: Transcript) -> _Outcome:
    stored = await _read(host, transcript.header.id, transcript.header.name)
    parent = (
        await _read(host, transcript.parent_name) if stored is None or not stored.header.parent_id else None
    )
    try:
        header, events = transcript.read(parent, stored)
    except ta.SessionExistsError as error:
        raise ta.FormatError(f"{error} as {sessions.describe(transcript.header)}; {_REMEDY}") from None
    if stored is None:
        await _restore(host, WholeLog(header, events, {"labels": transcript.labels}))
        return header, len(events), "imported"
    if parent is not None:
        _point_out_lost_parent(header)
    return await _extend(host, header, stored.next_offset, events)


async def _add(host: ta.Host, found: WholeLog | Transcript) -> _Outcome:
    if isinstance(found, Transcript):
        header, count, status = await _add_transcript(host, found)
    else:
        header, count, status = await _add_whole(host, found)
    # The report needs only the label, and the rest of the metadata may be large.
    return attrs.evolve(header, metadata={"label": sessions.label(header)}), count, status


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """A file's lines are many objects and no cycle. Searching them for one took a fifth of the time."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _print(outcomes: list[_Outcome], as_json: bool) -> None:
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


@command("import")
@click.argument("path", type=click.Path(readable=False, path_type=Path))
@click.option("--format", type=click.Choice(list(PARSERS)), help="PATH holds this API's messages.")
@click.option("--field", metavar="NAME", help="With --format, the field that has each list of messages.")
@click.option("--name", help="With --format, a name for the session.")
@json_option
async def import_command(
    place: Place, path: Path, format: str | None, field: str | None, name: str | None, as_json: bool
) -> Exit | None:
    """Add sessions from files.

    PATH is a session file of Claude Code, Codex or dsh, an export, or a folder of any of these; a file of
    the OpenAI Agents SDK's SQLiteSession or of LangGraph's SqliteSaver; or, with --format, messages. The
    store is created if need be. A session that cannot be read is reported and left out. One that has grown
    gains the new part.
    """
    if name is not None and format is None:
        raise ta.ArgumentError("--name goes with --format; other sessions keep the names that they have")
    if field is not None and format is None:
        raise ta.ArgumentError("--field goes with --format")
    # Telling a file's kind takes a reading of its own.
    if path == DASH or await trio.Path(path).is_fifo():
        raise ta.ArgumentError(f"{path}: import cannot read a pipe; save it to a file first")
    failures: list[str] = []
    outcomes: list[_Outcome] = []
    finder = SessionFinder(
        format, field, name, place.load_catalog(), lambda error: failures.append(explain(error))
    )
    with warnings.catch_warnings(record=True) as caught, _rare_collections():
        warnings.simplefilter("always", dsh.DataLossWarning)
        found = finder.find(path)
        # Read first, so that a file with nothing to give creates no store.
        if (first := next(found, None)) is not None:
            with terminal.progress("Importing sessions", finder.total) as advance:
                async with place.open(write=True, passing=True) as host:
                    for each in itertools.chain([first], found):
                        try:
                            outcomes.append(await _add(host, each))
                        except ta.FormatError as error:
                            failures.append(explain(error))
                        except _REFUSALS as error:
                            file = each.path if isinstance(each, Transcript) else path
                            session = sessions.describe(each.header)
                            failures.append(f"{file}: session {session}: {explain(error)}")
                        advance(1)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        terminal.warning(message)
    if others := finder.passed_over:
        terminal.warning(
            f"no session was found in {terminal.counted(len(others), 'file')}, such as {others[0]}"
        )
    _print(outcomes, as_json)
    for failure in failures:
        terminal.error(failure)
    return Exit.FAILURE if failures else None
