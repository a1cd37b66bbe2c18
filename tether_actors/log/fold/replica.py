"""A snapshot that is moved along by its session's later events."""

from tether_actors.log.fold.reducer import StateCache
from tether_actors.log.fold.snapshot import Snapshot, state_of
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

    def snapshot(self) -> Snapshot:
        return Snapshot(self._header, self._events, self.fold.copy(), StateCache(), self._held)
