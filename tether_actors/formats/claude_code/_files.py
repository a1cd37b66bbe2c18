"""Where a session of Claude Code lies among the others, and what we call it."""

import json
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from tether_actors.formats._files.lines import warn_of_loss
from tether_actors.formats._holes import value_of
from tether_actors.formats._transcripts.rows import text_at, time_of
from tether_actors.formats._transcripts.transcript import Transcript, call_that_mentions, calls_in, opening
from tether_actors.formats.claude_code._lines import FORMAT, SIDECAR_TYPE, TreeTranslator
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import derived_id, name_of_parts
from tether_actors.log.values.messages import CallPlace
from tether_actors.log.values.sanitize import sanitize
from tether_actors.log.values.sources import sources_in

_SUBAGENTS = "subagents"
_ABOUT = "version", "gitBranch", "agentId"
_OWN_TYPES = {"user", "assistant", "attachment", "system", "progress"}


def name_of(project: str, session_id: str, subpath: str | None = None) -> str:
    return name_of_parts("claude", project, session_id, *(subpath.split("/") if subpath else ()))


def labels_of(project: str) -> dict[str, str]:
    return {"framework": "claude-code", "project": name_of_parts(project)}


def metadata_of(session_id: str, subpath: str | None) -> dict[str, Any]:
    return {"session_id": sanitize(session_id), **({"subpath": sanitize(subpath)} if subpath else {})}


@lru_cache(maxsize=1)
def _results_by_agent(parent: Snapshot) -> dict[str | None, tuple[int, ...]]:
    """For each sub-agent, the seqs of the first line that has a result of its."""
    events = parent.events
    results: dict[str | None, tuple[int, ...]] = {}
    for _, source in sources_in(events):
        if source.format == FORMAT and '"toolUseResult"' in source.text and '"agentId"' in source.text:
            results.setdefault(text_at(value_of(source, events), "toolUseResult", "agentId"), source.seqs)
    return results


def starting_call(call_id: str | None, agent_id: str | None, parent: Snapshot) -> CallPlace | None:
    """The call that started a sub-agent. Older versions name the agent only beside the result, or in it."""
    for call in calls_in(parent) if call_id else ():
        if call.id == call_id:
            return call.place
    if agent_id is None:
        return None
    results = _results_by_agent(parent).get(agent_id, ())
    for call in calls_in(parent):
        if call.result_seq in results:
            return call.place
    return call_that_mentions(agent_id, parent)


def _sidecar(transcript: Path) -> dict[str, Any] | None:
    path = transcript.with_suffix(".meta.json")
    try:
        found = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError):
        found = None
    if type(found) is dict:
        return found
    warn_of_loss(str(path), "it cannot be read as a JSON object, and was left out")
    return None


def _key(path: Path, first: dict[str, Any]) -> tuple[str, str, str | None]:
    """The project, the session and the subpath, as the Agent SDK would give them."""
    *folders, name = path.absolute().parts
    stem = name.partition(".jsonl")[0]
    if _SUBAGENTS in folders[2:] and stem.startswith("agent-"):
        at = len(folders) - 1 - folders[::-1].index(_SUBAGENTS)
        return folders[at - 2], folders[at - 1], "/".join([*folders[at:], stem])
    agent, session = text_at(first, "agentId"), text_at(first, "sessionId")
    if agent and session and first.get("isSidechain"):
        return folders[-1], session, f"{_SUBAGENTS}/agent-{agent}"
    return folders[-1], stem, None


class Recogniser:
    """A fork copies replies with their usage, so a project's files share one record of those counted."""

    def __init__(self) -> None:
        self._counted: tuple[str, set[int]] = "", set()

    def _translator(self, project: str) -> TreeTranslator:
        if self._counted[0] != project:
            self._counted = project, set()
        return TreeTranslator(self._counted[1])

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
        first, sidecar = lines[-1], _sidecar(path)
        project, session_id, subpath = _key(path, first)
        times = (time_of(line.get("timestamp")) for line in lines)
        started = next((time for time in times if time is not None), 0)
        about = {name: first[name] for name in _ABOUT if name in first} | (sidecar or {})
        parent = text_at(first, "forkedFrom", "sessionId")
        parent_agent, parent_subpath = text_at(sidecar, "parentAgentId"), None
        if subpath:
            parent = session_id
            if parent_agent:
                parent_subpath = f"{subpath.rpartition('/')[0]}/agent-{parent_agent}"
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
            title=text_at(sidecar, "description"),
            parent_name=parent and name_of(project, parent, parent_subpath),
            origin="spawn" if subpath else "fork",
            sidecar=None if sidecar is None else sidecar | {"type": SIDECAR_TYPE},
            find_call=partial(starting_call, text_at(sidecar, "toolUseId"), text_at(first, "agentId")),
        )
