"""Where a session of Claude Code lies among the others, and what we call it."""

import contextlib
import json
from functools import partial
from pathlib import Path
from typing import Any

from tether_actors.formats._transcripts.rows import text_at, time_of
from tether_actors.formats._transcripts.transcript import Transcript, opening
from tether_actors.formats.claude_code._lines import Lines
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import derived_id, name_of_parts
from tether_actors.log.values.sanitize import sanitize

_SUBAGENTS = "subagents"
_ABOUT = "version", "gitBranch", "agentId"
_OWN_TYPES = {"user", "assistant", "attachment", "system", "progress"}


def name_of(project: str, session_id: str, subpath: str | None = None) -> str:
    return name_of_parts("claude", project, session_id, *(subpath.split("/") if subpath else ()))


def labels_of(project: str) -> dict[str, str]:
    return {"framework": "claude-code", "project": name_of_parts(project)}


def metadata_of(session_id: str, subpath: str | None) -> dict[str, Any]:
    return {"session_id": sanitize(session_id), **({"subpath": sanitize(subpath)} if subpath else {})}


def _companion(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        if type(found := json.loads(path.with_suffix(".meta.json").read_bytes())) is dict:
            return found
    return {}


def _key(path: Path, first: dict[str, Any]) -> tuple[str, str, str | None]:
    """The project, the session and the subpath, as the Agent SDK would give them."""
    *folders, name = path.absolute().parts
    stem = name.partition(".jsonl")[0]
    if _SUBAGENTS in folders[2:] and stem.startswith("agent-"):
        at = len(folders) - 1 - folders[::-1].index(_SUBAGENTS)
        return folders[at - 2], folders[at - 1], "/".join([*folders[at:], stem])
    if (
        (agent := text_at(first, "agentId"))
        and first.get("isSidechain")
        and (of := text_at(first, "sessionId"))
    ):
        return folders[-1], of, f"{_SUBAGENTS}/agent-{agent}"
    return folders[-1], stem, None


class Recogniser:
    """A fork copies replies with their usage, so a project's files share one record of those counted."""

    def __init__(self) -> None:
        self._counted: tuple[str, set[int]] = "", set()

    def _translator(self, project: str) -> Lines:
        if self._counted[0] != project:
            self._counted = project, set()
        return Lines(self._counted[1])

    def __call__(self, path: Path) -> Transcript | None:
        lines: list[dict[str, Any]] = []
        for line in opening(path):
            if "payload" in line or "seq" in line or type(line.get("type")) is not str:
                return None
            lines.append(line)
            if line["type"] in ("user", "assistant") and type(line.get("message")) is dict:
                return self._transcript(path, lines)
        is_long_opening = any(line["type"] in _OWN_TYPES and "parentUuid" in line for line in lines)
        return self._transcript(path, lines) if is_long_opening else None

    def _transcript(self, path: Path, lines: list[dict[str, Any]]) -> Transcript:
        first, companion = lines[-1], _companion(path)
        project, session_id, subpath = _key(path, first)
        started = next((time for line in lines if (time := time_of(line.get("timestamp"))) is not None), 0)
        about = {name: first[name] for name in _ABOUT if name in first} | companion
        parent = text_at(first, "forkedFrom", "sessionId")
        above = text_at(companion, "parentAgentId")
        if subpath:
            parent, above = session_id, above and f"{subpath.rpartition('/')[0]}/agent-{above}"
        return Transcript(
            path=path,
            header=Header(
                id=derived_id(started, f"claude:{name_of('', session_id, subpath)}:{first.get('uuid')!a}"),
                name=name_of(project, session_id, subpath),
                created_at=started or int(path.stat().st_mtime * 1000),
                cwd=sanitize(next(filter(None, [text_at(line, "cwd") for line in lines]), None)),
                metadata=metadata_of(session_id, subpath) | {"claude_code": sanitize(about)},
            ),
            labels=labels_of(project),
            new_translator=partial(self._translator, project),
            title=text_at(companion, "description"),
            parent_name=parent and name_of(project, parent, above),
            origin="spawn" if subpath else "fork",
            call_id=text_at(companion, "toolUseId"),
            mention=text_at(first, "agentId"),
        )
