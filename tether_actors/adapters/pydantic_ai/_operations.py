"""The store's operations, as the host runs them: on records and entries that are already JSON."""

import contextlib
import hashlib
from datetime import datetime
from typing import Any

import trio
from pydantic_ai.conversation_store import ConversationConflict

import tether_actors as ta
from tether_actors.adapters._indexes import IndexCache, IndexedSession
from tether_actors.adapters.pydantic_ai._conversation import RECORD, Conversation, Entry
from tether_actors.formats._mirroring import Mirror
from tether_actors.log.values.identity import name_of_parts
from tether_actors.log.values.sources import from_text, sources_in

Record = dict[str, Any]

_LABELS = {"framework": "pydantic-ai"}
_conversations = IndexCache(Conversation)


class _LeftoverError(Exception):
    """A session with no conversation: its first write or its deletion was cut short. It is never reused."""


def _name(conversation_id: str) -> str:
    return name_of_parts("pydantic-ai", conversation_id)


def _indexed(host: ta.Host, conversation_id: str) -> IndexedSession[Conversation]:
    return _conversations.get(host, _name(conversation_id))


def _labels(scope: str | None) -> dict[str, str]:
    return _LABELS if scope is None else _LABELS | {"scope": name_of_parts(scope)}


def _entering(scope: str) -> str:
    """A label that is set before a write moves a session to a scope, so that a crash leaves it listed."""
    return "entering-scope/" + hashlib.sha256(name_of_parts(scope).encode()).hexdigest()


async def _finish_move(host: ta.Host, ref: ta.SessionId | str, scope: str | None) -> None:
    arrived = {} if scope is None else {_entering(scope): None}
    with contextlib.suppress(ta.SessionNotFoundError):
        await host.update(ref, labels={"scope": None, **_labels(scope), **arrived})


async def read_record(host: ta.Host, conversation_id: str) -> Record | None:
    record, deleted = await _indexed(host, conversation_id).read(
        host, lambda index: (index.record, index.header if index.is_deleted else None)
    )
    if deleted is not None:  # Its deletion was cut short, and one who tries it again only gets this far.
        with contextlib.suppress(ta.SessionBusyError, ta.SessionNotFoundError):
            await host.delete(deleted.id, cascade=True, keep_forks=True)
    return record


async def _record_of(host: ta.Host, info: ta.SessionInfo) -> Record | None:
    """A write ends with the record, so as a rule the last event is all that need be read."""
    if (conversation_id := info.header.metadata.get("conversation_id")) is None:
        return None
    with contextlib.suppress(ta.SessionNotFoundError):
        async with host.follow(info.id, max(0, info.next_offset - 1), live=False) as feed:
            for seq, source in sources_in([event async for event in feed][-1:]):
                if source.format == RECORD and seq >= info.header.inherited_event_count:
                    record: Record | None = from_text(source.text)
                    return record
    return await read_record(host, conversation_id)


def _updated_at(record: Record) -> float:
    return datetime.fromisoformat(record["updated_at"]).timestamp()


async def read_records(host: ta.Host, scope: str | None, limit: int | None) -> list[Record]:
    found: dict[str, Record] = {}
    if scope is not None:
        for info in await host.list_sessions(labels={_entering(scope): "yes"}, limit=None):
            record = await _record_of(host, info)
            if record is not None and record["scope"] == scope:
                await _finish_move(host, info.id, scope)
    for info in await host.list_sessions(labels=_labels(scope), order="updated", limit=None):
        # A record is made before it is stored, so none that follows can be later than this.
        latest = ((info.updated_at or 0) + 1) / 1000
        if limit is not None and len(found) >= limit:
            newer = sum(_updated_at(record) > latest for record in found.values())
            if newer >= limit:
                break
        record = await _record_of(host, info)
        if record is not None and scope in (None, record["scope"]):
            found[record["conversation_id"]] = record
    return sorted(found.values(), key=_updated_at, reverse=True)[:limit]


async def find(host: ta.Host, entry_id: str, limit: int | None, likely: str | None) -> list[Entry]:
    """The entries that lead to one: from the conversation `likely`, or else from any that has it."""

    def line_in(index: Conversation) -> list[Entry]:
        return index.line(entry_id, limit)

    line = [] if likely is None else await _indexed(host, likely).read(host, line_in)
    if line:
        return line
    for indexed in _conversations.latest_first(host):
        line = await indexed.read(host, line_in) if entry_id in indexed.index.entries else []
        if line:
            return line
    for info in await host.list_sessions(labels=_LABELS, order="updated", limit=None):
        line = await _conversations.get(host, info.name).read(host, line_in) if info.name else []
        if line:
            return line
    raise KeyError(entry_id)


