"""Planning the events that make a log follow a history that another program keeps."""

import functools
import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs

from tether_actors.formats._holes import source_of
from tether_actors.log.fold.calls import pair_calls
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.plans.editing import checkout
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft, Replace
from tether_actors.log.values.event_type import EventType
from tether_actors.log.values.gist import MAX_TITLE
from tether_actors.log.values.messages import Message, Usage
from tether_actors.log.values.sanitize import sanitize
from tether_actors.log.values.sources import message_in


class Said(NamedTuple):
    """A message that the log does not have yet. A summary takes the place of what it follows."""

    message: Message
    model: str | None = None
    usage: Usage | None = None
    is_summary: bool = False


def as_text(value: object) -> str:
    """A string, or else JSON text. That can hold an integer of any size, though a log's own JSON cannot."""
    if not isinstance(value, str):
        try:
            value = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        except (TypeError, ValueError, RecursionError):
            return as_text(sanitize(value))
    return sanitize(value)


class Mirror:
    """Gathers `drafts` to follow a snapshot. Each method gives the seqs that its events will have."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.drafts: list[Draft[Any]] = []
        self._snapshot = snapshot
        self._start = snapshot.next_offset
        self._pending = [call.id for call in snapshot.pending_calls]
        self._messages: dict[int, Message] = {}
        self._origins: dict[int, int] = {}
        # The surface is `_added` after that of the snapshot, until an edit needs all of it.
        self._added: list[int] = []
        self._has_whole_surface = False

    @functools.cached_property
    def _title(self) -> str | None:
        event = self._snapshot.latest(vocabulary.SESSION_TITLE)
        return None if event is None else event.read(vocabulary.SESSION_TITLE).title

    @property
    def next_offset(self) -> int:
        return self._start + len(self.drafts)

    @property
    def nodes(self) -> list[int]:
        if not self._has_whole_surface:
            nodes = state_of(self._snapshot).nodes
            stored, _ = nodes.between(0, nodes.size)
            self._added[:0] = stored
            self._has_whole_surface = True
        return self._added

    def message(self, seq: int) -> Message:
        return self._messages.get(seq) or message_in(self._snapshot.events[seq])

    def append(self, type: EventType[Any], payload: object, hidden: Sequence[int] = ()) -> int:
        span = Replace(hidden[0], hidden[-1]) if hidden else None
        self.drafts.append(Draft(type, payload, replace=span, sources=tuple(hidden)))
        return self.next_offset - 1

    def source(self, format: str, value: object, seqs: Sequence[int] = ()) -> int:
        """Keep the other program's own record, from which the messages at `seqs` came."""
        return self.append(vocabulary.SOURCE, source_of(format, value, seqs, map(self.message, seqs)))

    def set_title(self, title: str) -> None:
        title = sanitize(title)[:MAX_TITLE]
        if title != self._title:
            self.append(vocabulary.SESSION_TITLE, vocabulary.Title(title))
            self._title = title

    def set_time(self, time: int | None) -> None:
        """This and the turns are for a mirror that gives events their times. Here they get the commit's."""

    def begin_turn(self, prompt: str = "") -> None: ...

    def end_turn(self, reason: str | None = None) -> None: ...

    def typed(self, said: Said) -> tuple[EventType[Any], Any]:
        if said.message.role != "assistant":
            return vocabulary.typed_message(said.message)
        reply = vocabulary.AssistantMessage(said.message, model=said.model, usage=said.usage)
        return vocabulary.ASSISTANT_MESSAGE, reply

    def add(self, said: Said) -> int:
        """A log refuses a result that answers no pending call, so that becomes a user's message."""
        result = said.message.tool_result
        if result is None:
            self._pending += [call.id for call in said.message.tool_calls]
        elif result.call_id in self._pending:
            self._pending.remove(result.call_id)
        else:
            said = Said(Message.user(f"The tool call {result.call_id} gave this result:\n", *result.content))
        seq = self.append(*self.typed(said))
        self._messages[seq] = said.message
        self._added.append(seq)
        return seq

    def show(self, wanted: Sequence[int | Said]) -> list[int]:
        """Make these the visible messages, copying none that is stored.

        So stored ones keep their order. A new one takes the place of those that go, or else joins at the end.
        """
        seqs, present = list(wanted), self.nodes
        added = seqs[len(present) :]
        if seqs[: len(present)] == present and not any(type(each) is int for each in added):
            return present.copy() + [self.add(each) for each in added if isinstance(each, Said)]
        before = len(self.drafts)
        self._replace_where_possible(seqs)
        self._check_out(sorted({each for each in seqs if type(each) is int}, key=self._place))
        if len(self.drafts) > before:
            self._pending = [call.id for call in pair_calls(map(self._entry, self.nodes))[1]]
        return [each if isinstance(each, int) else self.add(each) for each in seqs]

    def _entry(self, seq: int) -> tuple[int, Message | None]:
        return seq, state_of(self._snapshot).nodes.get(seq) or self.message(seq)

    def _place(self, seq: int) -> int:
        return self._origins.get(seq, state_of(self._snapshot).nodes.place(seq))

    def _replace_where_possible(self, wanted: list[int | Said]) -> None:
        kept = {each for each in wanted if type(each) is int}
        for is_new, run in itertools.groupby(range(len(wanted)), lambda at: type(wanted[at]) is not int):
            if is_new:
                self._replace_run(wanted, list(run), kept)

    def _replace_run(self, wanted: list[int | Said], places: list[int], kept: set[int]) -> None:
        """Put the new messages at these places of `wanted` where the nodes that are not kept now stand."""
        following = wanted[places[-1] + 1] if places[-1] + 1 < len(wanted) else None
        if following is None:
            # At the end, only a summary replaces anything.
            first = wanted[places[0]]
            places = places[:1] if isinstance(first, Said) and first.is_summary else []
            stop = len(self.nodes)
        elif isinstance(following, int) and following in self.nodes:
            stop = self.nodes.index(following)
        else:
            return
        start = stop
        while start and self.nodes[start - 1] not in kept:
            start -= 1
        going = self.nodes[start:stop]
        places = places[: len(going)]
        for number, at in enumerate(places):
            said = wanted[at]
            # Each takes the place of one node, and the last of all that are left.
            hidden = going[number:] if at == places[-1] else [going[number]]
            if isinstance(said, Said) and self._may_replace(said.message, hidden):
                seq = self._replace(said, hidden)
                kept.add(seq)
                wanted[at] = seq

    def _may_replace(self, message: Message, hidden: list[int]) -> bool:
        """A result may take only the place of one that differs from it in its content alone."""
        result = message.tool_result
        if result is None:
            return True
        event = self._snapshot.event_at(hidden[0])
        if len(hidden) > 1 or event is None or not event.is_a(vocabulary.TOOL_RESULT):
            return False
        stored = event.read(vocabulary.TOOL_RESULT)
        same = attrs.evolve(result, content=getattr(stored.message.tool_result, "content", ()))
        return stored == vocabulary.ToolMessage(attrs.evolve(message, content=[same]))

    def _replace(self, said: Said, hidden: list[int]) -> int:
        seq = self.append(*vocabulary.typed_message(said.message), hidden)
        self._messages[seq] = said.message
        self._origins[seq] = self._place(hidden[0])
        start = self.nodes.index(hidden[0])
        self.nodes[start : start + len(hidden)] = [seq]
        if said.usage is not None:  # That of an edit is not counted.
            self.append(vocabulary.MODEL_USAGE, vocabulary.ModelUsage(said.usage, said.model))
        return seq

    def _check_out(self, seqs: list[int]) -> None:
        # An edit and what it hid have one place, and cannot both be shown.
        seqs = [list(same)[-1] for _, same in itertools.groupby(seqs, self._place)]
        present = self.nodes
        if seqs != present:
            self.append(vocabulary.CHECKOUT, checkout(present, seqs, self.next_offset))
            present[:] = seqs
