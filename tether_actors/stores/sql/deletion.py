"""Deleting a session, or a tree of them."""

from typing import Any

import attrs

from tether_actors.errors import CorruptSessionError, HasDescendantsError
from tether_actors.log.values.checksum import pack, unpack
from tether_actors.log.values.header import Header
from tether_actors.log.values.pages import PAGE_RECORDS
from tether_actors.stores.protocol import busy, gone, too_new
from tether_actors.stores.sql import records, words
from tether_actors.stores.sql.database import Database, listed

# A fork that is kept is in it, but nothing below that is.
_TREE = """
WITH RECURSIVE tree (token, id, is_kept) AS (
    SELECT token, id, FALSE FROM sessions$ WHERE token = {0}
    UNION
    SELECT s.token, s.id, {1} AND coalesce(s.origin, '') = 'fork'
    FROM sessions$ s JOIN tree t ON s.parent_id = t.id
    WHERE NOT t.is_kept AND s.token != {0}
) SELECT token, id, owner, {1} AND coalesce(origin, '') = 'fork' AND token != {0}
FROM sessions$ WHERE token IN (SELECT token FROM tree) ORDER BY token
"""


def delete(
    db: Database, token: int, cascade: bool, keep_forks: bool, updated_before: int | None
) -> list[int]:
    with db.transaction():
        (id,) = db.locked(token, "id")
        # A child may be created while we wait for its parent's lock, so look until nothing is new.
        tree: list[Any] = []
        while tree != (found := db.query(_TREE.format(int(token), bool(keep_forks)) + db.for_update)):
            tree = found
        doomed = {member: name for member, name, _, is_kept in tree if not is_kept}
        if not doomed:
            raise gone()
        if len(doomed) > 1 and not cascade:
            raise HasDescendantsError(id, [name for name in doomed.values() if name != id])
        for _, name, owner, _ in tree:
            if db.is_held(owner):
                raise busy(name)
        if updated_before is not None:
            newer = f"SELECT id FROM sessions$ WHERE token IN ({listed(doomed)}) AND updated_at >= ? LIMIT 1"
            for (name,) in db.query(newer, updated_before):
                raise too_new(name)
        for member, name, _, is_kept in tree:
            if is_kept:
                _set_free(db, member, name)
        for member in doomed:
            if db.version > 1:
                words.forget(db, member)
                db.erase_captions("session = ?", member)
                db.query("DELETE FROM labels$ WHERE session = ?", member)
            db.erase_events(member)
            for table in ("posts", "checkpoints"):
                db.query(f"DELETE FROM {table}$ WHERE session = ?", member)
            db.query("DELETE FROM sessions$ WHERE token = ?", member)
        db.announce(list(doomed))
    return list(doomed)


def _set_free(db: Database, token: int, id: str) -> None:
    """Give a fork its own copy of what it shares."""
    shared, packed, stored = db.locked(token, f"shared, packed, {db.as_bytes('header')}")
    try:
        header = attrs.evolve(Header.from_json(unpack(stored)), parent_id=None)
    except (ValueError, TypeError) as error:
        raise CorruptSessionError(id, 0, "its header is unreadable") from error
    start = 0
    while start < shared:
        if not (found := records.read(db, token, start, min(PAGE_RECORDS, shared - start)).records):
            raise CorruptSessionError(id, start, "the record is missing")
        records.add_as_pages(db, token, id, start, found)
        start += len(found)
    words.forget(db, token)
    db.query(
        "UPDATE sessions$ SET parent_id = NULL, base = NULL, shared = 0, packed = ?, header = ?"
        " WHERE token = ?",
        *(max(shared, packed), pack(header.to_json()), token),
    )
