"""The lists of the side panel: sessions, what needs attention, and what a search finds."""

import contextlib

import attrs

import tether_actors as ta
from tether_actors.cli.command import explain
from tether_actors.cli.sessions import short_id
from tether_actors.cli.view.contents import heading
from tether_actors.cli.view.spans import Json
from tether_actors.cli.view.standing import reason_for
from tether_actors.cli.web.source import Opened
from tether_actors.log.values.words import MAX_HITS

_NEEDING_ATTENTION = "failed", "dead", "parked", "paused"
_MOST_COUNTED = 500
_SHOWN_OF_EACH = 3
_NAMES_SEARCHED = 1000
_MOST_REASONS_KEPT = 5000


@attrs.frozen
class Filter:
    only: str
    labels: dict[str, str]


@attrs.define
class Finder:
    opened: Opened
    _reasons: dict[object, Json | None] = attrs.field(factory=dict, init=False)

    def _status(self, info: ta.SessionInfo) -> str:
        if self.opened.dead_workers.had(info):
            return "dead"
        return "unfinished" if info.status == "running" and info.owner is None else info.status

    def _passes(self, info: ta.SessionInfo, filter: Filter) -> bool:
        if not filter.labels.items() <= info.labels.items():
            return False
        if filter.only == "roots":
            return info.header.parent_id is None
        return filter.only in ("", self._status(info))

    def _row(self, info: ta.SessionInfo) -> Json:
        return heading(info) | {
            "status": self._status(info),
            "updated": info.updated_at,
            "labels": info.labels,
        }

    async def _explained_row(self, info: ta.SessionInfo) -> Json:
        status = self._status(info)
        # An erasure makes a log longer too.
        key = info.token, info.next_offset, status, info.budget
        if key not in self._reasons:
            try:
                reason = reason_for(status, info, await self.opened.host.read(info.id))
            except (ta.EventError, ta.CorruptSessionError, ta.SessionNotFoundError) as error:
                reason = {"text": explain(error), "since": info.updated_at}
            if len(self._reasons) >= _MOST_REASONS_KEPT:
                self._reasons.clear()
            self._reasons[key] = reason
        return self._row(info) | {"reason": self._reasons[key]}

    async def _select(self, filter: Filter, limit: int) -> list[ta.SessionInfo]:
        if filter.only == "dead":
            infos = self.opened.dead_workers.sessions
        else:
            infos = await self.opened.host.list_sessions(
                limit=limit,
                order="updated",
                labels=filter.labels,
                roots=filter.only == "roots",
                status=None if filter.only in ("", "roots") else filter.only,  # type: ignore[arg-type]
            )
        return [info for info in infos if self._passes(info, filter)][:limit]

    async def sessions(self, filter: Filter, limit: int) -> Json:
        infos = await self._select(filter, limit + 1)
        if filter.only in _NEEDING_ATTENTION:
            rows = [await self._explained_row(info) for info in infos[:limit]]
        else:
            rows = [self._row(info) for info in infos[:limit]]
        return {"sessions": rows, "more": len(infos) > limit}

    async def attention(self, labels: dict[str, str]) -> Json:
        counts, rows = {}, []
        for status in _NEEDING_ATTENTION:
            infos = await self._select(Filter(status, labels), _MOST_COUNTED + 1)
            counts[status] = f"{_MOST_COUNTED}+" if len(infos) > _MOST_COUNTED else str(len(infos))
            rows += [await self._explained_row(info) for info in infos[:_SHOWN_OF_EACH]]
        return {"counts": counts, "sessions": rows}

    async def _named(self, text: str, filter: Filter) -> list[ta.SessionInfo]:
        """The session with this very name or id, and the recent ones whose name or title has the words."""
        found = {}
        with contextlib.suppress(ta.SessionNotFoundError, ta.ArgumentError):
            info = await self.opened.host.info(text)
            found[info.id] = info
        for info in await self._select(filter, _NAMES_SEARCHED):
            names = f"{info.name or ''} {info.title or ''}".casefold()
            is_short_id = text == short_id(info.id)
            if is_short_id or all(word in names for word in text.casefold().split()):
                found[info.id] = info
        return [info for info in found.values() if self._passes(info, filter)]

    async def search(self, text: str, filter: Filter, limit: int) -> Json:
        host = self.opened.host
        asked = MAX_HITS if filter.only else min(limit + 1, MAX_HITS)
        hits = await host.search(text, labels=filter.labels, limit=asked)
        infos: dict[ta.SessionId, ta.SessionInfo] = {}
        rows: list[Json] = []
        for hit in hits:
            with contextlib.suppress(ta.SessionNotFoundError):
                info = infos[hit.session_id] = infos.get(hit.session_id) or await host.info(hit.session_id)
                if self._passes(info, filter):
                    rows.append(
                        {"session": self._row(info), "seq": hit.seq, "role": hit.role, "snippet": hit.snippet}
                    )
            if len(rows) > limit:
                break
        named = await self._named(text, filter)
        has_more = max(len(rows), len(named)) > limit
        return {
            "sessions": [self._row(info) for info in named[:limit]],
            "hits": rows[:limit],
            "more": has_more,
            "is_cut": len(hits) == MAX_HITS and not has_more,
        }
