"""A folder of dsh logs, with its lineage."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn, TypeAlias

from tether_actors.errors import FormatError, TetherError
from tether_actors.formats._files.lineage import parents_first
from tether_actors.formats._files.lines import MAX_LINE_BYTES, FilePath
from tether_actors.formats.dsh._files import MAX_LOG_BYTES, LogFile
from tether_actors.formats.dsh._session import Check, read_header, read_session
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import SessionId

_LOG_NAME = re.compile(r"session(?:\.v([0-9]+))?\.jsonl(?:\.zstd)?")

_Report: TypeAlias = Callable[[TetherError], object]


class _Found(NamedTuple):
    path: Path
    header: Header

    @property
    def version(self) -> int:
        return int(self.header.metadata["dsh"]["version"])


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
    `parent_id` and `origin` are set only if the parent has been yielded.
    """
    report = on_error or _raise
    copies: dict[SessionId, list[_Found]] = defaultdict(list)
    for log in _newest_logs(path, report):
        try:
            _, header = read_header(log, LogFile(log, max_line_bytes, max_bytes).rows())
        except TetherError as error:
            report(error)
        else:
            copies[header.id].append(_Found(log, header))
    sessions = {found.header.id: found for found in _one_of_each(copies, report)}
    parents = _parents(sessions)
    order, looped = parents_first(parents)
    for id in looped:
        report(FormatError(f"{sessions[id].path}: the session's ancestors form a loop"))
    yielded: set[SessionId] = set()
    for id in order:
        file = LogFile(sessions[id].path, max_line_bytes, max_bytes)
        try:
            snapshot = read_session(file, parents[id] if parents[id] in yielded else None, check)
        except TetherError as error:
            report(error)
        else:
            yielded.add(id)
            yield snapshot


def _newest_logs(root: FilePath, report: _Report) -> list[Path]:
    """The logs that have the highest version in their own folders. A migration leaves the old file there."""

    def unlisted(error: OSError) -> None:
        refusal = FormatError(f"{error.filename}: {error.strerror}")
        (_raise if error.filename == os.fspath(root) else report)(refusal)

    logs: list[Path] = []
    for folder, _, names in os.walk(root, onerror=unlisted):
        versions = {name: int(match[1] or 0) for name in names if (match := _LOG_NAME.fullmatch(name))}
        logs += [Path(folder, name) for name in versions if versions[name] == max(versions.values())]
    if not logs:
        raise FormatError(f"{os.fspath(root)}: there is no dsh log (session*.jsonl[.zstd]) under this folder")
    return sorted(logs)


def _one_of_each(copies: dict[SessionId, list[_Found]], report: _Report) -> list[_Found]:
    chosen = []
    for candidates in copies.values():
        best, *others = sorted(candidates, key=lambda found: -found.version)
        if others and others[0].version == best.version:
            report(FormatError(f"{best.path}: the same session is also in {others[0].path}; keep only one"))
        else:
            chosen.append(best)
    return sorted(chosen, key=lambda found: found.header.created_at)


def _parents(sessions: dict[SessionId, _Found]) -> dict[SessionId, SessionId | None]:
    namesakes: dict[str, list[Header]] = defaultdict(list)
    for found in sessions.values():
        namesakes[found.header.metadata["dsh"]["id"]].append(found.header)

    def parent_of(child: Header) -> SessionId | None:
        # A caller may choose a dsh id, so several sessions can bear one.
        def likelihood(parent: Header) -> tuple[bool, bool, int]:
            age = child.created_at - parent.created_at
            return parent.cwd == child.cwd, age >= 0, -abs(age)

        candidates = namesakes.get(child.metadata["dsh"].get("parentSession"), [])
        return max(candidates, key=likelihood).id if candidates else None

    return {id: parent_of(found.header) for id, found in sessions.items()}