async def _create(host: ta.Host, record: Record) -> ta.Session:
    """A fork shares its source's log, unless that would show one scope what only another may see."""
    name, head_id, origin = _name(record["conversation_id"]), record["head_id"], record["forked_from"]
    metadata, labels = {"conversation_id": record["conversation_id"]}, _labels(record["scope"])

    def cut(index: Conversation) -> tuple[ta.SessionId, int] | None:
        if (
            index.header
            and index.record
            and index.record["scope"] == record["scope"]
            and head_id in index.seqs
        ):
            return index.header.id, index.seqs[head_id][-1] + 1
        return None

    place = None if origin is None else await _indexed(host, origin).read(host, cut)
    if place is not None:
        with contextlib.suppress(ta.SessionNotFoundError):
            return await host.fork(*place, name=name, metadata=metadata)
    return await host.create(name=name, metadata=metadata, labels=labels)


async def write_record(host: ta.Host, record: Record, new: list[Entry], expected: str | None) -> None:
    conversation_id, new_ids = record["conversation_id"], {entry.id for entry in new}
    indexed = _indexed(host, conversation_id)
    needed: set[str] = {id for id in (record["head_id"], *(entry.parent_id for entry in new)) if id} - new_ids
    copied: list[Entry] = []
    created: set[ta.SessionId] = set()

    async def create(host: ta.Host) -> ta.Session:
        session = await _create(host, record)
        created.add(session.id)
        return session

    def change(index: Conversation, mirror: Mirror) -> tuple[set[str], bool] | None:
        """Gives the entries that it lacks, and whether the scope is new. None for a conflict."""
        stored, header = index.record, index.header
        if (stored and stored["revision"]) != expected:
            return None
        if stored is None and header is not None and header.id not in created:
            if "conversation_id" not in header.metadata:  # Somebody else's session has the name.
                return None
            raise _LeftoverError(header.id)
        missing = needed - index.entries.keys() - {entry.id for entry in copied}
        if not missing:
            details = {name: stored[name] for name in ("title", "metadata")} if stored else {}
            index.write(mirror, record | details, copied, new)
        return missing, stored is not None and stored["scope"] != record["scope"]

    stored = indexed.index.record
    if expected and (stored is None or stored["revision"] != expected):
        stored = await indexed.read(host, lambda index: index.record)
    if stored and stored["revision"] == expected and record["scope"] not in (None, stored["scope"]):
        with contextlib.suppress(ta.SessionNotFoundError):
            await host.update(indexed.claim.ref, labels={_entering(record["scope"]): "yes"})
    missing = set() if expected else needed  # So that a refusal leaves no empty session.
    while True:
        try:
            for entry_id in missing:
                copied += await find(host, entry_id, None, record["forked_from"])
            written = await indexed.write(host, change, None if expected else create)
        except KeyError:
            raise ConversationConflict(conversation_id) from None
        except _LeftoverError as leftover:
            await _conversations.delete(host, leftover.args[0])
            continue
        if written is None:
            raise ConversationConflict(conversation_id)
        missing, has_moved = written
        if not missing:
            break
    if has_moved:
        with trio.CancelScope(shield=True):
            await _finish_move(host, indexed.claim.ref, record["scope"])


async def write_details(host: ta.Host, conversation_id: str, details: Record, expected: Record) -> Record:
    def change(index: Conversation, mirror: Mirror) -> Record | None:
        stored = index.record
        if stored is None or any(stored[name] != value for name, value in expected.items()):
            return None
        index.write(mirror, stored | details)
        return stored | details

    written = await _indexed(host, conversation_id).write(host, change, None)
    if written is None:
        raise ConversationConflict(conversation_id)
    return written


async def delete_record(host: ta.Host, conversation_id: str, expected: str) -> None:
    """The revision can be checked only with a write. So one ends the conversation, and then its log goes."""

    def change(index: Conversation, mirror: Mirror) -> ta.Header | None:
        if index.record is None or index.record["revision"] != expected:
            return None
        index.delete(mirror)
        return index.header

    written = await _indexed(host, conversation_id).write(host, change, None)
    if written is None:
        raise ConversationConflict(conversation_id)
    with trio.CancelScope(shield=True):
        await _conversations.delete(host, written.id)
