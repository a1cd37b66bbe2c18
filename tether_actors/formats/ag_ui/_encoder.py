"""Runs and steps. All that it sends follows from the log, so a stream can go on from any event."""

from collections.abc import Generator, Iterator, Sequence

import attrs
import orjson

from tether_actors.errors import ArgumentError
from tether_actors.formats.ag_ui._messages import (
    Frame,
    call_id,
    conversation,
    message_id,
    snapshots_of,
    step_id,
    text_of,
)
from tether_actors.formats.ag_ui._reply import Reply
from tether_actors.log.fold.activity import looking_back
from tether_actors.log.fold.replica import Replica
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event, data_of
from tether_actors.log.values.messages import Message, Usage

_CORE = {type.name for type in vocabulary.ALL}
# A served turn that ends like this is taken up again, and the front end need not know.
_PAUSES = "interrupted", "suspended"


@attrs.define
class _Run:
    id: str
    is_in_turn: bool = False
    is_served: bool = False
    usage: dict[str | None, Usage] = attrs.Factory(dict)
    replies: set[str] = attrs.Factory(set)
    parked: dict[str, str] = attrs.Factory(dict)


@attrs.frozen
class _PendingCall:
    given_id: str
    message_id: str
    index: int

    @property
    def id(self) -> str:
        return call_id(self.message_id, self.index)


