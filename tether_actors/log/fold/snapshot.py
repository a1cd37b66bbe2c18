"""A log at one offset, for good."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from tether_actors.errors import RunFailedError
from tether_actors.log.fold.calls import PendingCall
from tether_actors.log.fold.media import with_data
from tether_actors.log.fold.reducer import Reducer, StateCache
from tether_actors.log.fold.replies import final_reply
from tether_actors.log.fold.segments import Segments, View
from tether_actors.log.fold.state import Fold
from tether_actors.log.fold.stats import OWN_EVENTS, WHOLE_LOG, Stats
from tether_actors.log.fold.tokens import estimate
from tether_actors.log.fold.work import Status
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event, with_blobs
from tether_actors.log.values.event_type import EventType, name_of
from tether_actors.log.values.header import Header
from tether_actors.log.values.messages import Message

S = TypeVar("S")

_WHY_NO_ANSWER = {
    "idle": "it ended without a final message",
    "parked": "a call waits for an approval or an answer",
    "paused": "its budget or its steps are used up",
    "stopped": "it was stopped",
    "failed": "it has used up its attempts",
}


class Entry(NamedTuple):
    seq: int
    message: Message


class Timer(NamedTuple):
    """Input that waits for a time, in Unix milliseconds. `seq` is that of the event which queued it."""

    seq: int
    key: str | None
    at: int
    every: timedelta | None
    messages: tuple[Message, ...]


class Surface:
    """Which events a model sees, in order, and counters that tell a cache when to start over."""

    def __init__(self, fold: Fold, held: Mapping[str, str]) -> None:
        self._fold = fold
        self._held = held

    @functools.cached_property
    def _projected_at(self) -> dict[int, int]:
        return self._fold.projected_at()

    @property
    def nodes(self) -> Sequence[int]:
        return View(self._fold.nodes.seq_at, range(self._fold.nodes.size))

    @property
    def projected(self) -> Mapping[int, Message]:
        """The visible messages that a message projection has changed, by seq."""
        changed, nodes = self._projected_at, self._fold.nodes
        seqs = [seq for seq in (nodes if changed else ()) if seq in changed]
        return MappingProxyType({seq: with_data(nodes[seq], self._held) for seq in seqs})

    @property
    def projected_at(self) -> Mapping[int, int]:
        """For each message that a projection has changed, the seq of the event that last did."""
        return MappingProxyType(self._projected_at)

    @property
    def next_offset(self) -> int:
        return self._fold.length

    @property
    def revision(self) -> int:
        """Rises with any change to the surface."""
        return self._fold.revision

    @property
    def replace_generation(self) -> int:
        """Rises with each replacement."""
        return self._fold.replace_generation

    @property
    def content_generation(self) -> int:
        """Rises with each replacement or projection. While it stands, messages are only added."""
        return self._fold.content_generation


class Snapshot:
    """An immutable view of a session. Nothing here waits, and later appends change none of it."""

    __slots__ = ("_events", "_fold", "_header", "_held", "_hiders", "_states", "_surface")

    def __init__(
        self, header: Header, events: Segments, fold: Fold, states: StateCache, held: Mapping[str, str]
    ) -> None:
        # The data of large media, by digest. The events and the fold have only the digests.
        self._held = held
        self._header = header
        self._events = events
        self._fold = fold
        self._states = states
        self._surface: Surface | None = None
        self._hiders: dict[int, int] | None = None

    @property
    def header(self) -> Header:
        return self._header

    @property
    def next_offset(self) -> int:
        return self._fold.length

    @property
    def events(self) -> Sequence[Event]:
        return self.events_between(0)

    def event_at(self, seq: int) -> Event | None:
        return self._event(seq) if 0 <= seq < self._fold.length else None

    def _event(self, seq: int) -> Event:
        event = self._events[seq]
        return with_blobs(event, self._held) if self._held else event

    def events_between(self, start: int, stop: int | None = None) -> Sequence[Event]:
        """The half-open range, clamped to the log."""
        length = self._fold.length
        source = self._event if self._held else self._events.__getitem__
        return View(source, range(max(start, 0), length if stop is None else min(stop, length)))

    def own_events(self) -> Sequence[Event]:
        """The events that were not inherited from a parent."""
        return self.events_between(self._header.inherited_event_count)

    def is_own_seq(self, seq: int) -> bool:
        return self._header.inherited_event_count <= seq < self._fold.length

    def latest(self, type: EventType[Any]) -> Event | None:
        return self.event_at(self._fold.latest.get(name_of(type), -1))

    def messages(self) -> list[Message]:
        """What a model sees, as a new list."""
        return list(filter(None, nodes_of(self)[1])) if self._held else self._fold.nodes.shown()

    def entries(self) -> list[Entry]:
        """What a model sees, each message with its seq."""
        pairs = zip(*nodes_of(self), strict=True)
        return [Entry(seq, message) for seq, message in pairs if message is not None]

    def transcript(self) -> list[Entry]:
        """What was said, as it was said: hidden messages are in, summaries and edits are not."""
        said = []
        for event in self._events.without_chunks(0, self._fold.length):
            type = self._fold.definitions.types.get(event.type_name)
            if type is not None and type.project_message is not None and event.replace is None:
                message = type.project_message(with_blobs(event, self._held).read(type))
                if message is not None:
                    said.append(Entry(event.seq, message))
        return said

    @property
    def surface(self) -> Surface:
        if self._surface is None:
            self._surface = Surface(self._fold, self._held)
        return self._surface

    @property
    def pending_calls(self) -> tuple[PendingCall, ...]:
        return tuple(self._fold.pending)

    @property
    def open_turn(self) -> int | None:
        return self._fold.position.turn

    @property
    def open_step(self) -> int | None:
        return self._fold.position.step

    @property
    def inbox(self) -> list[Entry]:
        """The input that waits, each message with the seq of the event that queued it."""
        seqs = [each.seq for each in self._fold.work.inbox if each.messages]
        return [Entry(seq, m) for seq in seqs for m in self._event(seq).read(vocabulary.ENQUEUE).messages]

    @property
    def status(self) -> Status:
        return self._fold.status

    @property
    def timers(self) -> list[Timer]:
        """The input that waits for a time, soonest first."""
        timers = []
        for timer in sorted(self._fold.work.timers, key=lambda each: each.at):
            event = self._event(timer.input.seq)
            queued = event.read(vocabulary.ENQUEUE)
            every = None if queued.every is None else timedelta(milliseconds=queued.every)
            timers.append(Timer(event.seq, event.key, timer.at, every, queued.messages))
        return timers

    @property
    def wake_at(self) -> int | None:
        """When the next timer, expiry or retry is due, in Unix milliseconds."""
        return self._fold.wake_at

    @property
    def failure(self) -> vocabulary.Failure | None:
        """What the agent last raised, if the run has failed or is to be tried again."""
        seq = self._fold.work.failure
        return None if seq is None else self._events[seq].read(vocabulary.ATTEMPT_END).failure

    def answer(self) -> Message:
        """The final message of the last run. Raises `RunFailedError` if that run has none."""
        work, status, failure = self._fold.work, self.status, self.failure
        is_over = work.run_start is None or (status == "idle" and not work.is_served)
        answer = final_reply(self._fold, self._events) if is_over and work.rest is None else None
        if answer is not None:
            return with_data(answer, self._held) if self._held else answer
        if failure is not None and status in ("failed", "waiting"):
            raise RunFailedError(status, f"{failure.type}: {failure.text}")
        raise RunFailedError(status, _WHY_NO_ANSWER.get(status, "it has not ended"))

    @property
    def context_tokens(self) -> int:
        """An estimate of the next request: the last reported usage, adjusted for what has changed since."""
        counted = self._fold.counted
        return max(0, counted.tokens) + estimate(self._fold.nodes.after(counted.seq))

    def hidden_by(self, seq: int) -> Event | None:
        """The event that took the message at `seq` off the surface, or None if none has."""
        if self._hiders is None:
            self._hiders = {hidden: edit.seq for edit, seqs in self._edits() for hidden in seqs}
        is_hidden = seq in self._hiders and self._fold.nodes.index(seq) is None
        return self._events[self._hiders[seq]] if is_hidden else None

    def _edits(self) -> Iterator[tuple[Event, Sequence[int]]]:
        """Each with the seqs that it hid. A replacement may cite more than those."""
        place = self._fold.nodes.place
        for edit in [self._events[seq] for seq in list(self._fold.nodes.origins) if seq < self._fold.length]:
            if (span := edit.replace) is None:
                yield edit, edit.read(vocabulary.CHECKOUT).hidden
            else:
                yield (
                    edit,
                    [seq for seq in edit.sources if place(span.first) <= place(seq) <= place(span.last)],
                )

    def reduce(self, reducer: Reducer[S]) -> S:
        as_stored = View(self._events.__getitem__, range(self._fold.length))
        return self._states.reduce(reducer, self._header, as_stored)

    @property
    def stats(self) -> Stats:
        """Over the whole log, inherited and hidden events included."""
        return self.reduce(WHOLE_LOG).stats

    @property
    def own_stats(self) -> Stats:
        """Over the session's own events."""
        return self.reduce(OWN_EVENTS if self._header.inherited_event_count else WHOLE_LOG).stats

    def __repr__(self) -> str:
        return f"<Snapshot of {self._header.id} at offset {self.next_offset}>"


def state_of(snapshot: Snapshot) -> Fold:
    """For the library's renderers and plans, which only read it."""
    return snapshot._fold


def nodes_of(snapshot: Snapshot) -> tuple[list[int], list[Message | None]]:
    """The seqs on the surface, and their messages with the data of their media."""
    nodes, held = snapshot._fold.nodes, snapshot._held
    seqs, messages = nodes.between(0, nodes.size)
    if held:
        with_media = set(nodes.with_media())
        messages = [
            with_data(message, held) if message is not None and seq in with_media else message
            for seq, message in zip(seqs, messages, strict=True)
        ]
    return seqs, messages


def held_by(snapshot: Snapshot) -> Mapping[str, str]:
    return snapshot._held


def holding(snapshot: Snapshot, more: Mapping[str, str]) -> Snapshot:
    """The same snapshot, with the data of more media."""
    held = {**snapshot._held, **more}
    return Snapshot(snapshot._header, snapshot._events, snapshot._fold, snapshot._states, held)
