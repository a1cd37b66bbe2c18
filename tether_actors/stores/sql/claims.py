"""Who owns a session: creating, claiming, fencing and releasing."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from tether_actors.errors import (
    ArgumentError,
    SeedError,
    SessionBusyError,
    SessionExistsError,
    SessionNotFoundError,
)
from tether_actors.log.values.checksum import pack
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import LabelChanges, merged_labels
from tether_actors.log.values.records import time_of
from tether_actors.stores.protocol import ABANDONED, busy, outgrown
from tether_actors.stores.sql import captions
from tether_actors.stores.sql import records as logs
from tether_actors.stores.sql.database import Database, Write
from tether_actors.stores.sql.index import cwd_digest
from tether_actors.stores.values import Claim, Parent

T = TypeVar("T")

_LARGEST_LAST_RECORD = 65_536


class Creation(NamedTuple):
    header: Header
    records: Sequence[bytes]
    parent: Parent | None
    labels: LabelChanges


class Release(NamedTuple):
    id: str
    epoch: int | None
    clean: bool


def _claim_each(
    db: Database, claim: Callable[[Database, T], Claim], lock_order: Callable[[T], Any], items: list[T]
) -> Sequence[Claim | Exception]:
    db.become_live()
    outcomes: dict[int, Claim | Exception] = {}
    for index in sorted(range(len(items)), key=lambda index: lock_order(items[index])):
        try:
            outcomes[index] = claim(db, items[index])
        except (
            ArgumentError,
            SessionBusyError,
            SessionExistsError,
            SessionNotFoundError,
            SeedError,
        ) as error:
            outcomes[index] = error  # Raised before anything was changed, so the others go on.
    db.note_claims(each.token for each in outcomes.values() if isinstance(each, Claim))
    return [outcomes[index] for index in range(len(items))]


def create(db: Database, creations: list[Creation]) -> Sequence[Claim | Exception]:
    return db.together(_create_all, creations)


def _create_all(db: Database, creations: list[Creation]) -> Sequence[Claim | Exception]:
    db.lock_in_order("token", [parent.token for _, _, parent, _ in creations if parent])
    db.lock_names(str(ref) for header, *_ in creations for ref in (header.id, header.name) if ref)
    return _claim_each(db, _create, lambda new: new.header.name or str(new.header.id), creations)


def _create(db: Database, creation: Creation) -> Claim:
    header, records, parent, changes = creation
    base, shared = parent or (None, 0)
    if base is not None and db.locked(base, "next_offset")[0] < shared:
        raise outgrown()
    row: dict[str, object] = {
        "id": str(header.id),
        "name": header.name,
        "created_at": header.created_at,
        "parent_id": header.parent_id and str(header.parent_id),
        "origin": header.origin,
        "base": base,
        "shared": shared,
        "next_offset": shared + len(records),
        "epoch": 1,
        "owner": db.host_id,
        "header": pack(header.to_json()),
    }
    labels = merged_labels(captions.labels_of(db, base), changes)
    last = records[-1:] or (logs.read(db, base, shared - 1, 1).records if base and shared else ())
    time = next((time for time in map(time_of, last) if time is not None), header.created_at)
    row |= {"updated_at": time, "rested_at": time, "cwd_digest": cwd_digest(header.cwd)}
    rows = db.query(
        f"INSERT INTO sessions_3 ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        " ON CONFLICT DO NOTHING RETURNING token",
        *row.values(),
    )
    if not rows:
        taken = (
            header.id if db.query("SELECT 1 FROM sessions_3 WHERE id = ?", str(header.id)) else header.name
        )
        raise SessionExistsError(f"there is already a session {str(taken)!r}")
    token = rows[0][0]
    if records:
        db.insert([Write(token, 1, shared, records)])
    captions.label(db, token, labels)
    captions.inherit(db, token, base, shared)
    captions.note(db, [Write(token, 1, shared, records)])
    return Claim(token, 1, shared + len(records))


def claim(db: Database, wanted: list[tuple[int, bool]]) -> Sequence[Claim | Exception]:
    """Each item is a token, and whether to take it over."""
    return db.together(_claim_all, wanted, durable=False)


def _claim_all(db: Database, wanted: list[tuple[int, bool]]) -> Sequence[Claim | Exception]:
    return _claim_each(db, _claim, itemgetter(0), wanted)


def _claim(db: Database, wanted: tuple[int, bool]) -> Claim:
    token, takeover = wanted
    id, owner, epoch, next_offset = db.locked(token, "id, owner, epoch, next_offset")
    if not takeover and owner != db.host_id and db.is_held(owner):
        raise busy(id)
    ((posted, last),) = db.query(
        "UPDATE sessions_3 SET epoch = ?, owner = ?, is_behind = 1 WHERE token = ?"
        " RETURNING EXISTS (SELECT 1 FROM posts_3 WHERE session = token),"
        " (SELECT record FROM events_3 WHERE session = token AND seq = next_offset - 1"
        " AND length(record) < ?)",
        epoch + 1,
        db.host_id,
        token,
        _LARGEST_LAST_RECORD,
    )
    return Claim(token, epoch + 1, next_offset, owner is None, bool(posted), last)


def knock(db: Database, token: int) -> None:
    with db.transaction(durable=False):
        db.query("UPDATE sessions_3 SET knocks = knocks + 1 WHERE token = ?", token)


def release(db: Database, releases: list[Release]) -> Sequence[Exception | None]:
    return db.together(_release, releases)


def _release(db: Database, releases: list[Release]) -> list[None]:
    tokens = db.lock_in_order("id", [release.id for release in releases])
    db.note_releases(tokens)
    if tokens:  # One that is still due is now another host's to serve.
        db.announce(tokens)
    for id, epoch, clean in releases:
        db.query(
            "UPDATE sessions_3 SET owner = ?, rested_at = updated_at"
            " WHERE id = ? AND owner = ? AND epoch = COALESCE(?, epoch)",
            None if clean else ABANDONED,
            id,
            db.host_id,
            epoch,
        )
    return [None] * len(releases)


def fence(db: Database, claim: Claim) -> Claim | None:
    with db.transaction():
        rows = db.query(
            "UPDATE sessions_3 SET epoch = ? WHERE token = ? AND owner = ? AND epoch IN (?, ?)"
            " RETURNING next_offset",
            claim.epoch + 1,
            claim.token,
            db.host_id,
            claim.epoch,
            claim.epoch + 1,
        )
    return Claim(claim.token, claim.epoch + 1, rows[0][0]) if rows else None
