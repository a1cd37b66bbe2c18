"""The files of the OpenAI Agents SDK's `SQLiteSession`."""

import contextlib
import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from tether_actors.errors import FormatError, TetherError
from tether_actors.formats._agents_items import messages_of, plan_adding, ref_of
from tether_actors.formats._files.completeness import check_complete
from tether_actors.formats._files.lines import located
from tether_actors.formats._transcripts.rows import time_of
from tether_actors.log.log import Log
from tether_actors.log.values.event import Event, data_of
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import derived_id, id_and_name

_MAGIC = b"SQLite format 3\0"
_LISTED = "SELECT session_id, created_at FROM agent_sessions ORDER BY rowid"
# The SDK reads a session's items even if its own row is gone.
_UNLISTED = """
    SELECT session_id, min(created_at) FROM agent_messages
    WHERE session_id NOT IN (SELECT session_id FROM agent_sessions) GROUP BY session_id
"""


def is_sqlite(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC
    return False


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[sqlite3.Connection, list[str]]]:
    """Another program's SQLite file as it is at one moment, and the names of its tables."""
    try:
        uri = f"file:{quote(bytes(path.absolute()))}?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as db:
            db.execute("BEGIN")
            yield db, [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    except sqlite3.Error as error:
        raise FormatError(f"{path}: {error}") from error


def read(
    db: sqlite3.Connection, path: Path, report: Callable[[TetherError], object]
) -> Iterator[tuple[Header, Sequence[Event]]]:
    """Each session is named as `TetherSession` will look for it."""
    for id, created in [*db.execute(_LISTED), *db.execute(_UNLISTED)]:
        try:
            yield _session(db, f"{path}, session {id!r:.80}", str(id), time_of(created) or 0)
        except FormatError as error:
            report(error)


def _session(db: sqlite3.Connection, where: str, session_id: str, created: int) -> tuple[Header, list[Event]]:
    ref = ref_of(session_id)
    id, name = id_and_name(ref)
    header = Header(
        id=id or derived_id(created, f"agents:{ref}"), name=None if id else name, created_at=created
    )
    log, events = Log.create(), []
    query = "SELECT id, message_data, created_at FROM agent_messages WHERE session_id = ? ORDER BY id"
    for row, text, added in db.execute(query, [session_id]):
        try:
            item = json.loads(text)
        except (ValueError, TypeError):
            raise FormatError(f"{where}, row {row}: not JSON; mend or delete that row") from None
        with located(f"{where}, row {row}"):
            messages = messages_of([item])
            check_complete(item, messages)
            for event in log.append_many(plan_adding(log.snapshot(), messages)):
                events.append(Event(event.type_name, event.seq, time_of(added) or created, data_of(event)))
    return header, events
