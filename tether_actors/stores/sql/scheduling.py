"""Marks, heartbeats, and finding and claiming the sessions that are due.

A session's `due_at` is the earliest of three times: since when it has had work, when it is to wake, and when
a post woke it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tether_actors.log.values.identity import Labels, SessionId
from tether_actors.stores.sql import claims
from tether_actors.stores.sql.database import Database, numbers
from tether_actors.stores.sql.index import info_of, select_infos
from tether_actors.stores.values import NEVER, Backlog, Candidate, Claim, Due, Mark, SessionInfo

# Nothing announces that an owner has died or stalled.
_LOOK_SECONDS = 0.5
_HOSTS_KEPT_MS = 86_400_000
_KEEP_MARK = f"""
UPDATE sessions_3 SET work_at = CASE WHEN status = ? AND work_at < {NEVER} AND ? THEN work_at ELSE ? END,
status = ?, inbox_size = ?, wake_at = ?, is_served = ?, is_stopping = ? WHERE token {{}}
"""
# The partial index is used only for a query that repeats its condition. That must come after any other upper
# bound, since SQLite stops at the first and would otherwise read through every timer.
_HAS_TIME = f"due_at < {NEVER}"
_EARLIEST = f"SELECT min(due_at) FROM sessions_3 WHERE {_HAS_TIME}"
_HAS_LABEL = " AND EXISTS (SELECT 1 FROM labels_3 l WHERE l.session = token AND l.name = ? AND l.value = ?)"
_SHARE = "(SELECT l.value FROM labels_3 l WHERE l.session = token AND l.name = ?)"


def keep_marks(db: Database, marks: Mapping[int, Mark]) -> None:
    by_mark: dict[Mark, list[int]] = {}
    for token, mark in marks.items():
        by_mark.setdefault(mark, []).append(token)
    for mark, tokens in by_mark.items():
        work_at = db.now() if mark.has_work else NEVER
        wake_at = NEVER if mark.wake_at is None else mark.wake_at
        db.run(
            _KEEP_MARK.format(db.is_among),
            *(mark.status, mark.has_work, work_at),
            *(mark.status, mark.inbox_size, wake_at, int(mark.is_served), int(mark.is_stopping)),
            numbers(tokens),
        )


def heartbeat(db: Database, seconds: float) -> None:
    with db.transaction(durable=False):
        now = db.now()
        db.run("DELETE FROM hosts_3 WHERE stalls_at < ?", now - _HOSTS_KEPT_MS)
        db.run(
            "INSERT INTO hosts_3 VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET stalls_at = excluded.stalls_at",
            *(db.host_id, int(min(now + 1000 * seconds, NEVER))),
        )


def _ask_for_suspects(db: Database, now: int) -> list[Any]:
    """Other hosts that own due sessions, and may have died or stalled. They come with the next query."""
    owners = (
        f"SELECT DISTINCT owner, is_served FROM sessions_3 WHERE ({_EARLIEST}) <= ?"
        " AND owner IS NOT NULL AND owner + 0 != ? AND due_at + 0 <= ?"
    )
    has_stalled = "EXISTS (SELECT 1 FROM hosts_3 WHERE id = owner AND stalls_at < ?)"
    suspects = f"SELECT * FROM ({owners}) o WHERE {db.may_be_dead} OR {has_stalled}"
    return db.run(suspects, now, db.host_id, now, now)


def _of_due_sessions(
    db: Database, labels: Labels, now: int, ask: Callable[[str, list[object]], list[Any]]
) -> list[Any]:
    """`ask` gets the FROM and WHERE of the due sessions that we can have, and their values.

    It is asked again if it turns out that some owner has died, so that the usual case is one round trip.
    """
    values: list[object] = [now, *(part for pair in labels.items() for part in pair)]

    def ask_about(owners: list[str]) -> list[Any]:
        due = f"FROM sessions_3 WHERE due_at <= ? AND {_HAS_TIME} AND ({' OR '.join(owners)})"
        return ask(due + _HAS_LABEL * len(labels), values)

    free = ["owner IS NULL", f"owner = {db.host_id} AND is_served = 0 AND status != 'running'"]
    suspects = _ask_for_suspects(db, now)
    rows = ask_about(free)
    forfeited = [
        f"owner = {int(owner)} AND is_served = {int(is_served)}"
        for owner, is_served in suspects
        if db.can_take_from(owner, is_served)
    ]
    return ask_about(free + forfeited) if forfeited else rows


def count_due(db: Database, labels: Labels, now: int) -> Backlog:
    def count(due: str, values: list[object]) -> list[Any]:
        return db.query(f"SELECT count(*), min(due_at) {due}", *values)

    ((sessions, since),) = _of_due_sessions(db, labels, now, count)
    return Backlog(sessions, since, _LOOK_SECONDS)


def list_due(db: Database, labels: Labels, share_by: str | None, limit: int, now: int) -> Due:
    def oldest(due: str, values: list[object]) -> list[Any]:
        return db.query(f"SELECT token, id, owner, NULL {due} ORDER BY due_at, token LIMIT ?", *values, limit)

    def oldest_of_each_share(due: str, values: list[object]) -> list[Any]:
        shared = f"SELECT token, id, owner, due_at, {_SHARE} AS share {due}"
        ranked = (
            f"SELECT *, row_number() OVER (PARTITION BY share ORDER BY due_at, token) n FROM ({shared}) s"
        )
        chosen = f"SELECT token, id, owner, share FROM ({ranked}) r WHERE n <= ? ORDER BY due_at, token"
        return db.query(chosen, share_by, *values, limit)

    upcoming = db.run(f"{_EARLIEST} AND due_at > ?", now)
    rows = _of_due_sessions(db, labels, now, oldest if share_by is None else oldest_of_each_share)
    ((next_time,),) = upcoming
    seconds = _LOOK_SECONDS if next_time is None else min(_LOOK_SECONDS, (next_time - now) / 1000)
    return Due([Candidate(token, SessionId(id), owner, share) for token, id, owner, share in rows], seconds)


def claim_due(db: Database, candidates: Sequence[Candidate], limit: int) -> list[tuple[SessionInfo, Claim]]:
    if not candidates:
        return []
    wanted = ",".join(
        f"({int(each.token)},{-1 if each.owner is None else int(each.owner)},{rank})"
        for rank, each in enumerate(candidates)
    )
    with db.transaction(durable=False):
        rows = db.query(
            f"SELECT token, owner, is_served FROM (VALUES {wanted}) v CROSS JOIN sessions_3 s"
            " WHERE token = column1 AND coalesce(owner, -1) = column2 AND due_at + 0 <= ?"
            f" ORDER BY column3 LIMIT ?{db.skip_locked}",
            *(db.now(), limit),
        )
        owners = {token: owner for token, owner, is_served in rows if db.can_take_from(owner, is_served)}
        if not owners:
            return []
        taken = claims.take(db, owners, to_serve=True)
        found = db.run(f"{select_infos(db)} WHERE token {db.is_among}", numbers(owners))
    infos = {info.token: info for info in map(info_of, found)}
    made = {row[0]: claims.claim_of(row, owners[row[0]]) for row in taken}
    return [(infos[token], made[token]) for token in owners]
