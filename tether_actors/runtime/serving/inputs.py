"""Who sends an input, which decides whether it may wake a session that has been stopped."""

import attrs

from tether_actors.log.fold.journal import Journal
from tether_actors.log.plans.inbox import queued_under
from tether_actors.log.values.event import Event, Prepared
from tether_actors.log.values.header import Header
from tether_actors.log.values.vocabulary import ENQUEUE, Enqueue
from tether_actors.runtime.actor.handle import Handle
from tether_actors.runtime.actor.requests import Plan, Write
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.serving.job import calling_job


async def signed(context: Context, to: Header, queued: Enqueue) -> Enqueue:
    """Input as its receiver must know it: from which agent, if it is from one."""
    job = calling_job(context)
    if job is None:
        return queued
    sender, header = job.actor.journal.header, to
    while header.origin == "spawn" and header.delegation_depth > sender.delegation_depth + 1:
        parent = await context.ask(context.store.find, header.parent_id, None)
        if parent is None or parent.header.delegation_depth >= header.delegation_depth:
            break
        header = parent.header
    from_above = header.origin == "spawn" and header.parent_id == sender.id
    is_stopped = job.actor.journal.fold.work.is_stopping
    if not is_stopped and to.id != sender.id:  # The store may have a Stop that the sender has not heard of.
        info = await context.ask(context.store.find, sender.id, None)
        is_stopped = info is None or info.is_stopping
    return attrs.evolve(queued, sender=str(sender.id), from_above=from_above, quiet=is_stopped)


async def enqueue_on(handle: Handle, queued: Enqueue, key: str | None) -> Event:
    """Queue input for a session that is open here."""
    context, to = handle.actor.context, handle.actor.journal.header
    queued = await signed(context, to, queued)
    event = await _append(handle, queued, key, unless_stopped=queued.from_above)
    if event is None:  # The Stop that it has may be the sender's own, which came after the signing.
        event = await _append(handle, await signed(context, to, queued), key, unless_stopped=False)
    assert event is not None
    return event


async def _append(handle: Handle, queued: Enqueue, key: str | None, *, unless_stopped: bool) -> Event | None:
    batch, earlier = [Prepared(ENQUEUE, queued, key=key, max_bytes=handle.limit)], list[Event]()

    def decide(journal: Journal) -> list[Prepared]:
        first = None if key is None else queued_under(journal, key, queued)
        if first is not None:
            earlier.append(batch[0].completing(first))
            return []
        return [] if unless_stopped and journal.fold.work.rest == "stopped" else batch

    is_plain = key is None and not unless_stopped
    request = Write(handle.writable(), batch) if is_plain else Plan(handle.writable(), decide)
    events: list[Event] = await handle.actor.mailbox.call(request) or earlier
    return events[0] if events else None
