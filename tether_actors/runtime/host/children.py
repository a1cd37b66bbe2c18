"""Making forks and sub-agents."""

from collections.abc import Callable

import attrs

from tether_actors.errors import (
    SessionExistsError,
)
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.plans.repair import end_seed
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import derived_id
from tether_actors.log.values.messages import CallPlace
from tether_actors.log.values.vocabulary import (
    TOOL_CALL,
)
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.actor.handle import Handle
from tether_actors.runtime.host.job import stepping_aside
from tether_actors.runtime.host.supervisor import Held, Supervisor
from tether_actors.runtime.reading.loading import with_pauses
from tether_actors.runtime.scopes.tool import AnyCall, unstarted
from tether_actors.stores.protocol import Listing, Parent


def branching(header: Header, cut: Callable[[Snapshot], int]) -> Callable[[Journal], Journal]:
    """What to ask of the parent's log for a child that inherits from it."""

    def branch(journal: Journal) -> Journal:
        at = cut(journal.snapshot())
        return journal.branch(attrs.evolve(header, inherited_event_count=at), at)

    return branch


async def start_branch(supervisor: Supervisor, parent_token: int, child: Journal) -> Held:
    await with_pauses(child.replay())
    end_seed(child)
    return await supervisor.create(child, Parent(parent_token, child.header.inherited_event_count))


async def spawn(supervisor: Supervisor, parent: Handle, header: Header) -> Held:
    def cut(snapshot: Snapshot) -> int:
        return min((call.seq for call in snapshot.pending_calls), default=snapshot.next_offset)

    if header.is_seeded:
        return await start_branch(supervisor, parent.actor.token, await parent.read(branching(header, cut)))
    return await supervisor.create(Journal(header, supervisor.context.catalog), Parent(parent.actor.token, 0))


def _place_of(snapshot: Snapshot, call: AnyCall, actor: Actor) -> tuple[CallPlace, int]:
    """Where a pending call is, and when it was made. Of calls that look alike, it is one that is running."""
    found = unstarted(
        snapshot, TOOL_CALL, call, lambda each: each.place in actor.running_calls or each.resumable
    )
    return found.place, snapshot.events[found.seq].time


async def spawn_for(
    supervisor: Supervisor, parent: Handle, header: Header, call: AnyCall, *, has_id: bool
) -> Held:
    """The child that serves a call. Its id follows from the call, so two who ask at once get one child."""
    context = supervisor.context
    context.need_format_2("spawn(call=)")
    place, made_at = await parent.read(lambda journal: _place_of(journal.snapshot(), call, parent.actor))
    id = header.id if has_id else derived_id(made_at, f"spawn:{header.parent_id}:{place}")

    async def existing() -> Held | None:
        children = await context.ask(
            context.store.list_sessions, Listing(parent=header.parent_id, origin="spawn")
        )
        for child in children:
            if child.header.parent_call == place:
                async with stepping_aside(context):  # Another host may be running it.
                    return await supervisor.open(child.id, None, True, "wait")
        return None

    try:
        return await existing() or await spawn(
            supervisor, parent, attrs.evolve(header, id=id, parent_call=place)
        )
    except SessionExistsError:
        if (held := await existing()) is None:
            raise
        return held
