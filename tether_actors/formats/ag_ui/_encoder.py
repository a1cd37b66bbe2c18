"""Runs and steps. All that it sends follows from the log, so a stream can go on from any event."""

from collections.abc import Generator, Iterator, Sequence

import attrs
import orjson

from tether_actors.errors import ArgumentError
from tether_actors.formats.ag_ui._interrupts import interrupt_for, interrupts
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
from tether_actors.log.fold.calls import PendingCall, origin_of
from tether_actors.log.fold.replica import Replica
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event, FollowedErasure, data_of
from tether_actors.log.values.messages import CallPlace, Message, Usage

_CORE = {type.name for type in vocabulary.ALL}
# Format 2 has no attempts. A served turn of its that ends like this is taken up again.
_PAUSES = "interrupted", "suspended"
_HELD_UP = "parked", "paused"
_GOING_ON = "due", "running", "waiting"
# A Stop or a repair writes results with these codes, and what ends the run comes after them.
_GIVEN_UP = "not_started", "outcome_unknown"


@attrs.define
class _Run:
    id: str
    is_served: bool = False
    # Why its latest turn ended.
    reason: str = "completed"
    usage: dict[str | None, Usage] = attrs.Factory(dict)
    replies: set[str] = attrs.Factory(set)


@attrs.define(eq=False)
class _PendingCall:
    given_id: str
    message_id: str
    index: int
    origin: str
    # Whether it, or the child that it was handed to, waits for something from outside.
    is_held_up: bool = False
    is_cleared_to_start: bool = False
    child: str | None = None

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
        self._begin(snapshot)

    def _begin(self, snapshot: Snapshot) -> None:
        self._run: _Run | None = None
        self._step: str | None = None
        self._reply: Reply | None = None
        self._pending: list[_PendingCall] = []
        self._is_in_turn = self._is_in_attempt = False
        # Whether a worker has begun something that it has not finished.
        self._is_being_served = False
        self._parked: Sequence[PendingCall] = ()
        # Children whose calls have been decided, though this log still has them as parked.
        self._decided_children: set[str | None] = set()
        self._origin = snapshot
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
        self._first_run: _Run | None = self._run
        self._first_step, self._streamed = self._step, streamed

    @property
    def is_running(self) -> bool:
        """Whether a run has started and not ended."""
        return self._run is not None

    def opening(self, parked: Sequence[PendingCall] = ()) -> list[Frame]:
        """For a front end that joins late: the snapshot's conversation, in the open run or its own.

        `parked` is what `host.parked_calls` gives, and tells of sub-agents' calls.
        """
        snapshot = self._origin
        run, step = self._first_run, self._first_step
        ids = {"threadId": self._thread_id, "runId": run.id if run else self._own_run_id}
        frames = [{"type": "RUN_STARTED", **ids}, *snapshots_of(list(conversation(snapshot)))]
        if step:
            frames.append({"type": "STEP_STARTED", "stepName": step})
        frames += self._streamed
        if not run:
            waiting = list(interrupts(snapshot, parked, is_paused=False))
            outcome = {"outcome": {"type": "interrupt", "interrupts": waiting}} if waiting else {}
            frames.append({"type": "RUN_FINISHED", **ids, **outcome})
        return frames

    def resuming(self, parked: Sequence[PendingCall]) -> list[Frame]:
        """`opening` for a front end whose decisions are stored. If the session goes on, so does the run."""
        status = self._origin.status
        is_yet_to_hear = status == "parked" and not parked  # Of its child's approval.
        if self._run is None and (status in _GOING_ON or is_yet_to_hear):
            self._run = self._first_run = _Run(self._own_run_id)
        if all(call.session_id == self._session_id for call in parked):
            decided = {call.child for call in self._origin.pending_calls if call.child_state == "parked"}
            self._decided_children = decided
        frames = self.opening(parked)
        if self._run is None and status in ("failed", "stopped"):
            frames[-1] = self._ending(_Run(self._own_run_id), "error" if status == "failed" else "cancelled")
        return frames

    @property
    def _own_run_id(self) -> str:
        return f"{self._session_id}-until-{self._origin.next_offset}"

    def needs_parked_calls(self, event: Event) -> bool:
        """Whether `encode` may have to tell of a sub-agent's calls with this event."""
        if event.is_a(vocabulary.CHILD):
            return event.read(vocabulary.CHILD).state in _HELD_UP
        has_held_up_child = any(call.child and call.is_held_up for call in self._pending)
        return has_held_up_child and not event.is_a(vocabulary.ASSISTANT_CHUNK)

    def encode(self, event: Event, parked: Sequence[PendingCall] = ()) -> list[Frame]:
        """AG-UI's events, as JSON. Give it each event of the log, in order.

        If it `needs_parked_calls` for the event, `parked` is what `host.parked_calls` gives.
        """
        assert self._replica is not None
        if event.seq != self._replica.fold.length:
            raise ArgumentError(f"expected the event at seq {self._replica.fold.length}, got {event.seq}")
        if isinstance(event, FollowedErasure):
            self._replica.rewrite(event.rewritten)
            self._begin(self._replica.snapshot())
        self._replica.take(event)
        self._parked = parked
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
                run.is_served = event.read(vocabulary.TURN_START).served
                self._is_in_turn = True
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
            case vocabulary.TOOL_PARK.name | vocabulary.TOOL_CALL.name:
                self._mark(event)
            case vocabulary.DECISION.name | vocabulary.DELEGATE.name:
                self._hand_on(event)
            case vocabulary.CHILD.name:
                yield from self._child(event)
            case vocabulary.STEP_END.name:
                yield from self._end_step()
            case vocabulary.TURN_END.name:
                yield from self._turn_end(event.read(vocabulary.TURN_END).reason)
            case vocabulary.ATTEMPT_START.name:
                self._is_in_attempt = self._is_being_served = True
                yield from self._start(event)
            case vocabulary.ATTEMPT_END.name:
                yield from self._attempt_end(event)
            case vocabulary.REST.name:
                yield from self._rest(event, event.read(vocabulary.REST).reason)
            case vocabulary.SESSION_END_SEED.name if self._is_being_served:
                yield from self._rest(event, "copied")
            case name if name not in _CORE:
                yield from self._in_a_run(event, [{"type": "CUSTOM", "name": name, "value": data_of(event)}])

    def _turn_end(self, reason: str) -> Iterator[Frame]:
        self._is_in_turn = False
        if self._run is None:
            return
        self._run.reason = reason
        if not self._is_in_attempt and not (self._run.is_served and reason in _PAUSES):
            yield from self._finish(reason)

    def _attempt_end(self, event: Event) -> Iterator[Frame]:
        """After any other outcome the agent is called again, or the session is put to rest."""
        outcome = event.read(vocabulary.ATTEMPT_END).outcome
        self._is_in_attempt = False
        self._is_being_served = outcome not in ("finished", "stopped")
        if outcome == "waiting":
            yield from self._finish_if_held_up(event)
        elif outcome in ("finished", "stopped", "paused"):
            run = yield from self._start(event)
            is_cancelled = outcome == "stopped" or (outcome == "finished" and run.reason == "cancelled")
            yield from self._finish("cancelled" if is_cancelled else "completed")

    def _rest(self, event: Event, reason: str) -> Iterator[Frame]:
        if reason == "copied":
            self._is_in_attempt = self._is_being_served = False
        if reason == "failed" and self._is_being_served:
            yield from self._start(event)
        if self._run and not (self._is_in_turn or self._is_in_attempt):
            yield from self._finish("error" if reason == "failed" else "cancelled")

    def _finish_if_held_up(self, event: Event) -> Iterator[Frame]:
        is_at_rest = self._is_being_served and not (self._is_in_turn or self._is_in_attempt)
        will_go_on = any(call.is_cleared_to_start for call in self._pending)
        is_held_up = any(
            call.is_held_up and call.child not in self._decided_children for call in self._pending
        )
        if is_at_rest and is_held_up and not will_go_on:
            yield from self._start(event)
            yield from self._finish("completed")

    def _meant(self, given_id: str, place: CallPlace | None) -> _PendingCall | None:
        named = [call for call in reversed(self._pending) if call.given_id == given_id]
        placed = [call for call in named if place and call.origin.startswith(f"{place[0]}:{place[1]}:")]
        return next(iter(placed or named), None)

    def _mark(self, event: Event) -> None:
        is_parking = event.is_a(vocabulary.TOOL_PARK)
        mark = event.read(vocabulary.TOOL_PARK if is_parking else vocabulary.TOOL_CALL)
        call = self._meant(mark.call_id, mark.call_place)
        if call is not None:
            call.is_held_up, call.is_cleared_to_start = is_parking, False

    def _hand_on(self, event: Event) -> None:
        for call in self._pending:
            if call.origin != event.data["origin"]:
                continue
            if event.is_a(vocabulary.DECISION):
                call.is_held_up = False
                call.is_cleared_to_start = event.read(vocabulary.DECISION).verdict == "approved"
            elif not event.read(vocabulary.DELEGATE).background:
                call.child = event.read(vocabulary.DELEGATE).child

    def _child(self, event: Event) -> Iterator[Frame]:
        news = event.read(vocabulary.CHILD)
        self._decided_children.discard(news.child)
        call = next((call for call in self._pending if call.child == news.child), None)
        if call is not None:
            call.is_held_up = news.state in _HELD_UP
        if news.state not in _HELD_UP:
            return
        snapshot = self._origin if self._replica is None else self._replica.snapshot()
        if call is not None:
            yield from self._finish_if_held_up(event)
        elif not _was_delegated(snapshot, news.child, event.seq):  # The agent itself is waiting for it.
            yield from self._start(event)
            yield from self._finish("completed")
        elif news.state == "parked":  # It is in the background, and holds up no run.
            waiting = [interrupt_for(snapshot, each) for each in self._parked]
            yield from self._in_a_run(event, [{"type": "CUSTOM", "name": "tether/parked", "value": waiting}])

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
        self._pending = [
            _PendingCall(
                call.id,
                message_id(snapshot.events[call.seq]),
                call.index,
                call.origin,
                is_held_up=call.state == "parked" and call.child_state != "working",
                is_cleared_to_start=call.is_cleared_to_start,
                child=call.child,
            )
            for call in calls
        ]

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
        calls = [
            _PendingCall(call.id, reply.id, index, origin_of(event.seq, index, event.time))
            for index, call in enumerate(answer.message.tool_calls)
        ]
        self._pending += reversed(calls)
        is_as_streamed = reply.is_start_of(answer.message)
        if is_as_streamed:
            yield from reply.complete(answer.message)
        yield from reply.end()
        if not is_as_streamed or reply.id != message_id(event):
            yield from self._conversation()
        if not (self._is_in_turn or self._is_in_attempt or calls):
            yield from self._finish("completed")

    def _tool_result(self, event: Event) -> Iterator[Frame]:
        run = yield from self._start(event)
        answer = event.read(vocabulary.TOOL_RESULT)
        result = answer.message.tool_result
        if result is None:
            return
        call = self._meant(result.call_id, result.call_place)
        if call is None:
            return
        self._pending.remove(call)
        if call.message_id in run.replies:
            ids = {"messageId": message_id(event), "toolCallId": call.id}
            yield {"type": "TOOL_CALL_RESULT", **ids, "content": text_of(result.content), "role": "tool"}
        else:  # A front end may not know an earlier run's call.
            yield from self._conversation()
        if answer.code not in _GIVEN_UP:
            yield from self._finish_if_held_up(event)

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
        yield self._ending(run, reason)

    def _ending(self, run: _Run, reason: str) -> Frame:
        spent = {"usage": [_usage(model, usage) for model, usage in run.usage.items()]} if run.usage else {}
        if reason in ("error", "interrupted"):  # Its detail is an exception's text, and is not for users.
            return {"type": "RUN_ERROR", "message": "The agent failed.", "code": reason, **spent}
        outcome: Frame = {
            "type": "cancelled" if reason in ("cancelled", "suspended", "forked") else "success"
        }
        if outcome["type"] == "success" and self._replica is not None:
            waiting = list(interrupts(self._replica.snapshot(), self._parked, is_paused=reason == "paused"))
            if waiting:
                outcome = {"type": "interrupt", "interrupts": waiting}
        return {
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


def _was_delegated(snapshot: Snapshot, child: str, before: int) -> bool:
    if snapshot.latest(vocabulary.DELEGATE) is None:
        return False
    earlier = looking_back(snapshot, before)
    return any(event.is_a(vocabulary.DELEGATE) and event.data["child"] == child for event in earlier)


def _after_last_run(snapshot: Snapshot) -> int:
    """An offset at which no run is open."""
    if snapshot.latest(vocabulary.ATTEMPT_START) is not None:
        for event in looking_back(snapshot, snapshot.next_offset):
            if event.is_a(vocabulary.ATTEMPT_END) and event.data["outcome"] in ("finished", "stopped"):
                return event.seq + 1
        return 0
    has_turns = snapshot.latest(vocabulary.TURN_START) is not None
    for event in looking_back(snapshot, snapshot.next_offset):
        if event.is_a(vocabulary.TURN_END) and event.data["reason"] not in _PAUSES:
            return event.seq + 1
        is_reply = not has_turns and event.is_a(vocabulary.ASSISTANT_MESSAGE) and event.replace is None
        if is_reply and not event.read(vocabulary.ASSISTANT_MESSAGE).message.tool_calls:
            return event.seq + 1
    return 0
