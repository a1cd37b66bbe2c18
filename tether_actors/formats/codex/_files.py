"""What a rollout's first line says of its session, and what it has from its parent."""

import contextlib
import functools
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tether_actors.errors import FormatError
from tether_actors.formats._files.lines import place, warn_of_loss
from tether_actors.formats._holes import value_of
from tether_actors.formats._transcripts.rows import Row, rows_of, text_at, time_of
from tether_actors.formats._transcripts.transcript import Inherited, Transcript, call_that_mentions, opening
from tether_actors.formats.codex._lines import (
    FORMAT,
    RolloutTranslator,
    is_prompt_line,
    is_reply_line,
    kind_and_payload,
)
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import derived_id, name_of_parts
from tether_actors.log.values.sanitize import sanitize
from tether_actors.log.values.sources import sources_in

_ABOUT = "id", "cli_version", "originator", "source", "model_provider", "git"
# A rollout lies in sessions/YYYY/MM/DD under the folder that has the index.
_INDEX_DEPTH = 5


def _lines_of(parent: Snapshot) -> list[tuple[int, dict[str, Any]]]:
    events = parent.events
    return [(seq, value_of(source, events)) for seq, source in sources_in(events) if source.format == FORMAT]


def _inherited(path: Path, meta: dict[str, Any], rows: Sequence[Row], parent: Snapshot | None) -> Inherited:
    match meta:
        case {"history_base": {"end_ordinal_exclusive": int(end)}}:
            if parent is None:
                warn_of_loss(place(path, 1), "its history begins in another file, which was not imported")
                return Inherited()
            seqs = [seq for at, (seq, line) in enumerate(_lines_of(parent)) if _ordinal(line, at) < end]
            return Inherited(events=parent.events_between(0, max(seqs, default=-1) + 1))
        case {"subagent_history_start_ordinal": int(start)}:
            return Inherited(lines=sum(_ordinal(row.value, at) < start for at, row in enumerate(rows)))
    if parent is None:
        return Inherited()
    theirs = [line for _, line in _lines_of(parent)]
    return Inherited(lines=_replayed_by_turn(rows, theirs) or _replayed_by_content(rows, theirs))


def _replayed_by_turn(rows: Sequence[Row], theirs: Sequence[dict[str, Any]]) -> int:
    """How many rows come before the first turn that the parent lacks, if the first one is the parent's."""
    their_turns = {text_at(line, "payload", "turn_id") for line in theirs}
    has_replayed = False
    for at, row in enumerate(rows):
        turn = text_at(row.value, "payload", "turn_id")
        if turn is not None and turn not in their_turns:
            return at if has_replayed else 0
        has_replayed |= turn is not None
    return len(rows) if has_replayed else 0


def _replayed_by_content(rows: Sequence[Row], theirs: Sequence[dict[str, Any]]) -> int:
    """Any two sessions may open with the same context, so only a reply of the parent's shows a replay."""
    unmatched = Counter(map(_without_time, theirs))
    end = 0
    for at, row in enumerate(rows):
        content = _without_time(row.value)
        if unmatched[content]:
            unmatched[content] -= 1
            if 0 < end == at or is_reply_line(row.value):
                end = at + 1
        elif is_prompt_line(row.value) or is_reply_line(row.value):
            break
    return end


def _without_time(line: dict[str, Any]) -> str:
    return json.dumps(kind_and_payload(line), sort_keys=True)


def _ordinal(line: dict[str, Any], index: int) -> int:
    ordinal = line.get("ordinal")
    return ordinal if type(ordinal) is int else index


class Recogniser:
    def __init__(self) -> None:
        self._titles = functools.cache(_titles_in)

    def __call__(self, path: Path) -> Transcript | None:
        meta: dict[str, Any]
        match first := next(opening(path), None):
            case {"type": "session_meta", "payload": {"id": str()} as found}:
                meta = found
            case {"id": str(), "timestamp": str(), "instructions": _, **rest} if "type" not in rest:
                meta = first or {}
            case _:
                return None
        # A reverted thread goes on in another file, whose name ends with an id of its own.
        own_id = path.name.partition(".jsonl")[0].partition(f"{meta['id']}_")[2] or meta["id"]
        spawner = text_at(meta, "source", "subagent", "thread_spawn", "parent_thread_id")
        spawner = spawner or text_at(meta, "parent_thread_id")
        parent = text_at(meta, "history_base", "thread_id") or spawner or text_at(meta, "forked_from_id")
        started = time_of(meta.get("timestamp")) or 0
        titles = (self._titles(folder).get(meta["id"]) for folder in path.absolute().parents[:_INDEX_DEPTH])
        name = name_of_parts("codex", own_id)
        return Transcript(
            path=path,
            header=Header(
                id=derived_id(started, name),
                name=name,
                created_at=started or int(path.stat().st_mtime * 1000),
                cwd=sanitize(text_at(meta, "cwd")),
                metadata={"codex": sanitize({field: meta[field] for field in _ABOUT if field in meta})},
            ),
            labels={"framework": "codex"},
            new_translator=RolloutTranslator,
            title=next(filter(None, titles), None),
            parent_name=name_of_parts("codex", parent) if parent and parent != own_id else None,
            origin="spawn" if spawner and spawner == parent else "fork",
            find_call=functools.partial(call_that_mentions, meta["id"]),
            find_inherited=functools.partial(
                _inherited, path, {k: v for k, v in meta.items() if "history" in k}
            ),
        )


def _titles_in(folder: Path) -> dict[str | None, str | None]:
    titles = {}
    with contextlib.suppress(FormatError):
        for row in rows_of(folder / "session_index.jsonl", warn=False):
            titles[text_at(row.value, "id")] = text_at(row.value, "thread_name")
    return titles
