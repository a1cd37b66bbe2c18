"""Making forks and sub-agents."""

import attrs
import trio

from tether_actors.errors import SessionExistsError, TetherError
from tether_actors.log.fold.calls import PendingCall
from tether_actors.log.fold.journal import Journal, check_offset
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import LabelChanges, SessionId
from tether_actors.log.values.messages import CallPlace
from tether_actors.log.values.vocabulary import TOOL_CALL
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.actor.handle import Handle
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.host.forgetting import Forgetter
from tether_actors.runtime.lifecycle.supervisor import Opened, Supervisor
from tether_actors.runtime.reading.loading import erased_since
from tether_actors.runtime.scopes.calls import AnyCall, unstarted
from tether_actors.runtime.scopes.children import branching, child_id_for, finish_branch, spawned_log
from tether_actors.runtime.serving.job import stepping_aside
from tether_actors.stores.values import Parent, Selection, SessionInfo


async def create_child(
    supervisor: Supervisor, parent_token: int, child: Journal, labels: LabelChanges
) -> Opened:
    return await supervisor.create(child, Parent(parent_token, child.header.inherited_event_count), labels)


async def fork_stored(
    context: Context,
    supervisor: Supervisor,
    forgetter: Forgetter,
    parent: SessionInfo,
    header: Header,
    at: int | None,
    labels: LabelChanges,
) -> Opened:
    """The parent is not held, so a text may be erased from it between reading it and making the fork."""
    while True:
        stop = parent.next_offset if at is None else check_offset("at", at, parent.next_offset)
        branch = branching(header, lambda log: log.next_offset if at is None else at)
        child = await finish_branch(await supervisor.inspect(parent, stop, branch, with_media=False))
        opened = await create_child(supervisor, parent.token, child, labels)
        with trio.CancelScope(shield=True):
            try:
                if not await erased_since(context, parent, parent.next_offset):
                    return opened
            except TetherError:  # The fork is stored, so its caller must get it.
                return opened
            await supervisor.wait_closed(supervisor.let_go(*opened))
            await forgetter.delete(await supervisor.find(header.id))
        parent = await supervisor.find(parent.id)


async def spawn(supervisor: Supervisor, parent: Handle, header: Header, labels: LabelChanges) -> Opened:
    return await create_child(supervisor, parent.actor.token, await spawned_log(parent, header), labels)


async def _children_by_call(parent: Actor) -> dict[CallPlace | None, SessionId]:
    """Only a session's owner spawns for its calls, so one listing lasts while it is open."""
    context, activity = parent.context, parent.activity
    if activity.children is None:
        spawned = Selection(parent=parent.life.id, origin="spawn")
        infos = await context.ask(context.store.list_sessions, spawned)
        if activity.children is None:
            activity.children = {info.header.parent_call: info.id for info in infos}
    return activity.children


async def spawn_for(
    supervisor: Supervisor,
    parent: Handle,
    header: Header,
    labels: LabelChanges,
    call: AnyCall,
    *,
    has_id: bool,
) -> Opened:
    """The child that serves a call."""
    context = parent.actor.context

    def is_running(each: PendingCall) -> bool:
        """Of calls that look alike, that is the one."""
        return each.place in parent.actor.activity.running or each.resumable

    pending = await parent.read(lambda journal: unstarted(journal.snapshot(), TOOL_CALL, call, is_running))
    child_id = child_id_for(pending)
    header = attrs.evolve(header, id=header.id if has_id else child_id, parent_call=pending.place)

    known = await _children_by_call(parent.actor)

    async def existing() -> SessionInfo | None:
        for id in {child_id, known.get(pending.place, child_id)}:
            found: SessionInfo | None = await context.ask(context.store.find, id, None)
            if found is not None and (id == child_id or found.header.parent_call == pending.place):
                return found if found.header.parent_id == header.parent_id else None
        return None

    child = await existing()
    if child is None:
        known[pending.place] = header.id
        try:
            return await spawn(supervisor, parent, header, labels)
        except SessionExistsError:
            child = await existing()
            if child is None:
                raise
    opened = None
    try:
        async with stepping_aside(context):  # Another host may be running it.
            opened = await supervisor.open(child.id, None, True, "wait")
    except BaseException:  # Leaving that block can wait, too.
        if opened is not None:
            supervisor.let_go(*opened)
        raise
    return opened
