"""Statistics, as one reducer."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from tether_actors.log import vocabulary
from tether_actors.log.event import Event
from tether_actors.log.messages import Usage
from tether_actors.log.reducer import Reducer

UNKNOWN_MODEL = "unknown"


@attrs.frozen(kw_only=True)
class Stats:
    """Counts and milliseconds. A dangling call is one that started and has no result."""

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


@attrs.frozen
class _Window:
    turn: int
    step: int
    start: int
    first_token: int | None = None


@attrs.frozen
class Tally:
    stats: Stats = attrs.Factory(Stats)
    last_turn: int | None = None
    window: _Window | None = None
    model: str = UNKNOWN_MODEL
    # Start times by call id. Only a result ends a call: an approved call may outlive a turn.
    running: Mapping[str, tuple[int, ...]] = attrs.Factory(dict)


def _add(tally: Tally, more: Stats, **changes: Any) -> Tally:
    return attrs.evolve(tally, stats=tally.stats + more, **changes)


def _step_start(tally: Tally, event: Event) -> Tally:
    step = event.read(vocabulary.STEP_START)
    return attrs.evolve(tally, window=_Window(step.turn, step.step, event.time))


def _step_end(tally: Tally, event: Event) -> Tally:
    turn = event.read(vocabulary.STEP_END).turn
    return _add(tally, Stats(steps=1, turns=int(turn != tally.last_turn)), last_turn=turn, window=None)


def _chunk(tally: Tally, event: Event) -> Tally:
    window = tally.window
    if window is None or window.first_token is not None:
        return tally
    chunk = event.read(vocabulary.ASSISTANT_CHUNK)
    if not chunk.is_token or (chunk.turn, chunk.step) != (window.turn, window.step):
        return tally
    return attrs.evolve(tally, window=attrs.evolve(window, first_token=event.time))


def _assistant_message(tally: Tally, event: Event) -> Tally:
    if event.replace is not None:  # An edit, whose tokens and time were counted with the original.
        return tally
    reply, window = event.read(vocabulary.ASSISTANT_MESSAGE), tally.window
    if reply.usage is not None:
        tally = _add(tally, Stats(usage_by_model={reply.model or tally.model: reply.usage}))
    if window is None or (reply.turn, reply.step) != (window.turn, window.step):
        return tally
    timing = Stats(llm_ms=max(0, event.time - window.start))
    first = reply.first_token_time if window.first_token is None else window.first_token
    if first is not None:
        timing += Stats(ttft_ms=max(0, first - window.start), ttft_steps=1)
        if reply.usage is not None:
            timing += Stats(decode_ms=max(0, event.time - first), decode_tokens=reply.usage.output_tokens)
    return _add(tally, timing, window=None)


def _tool_call(tally: Tally, event: Event) -> Tally:
    call_id = event.read(vocabulary.TOOL_CALL).call_id
    running = {**tally.running, call_id: (*tally.running.get(call_id, ()), event.time)}
    return _add(tally, Stats(tool_calls_dangling=1), running=running)


def _tool_result(tally: Tally, event: Event) -> Tally:
    result = event.read(vocabulary.TOOL_RESULT).message.tool_result
    if result is None or event.replace is not None:
        return tally
    outcome = Stats(tool_calls_ok=int(not result.is_error), tool_calls_error=int(result.is_error))
    running = dict(tally.running)
    if starts := running.pop(result.call_id, ()):
        outcome += Stats(tool_ms=max(0, event.time - starts[-1]), tool_calls_dangling=-1)
        if starts[:-1]:
            running[result.call_id] = starts[:-1]
    return _add(tally, outcome, running=running)


def _model_usage(tally: Tally, event: Event) -> Tally:
    spent = event.read(vocabulary.MODEL_USAGE)
    return _add(tally, Stats(usage_by_model={spent.model or tally.model: spent.usage}))


def _request_context(tally: Tally, event: Event) -> Tally:
    return attrs.evolve(tally, model=event.read(vocabulary.REQUEST_CONTEXT).model)


_STEPS: dict[str, Callable[[Tally, Event], Tally]] = {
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
    step = _STEPS.get(event.type_name)
    return tally if step is None else step(tally, event)


WHOLE_LOG = Reducer("tether/stats", 1, Tally(), _step)
OWN_EVENTS = Reducer("tether/own-stats", 1, Tally(), _step, own_only=True)
