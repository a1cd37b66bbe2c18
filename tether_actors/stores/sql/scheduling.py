"""Marks and labels, and finding the sessions that are due."""

from tether_actors.log.values.identity import Labels, now_ms
from tether_actors.stores.protocol import ABANDONED
from tether_actors.stores.sql.database import Database, Write
from tether_actors.stores.sql.index import info_of, select_infos
from tether_actors.stores.values import Mark, SessionInfo

_WANTED = """
SELECT token, marked_at AS since, owner, status FROM sessions_3 WHERE status IN ('due', 'running')
UNION ALL
SELECT token, posted_at, owner, 'due' FROM posts_3 CROSS JOIN sessions_3
WHERE token = session AND inputs IS NOT NULL
"""
_HAS_LABEL = " AND EXISTS (SELECT 1 FROM labels_3 l WHERE l.session = w.token AND l.name = ? AND l.value = ?)"


def keep_marks(db: Database, writes: list[Write]) -> None:
    by_mark: dict[Mark, list[int]] = {}
    for write in writes:
        if write.mark is not None:
            by_mark.setdefault(write.mark, []).append(write.token)
    for (status, inbox_size), tokens in by_mark.items():
        db.query(
            "UPDATE sessions_3 SET marked_at = CASE WHEN status = ? THEN marked_at ELSE ? END, status = ?,"
            f" inbox_size = ? WHERE token IN ({', '.join('?' * len(tokens))})",
            *(status, now_ms(), status, inbox_size, *tokens),
        )


def list_due(db: Database, labels: Labels, limit: int) -> list[SessionInfo]:
    if not (owners := db.query(f"SELECT DISTINCT owner FROM ({_WANTED}) w")):
        return []
    dead = ", ".join(
        str(int(each)) for (each,) in [(ABANDONED,), *owners] if each is not None and not db.is_held(each)
    )
    free = f"owner IN ({dead}) OR status = 'due' AND coalesce(owner, ?) = ?"
    chosen = db.query(
        f"SELECT token FROM ({_WANTED}) w WHERE ({free}){_HAS_LABEL * len(labels)}"
        " GROUP BY token ORDER BY min(since), token LIMIT ?",
        *(db.host_id, db.host_id, *(part for pair in labels.items() for part in pair), limit),
    )
    rank = {token: place for place, (token,) in enumerate(chosen)}
    rows = db.query(f"{select_infos(db)} WHERE token IN ({', '.join(map(str, rank))})") if rank else []
    return sorted(map(info_of, rows), key=lambda info: rank[info.token])
