"""Making forks and sub-agents."""

from collections.abc import Callable

import attrs
import trio

from tether_actors.errors import (
    SessionExistsError,
    TetherError,
)
from tether_actors.log.fold.journal import Journal, check_offset
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.plans.repair import end_seed
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import LabelChanges, derived_id
from tether_actors.log.values.messages import CallPlace
from tether_actors.log.values.vocabulary import (
    TOOL_CALL,
)
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.actor.handle import Handle
from tether_actors.runtime.host.forgetting import delete
from tether_actors.runtime.host.job import stepping_aside
from tether_actors.runtime.host.supervisor import Held, Supervisor
from tether_actors.runtime.reading.loading import erased_since, with_pauses
from tether_actors.runtime.scopes.tool import AnyCall, unstarted
from tether_actors.stores.values import Parent, Selection, SessionInfo


def branching(header: Header, cut: Callable[[Snapshot], int]) -> Callable[[Journal], Journal]:
    """What to ask of the parent's log for a child that inherits from it."""

    def branch(journal: Journal) -> Journal:
        at = cut(journal.snapshot())
        return journal.branch(attrs.evolve(header, inherited_event_count=at), at)

    return branch


async def start_branch(
    supervisor: Supervisor, parent_token: int, child: Journal, labels: LabelChanges
) -> Held:
    await with_pauses(child.replay())
    end_seed(child)
    return await supervisor.create(child, Parent(parent_token, child.header.inherited_event_count), labels)


async def fork_stored(
    supervisor: Supervisor, parent: SessionInfo, header: Header, at: int | None, labels: LabelChanges
) -> Held:
    """The parent is not held, so a text may be erased from it between reading it and making the fork."""
    while True:
        stop = parent.next_offset if at is None else check_offset("at", at, parent.next_offset)
        branch = branching(header, lambda log: log.next_offset if at is None else at)
        child = await supervisor.inspect(parent, stop, branch)
        held = await start_branch(supervisor, parent.token, child, labels)
        with trio.CancelScope(shield=True):
            try:
                if not await erased_since(supervisor.context, parent, parent.next_offset):
                    return held
            except TetherError:  # The fork is stored, so its caller must get it.
                return held
            await supervisor.wait_closed(supervisor.let_go(*held))
            await delete(supervisor, await supervisor.find(header.id), False, False, None)
        parent = await supervisor.find(parent.id)


async def spawn(supervisor: Supervisor, parent: Handle, header: Header, labels: LabelChanges) -> Held:
    def cut(snapshot: Snapshot) -> int:
        return min((call.seq for call in snapshot.pending_calls), default=snapshot.next_offset)

    if header.is_seeded:
        return await start_branch(
            supervisor, parent.actor.token, await parent.read(branching(header, cut)), labels
        )
    return await supervisor.create(
        Journal(header, supervisor.context.catalog), Parent(parent.actor.token, 0), labels
    )


def _place_of(snapshot: Snapshot, call: AnyCall, actor: Actor) -> tuple[CallPlace, int]:
    """Where a pending call is, and when it was made. Of calls that look alike, it is one that is running."""
    found = unstarted(
        snapshot, TOOL_CALL, call, lambda each: each.place in actor.running_calls or each.resumable
    )
    return found.place, snapshot.events[found.seq].time


async def spawn_for(
    supervisor: Supervisor,
    parent: Handle,
    header: Header,
    labels: LabelChanges,
    call: AnyCall,
    *,
    has_id: bool,
) -> Held:
    """The child that serves a call. Its id follows from the call, so two who ask at once get one child."""
    context = supervisor.context
    place, made_at = await parent.read(lambda journal: _place_of(journal.snapshot(), call, parent.actor))
    id = header.id if has_id else derived_id(made_at, f"spawn:{header.parent_id}:{place}")

    async def existing() -> Held | None:
        children = await context.ask(
            context.store.list_sessions, Selection(parent=header.parent_id, origin="spawn")
        )
        for child in children:
            if child.header.parent_call == place:
                held = None
                try:
                    async with stepping_aside(context):  # Another host may be running it.
                        held = await supervisor.open(child.id, None, True, "wait")
                except BaseException:  # Leaving that block can wait, too.
                    if held is not None:
                        supervisor.let_go(*held)
                    raise
                return held
        return None

    try:
        return await existing() or await spawn(
            supervisor, parent, attrs.evolve(header, id=id, parent_call=place), labels
        )
    except SessionExistsError:
        if (held := await existing()) is None:
            raise
        return held
