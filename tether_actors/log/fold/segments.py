"""A log's events, most of them still as they are stored; and O(1) views of append-only sequences."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, TypeAlias, TypeVar, overload

from tether_actors.log.values.event import Event, opened
from tether_actors.log.values.pages import PAGE_RECORDS, Packed, Rows
from tether_actors.log.values.records import body_of

T = TypeVar("T")

Run: TypeAlias = Packed | Rows

_BYTES_OF_AN_EVENTS_OBJECTS = 150


class Segments:
    """Runs of records, which never change and which forks share, and then the latest events as objects.

    A run stands for the seqs from its place in `_starts` up to the next one's, though it may hold more.
    """

    __slots__ = ("_runs", "_starts", "_tail", "_tail_bytes", "_tail_start")

    def __init__(self) -> None:
        self._starts: tuple[int, ...] = ()
        self._runs: tuple[Run, ...] = ()
        self._tail: list[Event] = []
        self._tail_start = 0
        self._tail_bytes = 0

    def __len__(self) -> int:
        return self._tail_start + len(self._tail)

    def _run_of(self, seq: int) -> Run:
        return self._runs[bisect_right(self._starts, seq) - 1]

    def __getitem__(self, seq: int) -> Event:
        if seq >= self._tail_start:
            return self._tail[seq - self._tail_start]
        return opened(self._run_of(seq)._record(seq), seq)[0]

    def record(self, seq: int) -> bytes:
        return self[seq]._record if seq >= self._tail_start else self._run_of(seq)._record(seq)

    def bodies(self, seqs: Sequence[int]) -> list[bytes]:
        """These records' JSON. None of them is a chunk."""
        bodies: list[bytes] = []
        for index, group in groupby(seqs, partial(bisect_right, (*self._starts, self._tail_start))):
            if index > len(self._runs):
                bodies += [body_of(self[seq]._record) for seq in group]
            else:
                bodies += self._runs[index - 1]._bodies(group)
        return bodies

    def without_chunks(self, start: int, stop: int) -> Iterator[Event]:
        """It may give some chunks all the same, but unpacks none."""
        for seq in range(start, stop):
            if seq >= self._tail_start or not self._run_of(seq)._is_chunk(seq):
                yield self[seq]

    @property
    def weight(self) -> int:
        """An estimate of the memory that it takes, with the text of its messages, which is held twice."""
        tail = 2 * self._tail_bytes + _BYTES_OF_AN_EVENTS_OBJECTS * len(self._tail)
        return tail + sum([run._weight for run in self._runs])

    def unpacked_weight(self, start: int) -> int:
        return sum([run._weight for run in self._runs if type(run) is Rows and run.first >= start])

    def append(self, event: Event) -> None:
        self._tail.append(event)
        self._tail_bytes += len(event._record)
        if len(self._tail) == PAGE_RECORDS:
            self._seal()

    def _seal(self) -> None:
        if self._tail:
            run = Rows(self._tail_start, [event._record for event in self._tail])
            self._starts, self._runs = (*self._starts, run.first), (*self._runs, run)
            # In one statement, and last, since another thread may be reading a snapshot.
            self._tail_start, self._tail, self._tail_bytes = run.stop, [], 0

    def attach(self, run: Run) -> None:
        """Add what the run has beyond the end."""
        self._seal()
        if run.stop > self._tail_start:
            self._starts += (self._tail_start,)
            self._runs += (run,)
            self._tail_start = run.stop

    def adopt(self, page: Packed) -> None:
        """Hold these events as a page from now on."""
        if page.stop > self._tail_start:
            self._seal()
        starts, runs = self._starts, self._runs
        before = bisect_left(starts, page.first)
        after = bisect_right(starts, page.stop) - 1
        if page.stop == self._tail_start:
            self._starts, self._runs = (*starts[:before], page.first), (*runs[:before], page)
        else:
            self._starts = (*starts[:before], page.first, page.stop, *starts[after + 1 :])
            self._runs = (*runs[:before], page, *runs[after:])

    def prefix(self, length: int) -> "Segments":
        prefix = Segments()
        prefix._starts = self._starts
        prefix._runs = self._runs
        prefix._tail_start = self._tail_start
        prefix._tail = self._tail.copy()
        prefix.truncate(length)
        return prefix

    def truncate(self, length: int) -> None:
        if length < self._tail_start:
            kept = bisect_left(self._starts, length)
            self._starts, self._runs, self._tail_start = self._starts[:kept], self._runs[:kept], length
        del self._tail[length - self._tail_start :]
        self._tail_bytes = sum([len(event._record) for event in self._tail])


class View(Sequence[T]):
    """A read-only range of something that only grows. It equals any sequence with the same items."""

    __slots__ = ("_indexes", "_source")

    def __init__(self, source: Callable[[int], T], indexes: range) -> None:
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
        return self._source(self._indexes[index])

    def __iter__(self) -> Iterator[T]:
        return map(self._source, self._indexes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"View({list(self)!r})" if len(self) <= 50 else f"<View of {len(self)} items>"
