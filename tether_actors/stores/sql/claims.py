"""Who owns a session: claiming, fencing and releasing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tether_actors.stores.protocol import ABANDONED, busy, gone
from tether_actors.stores.sql.database import Database, numbers
from tether_actors.stores.values import NEVER, Claim, Mark

_LARGEST_LAST_RECORD = 65_536
_TAKE = f"""
UPDATE sessions_3 SET epoch = epoch + 1, owner = ?, is_served = ?, is_behind = 1 WHERE token {{}}
RETURNING token, epoch, next_offset, last_post, is_budgeted,
(SELECT record FROM events_3 WHERE session = token AND seq = next_offset - 1
AND length(record) < {_LARGEST_LAST_RECORD}),
status, inbox_size, nullif(wake_at, {NEVER}), work_at < {NEVER}, is_served, is_stopping
"""


class Release(NamedTuple):
    id: str
    epoch: int | None
    clean: bool
    length: int


class _Taken(NamedTuple):
    rows: list[Any]
    last_owner: int | None


def take(db: Database, owners: dict[int, int | None], *, to_serve: bool) -> list[Any]:
    """Claim sessions that are locked, and have these owners. The rows, for `claim_of`, come by the commit."""
    db.become_live()
    rows = db.run(_TAKE.format(db.is_among), db.host_id, int(to_serve), numbers(owners))
    db.note_claims(owners)
    displaced = [token for token, owner in owners.items() if owner not in (None, ABANDONED, db.host_id)]
    if displaced:
        db.announce(displaced)
    return rows


def claim_of(row: Sequence[Any], last_owner: int | None) -> Claim:
    token, epoch, next_offset, last_post, is_budgeted, last_record, status, inbox_size, wake_at, *flags = row
    mark = Mark(status, inbox_size, wake_at, *map(bool, flags))
    was_clean = last_owner is None
    return Claim(token, epoch, next_offset, was_clean, bool(last_post), last_record, mark, bool(is_budgeted))


def claim(db: Database, wanted: list[tuple[int, bool]]) -> Sequence[Claim | Exception]:
    """Each item is a token, and whether to take it over."""
    outcomes = db.together(_claim, wanted, durable=False)
    return [
        each if isinstance(each, Exception) else claim_of(each.rows[0], each.last_owner) for each in outcomes
    ]


def _claim(db: Database, wanted: list[tuple[int, bool]]) -> list[_Taken | Exception]:
    outcomes: dict[int, _Taken | Exception] = {}
    for index, (token, takeover) in sorted(enumerate(wanted), key=lambda item: item[1]):
        rows = db.query(f"SELECT id, owner, is_served FROM sessions_3 WHERE token = ?{db.for_update}", token)
        if not rows:
            outcomes[index] = gone()
            continue
        id, owner, is_served = rows[0]
        if takeover or owner == db.host_id or db.can_take_from(owner, is_served):
            outcomes[index] = _Taken(take(db, {token: owner}, to_serve=False), owner)
        else:
            outcomes[index] = busy(id)
    return [outcomes[index] for index in range(len(wanted))]


def knock(db: Database, token: int) -> None:
    with db.transaction(durable=False):
        if not db.query("UPDATE sessions_3 SET knocks = knocks + 1 WHERE token = ? RETURNING token", token):
            raise gone()


def release(db: Database, releases: list[Release]) -> Sequence[Exception | None]:
    return db.together(_release, releases)


def _release(db: Database, releases: list[Release]) -> list[None]:
    wanted = {(release.id, release.epoch): release for release in releases}
    ids = [id for id, _ in wanted]
    owned = db.query(
        f"SELECT token, id, epoch, next_offset, due_at < {NEVER} FROM sessions_3"
        f" WHERE id IN ({','.join('?' * len(ids))}) AND owner + 0 = ? ORDER BY token{db.for_update}",
        *(*ids, db.host_id),
    )
    by_cleanness: dict[bool, list[int]] = {}
    for token, id, epoch, length, _ in owned:
        release = wanted.get((id, epoch)) or wanted.get((id, None))
        if release is not None:
            by_cleanness.setdefault(release.clean and length >= release.length, []).append(token)
    for clean, tokens in by_cleanness.items():
        letting_go = "UPDATE sessions_3 SET owner = ?, is_served = 0, rested_at = updated_at"
        db.run(f"{letting_go} WHERE token {db.is_among}", None if clean else ABANDONED, numbers(tokens))
        db.note_releases(tokens)
    for_others = [token for token, *_, has_time in owned if has_time]
    if for_others:
        db.announce(for_others)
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
