"""Giving a file's messages the times, turns and steps that a live session would have."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tether_actors.formats._mirroring import Mirror, Said
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event, Prepared, seal
from tether_actors.log.values.event_type import EventType
from tether_actors.log.values.json_values import MAX_EVENT_BYTES
from tether_actors.log.values.messages import Message

LineCheck: TypeAlias = Callable[[Sequence[Message]], None]

_TITLE_FROM_PROMPT = 80


class TimedMirror(Mirror):
    """Gives each event the time of its line, and puts each reply in a step, and each step in a turn."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.events: list[Event] = []
        self._turn, self._step, self._last_turn, self._last_step = _position(snapshot)
        self._now = snapshot.events[-1].time if snapshot.events else snapshot.header.created_at
        self._last_message_time = self._now
        # For the line that is being taken. It is given the messages that the line's source names.
        self.line_check: LineCheck | None = None
        self._prompt = ""
        # A list shows the first user message. If the program wrote any of that, a title does better.
        self._needs_title = False
        self._awaits_user = snapshot.latest(vocabulary.USER_MESSAGE) is None

    def set_time(self, time: int | None) -> None:
        self._now = self._now if time is None else time

    def append(self, type: EventType[Any], payload: object, hidden: Sequence[int] = ()) -> int:
        seq = super().append(type, payload, hidden)
        draft = self.drafts[-1]
        new = Prepared(type, payload, draft.replace, draft.sources, None, MAX_EVENT_BYTES)
        self.events.append(seal(Event.__new__(Event), type.name, seq, self._now, new.text, new.options))
        return seq

    def source(self, format: str, value: object, seqs: Sequence[int] = ()) -> int:
        if self.line_check is not None:
            self.line_check([self.message(seq) for seq in seqs])
        self.line_check = None
        return super().source(format, value, seqs)

    def begin_turn(self, prompt: str = "") -> None:
        self.end_turn()
        self._turn = self._last_turn = max(self._last_turn, 0) + 1
        self._last_step = 0
        self.append(vocabulary.TURN_START, vocabulary.TurnStart(self._turn))
        self._prompt = prompt
        self._title_from_prompt()

    def _title_from_prompt(self) -> None:
        if self._needs_title and self._title is None and self._prompt.strip():
            words = self._prompt[: 8 * _TITLE_FROM_PROMPT].split()
            self.set_title(" ".join(words)[:_TITLE_FROM_PROMPT])

    def end_turn(self, reason: str | None = None) -> None:
        """With no `reason`, the file did not say: it ended with its last message."""
        if self._turn is not None:
            now = self._now
            if reason is None:
                self._now = self._last_message_time
            self._end_step()
            reason = reason or ("interrupted" if self._pending else "completed")
            self.append(vocabulary.TURN_END, vocabulary.TurnEnd(self._turn, reason))
            self._turn, self._now = None, now

    def _end_step(self) -> None:
        if self._turn is not None and self._step is not None:
            self.append(vocabulary.STEP_END, vocabulary.StepBoundary(self._turn, self._step))
            self._step = None

    def _begin_step(self) -> None:
        """The model was asked when the message before its reply was there."""
        now = self._now
        self._now = min(now, self._last_message_time)
        self._end_step()
        if self._turn is None:
            self.begin_turn()
        self._step = self._last_step = max(self._last_step, 0) + 1
        self.append(vocabulary.STEP_START, vocabulary.StepBoundary(self._last_turn, self._step))
        self._now = now

    def typed(self, said: Said) -> tuple[EventType[Any], Any]:
        turn, step = self._turn, self._step
        if said.message.role == "assistant":
            reply = vocabulary.AssistantMessage(
                said.message, turn=turn, step=step, model=said.model, usage=said.usage
            )
            return vocabulary.ASSISTANT_MESSAGE, reply
        if said.message.role == "tool":
            return vocabulary.TOOL_RESULT, vocabulary.ToolMessage(said.message, turn=turn, step=step)
        return super().typed(said)

    def add(self, said: Said) -> int:
        if said.message.role == "assistant":
            self._begin_step()
        elif said.message.role == "user" and self._awaits_user:
            self._awaits_user = False
            self._needs_title = not self._prompt or said.message.text != self._prompt
            self._title_from_prompt()
        seq = super().add(said)
        self._last_message_time = self._now
        for call in said.message.tool_calls:
            self.append(
                vocabulary.TOOL_CALL,
                vocabulary.CallMark(call.id, call.name, turn=self._turn, step=self._step),
            )
        return seq


def _position(snapshot: Snapshot) -> tuple[int | None, int | None, int, int]:
    at = state_of(snapshot).position
    return at.turn, at.step, at.last_turn, at.last_step
