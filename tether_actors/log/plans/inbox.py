"""Taking input in, and giving up on work."""

from collections.abc import Container
from typing import Any, Literal

from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.plans.repair import error_result
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft
from tether_actors.log.values.messages import CallPlace


def plan_delivery(snapshot: Snapshot, opening: Literal["step", "turn"]) -> list[Draft[Any]]:
    """The input that joins the surface as a step or a turn opens."""
    seqs = tuple([each.seq for each in state_of(snapshot).work.inbox if opening in ("turn", each.when)])
    messages = [message for seq in seqs for message in snapshot.events[seq].read(vocabulary.ENQUEUE).messages]
    return (
        [Draft(vocabulary.DEQUEUE, vocabulary.Dequeue(seqs)), *map(vocabulary.draft_of, messages)]
        if seqs
        else []
    )


def plan_withdrawal(snapshot: Snapshot, seq: int) -> list[Draft[Any]]:
    is_waiting = any(each.seq == seq for each in state_of(snapshot).work.inbox)
    return [Draft(vocabulary.DEQUEUE, vocabulary.Dequeue((seq,), withdrawn=True))] if is_waiting else []


def plan_abandoning(
    snapshot: Snapshot, why: str, running: Container[CallPlace], since: int = -1
) -> list[Draft[Any]]:
    """Results for the resumable calls, made after an offset, that nobody has entered again."""
    return [
        error_result(snapshot, call, why, snapshot.open_turn, snapshot.open_step)
        for call in snapshot.pending_calls
        if call.resumable and call.seq > since and call.place not in running
    ]
