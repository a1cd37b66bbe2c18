"""What is kept for a session beside its log: posts and checkpoints."""

from tether_actors.stores.protocol import Post
from tether_actors.stores.sql.database import Database


def post(db: Database, token: int, record: bytes) -> None:
    with db.transaction():
        db.locked(token, "1")
        db.query("INSERT INTO posts$ (session, record) VALUES (?, ?)", token, record)
        db.announce([token])


def posts(db: Database) -> list[Post]:
    sql = "SELECT p.id, session, record FROM posts$ p CROSS JOIN sessions$ WHERE token = session"
    return [Post(*row) for row in db.query(f"{sql} AND owner = ? ORDER BY p.id", db.host_id)]


def drop_post(db: Database, id: int) -> None:
    with db.transaction():
        db.query("DELETE FROM posts$ WHERE id = ?", id)


def load_checkpoint(db: Database, token: int, key: str) -> bytes | None:
    rows = db.query("SELECT state FROM checkpoints$ WHERE session = ? AND reducer = ?", token, key)
    return rows[0][0] if rows else None


def save_checkpoint(db: Database, token: int, key: str, checkpoint: bytes) -> None:
    with db.transaction():
        db.locked(token, "1")
        db.query(
            "INSERT INTO checkpoints$ VALUES (?, ?, ?)"
            " ON CONFLICT (session, reducer) DO UPDATE SET state = excluded.state",
            token,
            key,
            checkpoint,
        )
