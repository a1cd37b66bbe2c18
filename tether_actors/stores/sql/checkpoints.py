"""States that were saved beside a log."""

from tether_actors.stores.sql.database import Database


def load_checkpoint(db: Database, token: int, key: str) -> bytes | None:
    rows = db.query("SELECT state FROM checkpoints_3 WHERE session = ? AND reducer = ?", token, key)
    return rows[0][0] if rows else None


def save_checkpoint(db: Database, token: int, key: str, checkpoint: bytes, known: int) -> None:
    with db.transaction():
        (erased_at,) = db.locked(token, "erased_at")
        if known < erased_at:
            return
        db.query(
            "INSERT INTO checkpoints_3 VALUES (?, ?, ?)"
            " ON CONFLICT (session, reducer) DO UPDATE SET state = excluded.state",
            token,
            key,
            checkpoint,
        )
