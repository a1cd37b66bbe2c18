"""Events in fixed-size segments, and O(1) views of append-only sequences."""

import itertools
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, Protocol, TypeVar, overload

from tether_actors.log.values.event import Event

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

SEGMENT_SIZE = 1024

_columns = attrgetter("_type_name", "_time", "_options", "_record")


class _Packed:
    """A full segment, by column.

    The garbage collector skips tuples of plain values. Events would add a third to its longest pause.
    """

    __slots__ = ("_first", "_options", "_records", "_times", "_type_names")

    def __init__(self, events: list[Event]) -> None:
        self._first = events[0]._seq
        self._type_names, self._times, self._options, self._records = zip(*map(_columns, events), strict=True)

    def __getitem__(self, index: int) -> Event:
        event = Event.__new__(Event)
        event._seq, event._record = self._first + index, self._records[index]
        event._type_name, event._time = self._type_names[index], self._times[index]
        event._options = self._options[index]
        return event


class Segments:
    """Full segments never change, so a fork shares them."""

    __slots__ = ("_segments",)

    def __init__(self, segments: list[Any] | None = None) -> None:
        self._segments = segments or [[]]

    def __getitem__(self, seq: int) -> Event:
        event: Event = self._segments[seq // SEGMENT_SIZE][seq % SEGMENT_SIZE]
        return event

    def append(self, event: Event) -> None:
        last = self._segments[-1]
        last.append(event)
        if len(last) == SEGMENT_SIZE:
            self._segments[-1:] = _Packed(last), []

    def prefix(self, length: int) -> "Segments":
        full, rest = divmod(length, SEGMENT_SIZE)
        return Segments([*self._segments[:full], list(itertools.islice(self._segments[full], rest))])

    def truncate(self, length: int) -> list[Event]:
        """Remove and return the events from `length` on, which nobody may have seen."""
        full, rest = divmod(length, SEGMENT_SIZE)
        tail = list(itertools.chain(*self._segments[full:]))
        self._segments[full:] = [tail[:rest]]
        return tail[rest:]


class _Indexable(Protocol[T_co]):
    def __getitem__(self, index: int, /) -> T_co: ...


class View(Sequence[T]):
    """A read-only range of something that only grows. It equals any sequence with the same items."""

    __slots__ = ("_indexes", "_source")

    def __init__(self, source: _Indexable[T], indexes: range) -> None:
        self._source = source
        self._indexes = indexes

    def __len__(self) -> int:
        return len(self._indexes)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[T]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return View(self._source, self._indexes[index])
        return self._source[self._indexes[index]]

    def __iter__(self) -> Iterator[T]:
        return map(self._source.__getitem__, self._indexes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"View({list(self)!r})" if len(self) <= 50 else f"<View of {len(self)} items>"
