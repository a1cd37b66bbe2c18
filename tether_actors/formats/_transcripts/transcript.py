"""One file as a session, also when an earlier import has taken its start."""

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs

from tether_actors.errors import SessionExistsError, TetherError
from tether_actors.formats._files.lines import located, place
from tether_actors.formats._holes import text_of
from tether_actors.formats._mirroring import Mirror
from tether_actors.formats._transcripts.rows import Row, rows_of
from tether_actors.formats._transcripts.timing import TimedMirror
from tether_actors.log.fold.calls import pair_calls
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.log import Log
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import ERASED, Event
from tether_actors.log.values.header import Header, Origin
from tether_actors.log.values.messages import CallPlace
from tether_actors.log.values.sources import from_text, sources_in, to_text

_OPENING_ROWS = 200


class Translator(abc.ABC):
    """Turns lines into events. What it must know of earlier lines, it can learn again from their sources."""

    format: str

    @abc.abstractmethod
    def recall(self, line: dict[str, Any], seq: int, seqs: Sequence[int]) -> None:
        """A line that is in the log at `seq`, with the messages at `seqs`."""

    @abc.abstractmethod
    def translate(self, rows: Sequence[Row], mirror: Mirror) -> Iterator[Row]:
        """It yields each row before it takes it, so that an error can be given its line."""


@attrs.frozen
class Copied:
    """What a session has from its parent: events that are shared, or a count of its first lines."""

    events: Sequence[Event] = ()
    lines: int = 0


@attrs.frozen(kw_only=True)
class Transcript:
    """What a file's opening says. `header` has its name, and nothing yet of its parent."""

    path: Path
    header: Header
    labels: dict[str, str]
    new_translator: Callable[[], Translator]
    title: str | None = None
    parent_name: str | None = None
    origin: Origin | None = None
    # The parent's call that started it, and else a text in that call's result.
    call_id: str | None = None
    mention: str | None = None
    find_copied: Callable[[Sequence[Row], Snapshot | None], Copied] = lambda rows, parent: Copied()

    def read(self, parent: Snapshot | None, stored: Snapshot | None) -> tuple[Header, Sequence[Event]]:
        """The whole log. With `stored`, that is its events, and then those of the lines that it lacks."""
        rows, translator = list(rows_of(self.path)), self.new_translator()
        copied = Copied() if stored else self.find_copied(rows, parent)
        start = stored or Log.restore(self.header, copied.events).snapshot()
        known = self._recall(
            translator, start, rows, start.next_offset if stored is None else _shared(stored)
        )
        mirror, header = TimedMirror(start), stored.header if stored else self._linked(parent)
        if copied.events or copied.lines:
            self._translate(translator, rows[: (known := copied.lines)], mirror)
            header = attrs.evolve(header, is_seeded=True, inherited_event_count=mirror.next_offset)
            mirror.append(vocabulary.SESSION_END_SEED, vocabulary.EndSeed(inherited=True))
            if copied.events:
                header = attrs.evolve(header, metadata={**header.metadata, _SHARES: True})
        self._translate(translator, rows[known:], mirror)
        if rows[known:]:
            mirror.end_turn()
        if self.title is not None:
            mirror.set_title(self.title)
        return header, [*start.events, *mirror.events]

    def _translate(self, translator: Translator, rows: Sequence[Row], mirror: Mirror) -> None:
        line = 1
        try:
            for row in translator.translate(rows, mirror):
                line = row.line
        except TetherError:
            with located(place(self.path, line)):
                raise

    def _recall(self, translator: Translator, log: Snapshot, rows: Sequence[Row], first_own: int) -> int:
        """Gives how many of the rows the log has."""
        known, events = 0, log.events
        for seq, source in sources_in(events):
            if source.format == translator.format:
                row = rows[known] if seq >= first_own and known < len(rows) else None
                text = text_of(source, events)
                value = row.value if row is not None and text == row.original else from_text(text)
                if row is not None and value is not row.value and not _is_same(value, row.value, log):
                    where = place(self.path, row.line)
                    raise SessionExistsError(f"{where}: it differs from the line that was imported")
                translator.recall(value, seq, source.seqs)
                known += seq >= first_own
        return known

    def _linked(self, parent: Snapshot | None) -> Header:
        if parent is None:
            return self.header
        is_spawned = self.origin == "spawn"
        return attrs.evolve(
            self.header,
            parent_id=parent.header.id,
            origin=self.origin,
            cwd=self.header.cwd or parent.header.cwd,
            delegation_depth=parent.header.delegation_depth + is_spawned,
            parent_call=call_in(parent, self.call_id, self.mention) if is_spawned else None,
        )


# In the metadata of a session whose inherited events are not lines of its own file.
_SHARES = "inherits_by_reference"


def _shared(stored: Snapshot) -> int:
    return stored.header.inherited_event_count if _SHARES in stored.header.metadata else 0


def _is_same(kept: dict[str, Any], line: dict[str, Any], log: Snapshot) -> bool:
    """An erasure changes a line, and takes the signatures from those after it."""
    return kept == line or log.latest(vocabulary.ERASURE) is not None or ERASED in to_text(kept)


@functools.lru_cache(maxsize=1)
def _calls(parent: Snapshot) -> list[tuple[str, CallPlace, str]]:
    """Each call, with the text of its result."""
    entries = parent.transcript()
    (answered, unanswered), said = pair_calls(entries), dict(entries)
    calls = [(call.id, call.place, said[seq].text) for seq, call in answered.items()]
    return calls + [(call.id, call.place, "") for call in unanswered]


def call_in(parent: Snapshot, call_id: str | None, mention: str | None) -> CallPlace | None:
    calls = _calls(parent) if call_id or mention else []
    named = (place for id, place, _ in calls if id == call_id)
    return next(named, None) or next((place for _, place, text in calls if mention and mention in text), None)


def opening(path: Path) -> Iterator[dict[str, Any]]:
    """A file's first lines, which tell its kind and its header."""
    return (row.value for _, row in zip(range(_OPENING_ROWS), rows_of(path, warn=False), strict=False))
