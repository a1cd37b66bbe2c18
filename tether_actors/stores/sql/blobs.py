"""The data of large media: one row for each content, which stays while any session holds it."""

from collections.abc import Collection, Iterable, Mapping

from tether_actors.stores.sql.database import Database


def load(db: Database, digest: str) -> bytes | None:
    rows = db.query(f"SELECT {db.as_bytes('data')} FROM blobs_3 WHERE digest = ?", digest)
    return rows[0][0] if rows else None


def lock(db: Database, digests: Iterable[str]) -> None:
    """Or one host could drop a blob that another is about to hold. Take them after all other locks."""
    db.lock_names(digests, "/blobs")


def hold(db: Database, token: int, digests: Iterable[str]) -> None:
    for digest in digests:
        db.query("INSERT INTO holders_3 VALUES (?, ?) ON CONFLICT DO NOTHING", token, digest)


def keep(db: Database, by_token: Mapping[int, Mapping[str, bytes]]) -> None:
    if not by_token:
        return
    lock(db, [digest for blobs in by_token.values() for digest in blobs])
    for token, blobs in by_token.items():
        hold(db, token, blobs)
        for digest, content in blobs.items():
            # A copy that has been damaged is mended, so that a new record never rests on it.
            db.query(
                "INSERT INTO blobs_3 VALUES (?, ?) ON CONFLICT (digest)"
                " DO UPDATE SET data = excluded.data WHERE blobs_3.data != excluded.data",
                *(digest, content),
            )


def let_go(db: Database, token: int, digests: Iterable[str]) -> None:
    for digest in digests:
        db.query("DELETE FROM holders_3 WHERE session = ? AND digest = ?", token, digest)


def let_all_go(db: Database, token: int) -> list[str]:
    return [row[0] for row in db.query("DELETE FROM holders_3 WHERE session = ? RETURNING digest", token)]


def drop_unheld(db: Database, digests: Collection[str]) -> None:
    if digests:
        lock(db, digests)
    for digest in digests:
        if not db.query("SELECT 1 FROM holders_3 WHERE digest = ? LIMIT 1", digest):
            db.erase_blob(digest)
