"""The core event types and their payloads."""

import copy
from collections.abc import Callable
from typing import Any, Literal, NoReturn, TypeAlias

import attrs

from tether_actors.log.values.event import Draft
from tether_actors.log.values.event_type import EventType
from tether_actors.log.values.json_values import EMPTY, Invalid, JsonObject, frozen_object, is_count, mismatch
from tether_actors.log.values.messages import (
    CallPlace,
    Message,
    Role,
    Sparse,
    ToolCall,
    ToolResult,
    Usage,
    as_place,
)


@attrs.frozen
class TurnStart(Sparse):
    """A turn is `served` if `host.serve` called the agent that opened it."""

    turn: int
    served: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class TurnEnd(Sparse):
    """Our reasons are completed, parked, paused, cancelled, suspended, error, interrupted and forked."""

    turn: int
    reason: str
    detail: str | None = None


@attrs.frozen
class StepBoundary(Sparse):
    turn: int
    step: int


@attrs.frozen
class Chunk(Sparse):
    """A streamed piece of a reply. For a tool call, `text` is a piece of its arguments.

    A piece with no `call_id` continues the latest call that has its `index`.
    """

    text: str
    kind: Literal["text", "reasoning", "tool_call", "other"] = "text"
    call_id: str | None = attrs.field(default=None, kw_only=True)
    name: str | None = attrs.field(default=None, kw_only=True)
    index: int = attrs.field(default=0, kw_only=True)
    turn: int | None = attrs.field(default=None, kw_only=True)
    step: int | None = attrs.field(default=None, kw_only=True)

    @property
    def is_token(self) -> bool:
        """Whether the model has produced something, which is what time to first token measures."""
        return self.kind != "other" and (bool(self.text) or self.name is not None)


@attrs.frozen
class AssistantMessage(Sparse):
    """`first_token_time`, in Unix milliseconds, is for hosts that log no chunks.

    A reply was `overtaken` if messages that it never saw were added during its step.
    """

    message: Message
    turn: int | None = attrs.field(default=None, kw_only=True)
    step: int | None = attrs.field(default=None, kw_only=True)
    model: str | None = attrs.field(default=None, kw_only=True)
    usage: Usage | None = attrs.field(default=None, kw_only=True)
    first_token_time: int | None = attrs.field(default=None, kw_only=True)
    interrupted: bool = attrs.field(default=False, kw_only=True)
    overtaken: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class CallMark(Sparse):
    """Says that a call has started, or has been parked. Its arguments are in the assistant's message.

    A parked call `waits_for` an approval or an answer, until `expires_at` in Unix milliseconds. A parking of
    format 2 does not say, and waits for an approval.
    """

    call_id: str
    name: str | None = None
    resumable: bool = attrs.field(default=False, kw_only=True)
    waits_for: Literal["approval", "answer"] | None = attrs.field(default=None, kw_only=True)
    expires_at: int | None = attrs.field(default=None, kw_only=True)
    call_place: CallPlace | None = attrs.field(default=None, converter=as_place, kw_only=True)
    turn: int | None = attrs.field(default=None, kw_only=True)
    step: int | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class ToolMessage(Sparse):
    """`code` says why the library wrote a result itself. The model sees neither it nor `meta`."""

    message: Message
    turn: int | None = attrs.field(default=None, kw_only=True)
    step: int | None = attrs.field(default=None, kw_only=True)
    code: str | None = attrs.field(default=None, kw_only=True)
    meta: JsonObject = attrs.field(default=EMPTY, converter=frozen_object, kw_only=True)

    def __attrs_post_init__(self) -> None:
        result = self.message.tool_result if isinstance(self.message, Message) else None
        if self.code is not None and result is not None and not result.is_error:
            problem = f"{result.call_id!r:.80} has the error code {self.code!r:.80}, but is no error"
            raise Invalid(problem).within("code").refusal(TOOL_RESULT.name)


def amend_stored_result(result: ToolMessage, **changes: object) -> ToolMessage:
    """`attrs.evolve` without the check of a new value, which what a log or a file holds may not pass."""
    amended = copy.copy(result)
    for name, value in changes.items():
        object.__setattr__(amended, name, value)
    return amended


