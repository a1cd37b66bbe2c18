"""Giving the sessions of format 1 what format 2 keeps of each."""

import contextlib

from tether_actors.errors import TetherError
from tether_actors.log.values.checksum import unpack
from tether_actors.log.values.gist import TITLE_HEAD, USER_HEAD, time_of
from tether_actors.stores.sql import captions, records
from tether_actors.stores.sql.database import Database, Write
from tether_actors.stores.sql.index import cwd_digest

_BATCH = 1000


def fill_in(db: Database) -> None:
    """A session's base comes before it, so what it inherits is there already."""
    last = 0
    columns = f"token, base, shared, next_offset, created_at, {db.as_bytes('header')}"
    while batch := db.query(
        f"SELECT {columns} FROM sessions$ WHERE token > ? ORDER BY token LIMIT {_BATCH}", last
    ):
        for last, base, shared, length, created_at, header in batch:
            time = cwd = None
            # A damaged session is upgraded as far as it can be read.
            with contextlib.suppress(TetherError, ValueError, LookupError, AttributeError):
                cwd = unpack(header).get("cwd")
                time = time_of(records.read(db, last, length - 1, 1).records[0]) if length else None
            time = created_at if time is None else time
            db.query(
                "UPDATE sessions$ SET updated_at = ?, rested_at = ?, cwd_digest = ? WHERE token = ?",
                *(time, time, cwd_digest(cwd), last),
            )
            captions.inherit(db, last, base, shared)
            found = _beginning(db, last, USER_HEAD, 1) + _beginning(db, last, TITLE_HEAD, length)
            captions.note(db, [Write(last, 0, seq, [record]) for seq, record in found])


def _beginning(db: Database, token: int, head: bytes, limit: int) -> list[tuple[int, bytes]]:
    record = db.as_bytes("record")
    matching = f"session = ? AND substr({record}, 5, {len(head)}) = ?"
    return db.query(
        f"SELECT seq, {record} FROM events$ WHERE {matching} ORDER BY seq LIMIT ?", token, head, limit
    )
