"""Deleting a session, or a tree of them."""

from collections.abc import Sequence

import attrs

from tether_actors.errors import CorruptSessionError, HasDescendantsError
from tether_actors.log.values.checksum import pack, unpack
from tether_actors.log.values.header import Header
from tether_actors.log.values.pages import PAGE_RECORDS
from tether_actors.log.values.records import blobs_in
from tether_actors.stores.protocol import busy, gone, too_new
from tether_actors.stores.sql import blobs, mail, records, words
from tether_actors.stores.sql.database import Database, listed
from tether_actors.stores.sql.trees import lock_tree
from tether_actors.stores.values import NEVER, Letter


def delete(
    db: Database,
    token: int,
    cascade: bool,
    keep_forks: bool,
    updated_before: int | None,
    letters: Sequence[Letter],
) -> list[int]:
    with db.transaction():
        addressees = mail.lock_addressees(db, letters, [token])
        (id,) = db.locked(token, "id")
        tokens = listed(lock_tree(db, token, forks=not keep_forks))
        doomed = dict(db.query(f"SELECT token, id FROM sessions_3 WHERE token IN ({tokens}) ORDER BY token"))
        kept = db.query(
            f"SELECT token, id FROM sessions_3 WHERE token NOT IN ({tokens})"
            f" AND parent_id IN (SELECT id FROM sessions_3 WHERE token IN ({tokens}))"
            f" ORDER BY token{db.for_update}"
        )
        if not doomed:
            raise gone()
        if len(doomed) > 1 and not cascade:
            raise HasDescendantsError(id, [name for name in doomed.values() if name != id])
        involved = listed([*doomed, *(fork for fork, _ in kept)])
        for name, owner in db.query(f"SELECT id, owner FROM sessions_3 WHERE token IN ({involved})"):
            if db.is_held(owner):
                raise busy(name)
        if updated_before is not None:
            is_in_use = (
                f"updated_at >= ? OR wake_at < {NEVER}"
                " OR EXISTS (SELECT 1 FROM posts_3 WHERE session = token AND posted_at >= ?)"
            )
            in_use = f"SELECT id FROM sessions_3 WHERE token IN ({tokens}) AND ({is_in_use}) LIMIT 1"
            for (name,) in db.query(in_use, updated_before, updated_before):
                raise too_new(name)
        mail.add_posts(db, letters, addressees)
        for fork, name in kept:
            _set_free(db, fork, name)
        blobs.drop_unheld(db, {digest for member in doomed for digest in blobs.let_all_go(db, member)})
        for member in doomed:
            words.forget(db, member)
            db.erase_captions("session = ?", member)
            db.erase_events(member)
            for table in ("labels_3", "posts_3", "checkpoints_3", "budgets_3"):
                db.query(f"DELETE FROM {table} WHERE session = ?", member)
            db.query("DELETE FROM sessions_3 WHERE token = ?", member)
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
        blobs.hold(db, token, [digest for record in found for digest in blobs_in(record)])
        start += len(found)
    words.forget(db, token)
    db.query(
        "UPDATE sessions_3 SET parent_id = NULL, base = NULL, shared = 0, packed = ?, header = ?"
        " WHERE token = ?",
        *(max(shared, packed), pack(header.to_json()), token),
    )
