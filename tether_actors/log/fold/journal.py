"""A log with a staged tail: the one place where events are admitted."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson

from tether_actors.errors import (
    ArgumentError,
    KeyConflictError,
    ProjectionError,
    ReentrantAppendError,
    SeedError,
    UnknownEventTypeError,
)
from tether_actors.log.fold.catalog import Catalog
from tether_actors.log.fold.reducer import StateCache
from tether_actors.log.fold.segments import Segments
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.fold.transition import Fold
from tether_actors.log.values.event import PLAIN, Event, Prepared, data_of, seal
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import now_ms
from tether_actors.log.values.json_values import Budget, is_count


class Journal:
    """`stage` admits events to a private tail; `commit` makes the tail visible and `discard` forgets it."""

    __slots__ = (
        "_admitting",
        "_head",
        "_keys",
        "_snapshot",
        "_states",
        "catalog",
        "events",
        "fold",
        "header",
    )

    def __init__(self, header: Header, catalog: Catalog) -> None:
        self.header = header
        self.catalog = catalog
        self.events = Segments()
        self.fold = self._head = Fold(catalog._definitions)
        self._keys: dict[str, int] = {}
        self._states = StateCache()
        self._snapshot: Snapshot | None = None
        self._admitting = False

    def snapshot(self) -> Snapshot:
        if self.catalog._definitions is not self.fold.definitions:
            self._refold()
        snapshot = self._snapshot
        if snapshot is None or snapshot._fold is not self.fold:
            snapshot = self._snapshot = Snapshot(self.header, self.events, self.fold, self._states)
        return snapshot

    @property
    def is_stale(self) -> bool:
        """Whether the catalog has changed. The refold that follows needs an empty tail."""
        return self.catalog._definitions is not self.fold.definitions

    def stage(self, batch: Sequence[Prepared]) -> list[Event]:
        """Admit all of the batch, or raise and admit none of it."""
        if self._admitting:
            raise ReentrantAppendError(
                "a validator or projection cannot append to the log that it is checking"
            )
        if self.catalog._definitions is not self.fold.definitions:
            self._refold()
        fold, time, staged = self._head.copy(), now_ms(), []
        self._admitting = True
        try:
            for new in batch:
                name = new.type.name
                if fold.definitions.types.get(name) is not new.type:
                    raise UnknownEventTypeError(
                        name, fold.length, "this type is not in the catalog; register it"
                    )
                event = seal(Event.__new__(Event), name, fold.length, time, new.text, new.options)
                self._admit(fold, event, new.data)
                staged.append(event)
        except BaseException:
            self._return_to(self._head)
            raise
        finally:
            self._admitting = False
        self._head = fold
        return staged

    def commit(self) -> None:
        self.fold = self._head

    def discard(self) -> None:
        self._return_to(self.fold)

    def load(self, decoded: Iterable[tuple[Event, Any]]) -> None:
        """Admit and commit events that already have their seqs. After an error, drop the journal."""
        if self.is_stale:
            self._refold()
        fold = self.fold.copy()
        for event, data in decoded:
            self._admit(fold, event, data)
        self.fold = self._head = fold

    def record_before(self, offset: int) -> bytes | None:
        return self.events[offset - 1]._record if offset else None

    def keyed(self, key: str) -> list[Event]:
        """The events, staged or committed, that were appended under a key."""
        found = []
        seq = self._keys.get(key, self._head.length)
        while seq < self._head.length and self.events[seq].key == key:
            found.append(self.events[seq])
            seq += 1
        return found

    def repeated(self, key: str, batch: Sequence[Prepared]) -> list[Event]:
        """What an earlier append of this batch under this key gave, if there was one."""
        first = self.keyed(key)
        if first and (len(first) != len(batch) or not all(map(Prepared.matches, batch, first))):
            raise KeyConflictError(
                first[0].type_name, first[0].seq, f"the key {key!r} is used for other content"
            )
        return first

    def branch(self, header: Header, at: int) -> tuple["Journal", Sequence[Event]]:
        """A journal that shares committed events, and those it must still `load` to reach the offset."""
        inherited = self.snapshot().events_between(0, at)
        child = Journal(header, self.catalog)
        child.fold = child._head = self.fold.branch(at)
        known = child.fold.length
        child.events = self.events.prefix(known)
        child._keys = {key: seq for key, seq in self._keys.items() if seq < known}
        return child, inherited[known:]

    def check_inheritance(self) -> None:
        if self.header.inherited_event_count > self.fold.length:
            raise SeedError(
                f"the header inherits {self.header.inherited_event_count} events, of only {self.fold.length}"
            )

    def _admit(self, fold: Fold, event: Event, data: Any) -> None:
        fold.apply(event, data, self.events)
        self.events.append(event)
        if event._options is not PLAIN and event._options.key is not None:
            self._keys.setdefault(event._options.key, event._seq)

    def _return_to(self, fold: Fold) -> None:
        for event in self.events.truncate(fold.length):
            if event.key is not None and self._keys.get(event.key) == event.seq:
                del self._keys[event.key]
        fold.forget_later()
        self._head = fold

    def _refold(self) -> None:
        old, new = self.fold, self.catalog._definitions
        changed = [name for name in old.latest if old.definitions.meaning(name) != new.meaning(name)]
        for name in changed:
            if name in old.definitions.projections and name not in new.projections:
                raise ProjectionError(
                    name, old.latest[name].seq, "its message projection is gone; register one"
                )
        if changed:
            fold = Fold(new)
            for seq in range(old.length):
                fold.apply(self.events[seq], data_of(self.events[seq]), self.events)
            fold.revision = max(fold.revision, old.revision + 1)
            fold.replace_generation = max(fold.replace_generation, old.replace_generation + 1)
            fold.content_generation = max(fold.content_generation, old.content_generation + 1)
        else:
            fold = old.copy()
            fold.definitions, fold.mark = new, None
        self.fold = self._head = fold


def check_offset(what: str, offset: object, length: int) -> int:
    if not isinstance(offset, int) or not is_count(offset) or offset > length:
        raise ArgumentError(f"{what} must be an offset from 0 to {length}, got {offset!r:.40}")
    return offset


def decoded_seed(
    seed: Iterable[Event], start: int = 0, max_bytes: int | None = None
) -> Iterator[tuple[Event, Any]]:
    """Events with their payloads, for `Journal.load`, once their seqs are known to be right."""
    for seq, event in enumerate(seed, start):
        if type(event) is not Event:
            raise SeedError(f"item {seq} of the seed is a {type(event).__name__}, not an Event")
        if event.seq != seq:
            raise SeedError(f"the seed has {event.type_name!r} with seq {event.seq} where seq {seq} belongs")
        data = data_of(event)
        if max_bytes is not None and len(event._record) > max_bytes and len(orjson.dumps(data)) > max_bytes:
            raise Budget(max_bytes).exceeded().refusal(event.type_name, seq)
        yield event, data
