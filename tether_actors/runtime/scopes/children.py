"""The log that a fork or a sub-agent starts with."""

from collections.abc import Callable

import attrs

from tether_actors.errors import DelegationDepthError
from tether_actors.log.fold.calls import PendingCall
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.plans.editing import plan_rewind
from tether_actors.log.plans.repair import end_seed
from tether_actors.log.values.event import prepare_all
from tether_actors.log.values.header import Header, child_header
from tether_actors.log.values.identity import SessionId, derived_id
from tether_actors.log.values.json_values import MAX_SAFE_INTEGER, JsonObject
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.actor.handle import Handle
from tether_actors.runtime.reading.loading import with_pauses


def branching(header: Header, cut: Callable[[Snapshot], int]) -> Callable[[Journal], Journal]:
    """What to ask of the parent's log for a child that inherits from it."""

    def branch(journal: Journal) -> Journal:
        at = cut(journal.snapshot())
        return journal.branch(attrs.evolve(header, inherited_event_count=at), at)

    return branch


async def finish_branch(child: Journal) -> Journal:
    await with_pauses(child.replay())
    end_seed(child)
    return child


def spawned_header(
    parent: Actor, inherit: bool, id: SessionId | str | None, name: str | None, metadata: JsonObject | None
) -> Header:
    header, limit = parent.journal.header, parent.context.settings.max_delegation_depth
    if header.delegation_depth >= limit:
        raise DelegationDepthError(f"session {header.id} is at the host's max_delegation_depth of {limit}")
    return child_header(header, "spawn", 0 if inherit else None, id, name, metadata)


def child_id_for(call: PendingCall) -> SessionId:
    """It follows from the call, so two who ask at once get one child."""
    seq, index, time = map(int, call.origin.split(":"))
    return derived_id(time, f"spawn:{call.session_id}:{seq, index}")


async def spawned_log(parent: Handle, header: Header) -> Journal:
    """Empty, or with the parent's history up to the first message that has a pending call."""
    if not header.is_seeded:
        return Journal(header, parent.actor.context.catalog)
    now = await parent.read(Journal.snapshot)
    cut = min((call.seq for call in now.pending_calls), default=now.next_offset)
    child = await parent.read(branching(header, lambda _: cut))
    await with_pauses(child.replay())
    if cut == now.next_offset or child.fold.content_generation == state_of(now).content_generation:
        return await finish_branch(child)
    # A cut would undo the edits that came after it, such as a redaction. So hide the rest instead.
    child = await finish_branch(await parent.read(branching(header, lambda _: now.next_offset)))
    child.stage(prepare_all(plan_rewind(child.snapshot(), cut), None, MAX_SAFE_INTEGER))
    child.commit()
    return child
