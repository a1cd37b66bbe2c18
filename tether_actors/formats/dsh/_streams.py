"""dsh's stream chunks, and the runs in which it packs them."""

import itertools
from collections.abc import Iterator
from typing import Any

from tether_actors.formats._fields import Fields, checked
from tether_actors.log.values.json_values import Invalid
from tether_actors.log.values.vocabulary import Chunk

# A run's type: the list that holds its fragments, and the type and field of the delta that each stands for.
RUNS = {
    "text-chunks": ("texts", "text-delta", "text"),
    "reasoning-chunks": ("texts", "reasoning-delta", "text"),
    "tool-call-chunks": ("args", "tool-call-delta", "argumentsDelta"),
}


def unpack_run(type: str, time0: int, run: Fields) -> Iterator[tuple[int, dict[str, Any]]]:
    """The time and the delta of each fragment."""
    list_name, delta_type, field = RUNS[type]
    fragments = run.take(list_name, list)
    gaps = [checked(gap, int, f"{run.path}.dt") for gap in run.take("dt", list)]
    if len(gaps) != len(fragments) - 1:
        raise Invalid(f"{run.path}: {len(fragments)} fragment(s) do not fit {len(gaps)} gap(s) in dt")
    common = run.rest()
    for time, fragment in zip(itertools.accumulate(gaps, initial=time0), fragments, strict=True):
        yield time, {**common, "type": delta_type, field: fragment}


def chunk_of(chunk: Fields, turn: int | None = None, step: int | None = None) -> Chunk:
    match chunk.peek("type"):
        case "text-delta" | "reasoning-delta":
            is_text = chunk.take("type", str) == "text-delta"
            return Chunk(chunk.take("text", str), "text" if is_text else "reasoning", turn=turn, step=step)
        case "tool-call-delta":
            chunk.take("type", str)
            call_id, name = chunk.optional("id", str), chunk.optional("name", str)
            arguments = chunk.take("argumentsDelta", str)
            return Chunk(arguments, "tool_call", call_id=call_id, name=name, turn=turn, step=step)
    return Chunk("", "other", turn=turn, step=step)


def first_token_time(data: Fields) -> int | None:
    """When the stream embedded in a payload first produced something. The payload keeps the stream."""
    copy = Fields(data.rest(), data.path)
    for record in copy.take_objects("stream") if "stream" in copy else ():
        type = record.take("type", str)
        if type in RUNS:
            timed = unpack_run(type, record.take("time0", int), record)
        else:
            timed = iter([(record.take("time", int), record.take("chunk", dict))])
        for time, chunk in timed:
            if chunk_of(Fields(chunk, record.path)).is_token:
                return time
    return None
