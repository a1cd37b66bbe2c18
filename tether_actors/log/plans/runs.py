"""Finding where the run that took an input ended."""

from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.fold.work import UNFINISHED
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event


def _brings_messages(event: Event) -> bool:
    if event.is_a(vocabulary.ENQUEUE):
        queued = event.read(vocabulary.ENQUEUE)
        return bool(queued.messages) and not queued._is_timer
    return event.is_a(vocabulary.TICK)


class RunOfInput:
    """Reads each event after the input once, however often it is asked."""

    def __init__(self, seq: int) -> None:
        self.seq = seq
        self.is_taken = self.is_withdrawn = False
        self._next = seq + 1
        self._end: int | None = None
        self._is_between_attempts = False
        # Where a turn ended well. That is the run's end unless an attempt turns out to have been open.
        self._turn_end: int | None = None
        # Where the run failed. A wake-up goes on with it, and new messages begin another.
        self._failure: int | None = None

    def end(self, snapshot: Snapshot) -> int | None:
        """The offset after the run's last event, once the log has that."""
        if self._end is None:  # It is kept, since reading the log at that offset may fail.
            self._end = self._read_on(snapshot)
        return self._end

    def _read_on(self, snapshot: Snapshot) -> int | None:
        start, self._next = self._next, snapshot.next_offset
        for event in snapshot._events.without_chunks(start, snapshot.next_offset):
            if not self.is_taken:
                self._look_for_input(event)
            elif (offset := self._end_at(event)) is not None:
                return offset
        return None if state_of(snapshot).work.in_attempt else self._turn_end

    def _look_for_input(self, event: Event) -> None:
        if event.is_a(vocabulary.DEQUEUE) and self.seq in event.read(vocabulary.DEQUEUE).seqs:
            self.is_withdrawn = event.read(vocabulary.DEQUEUE).withdrawn
            self.is_taken = not self.is_withdrawn

    def _end_at(self, event: Event) -> int | None:
        if self._failure is not None and _brings_messages(event):
            return self._failure
        if event.is_a(vocabulary.ATTEMPT_START):
            self._is_between_attempts, self._failure = False, None
            return self._turn_end
        if event.is_a(vocabulary.ATTEMPT_END):
            self._is_between_attempts, self._turn_end = True, None
            is_last = event.read(vocabulary.ATTEMPT_END).outcome in ("finished", "stopped")
            return event.seq + 1 if is_last else None
        if event.is_a(vocabulary.REST) and self._is_between_attempts:
            if event.read(vocabulary.REST).reason == "stopped":
                return event.seq + 1
            self._failure = event.seq + 1
        if event.is_a(vocabulary.TURN_END) and self._turn_end is None:
            is_last = event.read(vocabulary.TURN_END).reason not in (*UNFINISHED, "parked")
            self._turn_end = event.seq + 1 if is_last else None
        return None
