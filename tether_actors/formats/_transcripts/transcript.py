"""One file as a session, also when an earlier import has taken its start."""

import abc
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from tether_actors.errors import SessionExistsError, TetherError
from tether_actors.formats._files.lines import located, place, warn_of_loss
from tether_actors.formats._holes import text_of
from tether_actors.formats._mirroring import Mirror
from tether_actors.formats._transcripts.rows import Row, all_rows, rows_of
from tether_actors.formats._transcripts.timing import LineCheck, TimedMirror
from tether_actors.log.fold.calls import pair_calls
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.log import Log
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import ERASED, Event
from tether_actors.log.values.header import Header, Origin
from tether_actors.log.values.json_values import Invalid
from tether_actors.log.values.messages import CallPlace
from tether_actors.log.values.sources import from_text, sources_in, to_text

_OPENING_ROWS = 200
# A reply of more lines goes on in another message. Each line's source is compared with all of its message.
MAX_REPLY_LINES = 64


class Translator(abc.ABC):
    """Turns lines into events. What it must know of earlier lines, it can learn again from their sources."""

    format: str

    @abc.abstractmethod
    def recall(self, line: dict[str, Any], seq: int, seqs: Sequence[int]) -> None:
        """A line that is in the log at `seq`, with the messages at `seqs`."""

    @abc.abstractmethod
    def translate(self, rows: Sequence[Row], mirror: Mirror) -> Iterator[Row]:
        """It yields each row before it takes it, so that an error can be given its line."""

    @abc.abstractmethod
    def check_of(self, line: dict[str, Any]) -> LineCheck | None:
        """What the next line's messages must pass. None for bookkeeping and for copies.

        It raises `Invalid` if the line's usage cannot be read. Only a file is refused for either.
        """

    def after_gaps(self, rows: Sequence[Row]) -> Iterator[Row]:
        """Those of a whole file's rows that follow a line which it lacks."""
        return iter(())

    def is_sidecar(self, record: dict[str, Any]) -> bool:
        """Whether a source stands for a file beside the transcript, and not for one of its lines."""
        return False


@attrs.frozen
class Inherited:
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
    # What a file beside it says, to be kept as a source.
    sidecar: dict[str, Any] | None = None
    find_call: Callable[[Snapshot], CallPlace | None] = lambda parent: None
    find_inherited: Callable[[Sequence[Row], Snapshot | None], Inherited] = lambda rows, parent: Inherited()

    def read(self, parent: Snapshot | None, stored: Snapshot | None) -> tuple[Header, Sequence[Event]]:
        """The whole log. With `stored`, that is its events, and then those of the lines that it lacks."""
        rows = all_rows(self.path)
        translator = self.new_translator()
        if stored is None:
            inherited = self.find_inherited(rows, parent)
            start = Log.restore(self.header, inherited.events).snapshot()
            header, first_own = self._linked(parent), start.next_offset
        else:
            inherited, start = Inherited(), stored
            header, first_own = stored.header, _shared(stored)
        known, sidecar = self._recall(translator, start, rows, first_own)
        mirror = TimedMirror(start)
        if inherited.events or inherited.lines:
            known = inherited.lines
            self._translate(translator, rows[:known], mirror)
            header = attrs.evolve(header, is_seeded=True, inherited_event_count=mirror.next_offset)
            mirror.append(vocabulary.SESSION_END_SEED, vocabulary.EndSeed(inherited=True))
            if inherited.events:
                header = attrs.evolve(header, metadata={**header.metadata, _SHARES: True})
        self._translate(translator, rows[known:], mirror)
        if rows[known:]:
            mirror.end_turn()
            for row in itertools.islice(translator.after_gaps(rows), 1):
                warn_of_loss(place(self.path, row.line), "it follows a line that is missing from the file")
        if self.sidecar is not None and (sidecar is None or not _is_same(sidecar, self.sidecar, start)):
            mirror.source(translator.format, self.sidecar)
        if self.title is not None:
            mirror.set_title(self.title)
        return header, [*start.events, *mirror.events]

    def _translate(self, translator: Translator, rows: Sequence[Row], mirror: TimedMirror) -> None:
        line = 1
        try:
            for row in translator.translate(rows, mirror):
                line = row.line
                mirror.line_check = translator.check_of(row.value)
        except (TetherError, Invalid):
            with located(place(self.path, line)):
                raise

    def _recall(
        self, translator: Translator, log: Snapshot, rows: Sequence[Row], first_own: int
    ) -> tuple[int, dict[str, Any] | None]:
        """Gives how many of the rows the log has, and its latest sidecar."""
        known, sidecar, events = 0, None, log.events
        for seq, source in sources_in(events):
            if source.format != translator.format:
                continue
            row = rows[known] if seq >= first_own and known < len(rows) else None
            text = text_of(source, events)
            value = row.value if row is not None and text == row.original else from_text(text)
            if translator.is_sidecar(value) and (row is None or value != row.value):
                sidecar = value
                continue
            if row is not None and value is not row.value and not _is_same(value, row.value, log):
                where = place(self.path, row.line)
                raise SessionExistsError(f"{where}: it differs from the line that was imported")
            translator.recall(value, seq, source.seqs)
            if seq >= first_own:
                known += 1
        return known, sidecar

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
            parent_call=self.find_call(parent) if is_spawned else None,
        )


# In the metadata of a session whose inherited events are not lines of its own file.
_SHARES = "inherits_by_reference"


def _shared(stored: Snapshot) -> int:
    return stored.header.inherited_event_count if _SHARES in stored.header.metadata else 0


def _is_same(kept: dict[str, Any], line: dict[str, Any], log: Snapshot) -> bool:
    """An erasure changes a line, and takes the signatures from those after it."""
    return kept == line or log.latest(vocabulary.ERASURE) is not None or ERASED in to_text(kept)


class CallAndResult(NamedTuple):
    id: str
    place: CallPlace
    result_seq: int | None = None
    result_text: str = ""


@functools.lru_cache(maxsize=1)
def calls_in(parent: Snapshot) -> list[CallAndResult]:
    entries = parent.transcript()
    answered, unanswered = pair_calls(entries)
    said = dict(entries)
    calls = [CallAndResult(call.id, call.place, seq, said[seq].text) for seq, call in answered.items()]
    return calls + [CallAndResult(call.id, call.place) for call in unanswered]


def call_that_mentions(text: str, parent: Snapshot) -> CallPlace | None:
    """The first call whose result has the text."""
    return next((call.place for call in calls_in(parent) if text and text in call.result_text), None)


def opening(path: Path) -> Iterator[dict[str, Any]]:
    """A file's first lines, which tell its kind and its header."""
    return (row.value for row in itertools.islice(rows_of(path, warn=False), _OPENING_ROWS))
