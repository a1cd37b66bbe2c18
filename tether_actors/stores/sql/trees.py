"""The one query for a session's descendants."""

from tether_actors.stores.sql.database import Database

# UNION, since restored headers can form a ring.
_TREE = """
WITH RECURSIVE tree (token, id) AS (
    SELECT token, id FROM sessions_3 WHERE token = {root}
    UNION
    SELECT s.token, s.id FROM sessions_3 s JOIN tree t ON s.parent_id = t.id WHERE {is_followed}
) SELECT token FROM tree
"""


def tree_query(root: int, *, forks: bool) -> str:
    """SQL for the tokens of a session and its descendants."""
    return _TREE.format(root=int(root), is_followed="TRUE" if forks else "coalesce(s.origin, '') != 'fork'")


def lock_tree(db: Database, root: int, *, forks: bool) -> list[int]:
    """A child may be created while we wait for its parent's lock, so look until nothing is new."""
    locking = (
        f"SELECT token FROM sessions_3 WHERE token IN ({tree_query(root, forks=forks)})"
        f" ORDER BY token{db.for_update}"
    )
    locked: list[int] = []
    while True:
        found = [token for (token,) in db.query(locking)]
        if found == locked:
            return found
        locked = found