class Encoder:
    """Encodes the events that follow a snapshot, for a front end that has been sent those in it.

    With `echo=False` it leaves out users' messages, which a front end that sent them has already.
    """

    def __init__(self, snapshot: Snapshot, *, thread_id: str | None = None, echo: bool = True) -> None:
        self._session_id = snapshot.header.id
        self._thread_id = thread_id or snapshot.header.name or str(snapshot.header.id)
        self._echo = echo
        self._run: _Run | None = None
        self._step: str | None = None
        self._reply: Reply | None = None
        self._pending: list[_PendingCall] = []
        self._replica: Replica | None = None
        streamed: list[Frame] = []
        for event in snapshot.events_between(_after_last_run(snapshot)):
            frames = list(self._frames(event))
            if event.is_a(vocabulary.ASSISTANT_CHUNK):
                streamed += [frame for frame in frames if frame["type"] != "RUN_STARTED"]
            if self._reply is None:
                streamed.clear()
        self._replica = Replica(snapshot)
        self._learn_pending(snapshot)
        self._start_state = snapshot, self._run.id if self._run else None, self._step, streamed

    @property
    def is_running(self) -> bool:
        """Whether a run has started and not ended."""
        return self._run is not None

    def opening(self) -> list[Frame]:
        """For a front end that joins late: the snapshot's conversation, in the open run or its own."""
        snapshot, run, step, streamed = self._start_state
        ids = {
            "threadId": self._thread_id,
            "runId": run or f"{self._session_id}-until-{snapshot.next_offset}",
        }
        frames = [{"type": "RUN_STARTED", **ids}, *snapshots_of(list(conversation(snapshot)))]
        if step:
            frames.append({"type": "STEP_STARTED", "stepName": step})
        frames += streamed
        if not run:
            frames.append({"type": "RUN_FINISHED", **ids})
        return frames

    def encode(self, event: Event) -> list[Frame]:
        """AG-UI's events, as JSON. Give it each event of the log, in order."""
        assert self._replica is not None
        if event.seq != self._replica.fold.length:
            raise ArgumentError(f"expected the event at seq {self._replica.fold.length}, got {event.seq}")
        self._replica.take(event)
        return list(self._frames(event))

    @staticmethod
    def sse(frames: Sequence[Frame], seq: int | None = None) -> str:
        """As server-sent events. The last has `seq` as its id, which comes back as `Last-Event-ID`."""
        lines = [f"data: {orjson.dumps(frame).decode()}\n\n" for frame in frames]
        if lines and seq is not None:
            lines.insert(-1, f"id: {seq}\n")
        return "".join(lines)

    def _frames(self, event: Event) -> Iterator[Frame]:
        for frame in self._translate(event):
            yield frame | {"timestamp": event.time}

    def _translate(self, event: Event) -> Iterator[Frame]:
        if event.replace is not None or event.is_a(vocabulary.CHECKOUT) or event.is_a(vocabulary.ERASURE):
            yield from self._in_a_run(event, self._conversation())
            return
        match event.type_name:
            case vocabulary.TURN_START.name:
                run = yield from self._start(event)
                run.is_in_turn, run.is_served = True, event.read(vocabulary.TURN_START).served
            case vocabulary.STEP_START.name:
                yield from self._start(event)
                self._step = step_id(event.data["turn"], event.data["step"])
                yield {"type": "STEP_STARTED", "stepName": self._step}
            case vocabulary.ASSISTANT_CHUNK.name:
                run = yield from self._start(event)
                self._reply = self._reply or self._new_reply(run, self._step, event)
                yield from self._reply.stream(event.read(vocabulary.ASSISTANT_CHUNK))
            case vocabulary.ASSISTANT_MESSAGE.name:
                yield from self._assistant_message(event)
            case vocabulary.USER_MESSAGE.name:
                yield from self._start(event)
                yield from self._user_message(message_id(event), event.read(vocabulary.USER_MESSAGE))
            case vocabulary.TOOL_RESULT.name:
                yield from self._tool_result(event)
            case vocabulary.TOOL_PARK.name if self._run:
                given = event.read(vocabulary.TOOL_PARK).call_id
                self._run.parked |= {call.id: given for call in self._pending if call.given_id == given}
            case vocabulary.STEP_END.name:
                yield from self._end_step()
            case vocabulary.TURN_END.name if self._run:
                reason = event.read(vocabulary.TURN_END).reason
                self._run.is_in_turn = False
                if not (self._run.is_served and reason in _PAUSES):
                    yield from self._finish(reason)
            case vocabulary.REST.name if self._run and not self._run.is_in_turn:
                yield from self._finish("error" if event.data["reason"] == "failed" else "cancelled")
            case name if name not in _CORE:
                yield from self._in_a_run(event, [{"type": "CUSTOM", "name": name, "value": data_of(event)}])

    def _start(self, event: Event) -> Generator[Frame, None, _Run]:
        """A log that an adapter writes has no turns, so any message starts a run."""
        if self._run is None:
            self._run = _Run(f"{self._session_id}-{event.seq}")
            yield {"type": "RUN_STARTED", "threadId": self._thread_id, "runId": self._run.id}
        return self._run

    def _in_a_run(self, event: Event, frames: list[Frame]) -> Iterator[Frame]:
        """AG-UI has no events between runs, so these get a run of their own if none is open."""
        was_running = self.is_running
        yield from self._start(event)
        yield from frames
        if not was_running:
            yield from self._finish("completed")

    def _learn_pending(self, snapshot: Snapshot) -> None:
        calls = sorted(snapshot.pending_calls, key=lambda call: (call.seq, -call.index))
        self._pending = [_PendingCall(c.id, message_id(snapshot.events[c.seq]), c.index) for c in calls]

    def _conversation(self) -> list[Frame]:
        if self._replica is None:  # It is only finding its place.
            return []
        snapshot = self._replica.snapshot()
        self._learn_pending(snapshot)
        messages = list(conversation(snapshot))
        if self._reply is not None:
            messages += self._reply.messages()
        return snapshots_of(messages)

    def _user_message(self, id: str, message: Message) -> Iterator[Frame]:
        text = text_of(message.content)
        if self._echo and text:
            yield {"type": "TEXT_MESSAGE_START", "messageId": id, "role": "user"}
            yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text}
            yield {"type": "TEXT_MESSAGE_END", "messageId": id}

    def _new_reply(self, run: _Run, id: str | None, event: Event) -> Reply:
        if id is None or id in run.replies:
            id = f"event-{event.seq}"
        run.replies.add(id)
        return Reply(id)

    def _assistant_message(self, event: Event) -> Iterator[Frame]:
        run = yield from self._start(event)
        answer = event.read(vocabulary.ASSISTANT_MESSAGE)
        reply = self._reply or self._new_reply(run, message_id(event), event)
        self._reply = None
        if answer.usage is not None:
            run.usage[answer.model] = run.usage.get(answer.model, Usage()) + answer.usage
        calls = [_PendingCall(call.id, reply.id, at) for at, call in enumerate(answer.message.tool_calls)]
        self._pending += reversed(calls)
        is_as_streamed = reply.is_start_of(answer.message)
        if is_as_streamed:
            yield from reply.complete(answer.message)
        yield from reply.end()
        if not is_as_streamed or reply.id != message_id(event):
            yield from self._conversation()
        if not run.is_in_turn and not calls:
            yield from self._finish("completed")

    def _tool_result(self, event: Event) -> Iterator[Frame]:
        run = yield from self._start(event)
        result = event.read(vocabulary.TOOL_RESULT).message.tool_result
        if result is None:
            return
        call = next((call for call in reversed(self._pending) if call.given_id == result.call_id), None)
        if call is None:
            return
        self._pending.remove(call)
        run.parked.pop(call.id, None)
        if call.message_id in run.replies:
            ids = {"messageId": message_id(event), "toolCallId": call.id}
            yield {"type": "TOOL_CALL_RESULT", **ids, "content": text_of(result.content), "role": "tool"}
        else:  # A front end may not know an earlier run's call.
            yield from self._conversation()

    def _end_step(self) -> Iterator[Frame]:
        reply, step = self._reply, self._step
        self._reply = self._step = None
        if reply is not None and not reply.is_blank:  # What was streamed has not been kept.
            yield from reply.end()
            yield from self._conversation()
        if step is not None:
            yield {"type": "STEP_FINISHED", "stepName": step}

    def _finish(self, reason: str) -> Iterator[Frame]:
        yield from self._end_step()
        run, self._run = self._run, None
        assert run is not None
        spent = {"usage": [_usage(model, usage) for model, usage in run.usage.items()]} if run.usage else {}
        if reason in ("error", "interrupted"):  # Its detail is an exception's text, and is not for users.
            yield {"type": "RUN_ERROR", "message": "The agent failed.", "code": reason, **spent}
            return
        outcome: Frame = {
            "type": "cancelled" if reason in ("cancelled", "suspended", "forked") else "success"
        }
        if run.parked and outcome["type"] == "success":
            waiting = [
                {"id": given, "reason": "tool_call", "toolCallId": id} for id, given in run.parked.items()
            ]
            outcome = {"type": "interrupt", "interrupts": waiting}
        yield {
            "type": "RUN_FINISHED",
            "threadId": self._thread_id,
            "runId": run.id,
            "outcome": outcome,
            **spent,
        }


def _usage(model: str | None, usage: Usage) -> Frame:
    return ({"model": model} if model else {}) | {
        "inputTokens": usage.total_tokens - usage.output_tokens,
        "outputTokens": usage.output_tokens,
        "totalTokens": usage.total_tokens,
        "reasoningTokens": usage.reasoning_tokens,
        "cachedInputTokens": usage.cache_read_tokens,
        "cacheWriteInputTokens": usage.cache_write_tokens,
    }


def _after_last_run(snapshot: Snapshot) -> int:
    """An offset at which no run is open."""
    has_turns = snapshot.latest(vocabulary.TURN_START) is not None
    for event in looking_back(snapshot, snapshot.next_offset):
        if event.is_a(vocabulary.TURN_END) and event.data["reason"] not in _PAUSES:
            return event.seq + 1
        is_reply = not has_turns and event.is_a(vocabulary.ASSISTANT_MESSAGE) and event.replace is None
        if is_reply and not event.read(vocabulary.ASSISTANT_MESSAGE).message.tool_calls:
            return event.seq + 1
    return 0
