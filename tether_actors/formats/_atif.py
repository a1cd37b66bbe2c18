"""A session as a trajectory in Harbor's Agent Trajectory Interchange Format, version 1.8."""

import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, TypeAlias

import orjson

from tether_actors.formats._providers import writing
from tether_actors.log.fold.calls import pair_calls
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event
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
    try:
        arguments = orjson.loads(call.arguments)
    except orjson.JSONDecodeError:
        arguments = None
    arguments = arguments if type(arguments) is dict else {"input": call.arguments}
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


def _step(snapshot: Snapshot, event: Event, message: Message) -> Json:
    step: Json = {"source": _SOURCES[message.role], "message": _text(message.content)}
    with contextlib.suppress(ValueError, OverflowError, OSError):
        step["timestamp"] = datetime.fromtimestamp(event.time / 1000, UTC).isoformat()
    if message.role == "assistant":
        thought = "\n".join([block.text for block in message.content if type(block) is Reasoning]).strip()
        step |= _some(reasoning_content=thought, tool_calls=list(map(_call, message.tool_calls)))
    if event.is_a(vocabulary.ASSISTANT_MESSAGE):
        reply = event.read(vocabulary.ASSISTANT_MESSAGE)
        step |= _some(model_name=reply.model, metrics=reply.usage and _metrics(reply.usage))
    is_hidden = snapshot.hidden_by(event.seq) is not None
    extra = {"seq": event.seq} | ({"hidden": True} if is_hidden else {})
    return step | {"extra": extra} | ({} if snapshot.is_own_seq(event.seq) else {"is_copied_context": True})


def _summary(snapshot: Snapshot, event: Event) -> Json:
    step = _step(snapshot, event, event.read(vocabulary.USER_MESSAGE))
    step["extra"]["context_management"] = {"type": "compaction", "boundary": "replace"}
    return step | {"source": "system"}


def trajectory(snapshot: Snapshot, version: str, children: Sequence[tuple[Header, Json]]) -> Json:
    """All that was said, hidden or not. `children` are the trajectories of its sub-agents."""
    events, said = snapshot.events, snapshot.transcript()
    answered, unanswered = pair_calls(said)
    steps = {seq: _step(snapshot, events[seq], m) for seq, m in said if seq not in answered}
    steps |= {e.seq: _summary(snapshot, e) for e in events if e.replace and e.is_a(vocabulary.USER_MESSAGE)}
    results = {seq: message.tool_result for seq, message in said}
    for seq, call in [*answered.items(), *((-1, call) for call in unanswered)]:
        refs = [{"trajectory_id": str(each.id)} for each, _ in children if each.parent_call == call.place]
        if (result := results.get(seq)) is not None or refs:
            failed = {"is_error": True} if result and result.is_error else None
            found = _some(
                content=result and _text(result.content), subagent_trajectory_ref=refs, extra=failed
            )
            observed = steps[call.seq].setdefault("observation", {"results": []})
            observed["results"].append({"source_call_id": call.id} | found)
    # The format wants at least one step.
    ordered = [steps[seq] for seq in sorted(steps)] or [{"source": "system", "message": ""}]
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
