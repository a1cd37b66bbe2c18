"""Making a session from given events, or adding those that a stored one lacks."""

from collections.abc import Iterable
from contextlib import aclosing
from itertools import islice

from tether_actors.errors import SessionExistsError
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.plans.repair import disown_work, has_work
from tether_actors.log.values.event import Event, Prepared, blobs_of, with_blobs
from tether_actors.log.values.header import Header
from tether_actors.runtime.actor.requests import Plan, Run
from tether_actors.runtime.common.blobs import load_blob
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.lifecycle.supervisor import Opened, Supervisor
from tether_actors.runtime.reading.loading import load_events, read_pages
from tether_actors.stores.values import Parent


async def log_of(context: Context, header: Header, events: Iterable[Event]) -> tuple[Journal, int]:
    """The log that a new session would start with, and how many of its events were given."""
    journal = Journal(header, context.catalog)
    journal.is_stored = True
    await load_events(journal, await _with_data(context, list(events)), context.settings.max_event_bytes)
    journal.check_inheritance()
    given = journal.fold.length
    disown_work(journal)
    return journal, given


async def _with_data(context: Context, events: list[Event]) -> list[Event]:
    """Events of a snapshot may name blobs, which this store has if they came from it."""
    texts: dict[str, str] = {}
    for index, event in enumerate(events):
        if type(event) is Event and blobs_of(event):
            for digest in blobs_of(event):
                text = texts.get(digest) or await load_blob(context, digest)
                if text is not None:
                    texts[digest] = text
            events[index] = with_blobs(event, texts)
    return events


async def extend(supervisor: Supervisor, opened: Opened, whole: Snapshot, count: int) -> None:
    """The first `count` events of `whole` are the caller's. If it fails, it lets go of the session."""

    def rest(journal: Journal) -> list[Prepared]:
        if (name := journal.snapshot().header.name) != whole.header.name:
            raise SessionExistsError(f"the stored session {whole.header.id} has another name: {name!r}")
        for stored, given in zip(journal.snapshot().events, islice(whole.events, count), strict=False):
            if stored != given:
                raise SessionExistsError(f"the stored session {whole.header.id} differs from seq {given.seq}")
        stop = count if has_work(journal) else None  # What waits here already is this session's own.
        return list(map(Prepared.copy_of, whole.events_between(journal.fold.length, stop)))

    actor, hold = opened
    try:
        await actor.mailbox.call(Plan(Run(), rest))
    except BaseException:
        await supervisor.wait_closed(supervisor.let_go(actor, hold))
        raise


async def shared_prefix(context: Context, child: Journal) -> Parent | None:
    """The child's parent, if the store has it and it holds the very events that the child inherits."""
    parent_id, count = child.header.parent_id, child.header.inherited_event_count
    info = None if parent_id is None else await context.ask(context.store.find, parent_id, None)
    if info is None or info.next_offset < count:
        return None
    inherited = map(child.events.record, range(count))
    async with aclosing(read_pages(context, info, 0, count)) as pages:
        async for records in pages:
            if list(records) != list(islice(inherited, len(records))):
                return None
    return Parent(info.token, count)
