"""A snapshot that is moved along by its session's later events."""

from collections.abc import Mapping

from tether_actors.log.fold.reducer import StateCache
from tether_actors.log.fold.segments import Segments
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.fold.state import Fold
from tether_actors.log.fold.transition import apply
from tether_actors.log.values.event import Event, data_of


class Replica:
    def __init__(self, snapshot: Snapshot) -> None:
        self.fold = state_of(snapshot).branch(snapshot.header.id)
        self._header = snapshot.header
        self._held = snapshot._held
        self._events = snapshot._events.prefix(snapshot.next_offset)

    def take(self, event: Event) -> None:
        apply(self.fold, event, data_of(event), self._events)
        self._events.append(event)

    def rewrite(self, rewritten: Mapping[int, Event]) -> None:
        """Fold the log again, with these events in place of those that have their seqs."""
        old, length = self._events, self.fold.length
        self.fold, self._events = Fold(self.fold.definitions, self._header.id), Segments()
        for seq in range(length):
            self.take(rewritten.get(seq) or old[seq])

    def snapshot(self) -> Snapshot:
        return Snapshot(self._header, self._events, self.fold.copy(), StateCache(), self._held)
