"""A session as a trajectory in Harbor's Agent Trajectory Interchange Format, version 1.8."""

import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeAlias

from tether_actors.formats._providers import writing
from tether_actors.log.fold.calls import pair_calls
from tether_actors.log.fold.segments import Segments
from tether_actors.log.fold.snapshot import Entry, Snapshot, state_of
from tether_actors.log.fold.state import Fold
from tether_actors.log.fold.transition import apply
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event, data_of
from tether_actors.log.values.header import Header
from tether_actors.log.values.messages import Block, Message, Reasoning, Text, ToolCall, Usage

Json: TypeAlias = dict[str, Any]

_SOURCES = {"system": "system", "developer": "system", "user": "user", "assistant": "agent", "tool": "system"}


def _some(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def _text(blocks: Sequence[Block]) -> str:
    """ATIF has media only by path, so they are described."""
    said = [block for block in blocks if not isinstance(block, Reasoning | ToolCall)]
    return "\n".join([block.text if type(block) is Text else writing.note(block) for block in said])


def _call(call: ToolCall) -> Json:
    arguments = writing.arguments_object(call.arguments)
    if arguments is None:
        arguments = {"input": call.arguments}
    return {"tool_call_id": call.id, "function_name": call.name, "arguments": arguments}


def _asked(usage: Usage) -> int:
    return usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens


def _metrics(usage: Usage) -> Json:
    more = _some(
        cache_creation_input_tokens=usage.cache_write_tokens or None,
        reasoning_tokens=usage.reasoning_tokens or None,
    )
    counts = {"prompt_tokens": _asked(usage), "completion_tokens": usage.output_tokens}
    return counts | {"cached_tokens": usage.cache_read_tokens} | _some(extra=more)


def _timestamp(event: Event) -> Json:
    with contextlib.suppress(ValueError, OverflowError, OSError):
        return {"timestamp": datetime.fromtimestamp(event.time / 1000, UTC).isoformat()}
    return {}


def _step(snapshot: Snapshot, event: Event, message: Message, *, is_copy: bool) -> Json:
    """A copy only gives the context after a boundary, so its usage is not counted again."""
    step: Json = {"source": _SOURCES[message.role], "message": _text(message.content), **_timestamp(event)}
    if message.role == "assistant":
        thought = "\n".join([block.text for block in message.content if type(block) is Reasoning]).strip()
        step |= _some(reasoning_content=thought, tool_calls=list(map(_call, message.tool_calls)))
    if event.is_a(vocabulary.ASSISTANT_MESSAGE):
        reply = event.read(vocabulary.ASSISTANT_MESSAGE)
        step |= _some(model_name=reply.model)
        if reply.usage is not None and not is_copy:
            step["metrics"] = _metrics(reply.usage)
    step["extra"] = {"seq": event.seq}
    if snapshot.hidden_by(event.seq) is not None:
        step["extra"]["hidden"] = True
    if is_copy or not snapshot.is_own_seq(event.seq):
        step["is_copied_context"] = True
    return step


class _Stretch(NamedTuple):
    """A part of a log in which messages are only added."""

    # The edit before it, and what a model saw after that.
    edit: Event | None
    carried: list[Entry]
    added: list[Entry]


def _shown(fold: Fold, start: int, stop: int) -> list[Entry]:
    pairs = zip(*fold.nodes.between(start, stop), strict=True)
    return [Entry(seq, message) for seq, message in pairs if message is not None]


def _stretches(snapshot: Snapshot) -> list[_Stretch]:
    if not snapshot.surface.content_generation:
        return [_Stretch(None, [], snapshot.entries())]
    stretches = [_Stretch(None, [], [])]
    fold, earlier = Fold(state_of(snapshot).definitions, snapshot.header.id), Segments()
    edit = None
    for event in snapshot.events:
        generation, size = fold.content_generation, fold.nodes.size
        apply(fold, event, data_of(event), earlier)
        earlier.append(event)
        if fold.content_generation != generation:
            edit = event
        elif fold.nodes.size > size:
            added = _shown(fold, size, size + 1)
            # No model is asked between an edit and a result, which belongs with its call's own step.
            if edit is not None and any(message.role != "tool" for _, message in added):
                stretches.append(_Stretch(edit, _shown(fold, 0, size), []))
                edit = None
            stretches[-1].added.extend(added)
    if edit is not None:
        stretches.append(_Stretch(edit, _shown(fold, 0, fold.nodes.size), []))
    return stretches


def _summary_end(snapshot: Snapshot, carried: list[Entry]) -> int:
    """How many messages are the instructions and a summary after them. 0 if there is no summary."""
    for index, (seq, message) in enumerate(carried):
        if message.role not in ("system", "developer"):
            span = snapshot.events[seq].replace
            if span is None or message.role != "user":
                return 0
            is_reworded = span.first == span.last and snapshot.events[span.first].is_a(
                vocabulary.USER_MESSAGE
            )
            return 0 if is_reworded else index + 1
    return 0


def _boundary(edit: Event, summary: list[Entry]) -> Json:
    """After this step, the context is its observation and the steps that follow."""
    management = {"type": "compaction" if summary else "pruning", "boundary": "replace"}
    step: Json = {
        "source": "system",
        "message": "The history was compacted." if summary else "The history was edited.",
        "extra": {"seq": edit.seq, "context_management": management},
    }
    if summary:
        step["observation"] = {"results": [{"content": _text(message.content)} for _, message in summary]}
    return step | _timestamp(edit)


def _steps(snapshot: Snapshot, stretch: _Stretch, children: Sequence[tuple[Header, Json]]) -> list[Json]:
    summarised = _summary_end(snapshot, stretch.carried)
    copies = dict(stretch.carried[summarised:])
    messages = copies | dict(stretch.added)
    answered, unanswered = pair_calls(messages.items())
    steps = {
        seq: _step(snapshot, snapshot.events[seq], message, is_copy=seq in copies)
        for seq, message in messages.items()
        if seq not in answered
    }
    results = [(call, messages[seq].tool_result) for seq, call in answered.items()]
    for call, result in [*results, *[(call, None) for call in unanswered]]:
        spawned = [] if call.seq in copies else [h for h, _ in children if h.parent_call == call.place]
        if result is not None or spawned:
            found = _some(
                content=result and _text(result.content),
                subagent_trajectory_ref=[{"trajectory_id": str(header.id)} for header in spawned],
                extra={"is_error": True} if result and result.is_error else None,
            )
            observed = steps[call.seq].setdefault("observation", {"results": []})
            observed["results"].append({"source_call_id": call.id} | found)
    if stretch.edit is None:
        return list(steps.values())
    return [_boundary(stretch.edit, stretch.carried[:summarised]), *steps.values()]


def trajectory(snapshot: Snapshot, version: str, children: Sequence[tuple[Header, Json]]) -> Json:
    """All that was said, hidden or not. `children` are the trajectories of its sub-agents."""
    ordered = [step for stretch in _stretches(snapshot) for step in _steps(snapshot, stretch, children)]
    if not ordered:  # The format wants at least one step.
        ordered = [{"source": "system", "message": ""}]
    usage, id = snapshot.own_stats.usage, str(snapshot.header.id)
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": id,
        "trajectory_id": id,
        "agent": {"name": "tether-actors", "version": version},
        "steps": [{"step_id": number} | step for number, step in enumerate(ordered, 1)],
        "final_metrics": {
            "total_prompt_tokens": _asked(usage),
            "total_completion_tokens": usage.output_tokens,
            "total_cached_tokens": usage.cache_read_tokens,
            "total_steps": len(ordered),
        },
        **_some(
            extra=_some(
                name=snapshot.header.name, cwd=snapshot.header.cwd, metadata=snapshot.header.metadata
            ),
            subagent_trajectories=[child for _, child in children],
        ),
    }
