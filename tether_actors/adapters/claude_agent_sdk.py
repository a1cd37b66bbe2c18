"""A session store for the Claude Agent SDK. Needs the `claude-agent-sdk` extra."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

import attrs

import tether_actors as ta
from tether_actors.adapters._indexes import Index, IndexCache, IndexedSession
from tether_actors.crossing.background import Place, host_at
from tether_actors.extras import needs_extra
from tether_actors.formats._holes import read_exactly
from tether_actors.formats._mirroring import Mirror
from tether_actors.formats._transcripts.rows import Row, text_at
from tether_actors.formats.claude_code._files import labels_of, metadata_of, name_of, starting_call
from tether_actors.formats.claude_code._lines import FORMAT, TreeTranslator
from tether_actors.log.values.header import child_header
from tether_actors.log.values.sources import JsonText, from_text, to_text

with needs_extra("claude-agent-sdk"):
    from claude_agent_sdk import (
        SessionKey,
        SessionListSubkeysKey,
        SessionStore,
        SessionStoreEntry,
        SessionStoreListEntry,
        SessionSummaryEntry,
        fold_session_summary,
    )

__all__ = ["TetherSessionStore"]


# A sub-agent's entries end here. Its session stays for as long as those of its own sub-agents need a parent.
_DELETED = "claude-agent-sdk/deleted"


def _is_same(one: str, other: str) -> bool:
    """Whatever the order of their fields. Python's `==` would take 1 for true."""
    return one == other or len({json.dumps(read_exactly(text), sort_keys=True) for text in (one, other)}) == 1


class _Entries(Index):
    def __init__(self) -> None:
        self._start_again()

    def _start_again(self) -> None:
        self.texts: list[str] = []
        self._by_uuid: dict[str | None, list[str]] = {}
        # Only a write needs the tree, so entries wait here until one comes.
        self._unfollowed: list[tuple[str, int, Sequence[int]]] = []
        self._translator = TreeTranslator()

    def learn(self, seq: int, format: str, text: str, seqs: Sequence[int]) -> None:
        if format == FORMAT:
            self.texts.append(text)
            self._unfollowed.append((text, seq, tuple(seqs)))
        elif format == _DELETED:
            self._start_again()

    def delete(self, mirror: Mirror) -> None:
        mirror.show([])
        mirror.source(_DELETED, None)
        self._start_again()

    def append(self, mirror: Mirror, texts: list[str]) -> None:
        for text, seq, seqs in self._unfollowed:
            entry = from_text(text)
            self._by_uuid.setdefault(text_at(entry, "uuid"), []).append(text)
            self._translator.recall(entry, seq, seqs)
        self._unfollowed, rows = [], []
        for text in texts:
            entry = from_text(text)
            uuid = text_at(entry, "uuid")
            earlier = self._by_uuid.setdefault(uuid, [])
            # The SDK sends a batch again if it may have failed. Other content under a uuid is no such retry.
            if uuid is None or not any(_is_same(each, text) for each in earlier):
                earlier.append(text)
                self.texts.append(text)
                rows.append(Row(entry, JsonText(text)))
        for _ in self._translator.translate(rows, mirror):
            pass


_sessions = IndexCache(_Entries)


def _name(key: SessionKey) -> str:
    return name_of(key["project_key"], key["session_id"], key.get("subpath"))


def _indexed(host: ta.Host, key: SessionKey) -> IndexedSession[_Entries]:
    return _sessions.get(host, _name(key))


def _first_text(entries: list[Any], field: str) -> str | None:
    return next(filter(None, [text_at(entry, field) for entry in entries]), None)


async def _create(host: ta.Host, key: SessionKey, entries: list[Any]) -> ta.Session:
    """A sub-agent's entries may come before any of its parent's."""
    subpath = key.get("subpath")
    metadata = metadata_of(key["session_id"], subpath)
    cwd = ta.sanitize(_first_text(entries, "cwd"))
    if not subpath:
        return await host.create(
            name=_name(key), cwd=cwd, metadata=metadata, labels=labels_of(key["project_key"])
        )
    main = SessionKey(project_key=key["project_key"], session_id=key["session_id"])
    with contextlib.suppress(ta.SessionExistsError):
        await (await _create(host, main, entries)).aclose()
    parent = await host.read(_name(main))
    call_id, agent = _first_text(entries, "toolUseId"), _first_text(entries, "agentId")
    header = child_header(parent.header, "spawn", None, None, _name(key), metadata)
    return await host.restore(attrs.evolve(header, parent_call=starting_call(call_id, agent, parent)), [])


async def _append(host: ta.Host, key: SessionKey, texts: list[str]) -> None:
    await _indexed(host, key).write(
        host,
        lambda entries, mirror: entries.append(mirror, texts),
        lambda host: _create(host, key, list(map(from_text, texts))),
    )


async def _load(host: ta.Host, key: SessionKey) -> list[str]:
    return await _indexed(host, key).read(host, lambda entries: entries.texts.copy())


async def _list(host: ta.Host, project: str) -> list[SessionStoreListEntry]:
    """A fork that was made with our own API has the labels, but not the name."""
    return [
        {"session_id": id, "mtime": info.updated_at or info.header.created_at}
        for info in await host.list_sessions(labels=labels_of(project), limit=None)
        if (id := info.header.metadata.get("session_id"))
        and info.name == name_of(project, id)
        and info.next_offset
    ]


async def _tree(host: ta.Host, name: str) -> list[ta.SessionInfo]:
    try:
        return await host.tree(name, forks=False)
    except ta.SessionNotFoundError:
        return []


async def _has_entries(host: ta.Host, info: ta.SessionInfo) -> bool:
    if info.name is None:
        return False
    return await _sessions.get(host, info.name).read(host, lambda entries: bool(entries.texts))


async def _subkeys(host: ta.Host, key: SessionListSubkeysKey) -> list[str]:
    return [
        info.header.metadata["subpath"]
        for info in await _tree(host, name_of(key["project_key"], key["session_id"]))
        if "subpath" in info.header.metadata and await _has_entries(host, info)
    ]


async def _delete(host: ta.Host, key: SessionKey) -> None:
    """A main key takes its sub-agents with it. A subpath goes alone, even if others are nested in it."""
    nested = (await _tree(host, _name(key)))[1:] if key.get("subpath") else []
    if any([await _has_entries(host, info) for info in nested]):
        await _indexed(host, key).write(host, _Entries.delete, None)
    else:
        await _sessions.delete(host, _name(key))


class TetherSessionStore(SessionStore):
    """Keeps each session as `claude/PROJECT_KEY/SESSION_ID`, with its sub-agents as its children."""

    def __init__(self, place: Place) -> None:
        self._host = host_at(place)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        if entries:
            await self._host.acall(_append, key, list(map(to_text, entries)))

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        return list(map(read_exactly, await self._host.acall(_load, key))) or None

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        return await self._host.acall(_list, project_key)

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        return await self._host.acall(_subkeys, key)

    async def delete(self, key: SessionKey) -> None:
        await self._host.acall(_delete, key)

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        summaries = []
        for listed in await self.list_sessions(project_key):
            key = SessionKey(project_key=project_key, session_id=listed["session_id"])
            summaries.append(fold_session_summary(None, key, await self.load(key) or []))
            summaries[-1]["mtime"] = listed["mtime"]
        return summaries
