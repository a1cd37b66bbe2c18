"""Listing and searching: by the store's indexes, or the slow way where it has none."""

import contextlib
import heapq

import attrs

from tether_actors.errors import CorruptSessionError, SessionNotFoundError
from tether_actors.log.values.gist import time_of
from tether_actors.log.values.identity import Labels
from tether_actors.log.values.words import CANDIDATES, Hit, Hits, Query, Terms
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.reading.loading import read_pages
from tether_actors.stores.abilities import Selection
from tether_actors.stores.protocol import Listing, SessionInfo


async def select(context: Context, selection: Selection, before: SessionInfo | None) -> list[SessionInfo]:
    if selection.labels:
        context.need_indexing("a label")
    if selection.due:
        context.need_scheduling("list_sessions(due=True)")
    if before is not None:
        before = await _timed(context, before) if selection.order == "updated" else before
        selection = attrs.evolve(selection, before=selection._place_of(before))
    if context.indexing is not None:
        return await context.ask(context.indexing.select, selection)
    listing = Listing(parent=selection.parent, origin=selection.origin, unattended=selection.unattended)
    paged = attrs.evolve(listing, limit=selection.limit, before=before.header if before else None)
    if Selection._of(paged) == selection:
        return await context.ask(context.store.list_sessions, paged)
    infos = await context.ask(context.store.list_sessions, listing)
    if selection.order == "updated" or selection.updated_before is not None:
        infos = [await _timed(context, info) for info in infos]
    return selection.choose(infos)


async def _timed(context: Context, info: SessionInfo) -> SessionInfo:
    if info.updated_at is not None:
        return info
    time = None
    with contextlib.suppress(SessionNotFoundError, CorruptSessionError):
        for last in (
            await context.ask(context.store.read, info.token, max(0, info.next_offset - 1), 1)
        ).records:
            time = time_of(last)
    return attrs.evolve(info, updated_at=info.header.created_at if time is None else time)


async def children_of(context: Context, parent: SessionInfo) -> list[SessionInfo]:
    return await context.ask(context.store.list_sessions, Listing(parent=parent.id))


async def with_descendants(context: Context, root: SessionInfo) -> list[SessionInfo]:
    """Each after its parent. Restored headers can form a ring."""
    tree = [root]
    for info in tree:
        tree += [child for child in await children_of(context, info) if child.id != root.id]
    return tree


async def search(
    context: Context, text: str, labels: Labels, within: SessionInfo | None, limit: int
) -> list[Hit]:
    query = Query(text)
    if labels:
        context.need_indexing("a label")
    if not query.terms or not limit:
        return []
    if context.searching is not None:
        return await context.searching.search(text, labels, within.token if within else None, limit)
    if within is None:
        scope = await select(context, Selection(labels=labels), None)
    else:
        scope = Selection(labels=labels).choose(await with_descendants(context, within))
    return await _read_through(context, query, scope, limit)


async def _read_through(context: Context, query: Query, scope: list[SessionInfo], limit: int) -> list[Hit]:
    found: list[tuple[float, int, int, bytes]] = []
    infos, terms, seen = {info.token: info for info in scope}, Terms(), set()
    for token, info in sorted(infos.items()):
        with contextlib.suppress(SessionNotFoundError, CorruptSessionError):
            seq = -1
            async with contextlib.aclosing(read_pages(context, info, 0, info.next_offset)) as pages:
                async for records in pages:
                    for seq, record in enumerate(records, seq + 1):  # noqa: B020
                        is_copy = seq < info.header.inherited_event_count and (seq, hash(record)) in seen
                        if not is_copy and query.matches(words := terms.of(record)):
                            seen.add((seq, hash(record)))
                            found.append((query.score(words), token, seq, record))
                    if len(found) > 2 * CANDIDATES:
                        found = heapq.nlargest(CANDIDATES, found)
    hits = Hits(query)
    for _, token, seq, record in sorted(found, reverse=True):
        if len(hits.found) < limit:
            hits.add(infos[token].header, seq, record)
    return hits.found
