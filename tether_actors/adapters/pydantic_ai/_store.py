"""Pydantic AI's interface. Its objects become JSON in the caller's thread."""

import dataclasses
from collections.abc import Sequence
from contextvars import ContextVar

import pydantic
from pydantic_ai.conversation_store import (
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)

from tether_actors.adapters.pydantic_ai import _exact, _operations
from tether_actors.adapters.pydantic_ai._conversation import Entry
from tether_actors.adapters.pydantic_ai._operations import Record
from tether_actors.crossing.background import Place, host_at
from tether_actors.formats._holes import read_exactly
from tether_actors.log.values.sources import to_text

# Forks in different scopes each have a copy of an entry, and `read_history` is not told whose is meant.
_last_read: ContextVar[str | None] = ContextVar("last_read", default=None)
_records = pydantic.TypeAdapter(
    list[ConversationRecord], config=pydantic.ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
)


def _dumped(record: ConversationRecord) -> Record:
    dumped: Record = read_exactly(_records.dump_json([record]).decode())[0]
    return dumped


def _loaded(records: list[Record]) -> list[ConversationRecord]:
    return _records.validate_json(to_text(records))


def _as_json(details: ConversationDetails) -> Record:
    dumped = _dumped(dataclasses.replace(ConversationRecord(conversation_id="", head_id=None), **details))
    return {name: dumped[name] for name in details}


class TetherConversationStore(ConversationStore):
    """Keeps each conversation as the session `pydantic-ai/CONVERSATION_ID`."""

    def __init__(self, place: Place) -> None:
        self._host = host_at(place)

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        record = await self._host.acall(_operations.read_record, conversation_id)
        _last_read.set(conversation_id)
        return None if record is None else _loaded([record])[0]

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> list[ConversationRecord]:
        return _loaded(await self._host.acall(_operations.read_records, scope, limit))

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        new = [Entry(entry.id, entry.parent_id, _exact.dump(entry.message)) for entry in new_entries]
        await self._host.acall(_operations.write_record, _dumped(record), new, expected_revision)

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        before = _as_json(expected or {}) | {"revision": expected_revision}
        record = await self._host.acall(_operations.write_details, conversation_id, _as_json(details), before)
        return _loaded([record])[0]

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        await self._host.acall(_operations.delete_record, conversation_id, expected_revision)

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        return (await self.read_history(entry_id, limit=1))[0]

    async def read_history(self, head_id: str | None, *, limit: int | None = None) -> list[ConversationEntry]:
        if head_id is None or limit == 0:
            return []
        line = await self._host.acall(_operations.find, head_id, limit, _last_read.get())
        messages = _exact.load([entry.text for entry in line])
        return [
            ConversationEntry(id=entry.id, parent_id=entry.parent_id, message=message)
            for entry, message in zip(line, messages, strict=True)
        ]
