"""Marks, heartbeats, and finding and claiming the sessions that are due.

A session's `due_at` is the earliest of three times: since when it has had work, when it is to wake, and when
a post woke it.
"""

from collections.abc import Mapping, Sequence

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
# The partial index is used only for a query that repeats its condition.
_HAS_TIME = f"due_at < {NEVER}"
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


def _can_be_had(db: Database, now: int) -> str:
    """The condition on a due session's owner."""
    conditions = ["owner IS NULL", f"owner = {db.host_id} AND is_served = 0 AND status != 'running'"]
    owners = "SELECT DISTINCT owner, is_served FROM sessions_3 WHERE owner IS NOT NULL AND due_at + 0 <= ?"
    for owner, is_served in db.query(owners, now):
        if db.can_take_from(owner, is_served):
            conditions.append(f"owner = {int(owner)} AND is_served = {int(is_served)}")
    return " OR ".join(conditions)


def _due_sessions(db: Database, labels: Labels, now: int) -> tuple[str, list[object]]:
    """A query's FROM and WHERE, and their values."""
    due = f"FROM sessions_3 WHERE {_HAS_TIME} AND due_at <= ? AND ({_can_be_had(db, now)})"
    return due + _HAS_LABEL * len(labels), [now, *(part for pair in labels.items() for part in pair)]


def count_due(db: Database, labels: Labels, now: int) -> Backlog:
    due, values = _due_sessions(db, labels, now)
    ((sessions, since),) = db.query(f"SELECT count(*), min(due_at) {due}", *values)
    return Backlog(sessions, since, _LOOK_SECONDS)


def list_due(db: Database, labels: Labels, share_by: str | None, limit: int, now: int) -> Due:
    earliest = f"SELECT min(due_at) FROM sessions_3 WHERE {_HAS_TIME}"
    ((first, next_time),) = db.query(f"SELECT ({earliest}), ({earliest} AND due_at > ?)", now)
    seconds = _LOOK_SECONDS if next_time is None else min(_LOOK_SECONDS, (next_time - now) / 1000)
    if first is None or first > now:
        return Due([], seconds)
    due, values = _due_sessions(db, labels, now)
    if share_by is None:
        rows = db.query(f"SELECT token, id, owner, NULL {due} ORDER BY due_at, token LIMIT ?", *values, limit)
    else:
        shared = f"SELECT token, id, owner, due_at, {_SHARE} AS share {due}"
        ranked = (
            f"SELECT *, row_number() OVER (PARTITION BY share ORDER BY due_at, token) n FROM ({shared}) s"
        )
        chosen = f"SELECT token, id, owner, share FROM ({ranked}) r WHERE n <= ? ORDER BY due_at, token"
        rows = db.query(chosen, share_by, *values, limit)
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
        found = db.query(f"{select_infos(db)} WHERE token {db.is_among}", numbers(owners))
        infos = {info.token: info for info in map(info_of, found)}
        return [(infos[token], taken[token]) for token in owners]
