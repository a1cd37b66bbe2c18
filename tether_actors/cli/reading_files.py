"""What `import` finds at a path. Each session is read only when its turn comes."""

import contextlib
import itertools
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import attrs

import tether_actors as ta
from tether_actors.formats import _agents_files, _message_lists, dsh, jsonl
from tether_actors.formats._transcripts import discovery
from tether_actors.formats._transcripts.transcript import Transcript, opening
from tether_actors.formats.claude_code import _files as claude_code
from tether_actors.formats.codex import _files as codex
from tether_actors.formats.dsh._folder import is_log_name

Fail: TypeAlias = Callable[[ta.TetherError], object]


@attrs.frozen
class WholeLog:
    """A session that is read already. A `Transcript` is read only once the store's copy is at hand."""

    header: ta.Header
    events: Sequence[ta.Event]
    notes: Any = attrs.Factory(dict)
    # For a list of messages, which has no times and no id of its own.
    other_id: ta.SessionId | None = None


@attrs.define
class SessionFinder:
    format: str | None
    field: str | None
    name: str | None
    catalog: ta.Catalog | None
    fail: Fail
    # The sessions that are known to be coming, for the progress bar.
    total: int | None = None
    # Files in a folder that hold no session of a kind that we know.
    passed_over: list[Path] = attrs.Factory(list)

    def find(self, path: Path) -> Iterator[WholeLog | Transcript]:
        try:
            if self.format is not None:
                for listed in _message_lists.read(path, self.format, self.field, self.name, self.fail):
                    yield WholeLog(listed.header, listed.events, other_id=listed.other_id)
            else:
                yield from self._in_folder(path) if path.is_dir() else self._in_file(path)
        except ta.TetherError as error:
            self.fail(error)

    def _check(self, events: Sequence[ta.Event]) -> None:
        """Refuse what the host would, while the reader still knows the line."""
        ta.Log.create(seed=events, catalog=self.catalog)

    def _transcripts(self, path: Path, other: Callable[[Path], object]) -> list[Transcript]:
        readers: list[discovery.Recogniser] = [codex.Recogniser(), claude_code.Recogniser()]
        recognisers = [
            lambda file, read=read: None if is_log_name(file.name) and _is_dsh(file) else read(file)
            for read in readers
        ]
        found = discovery.in_order(discovery.transcripts_at(path, recognisers, self.fail, other), self.fail)
        self.total = len(found) or None
        return found

    def _in_folder(self, folder: Path) -> Iterator[WholeLog | Transcript]:
        others: list[Path] = []
        transcripts = self._transcripts(folder, others.append)
        yield from transcripts
        others += _unusual_files(folder)
        has_dsh = [path for path in others if is_log_name(path.name)]
        singles = [path for path in others if not is_log_name(path.name) and _is_whole_log(path)]
        self.passed_over += sorted(set(others).difference(singles, has_dsh))
        if has_dsh:  # First, since only these are linked to their parents, and a single may be a copy of one.
            for found in dsh.read_folder(folder, check=self._check, on_error=self.fail):
                yield WholeLog(found.header, found.events)
        for path in singles:
            yield from self.find(path)
        if not (transcripts or has_dsh or singles):
            raise ta.FormatError(
                f"{folder}: there is no export here, and no session of Claude Code, Codex or dsh"
            )

    def _in_file(self, path: Path) -> Iterator[WholeLog | Transcript]:
        if path.stat().st_size == 0:
            raise ta.FormatError(f"{path}, line 1: the file is empty")
        if _agents_files.is_sqlite(path):
            yield from self._in_database(path)
        elif jsonl.is_export(path):
            notes: dict[ta.SessionId, Any] = {}
            for header, events in jsonl.read(path, check=self._check, on_error=self.fail, notes=notes):
                yield WholeLog(header, events, notes.pop(header.id, {}))
        elif _is_dsh(path):
            snapshot = dsh.read(path, check=self._check)
            yield WholeLog(snapshot.header, snapshot.events)
        else:
            yield from self._transcripts_or_advice(path)

    def _in_database(self, path: Path) -> Iterator[WholeLog]:
        with _agents_files.opened(path) as (db, tables):
            has_sessions = {"agent_sessions", "agent_messages"}.issubset(tables)
            has_threads = {"checkpoints", "writes"}.issubset(tables)
            if not has_sessions and not has_threads:
                found = ", ".join(tables[:8]) or "none"
                raise ta.FormatError(
                    f"{path}: a SQLite file without SQLiteSession's tables or SqliteSaver's; it has {found}"
                )
            if has_sessions:
                yield from itertools.starmap(WholeLog, _agents_files.read(db, path, self.fail))
            if has_threads:
                yield from self._threads(db, path)

    def _threads(self, db: sqlite3.Connection, path: Path) -> Iterator[WholeLog]:
        try:
            from tether_actors.adapters.langgraph._sqlite_files import session_of
        except ModuleNotFoundError as error:
            raise ta.FormatError(f"{path}: a file of LangGraph's. {error}") from None
        for (thread_id,) in db.execute("SELECT DISTINCT thread_id FROM checkpoints").fetchall():
            try:
                yield WholeLog(*session_of(db, thread_id), {"labels": {"framework": "langgraph"}})
            except (ta.FormatError, ta.EventError) as error:
                self.fail(ta.FormatError(f"{path}, thread {thread_id!r:.80}: {error}"))

    def _transcripts_or_advice(self, path: Path) -> list[Transcript]:
        refusal = None
        try:
            if found := self._transcripts(path, self.passed_over.append):
                return found
        except ta.FormatError as error:
            refusal = error
        try:
            line, first = next(jsonl.read_objects(path), (1, {}))
        except ta.FormatError as error:
            raise refusal or error from None
        if refusal is not None and line == 1 and "type" in first and "role" not in first:
            raise refusal
        raise ta.FormatError(f"{path}, line {line}: {_message_lists.advice(path, None)}")


def _unusual_files(folder: Path) -> list[Path]:
    """Those that the search for transcripts neither looks at nor reads beside one."""
    usual = *discovery.SUFFIXES, ".meta.json"
    return sorted(
        path for path in folder.rglob("*") if not path.name.endswith(usual) and os.path.isfile(path)
    )


def _is_whole_log(path: Path) -> bool:
    """Whether it is an export or a dsh log, by its content alone."""
    with contextlib.suppress(ta.FormatError):
        return next(opening(path), None) is not None and (_is_dsh(path) or jsonl.is_export(path))
    return False


def _is_dsh(path: Path) -> bool:
    """A file that only has the name is for dsh's reader too, which says what is wrong with it."""
    with contextlib.suppress(ta.FormatError):
        first = next(opening(path), None)
        if first is None:
            return True
        # Other programs' files begin with the same type.
        return first.get("type") == "session" and ("createdAt" in first or is_log_name(path.name))
    return is_log_name(path.name)
