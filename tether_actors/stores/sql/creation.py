"""Making a session's rows."""

from collections.abc import Sequence

from tether_actors.errors import ArgumentError, SeedError, SessionExistsError, SessionNotFoundError
from tether_actors.log.values.checksum import pack
from tether_actors.log.values.identity import merged_labels
from tether_actors.log.values.records import time_of
from tether_actors.stores.protocol import PostsWaitingError, outgrown, posts_waiting
from tether_actors.stores.sql import budgets, captions, mail, records, scheduling
from tether_actors.stores.sql.database import Database, Write
from tether_actors.stores.sql.index import cwd_digest
from tether_actors.stores.values import Claim, Mark, NewSession

# Raised before anything was changed, so the others of a group go on.
_REFUSALS = ArgumentError, PostsWaitingError, SeedError, SessionExistsError, SessionNotFoundError


def create(db: Database, wanted: list[tuple[NewSession, bool]]) -> Sequence[Claim | Exception]:
    """Each item is a session, and whether to claim it."""
    return db.together(_create_all, wanted)


def _create_all(db: Database, wanted: list[tuple[NewSession, bool]]) -> list[Claim | Exception]:
    db.lock_in_order("token", [new.parent.token for new, _ in wanted if new.parent])
    lock_names(db, [new for new, _ in wanted])
    outcomes: list[Claim | Exception] = []
    for new, is_claimed in wanted:
        try:
            outcomes.append(add_session(db, new, is_claimed=is_claimed))
        except _REFUSALS as error:
            outcomes.append(error)
    return outcomes


def lock_names(db: Database, sessions: Sequence[NewSession]) -> None:
    db.lock_names(str(ref) for new in sessions for ref in (new.header.id, new.header.name) if ref)


def add_session(db: Database, new: NewSession, *, is_claimed: bool) -> Claim:
    header = new.header
    base, shared = new.parent or (None, 0)
    is_budgeted = _check_parent(db, new) or new.budget is not None
    labels = merged_labels(captions.labels_of(db, base), new.labels or {})
    time = _time_of_last_event(db, new)
    if is_claimed:
        db.become_live()
    row: dict[str, object] = {
        "id": str(header.id),
        "name": header.name,
        "created_at": header.created_at,
        "parent_id": header.parent_id and str(header.parent_id),
        "origin": header.origin,
        "base": base,
        "shared": shared,
        "next_offset": shared + len(new.records),
        "epoch": 1,
        "owner": db.host_id if is_claimed else None,
        "header": pack(header.to_json()),
        "updated_at": time,
        "rested_at": time,
        "cwd_digest": cwd_digest(header.cwd),
        "is_budgeted": int(is_budgeted),
    }
    rows = db.query(
        f"INSERT INTO sessions_3 ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        " ON CONFLICT DO NOTHING RETURNING token",
        *row.values(),
    )
    if not rows:
        is_id_taken = db.query("SELECT 1 FROM sessions_3 WHERE id = ?", str(header.id))
        taken = header.id if is_id_taken else header.name
        raise SessionExistsError(f"there is already a session {str(taken)!r}")
    token = rows[0][0]
    first_write = Write(token, 1, shared, new.records)
    if new.records:
        db.insert([first_write])
    captions.label(db, token, labels)
    captions.inherit(db, token, base, shared)
    captions.note(db, [first_write])
    if new.mark != Mark():
        scheduling.keep_marks(db, {token: new.mark})
    if new.budget is not None:
        budgets.set_limits(db, token, new.budget)
    for letter in new.letters:
        mail.add_post(db, token, letter)
    if new.letters:
        db.announce([token])
    if is_claimed:
        db.note_claims([token])
    length = shared + len(new.records)
    return Claim(token, 1, length, has_posts=bool(new.letters), mark=new.mark, is_budgeted=is_budgeted)


def _check_parent(db: Database, new: NewSession) -> bool:
    """Gives whether the parent's budgets cover the new session."""
    if new.parent is None:
        return False
    columns = "next_offset, is_budgeted, is_stopping + posted_stops"
    length, is_budgeted, is_stopping = db.locked(new.parent.token, columns)
    if length < new.parent.shared:
        raise outgrown()
    if new.header.origin != "spawn":
        return False
    if is_stopping and not any(letter.is_stop for letter in new.letters):
        raise posts_waiting()
    return bool(is_budgeted)


def _time_of_last_event(db: Database, new: NewSession) -> int:
    last = new.records[-1:]
    if not last and new.parent is not None and new.parent.shared:
        last = records.read(db, new.parent.token, new.parent.shared - 1, 1).records
    time = time_of(last[0]) if last else None
    return new.header.created_at if time is None else time
