"""A session store for the Claude Agent SDK. Needs the `claude-agent-sdk` extra."""

import contextlib
from collections.abc import Sequence
from typing import Any

import attrs

import tether_actors as ta
from tether_actors.adapters._indexes import Index, IndexCache, IndexedSession
from tether_actors.crossing.background import Place, host_at
from tether_actors.events import Source
from tether_actors.extras import needs_extra
from tether_actors.formats._holes import text_of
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


class _Entries(Index):
    def __init__(self) -> None:
        self.texts: list[str] = []
        self._by_uuid: dict[str | None, list[str]] = {}
        # Only a write needs the tree, so entries wait here until one comes.
        self._unfollowed: list[tuple[str, int, Sequence[int]]] = []
        self._translator = TreeTranslator()

    def learn(self, seq: int, source: Source) -> None:
        if source.format == FORMAT:
            text = text_of(source, self.events)
            self.texts.append(text)
            self._unfollowed.append((text, seq, source.seqs))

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
            if uuid is None or not any(each == text or from_text(each) == entry for each in earlier):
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


async def _subkeys(host: ta.Host, key: SessionListSubkeysKey) -> list[str]:
    tree: list[ta.SessionInfo] = []
    with contextlib.suppress(ta.SessionNotFoundError):
        tree.append(await host.info(name_of(key["project_key"], key["session_id"])))
    for info in tree:
        tree += reversed(await host.list_sessions(parent=info.id, origin="spawn", limit=None))
    return [info.header.metadata["subpath"] for info in tree if "subpath" in info.header.metadata]


async def _delete(host: ta.Host, key: SessionKey) -> None:
    await _sessions.delete(host, _name(key))


class TetherSessionStore(SessionStore):
    """Keeps each session as `claude/PROJECT_KEY/SESSION_ID`, with its sub-agents as its children."""

    def __init__(self, place: Place) -> None:
        self._host = host_at(place)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        if entries:
            await self._host.acall(_append, key, list(map(to_text, entries)))

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        return list(map(from_text, await self._host.acall(_load, key))) or None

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
