"""One conversation's entries and record, as its log has them."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tether_actors.adapters._indexes import Index
from tether_actors.adapters.pydantic_ai._messages import said_in
from tether_actors.formats._holes import read_exactly
from tether_actors.formats._mirroring import Mirror
from tether_actors.log.values.event import ERASED
from tether_actors.log.values.sources import from_text, to_text

ENTRY = "pydantic-ai/entry"
RECORD = "pydantic-ai/record"

_PLAIN_IDS = re.compile(r'\["([\w-]+)",(?:null|"([\w-]+)"),')


class Entry(NamedTuple):
    id: str
    parent_id: str | None
    # The message, as JSON.
    text: str


def _entry_in(text: str) -> Entry:
    """As a rule the message's JSON is only cut out, since Pydantic will parse it."""
    ids = _PLAIN_IDS.match(text)
    if ids is not None and ERASED not in text:
        return Entry(ids[1], ids[2], text[ids.end() : -1])
    id, parent_id, message = from_text(text)
    return Entry(id, parent_id, to_text(message))


class Conversation(Index):
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        # For each entry, the seqs of its messages and then that of its record.
        self.seqs: dict[str, tuple[int, ...]] = {}
        # The last record. It is another conversation's in a new fork, and None after a deletion.
        self._record: dict[str, Any] | None = None
        self._is_own = False

    def learn(self, seq: int, format: str, text: str, seqs: Sequence[int]) -> None:
        if format == ENTRY:
            entry = _entry_in(text)
            self.entries[entry.id], self.seqs[entry.id] = entry, (*seqs, seq)
        elif format == RECORD:
            self._set(from_text(text), seq)

    def _set(self, record: dict[str, Any] | None, seq: int) -> None:
        self._record = record
        self._is_own = self.header is not None and seq >= self.header.inherited_event_count
        if record is None:
            self.entries, self.seqs = {}, {}

    @property
    def record(self) -> dict[str, Any] | None:
        return self._record if self._is_own else None

    @property
    def is_deleted(self) -> bool:
        return self._is_own and self._record is None

    def line(self, head_id: str | None, limit: int | None = None) -> list[Entry]:
        """The entries that lead to one, oldest first."""
        line: list[Entry] = []
        most = len(self.entries) if limit is None else min(limit, len(self.entries))
        while head_id in self.entries and len(line) < most:
            entry = self.entries[head_id]
            line.append(entry)
            head_id = entry.parent_id
        return line[::-1]

    def _show(self, mirror: Mirror, head_id: str | None) -> None:
        mirror.show([seq for entry in self.line(head_id) for seq in self.seqs[entry.id][:-1]])

    def write(
        self, mirror: Mirror, record: dict[str, Any], copied: Sequence[Entry] = (), new: Sequence[Entry] = ()
    ) -> None:
        """`copied` are another conversation's entries, which this one builds on."""
        earlier = self.record
        shown: object = earlier["head_id"] if earlier else ...
        for is_counted, entries in ((True, copied), (False, new)):
            for entry in entries:
                if entry.id in self.entries:
                    continue
                if entry.parent_id != shown:
                    self._show(mirror, entry.parent_id)
                message = read_exactly(entry.text)
                seqs = [mirror.add(said) for said in said_in(message, is_counted=is_counted)]
                self.seqs[entry.id] = *seqs, mirror.source(ENTRY, [entry.id, entry.parent_id, message], seqs)
                self.entries[entry.id], shown = entry, entry.id
        if record["head_id"] != shown:
            self._show(mirror, record["head_id"])
        if record["title"] != (earlier or {}).get("title") or earlier is not self._record:
            mirror.set_title(record["title"] or "")
        self._set(record, mirror.source(RECORD, record))

    def delete(self, mirror: Mirror) -> None:
        self._set(None, mirror.source(RECORD, None))
