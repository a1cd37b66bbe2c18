"""One dsh log as a snapshot."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import attrs

from tether_actors.errors import EventError, FormatError, UnsupportedFormatError
from tether_actors.formats._fields import Fields
from tether_actors.formats._files.lines import MAX_LINE_BYTES, FilePath, located, place
from tether_actors.formats._files.log_file import MAX_LOG_BYTES, LogFile
from tether_actors.formats.dsh._events import Translator
from tether_actors.formats.dsh._rows import rows_of
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.log import Log
from tether_actors.log.values.event import Event, record_of
from tether_actors.log.values.header import Header, Origin
from tether_actors.log.values.identity import SessionId, derived_id
from tether_actors.log.values.json_values import Invalid
from tether_actors.log.values.vocabulary import SESSION_END_SEED

_NEWEST_VERSION = 4

Check: TypeAlias = Callable[[Sequence[Event]], object]


def read(
    path: FilePath,
    *,
    check: Check | None = None,
    max_line_bytes: int = MAX_LINE_BYTES,
    max_bytes: int = MAX_LOG_BYTES,
) -> Snapshot:
    """The session in a dsh log, as it stands: nothing is repaired.

    The header has no `parent_id`, which takes the parent's own file: `read_folder` links them.
    `check` is given the events, and an `EventError` from it gains the event's line.
    """
    return read_session(LogFile(path, max_line_bytes, max_bytes), lambda header, events: None, check)


def read_session(
    file: LogFile, parent_of: Callable[[Header, Sequence[Event]], SessionId | None], check: Check | None
) -> Snapshot:
    file.check_whole()
    rows = rows_of(file)
    header_line, header = read_header(file.path, rows)
    original = header.metadata["dsh"]
    translator = Translator(original["version"], file.max_line_bytes)
    events, lines, size = [], [], 0
    for line, row in rows:
        with located(place(file.path, line)):
            for event in translator.events(row):
                size += len(record_of(event))
                if size > file.max_bytes:
                    raise Invalid(f"unpacked, the log is larger than the limit of {file.max_bytes} bytes")
                events.append(event)
                lines.append(line)
    with located(place(file.path, header_line)):
        header = attrs.evolve(header, inherited_event_count=_inherited_count(header, events))
    if (parent_id := parent_of(header, events)) is not None:
        origin: Origin = "spawn" if original.get("origin") == "subagent" else "fork"
        header = attrs.evolve(header, parent_id=parent_id, origin=origin)
    try:
        if check is not None:
            check(events)
        return Log.restore(header, events).snapshot()
    except EventError as error:
        line = header_line if error.seq is None else lines[error.seq]
        raise FormatError(f"{place(file.path, line)}: {error}") from error


def read_header(path: FilePath, rows: Iterator[tuple[int, dict[str, Any]]]) -> tuple[int, Header]:
    """The first row's line, and as much of the header as that row tells."""
    line, row = next(rows, (1, {}))
    with located(place(path, line)):
        if row.pop("type", None) != "session":
            raise Invalid('not a dsh log: it does not begin with a header of "type": "session"')
        fields = Fields(row)
        if (version := fields.count("version")) > _NEWEST_VERSION:
            raise UnsupportedFormatError(f"the log has dsh format {version}; we read up to {_NEWEST_VERSION}")
        if "createdAt" not in fields:
            raise Invalid('not a dsh log: its header has no "createdAt"')
        id, created_at = fields.take("id", str), fields.count("createdAt")
        original: dict[str, Any] = {"id": id, "version": version}
        if (parent := fields.optional("parentSession", str)) is not None:
            original["parentSession"] = parent
        return line, Header(
            id=derived_id(created_at, f"dsh:{created_at}:{id}"),
            created_at=created_at,
            cwd=fields.optional("cwd", str),
            is_seeded="seedLength" in fields if version < 2 else fields.take("isSeeded", bool),
            inherited_event_count=fields.count("seedLength") if version < 2 and "seedLength" in fields else 0,
            delegation_depth=fields.optional("delegationDepth", int) or 0,
            metadata={"dsh": original | fields.rest()},
        )


def _inherited_count(header: Header, events: list[Event]) -> int:
    if header.metadata["dsh"]["version"] < 2:
        if header.inherited_event_count > len(events):
            raise Invalid(f"seedLength is {header.inherited_event_count}, of only {len(events)} events")
        return header.inherited_event_count
    markers = [e.seq for e in events if e.is_a(SESSION_END_SEED) and e.read(SESSION_END_SEED).inherited]
    if header.is_seeded != bool(markers):
        has = f"seq {markers[-1]}" if markers else "no event"
        raise Invalid(
            f"isSeeded is {str(header.is_seeded).lower()}, but {has} marks the end of inherited events"
        )
    return markers[-1] if markers else 0
