"""A log with a staged tail: the one place where events are admitted."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import orjson

from tether_actors.errors import (
    ArgumentError,
    KeyConflictError,
    PayloadError,
    ProjectionError,
    ReentrantAppendError,
    SeedError,
    UnknownEventTypeError,
)
from tether_actors.log.fold.catalog import CORE, Catalog
from tether_actors.log.fold.holding import blobs_from, needed_blobs
from tether_actors.log.fold.reducer import StateCache
from tether_actors.log.fold.saved import SavedState
from tether_actors.log.fold.segments import Segments
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.fold.state import Fold
from tether_actors.log.fold.transition import apply
from tether_actors.log.values.blobs import (
    DIGEST_FIELD,
    LACKS_DATA,
    LARGE,
    Blob,
    named_in,
    offloaded_within,
    split,
)
from tether_actors.log.values.event import (
    ERASED,
    PLAIN,
    Copied,
    Event,
    Prepared,
    data_of,
    lacks_data,
    opened,
    seal,
    unseal,
    with_blobs,
    with_payload,
    without_blobs,
)
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import now_ms
from tether_actors.log.values.json_values import Budget, is_count
from tether_actors.log.values.vocabulary import ERASURE

_MARK_INTERVAL = 16
_SLICE = 1024


def _is_worth_keeping(offset: int, length: int) -> bool:
    """Whether to keep the state at a mark. Those kept are about as far apart as they are from the end."""
    return offset % (_MARK_INTERVAL << max(0, ((length - offset) // _MARK_INTERVAL).bit_length() - 2)) == 0


class Journal:
    """`stage` admits events to a private tail; `commit` makes the tail visible and `discard` forgets it."""

    __slots__ = (
        "_admitting",
        "_head",
        "_snapshot",
        "catalog",
        "events",
        "fold",
        "header",
        "held",
        "is_stored",
        "keys",
        "marks",
        "saved",
        "states",
        "unsaved",
    )

    def __init__(self, header: Header, catalog: Catalog) -> None:
        self.header = header
        self.catalog = catalog
        self.events = Segments()
        self.fold = self._head = Fold(catalog._definitions, header.id)
        self.keys: dict[str, int] = {}
        self.states = StateCache()
        # Earlier states, oldest first, so that a fork need not replay from the start: at hand, and as stored.
        self.marks: list[Fold] = []
        self.saved: list[SavedState] = []
        self._snapshot: Snapshot | None = None
        self._admitting = False
        # Whether it has a store, which keeps large media beside the log.
        self.is_stored = False
        # By digest: the data that snapshots give, which they share, and the blobs yet to be stored.
        self.held: dict[str, str] = {}
        self.unsaved: dict[str, bytes] = {}

    def snapshot(self) -> Snapshot:
        if self.catalog._definitions is not self.fold.definitions:
            self._refold()
        snapshot = self._snapshot
        if snapshot is None or snapshot._fold is not self.fold:
            snapshot = self._snapshot = Snapshot(self.header, self.events, self.fold, self.states, self.held)
        return snapshot

    @property
    def staged_fold(self) -> Fold:
        return self._head

    def staged_records(self) -> list[bytes]:
        return [self.events.record(seq) for seq in range(self.fold.length, self._head.length)]

    def staged_snapshot(self) -> Snapshot:
        """With the staged tail. Nobody may be given it before that is committed."""
        if self._head is self.fold:
            return self.snapshot()
        return Snapshot(self.header, self.events, self._head, self.states, self.held)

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
        taken: dict[str, Blob] = {}
        self._admitting = True
        try:
            for new in batch:
                name = new.type.name
                if fold.definitions.types.get(name) is not new.type and new.type.cls is not Copied:
                    raise UnknownEventTypeError(
                        name, fold.length, "this type is not in the catalog; register it"
                    )
                when = time if new.time is None else new.time
                event = seal(Event.__new__(Event), name, fold.length, when, new.text, new.options)
                if len(new.text) > LARGE or new.text.find(DIGEST_FIELD) >= 0:
                    event = self._admit_with_blobs(fold, event, new, taken)
                else:
                    self._admit(fold, event, new.data, new.value)
                self.events.append(event)
                staged.append(event)
        except BaseException:
            self._return_to(self._head)
            raise
        finally:
            self._admitting = False
        self._head = fold
        if taken:
            self._take(taken)
        return staged

    @property
    def _takes_blobs(self) -> bool:
        """A user's projection may read the data of any message, and a replay fetches none."""
        return self.is_stored and self.catalog._definitions.projections.keys() <= CORE.projections.keys()

    def _admit_with_blobs(self, fold: Fold, event: Event, new: Prepared, taken: dict[str, Blob]) -> Event:
        """Gives the event as it is stored. It may name a blob only if the log has that already."""
        named = named_in(new.type.name, new.data)
        if named and not blobs_from(fold, 0).keys() >= set(named):
            raise PayloadError(new.type.name, event.seq, LACKS_DATA)
        data, blobs = split(new.type.name, new.data) if self._takes_blobs else (new.data, {})
        if named_in(new.type.name, data, offloaded=True):  # Another log's blob goes when that log does.
            data = offloaded_within(new.type.name, data, blobs_from(fold, 0))
        is_changed = data != new.data
        if named or is_changed:
            event = with_payload(event, data)
        self._admit(fold, event, data, None if is_changed else new.value)
        taken |= blobs
        return event

    def _take(self, blobs: dict[str, Blob]) -> None:
        for digest, blob in blobs.items():
            self.held[digest], self.unsaved[digest] = blob.text, blob.content

    def as_stored(self, event: Event, data: Any) -> tuple[Event, Any]:
        """For an event of a seed, whose blobs are then held and unsaved."""
        if len(event._record) <= LARGE or not self._takes_blobs:
            return event, data
        event, blobs = without_blobs(event)
        self._take(blobs)
        return event, data_of(event)

    def as_appended(self, events: list[Event]) -> list[Event]:
        return [with_blobs(event, self.held) for event in events]

    def drop_spare_blobs(self) -> None:
        """Call it once the store has all that is committed. Earlier snapshots keep what they have."""
        needed = needed_blobs(self.fold)
        self.unsaved = {}
        if self.held.keys() - needed.keys():
            self.held = {digest: text for digest, text in self.held.items() if digest in needed}
            self._snapshot = None

    def commit(self) -> None:
        self.fold = self._head

    def discard(self) -> None:
        self.unsaved = {}
        self._return_to(self.fold)

    def load(self, decoded: Iterable[tuple[Event, Any]]) -> None:
        """Admit and commit events that already have their seqs. After an error, drop the journal."""
        if self.is_stale:
            self._refold()
        fold = self.fold.copy()
        for event, data in decoded:
            self._admit(fold, event, data)
            self.events.append(event)
        self.fold = self._head = fold

    def replay(self) -> Generator[None, None, None]:
        """Bring the fold up to the events that are held, from the nearest known state. It pauses often."""
        if self.saved:
            self.saved[-1].seed_statistics(self.header, self.states)
        if self.saved and self.saved[-1].offset > self.fold.length:
            restored = yield from self.saved[-1].restore(self.fold, self.events)
            self.fold = self._head = restored or self.fold
        while self.fold.length < len(self.events):
            fold = self.fold.copy()
            for seq in range(fold.length, min(fold.length + _SLICE, len(self.events))):
                self._admit(fold, *unseal(self.events.record(seq), seq, self.header.id))
            self.fold = self._head = fold
            yield

    def record_before(self, offset: int) -> bytes | None:
        return self.events.record(offset - 1) if offset else None

    def keyed(self, key: str) -> list[Event]:
        """The events, staged or committed, that were appended under a key."""
        found = []
        seq = self.keys.get(key, self._head.length)
        while seq < self._head.length and self.events[seq].key == key:
            found.append(self.events[seq])
            seq += 1
        return found

    def repeated(self, key: str, batch: Sequence[Prepared]) -> list[Event]:
        """What an earlier append of this batch under this key gave, if there was one."""
        first = self.keyed(key)
        if first and (len(first) != len(batch) or not all(map(self._repeats, batch, first))):
            raise KeyConflictError(
                first[0].type_name, first[0].seq, f"the key {key!r} is used for other content"
            )
        return list(map(Prepared.completing, batch, first))

    def _repeats(self, new: Prepared, event: Event) -> bool:
        return new.matches(event) or (new.matches(event, whatever_payload=True) and self.was_erased(event))

    def was_erased(self, event: Event) -> bool:
        """Whether `erase_text` has changed it, so that nothing can be compared with it any more."""
        last = self.fold.latest.get(ERASURE.name, -1)
        if last < event.seq or ERASED.encode() not in event._record:
            return False
        later = self.events.without_chunks(event.seq, last + 1)
        return any(each.is_a(ERASURE) and event.seq in each.read(ERASURE).seqs for each in later)

    def branch(self, header: Header, at: int) -> "Journal":
        """A journal that shares the first `at` committed events. It must still `replay`."""
        self.snapshot()
        child = Journal(header, self.catalog)
        child.marks = [fold for fold in (*self.marks, self.fold) if fold.length <= at]
        if child.marks:
            child.fold = child._head = child.marks.pop().branch(header.id)
        child.saved = [state for state in self.saved if state.offset <= at]
        child.events = self.events.prefix(at)
        child.held = self.held.copy()
        child.keys = {key: seq for key, seq in self.keys.items() if seq < at}
        return child

    def check_inheritance(self) -> None:
        if self.header.inherited_event_count > self.fold.length:
            raise SeedError(
                f"the header inherits {self.header.inherited_event_count} events, of only {self.fold.length}"
            )

    def _admit(self, fold: Fold, event: Event, data: Any, value: Any = None) -> None:
        if not fold.length % _MARK_INTERVAL and fold.length:
            self._mark(fold)
        apply(fold, event, data, self.events, value)
        if event._options is not PLAIN and event._options.key is not None:
            self.keys.setdefault(event._options.key, event._seq)

    def _mark(self, fold: Fold) -> None:
        if not fold.length % (256 * _MARK_INTERVAL):
            # Those from before an edit keep alive what it has hidden. The rest cost little.
            self.marks = [
                mark
                for mark in self.marks
                if _is_worth_keeping(mark.length, fold.length)
                or (
                    mark.content_generation == fold.content_generation
                    and not mark.length % (16 * _MARK_INTERVAL)
                )
            ]
        self.marks.append(fold.copy())

    def _return_to(self, fold: Fold) -> None:
        self.events.truncate(fold.length)
        while self.keys and next(reversed(self.keys.values())) >= fold.length:
            self.keys.popitem()
        while self.marks and self.marks[-1].length >= fold.length:
            self.marks.pop()
        fold.forget_later()
        self._head = fold

    def _refold(self) -> None:
        old, new = self.fold, self.catalog._definitions
        changed = [name for name in old.latest if old.definitions.meaning(name) != new.meaning(name)]
        for name in changed:
            if name in old.definitions.projections and name not in new.projections:
                raise ProjectionError(name, old.latest[name], "its message projection is gone; register one")
        if changed:
            fold = Fold(new, self.header.id)
            for seq in range(old.length):
                apply(fold, *opened(self.events.record(seq), seq), self.events)
            fold.revision = max(fold.revision, old.revision + 1)
            fold.replace_generation = max(fold.replace_generation, old.replace_generation + 1)
            fold.content_generation = max(fold.content_generation, old.content_generation + 1)
        else:
            fold = old.copy()
            fold.definitions = new
        self.marks = []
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
        if lacks_data(event):
            raise SeedError(f"the seed's event at seq {seq} is not whole: {LACKS_DATA}")
        data = data_of(event)
        if max_bytes is not None and len(event._record) > max_bytes and len(orjson.dumps(data)) > max_bytes:
            raise Budget(max_bytes).exceeded().refusal(event.type_name, seq)
        yield event, data