def _refuse_empty_field(name: str) -> NoReturn:
    raise Invalid(f"the header has an empty field: {name}; leave it out or fill it in").refusal(
        REQUEST_HEADER.name
    )


def _tools(tools: "list[JsonObject] | tuple[JsonObject, ...]") -> tuple[JsonObject, ...]:
    # A stored header's tools come as a tuple, and so does the default.
    if tools == []:
        _refuse_empty_field("tools")
    return tuple(map(frozen_object, tools))


@attrs.frozen
class RequestHeader(Sparse):
    """The settings and tools of the requests that follow. Each header is whole, and the latest holds."""

    config: JsonObject = attrs.field(default=EMPTY, converter=frozen_object)
    tools: tuple[JsonObject, ...] = attrs.field(default=(), converter=_tools)
    reason: str | None = None

    def __attrs_post_init__(self) -> None:
        if not self.config and not self.tools:
            _refuse_empty_field("config")
        for name, value in self.config.items():
            if value in ("", [], {}):
                _refuse_empty_field(f"config[{name!r:.80}]")
        for index, tool in enumerate(self.tools):
            if not tool:
                _refuse_empty_field(f"tools[{index}]")
        if self.reason == "":
            _refuse_empty_field("reason")


@attrs.frozen
class RequestContext(Sparse):
    provider: str
    model: str
    context_window: int | None = None


@attrs.frozen
class ModelUsage(Sparse):
    """Tokens spent outside a step, as on a title or a summary."""

    usage: Usage
    model: str | None = None
    purpose: str | None = None


@attrs.frozen
class Title(Sparse):
    title: str


@attrs.frozen
class EndSeed(Sparse):
    inherited: bool = False


@attrs.frozen
class Retract(Sparse):
    reason: str | None = None


def _as_tuple(items: Any) -> Any:
    """Anything but a list is left for the payload's check to judge."""
    return tuple(items) if isinstance(items, list) else items


@attrs.frozen
class OffloadTarget(Sparse):
    """`indexes` count the message's media blocks from 0, those already offloaded included."""

    seq: int
    indexes: tuple[int, ...] = attrs.field(converter=_as_tuple)


@attrs.frozen
class MediaOffload(Sparse):
    targets: tuple[OffloadTarget, ...] = attrs.field(converter=_as_tuple)


@attrs.frozen
class Enqueue(Sparse):
    """Input that waits for the next step or turn. With no messages, it is a wake-up.

    With `at` or `every`, which are in milliseconds, it is a timer. Whole days keep the time of day in
    `zone`. `sender` is the session whose agent sent it, and `from_above` says that this one was
    spawned below that. Input that is `quiet` came from a run that had been stopped, and wakes nothing.
    """

    messages: tuple[Message, ...] = attrs.field(default=(), converter=_as_tuple)
    when: Literal["step", "turn"] = "step"
    at: int | None = attrs.field(default=None, kw_only=True)
    every: int | None = attrs.field(default=None, kw_only=True)
    zone: str | None = attrs.field(default=None, kw_only=True)
    sender: str | None = attrs.field(default=None, kw_only=True)
    from_above: bool = attrs.field(default=False, kw_only=True)
    quiet: bool = attrs.field(default=False, kw_only=True)

    @property
    def _is_timer(self) -> bool:
        return self.at is not None or self.every is not None


@attrs.frozen
class Tick(Sparse):
    """The timer that was set at `seq` has come due. Unless it is `skipped`, its input joins the inbox."""

    seq: int
    next_at: int | None = None
    skipped: bool = False


@attrs.frozen
class Dequeue(Sparse):
    """These inputs wait no longer. Unless they were `withdrawn`, their messages follow."""

    seqs: tuple[int, ...] = attrs.field(converter=_as_tuple)
    withdrawn: bool = False
    # In a post: the key of the input to withdraw, whose seq only the owner can know.
    key: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Attempt(Sparse):
    """Format 2's count of the agent's calls. It is found in stored logs, and has no effect."""

    count: int


@attrs.frozen
class Notice(Sparse):
    """The payload of an event whose type says it all."""


