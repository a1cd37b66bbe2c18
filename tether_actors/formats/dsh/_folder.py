"""A folder of dsh logs, with its lineage."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn, TypeAlias

from tether_actors.errors import FormatError, TetherError
from tether_actors.formats._files.lineage import parents_first
from tether_actors.formats._files.lines import MAX_LINE_BYTES, FilePath
from tether_actors.formats._files.log_file import MAX_LOG_BYTES, LogFile
from tether_actors.formats.dsh._rows import rows_of
from tether_actors.formats.dsh._session import Check, read_header, read_session
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.event import Event
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import SessionId

_LOG_NAME = re.compile(r"session(?:\.v([0-9]+))?\.jsonl(?:\.zstd)?")

_Report: TypeAlias = Callable[[TetherError], object]


class _LogAndHeader(NamedTuple):
    path: Path
    header: Header

    @property
    def version(self) -> int:
        return int(self.header.metadata["dsh"]["version"])


class _Lifetime(NamedTuple):
    """When a session was made, its first event's time, and its last one's unless it may have run on."""

    created: int
    began: int | None
    ended: int | None

    @classmethod
    def of(cls, log: Snapshot) -> "_Lifetime":
        events, is_done = log.events, log.open_turn is None and log.stats.turns
        return cls(
            log.header.created_at, events[0].time if events else None, events[-1].time if is_done else None
        )

    def could_be_parent_of(self, child: Header, events: Sequence[Event]) -> bool:
        if child.inherited_event_count:
            return events[0].time == self.began
        if events and self.created > max(child.created_at, events[-1].time):
            return False
        is_subagent = child.metadata["dsh"].get("origin") == "subagent"
        return not (is_subagent and self.ended and child.created_at > self.ended)


def is_log_name(name: str) -> bool:
    return _LOG_NAME.fullmatch(name) is not None


def _raise(error: TetherError) -> NoReturn:
    raise error


def read_folder(
    path: FilePath,
    *,
    check: Check | None = None,
    on_error: Callable[[TetherError], object] | None = None,
    max_line_bytes: int = MAX_LINE_BYTES,
    max_bytes: int = MAX_LOG_BYTES,
) -> Iterator[Snapshot]:
    """Each session under a folder, in its highest version, one at a time and parents first.

    A session that cannot be read raises, or is left out after `on_error` has been given the error.
    `parent_id` and `origin` are set only if the parent has been yielded, and its times fit the child's.
    """
    report = on_error or _raise
    copies: dict[SessionId, list[_LogAndHeader]] = defaultdict(list)
    for log in _newest_logs(path, report):
        try:
            _, header = read_header(log, rows_of(LogFile(log, max_line_bytes, max_bytes)))
        except TetherError as error:
            report(error)
        else:
            copies[header.id].append(_LogAndHeader(log, header))
    sessions = {found.header.id: found for found in _one_of_each(copies, report)}
    candidates = _candidates(sessions)
    order, looped = parents_first({id: next(iter(ids), None) for id, ids in candidates.items()})
    for id in looped:
        report(FormatError(f"{sessions[id].path}: the session's ancestors form a loop"))
    yielded: dict[SessionId, _Lifetime] = {}

    def parent_of(child: Header, events: Sequence[Event]) -> SessionId | None:
        for id in candidates[child.id]:
            if id in yielded and yielded[id].could_be_parent_of(child, events):
                return id
        return None

    for id in order:
        try:
            snapshot = read_session(LogFile(sessions[id].path, max_line_bytes, max_bytes), parent_of, check)
        except TetherError as error:
            report(error)
        else:
            yielded[id] = _Lifetime.of(snapshot)
            yield snapshot


def _newest_logs(root: FilePath, report: _Report) -> list[Path]:
    """The logs that have the highest version in their own folders. A migration leaves the old file there."""

    def unlisted(error: OSError) -> None:
        refusal = FormatError(f"{error.filename}: {error.strerror}")
        if error.filename == os.fspath(root):
            raise refusal
        report(refusal)

    logs: list[Path] = []
    for folder, _, names in os.walk(root, onerror=unlisted):
        versions = {name: int(match[1] or 0) for name in names if (match := _LOG_NAME.fullmatch(name))}
        logs += [Path(folder, name) for name in versions if versions[name] == max(versions.values())]
    if not logs:
        raise FormatError(f"{os.fspath(root)}: there is no dsh log (session*.jsonl[.zstd]) under this folder")
    return sorted(logs)


def _one_of_each(copies: dict[SessionId, list[_LogAndHeader]], report: _Report) -> list[_LogAndHeader]:
    chosen = []
    for candidates in copies.values():
        best, *others = sorted(candidates, key=lambda found: -found.version)
        if others and others[0].version == best.version:
            report(FormatError(f"{best.path}: the same session is also in {others[0].path}; keep only one"))
        else:
            chosen.append(best)
    return sorted(chosen, key=lambda found: found.header.created_at)


def _candidates(sessions: dict[SessionId, _LogAndHeader]) -> dict[SessionId, list[SessionId]]:
    """For each session, those that may be its parent, likeliest first. Several can bear one dsh id."""
    namesakes: dict[str, list[Header]] = defaultdict(list)
    for found in sessions.values():
        namesakes[found.header.metadata["dsh"]["id"]].append(found.header)

    def of(child: Header) -> list[SessionId]:
        named = namesakes.get(child.metadata["dsh"].get("parentSession"), [])

        def unlikeliness(parent: Header) -> tuple[bool, bool, int]:
            head_start = child.created_at - parent.created_at
            return parent.cwd != child.cwd, head_start < 0, abs(head_start)

        return [parent.id for parent in sorted(named, key=unlikeliness)]

    return {id: of(found.header) for id, found in sessions.items()}
