"""Pydantic AI's interface. Its objects become JSON in the caller's thread; the rest is the host's."""

import contextlib
import dataclasses
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import pydantic
import trio
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)

import tether_actors as ta
from tether_actors.adapters._shelf import Kept, Shelf
from tether_actors.adapters.pydantic_ai import _exact
from tether_actors.adapters.pydantic_ai._conversation import RECORD, Conversation, Entry
from tether_actors.crossing.background import Place, host_at
from tether_actors.log.plans.mirroring import Mirror
from tether_actors.log.values.identity import name_of_parts
from tether_actors.log.values.sources import from_text, sources_in, to_text

Record = dict[str, Any]

_LABELS = {"framework": "pydantic-ai"}
_conversations = Shelf(Conversation)
_records = pydantic.TypeAdapter(
    list[ConversationRecord], config=pydantic.ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
)


def _dumped(record: ConversationRecord) -> Record:
    dumped: Record = from_text(_records.dump_json([record]).decode())[0]
    return dumped


def _loaded(records: list[Record]) -> list[ConversationRecord]:
    return _records.validate_json(to_text(records))


def _name(conversation_id: str) -> str:
    return name_of_parts("pydantic-ai", conversation_id)


def _kept(host: ta.Host, conversation_id: str) -> Kept[Conversation]:
    return _conversations.get(host, _name(conversation_id))


def _labels(scope: str | None) -> dict[str, str]:
    return _LABELS if scope is None else _LABELS | {"scope": name_of_parts(scope)}


async def _read_record(host: ta.Host, conversation_id: str) -> Record | None:
    return await _kept(host, conversation_id).read(host, lambda index: index.record(conversation_id))


async def _record_of(host: ta.Host, info: ta.SessionInfo) -> Record | None:
    """A write ends with the record, so as a rule the last event is all that need be read."""
    if (conversation_id := info.header.metadata.get("conversation_id")) is None:
        return None
    with contextlib.suppress(ta.SessionNotFoundError):
        async with host.follow(info.id, max(0, info.next_offset - 1), live=False) as feed:
            for _, source in sources_in([event async for event in feed][-1:]):
                if source.format == RECORD:
                    record: Record | None = from_text(source.text)
                    return record
    return await _read_record(host, conversation_id)


def _updated_at(record: Record) -> float:
    return datetime.fromisoformat(record["updated_at"]).timestamp()


async def _read_records(host: ta.Host, scope: str | None, limit: int | None) -> list[Record]:
    found: dict[str, Record] = {}
    for info in await host.list_sessions(labels=_labels(scope), order="updated", limit=None):
        # A record is made before it is stored, so none that follows can be later than this.
        latest = ((info.updated_at or 0) + 1) / 1000
        if limit is not None and len(found) >= limit <= sum(_updated_at(r) > latest for r in found.values()):
            break
        if (record := await _record_of(host, info)) is not None and scope in (None, record["scope"]):
            found[record["conversation_id"]] = record
    return sorted(found.values(), key=_updated_at, reverse=True)[:limit]


async def _find(host: ta.Host, entry_id: str, limit: int | None) -> list[Entry]:
    """The entries that lead to one. Its conversation has as a rule just been read; if not, all are."""
    for kept in _conversations.latest_first(host):
        if entry_id in kept.index.entries and (
            line := await kept.read(host, lambda i: i.line(entry_id, limit))
        ):
            return line
    for info in await host.list_sessions(labels=_LABELS, order="updated", limit=None):
        if info.name and (
            line := await _conversations.get(host, info.name).read(host, lambda i: i.line(entry_id, limit))
        ):
            return line
    raise KeyError(entry_id)


async def _create(host: ta.Host, record: Record) -> ta.Session:
    """A fork shares its source's log, unless that would show one scope what only another may see."""
    name, head_id, origin = _name(record["conversation_id"]), record["head_id"], record["forked_from"]
    metadata, labels = {"conversation_id": record["conversation_id"]}, _labels(record["scope"])

    def cut(index: Conversation) -> int | None:
        source = index.record(origin)
        is_shared = source is not None and source["scope"] == record["scope"] and head_id in index.seqs
        return index.seqs[head_id][-1] + 1 if is_shared else None

    if origin is not None and (at := await _kept(host, origin).read(host, cut)) is not None:
        with contextlib.suppress(ta.SessionNotFoundError):
            return await host.fork(_name(origin), at, name=name, metadata=metadata)
    return await host.create(name=name, metadata=metadata, labels=labels)


