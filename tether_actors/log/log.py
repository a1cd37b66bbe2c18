"""The plain, synchronous log, and the pure folds."""

from collections.abc import Iterable
from typing import Any, Self, TypeVar

from tether_actors.errors import ArgumentError, SeedError
from tether_actors.log.fold.catalog import Catalog, catalog_or_core
from tether_actors.log.fold.journal import Journal, check_offset, decoded_seed
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.plans.repair import disown_work, end_seed
from tether_actors.log.values.event import Draft, Event, Replace, prepare_all
from tether_actors.log.values.event_type import EventType
from tether_actors.log.values.header import Header, child_header
from tether_actors.log.values.identity import SessionId
from tether_actors.log.values.json_values import MAX_EVENT_BYTES, JsonObject
from tether_actors.log.values.messages import Message
from tether_actors.log.values.vocabulary import draft_of

T = TypeVar("T")


class Log:
    """A session's log with no host, store or observers. It applies the same rules as a live session."""

    def __init__(self, journal: Journal, max_event_bytes: int) -> None:
        self._journal = journal
        self._max_event_bytes = max_event_bytes

    @classmethod
    def create(
        cls,
        id: SessionId | str | None = None,
        seed: Iterable[Event] | None = None,
        *,
        header: Header | None = None,
        catalog: Catalog | None = None,
        max_event_bytes: int = MAX_EVENT_BYTES,
    ) -> Self:
        """A new log. If a seeded header inherits the whole seed, a fork's marker and repair follow it."""
        header = header or Header(id=id)
        if id is not None and SessionId(id) != header.id:
            raise ArgumentError(f"the id {id} is not the header's, {header.id}")
        if header.is_seeded and seed is None:
            raise SeedError("a seeded header needs a seed")
        journal = Journal(header, catalog_or_core(catalog))
        journal.load(decoded_seed(seed or (), 0, max_event_bytes))
        journal.check_inheritance()
        if header.is_seeded and header.inherited_event_count == journal.fold.length:
            end_seed(journal)
        disown_work(journal)
        return cls(journal, max_event_bytes)

    @classmethod
    def restore(
        cls,
        header: Header,
        events: Iterable[Event],
        *,
        catalog: Catalog | None = None,
        max_event_bytes: int = MAX_EVENT_BYTES,
    ) -> Self:
        """The log that has exactly these events. The size limit is for later appends."""
        journal = Journal(header, catalog_or_core(catalog))
        journal.load(decoded_seed(events))
        journal.check_inheritance()
        return cls(journal, max_event_bytes)

    @property
    def header(self) -> Header:
        return self._journal.header

    def snapshot(self) -> Snapshot:
        return self._journal.snapshot()

    def append(
        self,
        type: EventType[T],
        data: T,
        *,
        replace: Replace | None = None,
        sources: Iterable[int] = (),
        key: str | None = None,
    ) -> Event:
        return self.append_many([Draft(type, data, replace=replace, sources=sources)], key=key)[0]

    def add(self, *messages: Message, key: str | None = None) -> list[Event]:
        return self.append_many(map(draft_of, messages), key=key)

    def append_many(self, drafts: Iterable[Draft[Any]], *, key: str | None = None) -> list[Event]:
        batch = prepare_all(drafts, key, self._max_event_bytes)
        if key is not None and (first := self._journal.repeated(key, batch)):
            return first
        events = self._journal.stage(batch)
        self._journal.commit()
        return events

    def fork(
        self,
        at: int | None = None,
        *,
        id: SessionId | str | None = None,
        name: str | None = None,
        metadata: JsonObject | None = None,
    ) -> Self:
        length = self._journal.fold.length
        at = length if at is None else check_offset("at", at, length)
        child = self._journal.branch(child_header(self.header, "fork", at, id, name, metadata), at)
        for _ in child.replay():
            pass
        end_seed(child)
        return type(self)(child, self._max_event_bytes)


def fold_surface(events: Iterable[Event], catalog: Catalog | None = None) -> list[Event]:
    """The visible events of a log, or of any prefix of one."""
    snapshot = Log.restore(Header(), events, catalog=catalog).snapshot()
    everything = snapshot.events
    return [everything[seq] for seq in snapshot.surface.nodes]


def derive_messages(events: Iterable[Event], catalog: Catalog | None = None) -> list[Message]:
    """What a model sees of a log, or of any prefix of one."""
    return Log.restore(Header(), events, catalog=catalog).snapshot().messages()