@attrs.frozen
class Failure(Sparse):
    type: str
    text: str
    traceback: str = ""


@attrs.frozen
class AttemptEnd(Sparse):
    """How one call of a served agent ended.

    | Outcome | |
    |---|---|
    | finished, waiting | It returned. The run is over, or waits for a call. |
    | error, passing | It raised: an error that uses up an attempt, or one that is expected to pass. |
    | crashed, suspended | Its worker died, or left. |
    | stopped, paused | A Stop came; or the run has used up its budget or its steps. |

    The times are the store's, in Unix milliseconds.
    """

    outcome: Literal["finished", "waiting", "error", "passing", "crashed", "suspended", "stopped", "paused"]
    failure: Failure | None = None
    at: int | None = attrs.field(default=None, kw_only=True)
    retry_at: int | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Decision(Sparse):
    """What became of a call's parking. `origin` is the call's key, without the session's id.

    `output` is the reason for a denial, or the answer.
    """

    origin: str
    verdict: Literal["approved", "denied", "answered", "expired"]
    output: Message | None = None
    is_error: bool = False


@attrs.frozen
class Delegation(Sparse):
    """A call has been handed to a child. In the foreground, it is parked until the child ends."""

    origin: str
    child: str
    background: bool = False


ChildState: TypeAlias = Literal["working", "parked", "paused", "answered", "failed", "stopped", "deleted"]


@attrs.frozen
class ChildNews(Sparse):
    """How a child stands. As a post it has the child's `output`, which the log has in the event after it."""

    child: str
    state: ChildState
    output: Message | None = None
    name: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Report(Sparse):
    """What this session's parent has been told of it."""

    state: ChildState


@attrs.frozen
class Rest(Sparse):
    """The session is not due until new input comes. "copied" empties the inbox of a seed or an import.

    `root` is the session at which a Stop was aimed.
    """

    reason: Literal["stopped", "failed", "copied"]
    root: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Checkout(Sparse):
    """The surface as it was at `offset`: the first `kept` of the present nodes, and then `nodes`."""

    offset: int
    kept: int
    nodes: tuple[int, ...] = attrs.field(converter=_as_tuple)
    hidden: tuple[int, ...] = attrs.field(converter=_as_tuple)


@attrs.frozen
class Erasure(Sparse):
    """`erase_text` has changed the events at these seqs."""

    seqs: tuple[int, ...] = attrs.field(converter=_as_tuple)


@attrs.frozen
class Source(Sparse):
    """A record of another program's, as JSON text, with holes for what the messages at `seqs` hold."""

    format: str
    text: str
    seqs: tuple[int, ...] = attrs.field(default=(), converter=_as_tuple)


def _check_input(payload: Enqueue) -> None:
    if payload.every is not None and payload.every <= 0:
        raise Invalid("expected a period of at least a millisecond").within("every")
    for index, message in enumerate(payload.messages):
        if message.role == "tool" or any(
            isinstance(block, ToolCall | ToolResult) for block in message.content
        ):
            raise Invalid("input cannot hold a tool call or a result").within(index).within("messages")


def _has_role(role: Role) -> Callable[[Message], None]:
    def validate(message: Message) -> None:
        if message.role != role:
            raise Invalid(f"expected a message with the role {role!r}, got {message.role!r}")

    return validate


def _check_usage(usage: Usage) -> None:
    for name, tokens in attrs.asdict(usage).items():
        if not is_count(tokens):
            raise Invalid("expected an integer from 0 to 2**53-1").within(name).within("usage")


def _check_assistant(payload: AssistantMessage) -> None:
    if payload.message.role != "assistant":
        raise Invalid(f"expected the role 'assistant', got {payload.message.role!r}").within("message")
    if payload.usage is not None:
        _check_usage(payload.usage)
    if payload.first_token_time is not None and not is_count(abs(payload.first_token_time)):
        raise Invalid("expected a time of at most 2**53-1").within("first_token_time")


def _unless_empty(message: Message) -> Message | None:
    return message if message.content else None