async def _write_record(host: ta.Host, record: Record, new: list[Entry], expected: str | None) -> None:
    conversation_id, new_ids = record["conversation_id"], {entry.id for entry in new}
    kept = _kept(host, conversation_id)
    needed: set[str] = {id for id in (record["head_id"], *(entry.parent_id for entry in new)) if id} - new_ids
    copied: list[Entry] = []

    def change(index: Conversation, mirror: Mirror) -> tuple[set[str], bool] | None:
        """Gives the entries that it lacks, and whether the scope is new. None for a conflict."""
        stored = index.record(conversation_id)
        if (stored and stored["revision"]) != expected:
            return None
        if not (missing := needed - index.entries.keys() - {entry.id for entry in copied}):
            details = {name: stored[name] for name in ("title", "metadata")} if stored else {}
            index.write(mirror, record | details, copied, new)
        return missing, stored["scope"] != record["scope"] if stored else bool(index.events)

    try:
        if expected is None:  # So that a refusal leaves no empty session.
            copied += [entry for entry_id in needed for entry in await _find(host, entry_id, None)]
        create = None if expected else lambda host: _create(host, record)
        while (written := await kept.write(host, change, create)) and written[0] and written[0][0]:
            copied += [entry for entry_id in written[0][0] for entry in await _find(host, entry_id, None)]
    except KeyError:
        raise ConversationConflict(conversation_id) from None
    if written is None or written[0] is None:
        raise ConversationConflict(conversation_id)
    if written[0][1]:
        with trio.CancelScope(shield=True):
            await host.update(kept.holder.ref, labels={"scope": None, **_labels(record["scope"])})


async def _write_details(host: ta.Host, conversation_id: str, details: Record, expected: Record) -> Record:
    def change(index: Conversation, mirror: Mirror) -> Record | None:
        stored = index.record(conversation_id)
        if stored is None or any(stored[name] != value for name, value in expected.items()):
            return None
        index.write(mirror, stored | details)
        return stored | details

    written = await _kept(host, conversation_id).write(host, change, None)
    if written is None or written[0] is None:
        raise ConversationConflict(conversation_id)
    return written[0]


async def _delete_record(host: ta.Host, conversation_id: str, expected: str) -> None:
    """The revision can be checked only with a write. So one ends the conversation, and then its log goes."""

    def change(index: Conversation, mirror: Mirror) -> None:
        if (stored := index.record(conversation_id)) is not None and stored["revision"] == expected:
            index.delete(mirror)

    async def erase() -> None:
        info = await host.info(kept.holder.ref)
        if info.next_offset == last.seq + 1:  # Or it has been made anew.
            await host.delete(info.id, cascade=True, keep_forks=True, updated_before=last.time + 1)

    kept = _kept(host, conversation_id)
    if (written := await kept.write(host, change, None)) is None or not written[1]:
        raise ConversationConflict(conversation_id)
    last = written[1][-1]
    with trio.CancelScope(shield=True):
        async with kept.holder.lock:
            await trio.sleep(0.002)  # Any later write then has a later time.
        await kept.delete(erase, host)


def _as_json(details: ConversationDetails) -> Record:
    dumped = _dumped(dataclasses.replace(ConversationRecord(conversation_id="", head_id=None), **details))
    return {name: dumped[name] for name in details}


class TetherConversationStore(ConversationStore):
    """Keeps each conversation as the session `pydantic-ai/CONVERSATION_ID`."""

    def __init__(self, place: Place) -> None:
        self._host = host_at(place)

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        record = await self._host.acall(_read_record, conversation_id)
        return None if record is None else _loaded([record])[0]

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> list[ConversationRecord]:
        return _loaded(await self._host.acall(_read_records, scope, limit))

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        new = [Entry(entry.id, entry.parent_id, _exact.dump(entry.message)) for entry in new_entries]
        await self._host.acall(_write_record, _dumped(record), new, expected_revision)

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        before = _as_json(expected or {}) | {"revision": expected_revision}
        record = await self._host.acall(_write_details, conversation_id, _as_json(details), before)
        return _loaded([record])[0]

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        await self._host.acall(_delete_record, conversation_id, expected_revision)

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        return (await self.read_history(entry_id, limit=1))[0]

    async def read_history(self, head_id: str | None, *, limit: int | None = None) -> list[ConversationEntry]:
        line = [] if head_id is None or limit == 0 else await self._host.acall(_find, head_id, limit)
        messages = _exact.load([entry.text for entry in line])
        return [
            ConversationEntry(id=entry.id, parent_id=entry.parent_id, message=message)
            for entry, message in zip(line, messages, strict=True)
        ]
