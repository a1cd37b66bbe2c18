"""Deleting a session, or a tree of them."""

from typing import Any

from tether_actors.errors import HasDescendantsError
from tether_actors.stores.protocol import busy
from tether_actors.stores.sql.database import Database

_TREE = """
WITH RECURSIVE tree (token, id) AS (
    SELECT token, id FROM sessions$ WHERE token = ?
    UNION
    SELECT s.token, s.id FROM sessions$ s JOIN tree t ON s.parent_id = t.id
) SELECT token, id, owner FROM sessions$ WHERE token IN (SELECT token FROM tree) ORDER BY token
"""


def delete(db: Database, token: int, cascade: bool) -> list[int]:
    with db.transaction():
        (id,) = db.locked(token, "id")
        # A child may be created while we wait for its parent's lock, so look until nothing is new.
        tree: list[Any] = []
        while tree != (found := db.query(_TREE + db.for_update, token)):
            tree = found
        if len(tree) > 1 and not cascade:
            raise HasDescendantsError(id, [member for _, member, _ in tree if member != id])
        for _, member, owner in tree:
            if db.is_held(owner):
                raise busy(member)
        tokens = [row[0] for row in tree]
        for member in tokens:
            db.erase_events(member)
            for table in ("posts", "checkpoints", *["labels"] * (db.version > 1)):
                db.query(f"DELETE FROM {table}$ WHERE session = ?", member)
            db.query("DELETE FROM sessions$ WHERE token = ?", member)
        db.announce(tokens)
    return tokens
