"""Finding and listing sessions."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import attrs

from tether_actors.errors import CorruptSessionError
from tether_actors.log.values.checksum import unpack
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import SessionId
from tether_actors.stores.protocol import (
    ABANDONED,
    Listing,
    SessionInfo,
    with_posts,
)
from tether_actors.stores.sql.database import Database


def select_infos(db: Database) -> str:
    columns = "header, next_offset, token, epoch, owner, id, name, created_at, parent_id, origin"
    if db.version > 1:
        columns += (
            ", status, inbox_size, (SELECT CAST(sum(inputs) AS BIGINT) FROM posts$ WHERE session = token)"
        )
    return f"SELECT {columns} FROM sessions$"


def info_of(row: Sequence[Any]) -> SessionInfo:
    status, inbox_size = with_posts(*row[10:]) if row[10:] else (None, None)
    with suppress(ValueError, TypeError):
        header = Header.from_json(unpack(row[0]))
        return SessionInfo(header, row[1], row[2], row[3], row[4], False, status, inbox_size)
    id, name, created_at, parent_id, origin = row[5:10]
    try:
        indexed = Header(id=id, name=name, created_at=created_at, parent_id=parent_id, origin=origin)
    except ValueError as error:
        raise CorruptSessionError(id, 0, f"its header is unreadable: {error}") from error
    return attrs.evolve(SessionInfo(indexed, *row[1:5]), is_damaged=True)


def find(db: Database, id: SessionId | None, name: str | None) -> SessionInfo | None:
    rows = db.query(f"{select_infos(db)} WHERE id = ?", str(id)) if id is not None else []
    if not rows and name is not None:
        rows = db.query(f"{select_infos(db)} WHERE name = ?", name)
    return info_of(rows[0]) if rows else None


def list_sessions(db: Database, listing: Listing) -> list[SessionInfo]:
    clauses: dict[str, tuple[object, ...]] = {"TRUE": ()}
    if listing.parent is not None:
        clauses["parent_id = ?"] = (str(listing.parent),)
    if listing.origin is not None:
        clauses["origin = ?"] = (listing.origin,)
    if listing.before is not None:
        clauses["(created_at, id) < (?, ?)"] = (listing.before.created_at, str(listing.before.id))
    if listing.unattended:
        owners = db.query("SELECT DISTINCT owner FROM sessions$ WHERE owner IS NOT NULL")
        dead = (ABANDONED, *(owner for (owner,) in owners if not db.is_held(owner)))
        ownerless = f"SELECT token FROM sessions$ WHERE owner IN ({', '.join('?' * len(dead))})"
        clauses[f"token IN ({ownerless} UNION SELECT session FROM posts$)"] = dead
    rows = db.query(
        f"{select_infos(db)} WHERE {' AND '.join(clauses)} ORDER BY created_at DESC, id DESC LIMIT ?",
        *(value for values in clauses.values() for value in values),
        2**62 if listing.limit is None else listing.limit,
    )
    return [info_of(row) for row in rows]


def lengths(db: Database, tokens: Sequence[int]) -> dict[int, int]:
    # Written out, since they are our own integers and there may be more than a statement can bind.
    listed = ",".join([str(int(token)) for token in tokens])
    return dict(db.query(f"SELECT token, next_offset FROM sessions$ WHERE token IN ({listed or 'NULL'})"))
