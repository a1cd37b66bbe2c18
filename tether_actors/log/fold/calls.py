"""Pairing tool calls with their results."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

import attrs

from tether_actors.log.values.identity import SessionId
from tether_actors.log.values.messages import CallPlace, Message, ToolCall, ToolResult

_KEY = re.compile(
    r"([0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}):([0-9]+:[0-9]+:-?[0-9]+)"
)

CallState: TypeAlias = Literal["waiting", "started", "parked"]


@attrs.frozen
class PendingCall:
    """A call that no visible result answers. It is `tool_calls[index]` of the visible message at `seq`."""

    call: ToolCall
    seq: int
    index: int
    state: CallState = "waiting"
    # It was started with `resumable=True`, so it outlives a crash and may be entered again.
    resumable: bool = False
    # While it is parked: for what, and until when, in Unix milliseconds.
    waits_for: Literal["approval", "answer", "child"] | None = attrs.field(default=None, kw_only=True)
    expires_at: int | None = attrs.field(default=None, kw_only=True)
    is_approved: bool = attrs.field(default=False, kw_only=True)
    session_id: SessionId | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    # The place and the time of the event that made the call, which an edit does not change.
    origin: str = attrs.field(default="", kw_only=True, eq=False, repr=False)
    # The id of the child that it waits for, and how that last stood.
    child: str | None = attrs.field(default=None, kw_only=True)
    child_state: str | None = attrs.field(default=None, kw_only=True, repr=False)
    # A served step or turn ended before it could start.
    _is_left_over: bool = attrs.field(default=False, kw_only=True, repr=False)
    # The seq of an answer that came while it was still running.
    _early_answer: int | None = attrs.field(default=None, kw_only=True, repr=False)

    @property
    def key(self) -> str:
        """Names this call and no other, in any session. It serves as an idempotency key."""
        return f"{self.session_id}:{self.origin}"

    @property
    def name(self) -> str:
        return self.call.name

    @property
    def arguments(self) -> str:
        return self.call.arguments

    @property
    def has_begun(self) -> bool:
        """Whether it may have taken effect."""
        return self.state == "started" or self.waits_for in ("answer", "child")

    @property
    def is_cleared_to_start(self) -> bool:
        return self.is_approved and self.state == "waiting"

    def _unparked(self, state: CallState) -> "PendingCall":
        return attrs.evolve(
            self,
            state=state,
            waits_for=None,
            expires_at=None,
            child=None,
            child_state=None,
            is_left_over=False,
        )

    @property
    def id(self) -> str:
        return self.call.id

    @property
    def place(self) -> CallPlace:
        return self.seq, self.index


def origin_of(seq: int, index: int, time: int) -> str:
    return f"{seq}:{index}:{time}"


def calls_of(session_id: SessionId, seq: int, time: int, message: Message) -> list[PendingCall]:
    return [
        PendingCall(call, seq, index, session_id=session_id, origin=origin_of(seq, index, time))
        for index, call in enumerate(message.tool_calls)
    ]


def split_key(key: object) -> tuple[SessionId, str] | None:
    """The session and the origin in a call's key, or None if it is no such key."""
    found = _KEY.fullmatch(key) if isinstance(key, str) else None
    return None if found is None else (SessionId(found[1]), found[2])


def meant_by(pending: Iterable[PendingCall], call_id: str, place: CallPlace | None) -> list[PendingCall]:
    """Models reuse ids, so an id means the call at `place`, or else those of the latest message with it."""
    named = [call for call in pending if call.call.id == call_id]
    if len(named) < 2:
        return named
    return [call for call in named if call.place == place] or [c for c in named if c.seq == named[-1].seq]


def first_unstarted(calls: Sequence[PendingCall]) -> PendingCall:
    """Or else the first."""
    return next((call for call in calls if call.state != "started"), calls[0])


def is_async(call: ToolCall) -> bool:
    """Whether OpenAI lets the conversation go on before this call has a result."""
    match call.extra:
        case {"openai_responses": {"item": {"async": True}}}:
            return True
    return False


def is_interim(result: ToolResult) -> bool:
    """Whether Anthropic takes further results after this one."""
    match result.extra:
        case {"anthropic": {"status": "running"}}:
            return True
    return False


def is_paused(reply: Message) -> bool:
    """Whether the provider broke the reply off, and goes on with it when it is sent back."""
    return reply.extra.get("stop") == "paused"


def runs_on(newest_first: Iterable[Message], call_id: str) -> bool:
    """Whether the latest result under an id leaves room for another."""
    results = (message.tool_result for message in newest_first)
    return next((is_interim(result) for result in results if result and result.call_id == call_id), False)


def pair_calls(
    entries: Iterable[tuple[int, Message | None]],
) -> tuple[dict[int, PendingCall], list[PendingCall]]:
    """For the seq of each result the call that it answers, and the calls that are left unanswered."""
    answered: dict[int, PendingCall] = {}
    open_by_id: dict[str, list[PendingCall]] = {}
    unanswered: dict[int, PendingCall] = {}
    for seq, message in entries:
        if message is None:
            continue
        index = 0
        for block in message.content:
            if type(block) is ToolCall:
                open_by_id.setdefault(block.id, []).append(call := PendingCall(block, seq, index))
                unanswered[id(call)] = call
                index += 1
            elif type(block) is ToolResult and (candidates := open_by_id.pop(block.call_id, None)):
                call = candidates[0]
                if len(candidates) > 1:
                    call = meant_by(candidates, block.call_id, block.call_place)[0]
                    candidates.remove(call)
                    open_by_id[block.call_id] = candidates
                answered[seq] = unanswered.pop(id(call))
    return answered, list(unanswered.values())


def is_self_contained(entries: Sequence[tuple[int, Message | None]]) -> bool:
    """Whether each result here answers a call here, whatever came before."""
    answered, _ = pair_calls(entries)
    results = [(seq, message.tool_result) for seq, message in entries if message is not None]
    return all(seq in answered and r.call_place in (None, answered[seq].place) for seq, r in results if r)


def placement_problem(message: Message) -> str | None:
    """Why the message cannot be part of a history, if it holds a call or a result that its role may not."""
    if message.role == "tool":
        result = message.tool_result
        if result is None or len(message.content) != 1:
            return "a tool message holds exactly one ToolResult"
        blocks = result.content
    else:
        blocks = message.content
    for block in blocks:
        kind = type(block)
        if kind is ToolResult or (kind is ToolCall and message.role != "assistant"):
            return f"a {kind.__name__} cannot stand here in a message with the role {message.role!r}"
    return None