def _same_but_for_content(old: ToolMessage, new: ToolMessage) -> bool:
    def emptied(payload: ToolMessage) -> object:
        results = [attrs.evolve(b, content=()) for b in payload.message.content if isinstance(b, ToolResult)]
        return attrs.asdict(payload, recurse=False) | {"message": (results, payload.message.extra)}

    return emptied(old) == emptied(new)


TURN_START = EventType("turn/start", TurnStart)
TURN_END = EventType("turn/end", TurnEnd)
STEP_START = EventType("step/start", StepBoundary)
STEP_END = EventType("step/end", StepBoundary)
SYSTEM_MESSAGE = EventType(
    "system/message", Message, validate=_has_role("system"), project_message=_unless_empty
)
DEVELOPER_MESSAGE = EventType(
    "developer/message", Message, validate=_has_role("developer"), project_message=_unless_empty
)
USER_MESSAGE = EventType("user/message", Message, validate=_has_role("user"), project_message=lambda m: m)
ASSISTANT_CHUNK = EventType("assistant/chunk", Chunk)
ASSISTANT_MESSAGE = EventType(
    "assistant/message",
    AssistantMessage,
    validate=_check_assistant,
    project_message=lambda payload: payload.message if payload.message.content else None,
)
TOOL_CALL = EventType("tool/call", CallMark)
TOOL_PARK = EventType("tool/park", CallMark)
TOOL_RESULT = EventType(
    "tool/result",
    ToolMessage,
    validate=lambda payload: _has_role("tool")(payload.message),
    project_message=lambda payload: payload.message,
    allows_replacement=_same_but_for_content,
)
REQUEST_HEADER = EventType("request/header", RequestHeader)
REQUEST_CONTEXT = EventType("request/context", RequestContext)
MODEL_USAGE = EventType(
    "model/usage", ModelUsage, validate=lambda payload: _check_usage(payload.usage), required_on_read=False
)
SESSION_TITLE = EventType("session/title", Title, required_on_read=False)
SESSION_END_SEED = EventType("session/end-seed", EndSeed)
HISTORY_RETRACT = EventType("history/retract", Retract, project_message=lambda _: None)
MEDIA_OFFLOAD = EventType("media/offload", MediaOffload, requires_message_projection=True)
# What a tool gave after its call had stopped being pending. No model sees it.
LATE_RESULT = EventType("tether/late-result", ToolMessage, required_on_read=False)
ERASURE = EventType("tether/erasure", Erasure, required_on_read=False)
SOURCE = EventType("tether/source", Source, required_on_read=False)
ENQUEUE = EventType("tether/enqueue", Enqueue, validate=_check_input)
DEQUEUE = EventType("tether/dequeue", Dequeue)
ATTEMPT = EventType("tether/attempt", Attempt)
REST = EventType("tether/rest", Rest)
CHECKOUT = EventType("tether/checkout", Checkout)
ATTEMPT_START = EventType("tether/attempt-start", Notice)
ATTEMPT_END = EventType("tether/attempt-end", AttemptEnd)
BUDGET_CHANGE = EventType("tether/budget-change", Notice)
CHILD = EventType("tether/child", ChildNews)
DECISION = EventType("tether/decision", Decision)
DELEGATE = EventType("tether/delegate", Delegation)
REPORT = EventType("tether/report", Report)
TICK = EventType("tether/tick", Tick)

# All of the above, in that order.
ALL: tuple[EventType[Any], ...] = tuple([each for each in globals().values() if isinstance(each, EventType)])

_BARE_MESSAGE_TYPES = {"system": SYSTEM_MESSAGE, "developer": DEVELOPER_MESSAGE, "user": USER_MESSAGE}


def typed_message(message: Message) -> tuple[EventType[Any], Any]:
    """The event type that a message's role calls for, and the payload."""
    if type(message) is not Message:
        raise mismatch("Message", message).refusal("message")
    if message.role == "assistant":
        return ASSISTANT_MESSAGE, AssistantMessage(message)
    if message.role == "tool":
        return TOOL_RESULT, ToolMessage(message)
    return _BARE_MESSAGE_TYPES.get(message.role, USER_MESSAGE), message


def draft_of(message: Message) -> Draft[Any]:
    """The draft that appends a message, for use with `append_many`."""
    return Draft(*typed_message(message))
