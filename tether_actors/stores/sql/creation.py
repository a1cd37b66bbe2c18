"""Making a session's rows."""

from collections.abc import Sequence
from typing import NamedTuple

from tether_actors.errors import ArgumentError, SeedError, SessionExistsError, SessionNotFoundError
from tether_actors.log.values.checksum import pack
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import Labels, merged_labels
from tether_actors.log.values.records import time_of
from tether_actors.stores.protocol import PostsWaitingError, outgrown, posts_waiting
from tether_actors.stores.sql import blobs, budgets, captions, mail, records, scheduling
from tether_actors.stores.sql.database import Database, Write
from tether_actors.stores.sql.index import cwd_digest
from tether_actors.stores.values import Claim, Mark, NewSession

_ROWS_A_STATEMENT = 64
# Raised before anything was changed, so the others of a group go on.
_REFUSALS = ArgumentError, PostsWaitingError, SeedError, SessionExistsError, SessionNotFoundError


def create(db: Database, wanted: list[tuple[NewSession, bool]]) -> Sequence[Claim | Exception]:
    """Each item is a session, and whether to claim it."""
    return db.together(add_sessions, wanted)


def add_sessions(db: Database, wanted: list[tuple[NewSession, bool]]) -> list[Claim | Exception]:
    if not wanted:
        return []
    db.lock_in_order([new.parent.token for new, _ in wanted if new.parent])
    db.lock_names(str(ref) for new, _ in wanted for ref in (new.header.id, new.header.name) if ref)
    if any(is_claimed for _, is_claimed in wanted):
        db.become_live()
    outcomes: dict[int, Claim | Exception] = {}
    checked: dict[int, _Checked] = {}
    for index, (new, is_claimed) in enumerate(wanted):
        try:
            checked[index] = _check(db, new, is_claimed)
        except _REFUSALS as error:
            outcomes[index] = error
    tokens, made = _insert_rows(db, list(checked.values())), {}
    for index, each in checked.items():
        new, token = each.new, tokens.pop((each.row["id"], each.row["name"]), None)
        if token is None:
            outcomes[index] = _exists(db, new.header)
        else:
            made[token] = each
            length = each.shared + len(new.records)
            outcomes[index] = Claim(
                token, 1, length, has_posts=bool(new.letters), mark=new.mark, is_budgeted=each.is_budgeted
            )
    _fill(db, made)
    return [outcomes[index] for index in range(len(wanted))]


class _Checked(NamedTuple):
    new: NewSession
    base: int | None
    shared: int
    is_budgeted: bool
    labels: Labels
    row: dict[str, object]


def _check(db: Database, new: NewSession, is_claimed: bool) -> _Checked:
    header = new.header
    base, shared = new.parent or (None, 0)
    is_budgeted = _check_parent(db, new) or new.budget is not None
    labels = merged_labels(captions.labels_of(db, base), new.labels or {})
    time = _time_of_last_event(db, new)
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
    return _Checked(new, base, shared, is_budgeted, labels, row)


def _insert_rows(db: Database, sessions: list[_Checked]) -> dict[tuple[object, object], int]:
    """The tokens, by id and name, of those whose id and name were free. Of twins, the first is made."""
    tokens = {}
    for at in range(0, len(sessions), _ROWS_A_STATEMENT):
        rows = [each.row for each in sessions[at : at + _ROWS_A_STATEMENT]]
        values = ",".join([f"({','.join('?' * len(rows[0]))})"] * len(rows))
        inserting = f"INSERT INTO sessions_3 ({', '.join(rows[0])}) VALUES {values} ON CONFLICT DO NOTHING"
        parameters = [value for row in rows for value in row.values()]
        for token, id, name in db.query(f"{inserting} RETURNING token, id, name", *parameters):
            tokens[id, name] = token
    return tokens


def _exists(db: Database, header: Header) -> SessionExistsError:
    is_id_taken = db.query("SELECT 1 FROM sessions_3 WHERE id = ?", str(header.id))
    return SessionExistsError(
        f"there is already a session {str(header.id if is_id_taken else header.name)!r}"
    )


def _fill(db: Database, made: dict[int, _Checked]) -> None:
    writes = [Write(token, 1, each.shared, each.new.records) for token, each in made.items()]
    db.insert(writes)
    db.insert_rows(
        "labels_3", [(token, *pair) for token, each in made.items() for pair in each.labels.items()]
    )
    for token, each in made.items():
        captions.inherit(db, token, each.base, each.shared)
        if each.new.budget is not None:
            budgets.set_limits(db, token, each.new.budget)
    captions.note(db, writes)
    blobs.keep(db, {token: each.new.blobs for token, each in made.items() if each.new.blobs})
    scheduling.keep_marks(
        db, {token: each.new.mark for token, each in made.items() if each.new.mark != Mark()}
    )
    posted = [(letter, [token]) for token, each in made.items() for letter in each.new.letters]
    mail.add_posts(db, [letter for letter, _ in posted], [tokens for _, tokens in posted])
    unowned = [token for token, each in made.items() if each.row["owner"] is None and each.new.mark != Mark()]
    if unowned:
        db.announce(unowned)
    db.note_claims(token for token, each in made.items() if each.row["owner"] is not None)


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
