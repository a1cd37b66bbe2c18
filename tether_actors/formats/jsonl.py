"""Our own files: sessions as versioned JSON Lines. No catalog is needed to write or read one."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, BinaryIO

import orjson

from tether_actors.errors import (
    ArgumentError,
    EventError,
    FormatError,
    SeedError,
    TetherError,
    UnsupportedFormatError,
)
from tether_actors.formats._fields import Fields
from tether_actors.formats._files.lineage import parents_first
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
from tether_actors.formats._files.objects import read_objects
from tether_actors.log.fold.segments import Segments, View
from tether_actors.log.values.blobs import LACKS_DATA
from tether_actors.log.values.event import Event, Replace, data_of, lacks_data, options_of
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import SessionId
from tether_actors.log.values.json_values import Invalid, JsonObject

__all__ = ["is_export", "read", "read_objects", "write"]

_FORMAT = "tether-actors"
_VERSION = 1


def write(
    target: FilePath | BinaryIO,
    sessions: Iterable[tuple[Header, Iterable[Event]]],
    *,
    notes: Mapping[SessionId, JsonObject] | None = None,
) -> None:
    """Write sessions, each a header and its whole log from seq 0, to a path or an open binary file.

    Parents are put before their children. Nothing is written unless every session is acceptable. `notes`
    are for what a store keeps beside a log, such as its labels.
    """
    logs: dict[SessionId, tuple[Header, Sequence[Event]]] = {}
    for header, events in sessions:
        if header.id in logs:
            raise ArgumentError(f"session {header.id} is given twice")
        logs[header.id] = header, _whole_log(header, events)
    order, looped = parents_first({id: header.parent_id for id, (header, _) in logs.items()})
    if looped:
        raise ArgumentError(f"the ancestors of session {looped[0]} form a loop")
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open(target, "wb")) if isinstance(target, str | os.PathLike) else target
        file.write(first_line(len(logs)))
        for header, events in map(logs.__getitem__, order):
            parents_events = logs[header.parent_id][1] if header.parent_id in logs else ()
            for line in session_lines(header, events, parents_events, (notes or {}).get(header.id)):
                file.write(line)


def _whole_log(header: Header, events: Iterable[Event]) -> Sequence[Event]:
    log = events if isinstance(events, Sequence) else list(events)
    for seq, event in enumerate(log):
        if type(event) is not Event or event.seq != seq:
            raise SeedError(f"session {header.id} has {event!r:.80} where the event with seq {seq} belongs")
        if lacks_data(event):
            raise SeedError(f"session {header.id} cannot be written, at seq {seq}: {LACKS_DATA}")
    _check_inheritance(header, len(log))
    return log


def _check_inheritance(header: Header, length: int) -> None:
    if header.inherited_event_count > length:
        raise SeedError(
            f"session {header.id} inherits {header.inherited_event_count} events, of only {length}"
        )


def _line(row: dict[str, Any]) -> bytes:
    return orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)


def first_line(sessions: int) -> bytes:
    return _line({"format": _FORMAT, "version": _VERSION, "sessions": sessions})


def session_lines(
    header: Header, events: Sequence[Event], parents_events: Sequence[Event], notes: JsonObject | None
) -> Iterator[bytes]:
    # Compared, not assumed: an imported child may hold other events than its parent does today.
    shared, most = 0, min(header.inherited_event_count, len(parents_events))
    while shared < most and events[shared] == parents_events[shared]:
        shared += 1
    # Within the header, whose unknown fields every release ignores.
    noted = {"notes": notes} if notes else {}
    yield _line({"session": header.to_json() | noted, "events": len(events), "from_parent": shared})
    for event in events[shared:]:
        row = {"seq": event.seq, "type": event.type_name, "time": event.time, "data": data_of(event)}
        yield _line(row | options_of(event).to_json())


def is_export(path: FilePath) -> bool:
    """Whether the file begins as one of ours does, of whatever version."""
    first = next(split_lines(path, file_chunks(path), MAX_LINE_BYTES), None)
    try:
        return first is not None and parse_object(first.text()).get("format") == _FORMAT
    except Invalid:
        return False


def read(
    path: FilePath,
    *,
    check: Callable[[Sequence[Event]], object] | None = None,
    on_error: Callable[[TetherError], object] | None = None,
    max_line_bytes: int = MAX_LINE_BYTES,
    notes: MutableMapping[SessionId, JsonObject] | None = None,
) -> Iterator[tuple[Header, Sequence[Event]]]:
    """Each session's header and whole log, parents first. A session is given only once it is complete.

    `check` is given each log, and an `EventError` from it gains the event's line. With `on_error`, that
    session is left out and reading goes on. Damage to the file itself always raises. A session's
    `notes` are put in that mapping before it is given.
    """
    reader = _Reader(path, max_line_bytes)
    with reader.row("its first line") as first:
        if first.peek("format") != _FORMAT:
            raise Invalid(f'not an export: the first line lacks "format": "{_FORMAT}"')
        if (version := first.count("version")) != _VERSION:
            raise UnsupportedFormatError(f"the file has version {version}; we read version {_VERSION}")
        total = first.count("sessions")
    for index in range(total):
        header, events = reader.session(f"session {index + 1} of {total}")
        try:
            if check is not None:
                reader.check(header, events, check)
        except TetherError as error:
            if on_error is None:
                raise
            on_error(error)
        else:
            if notes is not None and reader.notes:
                notes[header.id] = reader.notes
            yield header, events
    if (extra := next(reader.lines, None)) is not None:
        raise FormatError(f"{extra.place}: more follows the {total} session(s) that the first line announces")


class _Reader:
    def __init__(self, path: FilePath, max_line_bytes: int) -> None:
        self.lines = split_lines(path, file_chunks(path), max_line_bytes)
        self._last = Line(path, 1, b"", True)
        self._max_line_bytes = max_line_bytes
        self.notes: JsonObject | None = None
        self._logs: dict[SessionId | None, tuple[Segments, int]] = {}
        # A session's parent, the count of events that stand on the parent's lines, and the lines of the rest.
        self._places: dict[SessionId | None, tuple[SessionId | None, int, list[int]]] = {}
        self._named_as_parents: set[SessionId | None] = set()

    @contextlib.contextmanager
    def row(self, wanted: str) -> Iterator[Fields]:
        line = next(self.lines, None)
        self._last = line or self._last
        with located(self._last.place):
            if line is None or (line.number > 1 and line.is_torn()):
                raise Invalid(f"the file is cut short: it lacks {wanted}")
            yield Fields(parse_object(line.text()))

    def session(self, which: str) -> tuple[Header, Sequence[Event]]:
        with self.row(which) as row:
            header = Header.from_json(fields := row.take("session", dict))
            self.notes = Fields(fields, "$.session").optional("notes", dict)
            length, shared = row.count("events"), row.count("from_parent")
            row.refuse_rest()
            _check_inheritance(header, length)
            events = self._begin_log(header, shared)
            self._logs[header.id] = events, length
        lines: list[int] = []
        self._places[header.id] = header.parent_id, shared, lines
        for seq in range(shared, length):
            with self.row(f"seq {seq} of session {header.id}, which has {length} events") as row:
                events.append(self._event(row, seq))
            lines.append(self._last.number)
        return header, View(events.__getitem__, range(length))

    def check(
        self, header: Header, events: Sequence[Event], check: Callable[[Sequence[Event]], object]
    ) -> None:
        try:
            check(events)
        except EventError as error:
            if error.seq is None:
                raise
            parent, shared, lines = self._places[header.id]
            while error.seq < shared:
                parent, shared, lines = self._places[parent]
            with located(f"{place(self._last.path, lines[error.seq - shared])}: session {header.id}"):
                raise

    def _begin_log(self, header: Header, shared: int) -> Segments:
        if header.id in self._logs:
            raise Invalid(f"session {header.id} is in the file twice")
        if header.id in self._named_as_parents:
            raise Invalid(f"session {header.id} comes after a child of its own")
        parent, parents_length = self._logs.get(header.parent_id, (Segments(), 0))
        if shared > min(header.inherited_event_count, parents_length):
            raise Invalid(f"from_parent is {shared}, more than it inherits from a parent in this file")
        self._named_as_parents.add(header.parent_id)
        return parent.prefix(shared)

    def _event(self, row: Fields, seq: int) -> Event:
        if "session" in row:
            raise Invalid(f"another session begins where seq {seq} belongs")
        if (found := row.count("seq")) != seq:
            raise Invalid(f"seq {found} stands where seq {seq} belongs")
        span = row.optional("replace", list)
        if span is not None and len(span) != 2:
            raise Invalid("$.replace: expected two seqs")
        event = Event(
            row.take("type", str),
            seq,
            row.take("time", int),
            row.take_any("data"),
            replace=Replace(*span) if span else None,
            sources=row.optional("sources", list) or (),
            ignorable=row.optional("ignorable", bool) or False,
            key=row.optional("key", str),
            max_bytes=self._max_line_bytes,
        )
        row.refuse_rest()
        return event
