"""Statistics, as one reducer."""

from collections.abc import Callable, Mapping

import attrs

from tether_actors.log.fold.reducer import Reducer
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event
from tether_actors.log.values.header import Header
from tether_actors.log.values.messages import Usage

UNKNOWN_MODEL = "unknown"

# The codes of the results that the library writes for calls that gave none.
_REPAIR_CODES = ("outcome_unknown", "not_started")


@attrs.frozen(kw_only=True)
class Stats:
    """Counts and milliseconds. A dangling call is one that started and has given no result of its own."""

    turns: int = 0
    steps: int = 0
    llm_ms: int = 0
    tool_ms: int = 0
    ttft_ms: int = 0
    ttft_steps: int = 0
    decode_ms: int = 0
    decode_tokens: int = 0
    tool_calls_ok: int = 0
    tool_calls_error: int = 0
    tool_calls_dangling: int = 0
    usage_by_model: Mapping[str, Usage] = attrs.Factory(dict)

    @property
    def tool_calls(self) -> int:
        return self.tool_calls_ok + self.tool_calls_error + self.tool_calls_dangling

    @property
    def usage(self) -> Usage:
        return sum(self.usage_by_model.values(), Usage())

    def __add__(self, other: "Stats") -> "Stats":
        usage = dict(self.usage_by_model)
        for model, spent in other.usage_by_model.items():
            usage[model] = usage.get(model, Usage()) + spent
        counts = {name: getattr(self, name) + getattr(other, name) for name in _COUNTS}
        return Stats(**counts, usage_by_model=usage)


_COUNTS = [field.name for field in attrs.fields(Stats) if field.type is int]


@attrs.define
class _Window:
    turn: int
    step: int
    start: int
    first_token: int | None = None
    replied: bool = False


@attrs.define
class Tally:
    stats: Stats = attrs.Factory(Stats)
    counted_from: int = 0
    last_turn: int | None = None
    window: _Window | None = None
    model: str = UNKNOWN_MODEL
    # Start times by call id. Only a result ends a call: an approved call may outlive a turn.
    running: dict[str, list[int]] = attrs.Factory(dict)


def _step_start(tally: Tally, event: Event) -> None:
    step = event.read(vocabulary.STEP_START)
    tally.window = _Window(step.turn, step.step, event.time)


def _step_end(tally: Tally, event: Event) -> None:
    # A fork closes the step that it was cut in, but that step is its parent's to count.
    window = tally.window
    if window is not None:
        tally.stats += Stats(steps=1, turns=int(window.turn != tally.last_turn))
        tally.last_turn = window.turn
        tally.window = None


def _chunk(tally: Tally, event: Event) -> None:
    window = tally.window
    if window is not None and window.first_token is None:
        chunk = event.read(vocabulary.ASSISTANT_CHUNK)
        if chunk.is_token and (chunk.turn, chunk.step) == (window.turn, window.step):
            window.first_token = event.time


def _assistant_message(tally: Tally, event: Event) -> None:
    if event.replace is not None:  # An edit, whose tokens and time were counted with the original.
        return
    reply = event.read(vocabulary.ASSISTANT_MESSAGE)
    window = tally.window
    if reply.usage is not None:
        tally.stats += Stats(usage_by_model={reply.model or tally.model: reply.usage})
    if window is None or window.replied or (reply.turn, reply.step) != (window.turn, window.step):
        return
    window.replied = True
    tally.stats += Stats(llm_ms=max(0, event.time - window.start))
    first = reply.first_token_time if window.first_token is None else window.first_token
    if first is not None:
        tally.stats += Stats(ttft_ms=max(0, first - window.start), ttft_steps=1)
    if first is not None and reply.usage is not None:
        tally.stats += Stats(decode_ms=max(0, event.time - first), decode_tokens=reply.usage.output_tokens)


def _tool_call(tally: Tally, event: Event) -> None:
    tally.running.setdefault(event.read(vocabulary.TOOL_CALL).call_id, []).append(event.time)
    tally.stats += Stats(tool_calls_dangling=1)


def _tool_result(tally: Tally, event: Event) -> None:
    payload = event.read(vocabulary.TOOL_RESULT)
    result = payload.message.tool_result
    if result is None or event.replace is not None:
        return
    starts = tally.running.pop(result.call_id, [])
    if len(starts) > 1:
        tally.running[result.call_id] = starts[:-1]
    if payload.code in _REPAIR_CODES:  # It tells nothing of the tool, and may come days after a crash.
        return
    tally.stats += Stats(
        tool_calls_ok=int(not result.is_error),
        tool_calls_error=int(result.is_error),
        tool_calls_dangling=-1 if starts else 0,
        tool_ms=max(0, event.time - starts[-1]) if starts else 0,
    )


def _model_usage(tally: Tally, event: Event) -> None:
    spent = event.read(vocabulary.MODEL_USAGE)
    tally.stats += Stats(usage_by_model={spent.model or tally.model: spent.usage})


def _request_context(tally: Tally, event: Event) -> None:
    tally.model = event.read(vocabulary.REQUEST_CONTEXT).model


_RULES: dict[str, Callable[[Tally, Event], None]] = {
    vocabulary.STEP_START.name: _step_start,
    vocabulary.STEP_END.name: _step_end,
    vocabulary.ASSISTANT_CHUNK.name: _chunk,
    vocabulary.ASSISTANT_MESSAGE.name: _assistant_message,
    vocabulary.TOOL_CALL.name: _tool_call,
    vocabulary.TOOL_RESULT.name: _tool_result,
    vocabulary.MODEL_USAGE.name: _model_usage,
    vocabulary.REQUEST_CONTEXT.name: _request_context,
}


def _step(tally: Tally, event: Event) -> Tally:
    rule = _RULES.get(event.type_name)
    if rule is not None and (event.seq >= tally.counted_from or rule is _request_context):
        rule(tally, event)
    return tally


class _OwnEvents(Reducer[Tally]):
    """Counts a session's own events, and reads the inherited ones only to learn which model is in use."""

    def _start(self, header: Header) -> tuple[int, Tally]:
        return 0, Tally(counted_from=header.inherited_event_count)


# Raise it with any change to the rules or to Tally, or stored checkpoints will outlive the change.
_VERSION = 2

WHOLE_LOG = Reducer("tether/stats", _VERSION, Tally(), _step)
OWN_EVENTS = _OwnEvents("tether/own-stats", _VERSION, Tally(), _step)
# Reads nothing inherited. It agrees with OWN_EVENTS unless it finds usage of an unknown model.
OWN_EVENTS_ALONE = Reducer("tether/own-stats-alone", _VERSION, Tally(), _step, own_only=True)
