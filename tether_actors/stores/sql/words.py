"""The search index. It is caught up by whoever searches, a little at a time, so an append pays nothing.

A row stands for one message, under the session that stores it. Its number is that session's token and the
seq, and its terms end with one for the session, so that the index itself can narrow a search to a few.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tether_actors.errors import SessionNotFoundError
from tether_actors.log.values.pages import PAGE_RECORDS, Packed
from tether_actors.log.values.words import Terms
from tether_actors.stores.sql import records
from tether_actors.stores.sql.database import Database, listed

SEQS = 1 << 32

# Of one step: appends wait behind its transaction.
_STEP_BYTES = 64 * 1024
_STEP_RECORDS = 256


class Progress(NamedTuple):
    """The index has a session's events up to `offset`, as they were after so many rewrites."""

    token: int
    offset: int
    rewrites: int


class Step(NamedTuple):
    rows: list[tuple[int, str]]
    progress: list[Progress]


def session_term(token: int) -> str:
    return f"s{token}"


def forget(db: Database, token: int) -> None:
    """Take a session out of the index, and void what is being made of its records."""
    (indexed,) = db.locked(token, "indexed")
    if indexed:
        db.drop_words(token * SEQS, (token + 1) * SEQS)
    db.query(
        "UPDATE sessions_3 SET indexed = 0, is_behind = 1, rewrites = rewrites + 1 WHERE token = ?", token
    )


def store(db: Database, step: Step) -> None:
    """Leaves out a session that has been deleted, rewritten or indexed meanwhile."""
    with db.transaction(durable=False):
        tokens = [each.token for each in step.progress]
        db.lock_in_order(tokens)
        known = f"SELECT token, indexed, rewrites FROM sessions_3 WHERE token IN ({listed(tokens)})"
        now = {token: (indexed, rewrites) for token, indexed, rewrites in db.query(known)}
        sound = {
            token: max(offset, now[token][0])
            for token, offset, rewrites in step.progress
            if token in now and now[token][1] == rewrites
        }
        db.add_words(
            [
                (number, terms)
                for number, terms in step.rows
                if (token := number // SEQS) in sound and number % SEQS >= now[token][0]
            ]
        )
        if sound:
            values = ",".join([f"({int(token)},{int(offset)})" for token, offset in sound.items()])
            db.query(
                "UPDATE sessions_3 SET indexed = column2,"
                " is_behind = CASE WHEN owner IS NULL AND next_offset <= column2 THEN 0 ELSE 1 END"
                f" FROM (VALUES {values}) v WHERE token = column1"
            )


class Backlog:
    """What the index lacks of some sessions, or of all, when this is made."""

    def __init__(self, db: Database, tokens: Iterable[int] | None) -> None:
        among = "" if tokens is None else f" AND token IN ({listed(tokens)})"
        # Each with the most that it lacks. One that lacks nothing is here to have its flag cleared.
        self.left: list[tuple[int, int]] = db.query(
            f"SELECT token, next_offset - indexed FROM sessions_3 WHERE is_behind = 1{among}"
            " AND (indexed < next_offset OR owner IS NULL) ORDER BY token DESC"
        )
        self._reached = Progress(0, 0, 0)
        self._terms = Terms()

    def next_step(self, db: Database) -> Step:
        tokens, count = list[int](), 0
        for token, lacking in reversed(self.left):
            if (count := count + lacking + 1) > _STEP_RECORDS and tokens:
                break
            tokens.append(token)
        columns = "token, indexed, shared, packed, next_offset, rewrites"
        found = {
            row[0]: row
            for row in db.query(f"SELECT {columns} FROM sessions_3 WHERE token IN ({listed(tokens)})")
        }
        at_hand = _short_logs(db, found.values()) if len(tokens) > 1 else {}
        step, size = Step([], []), 0
        for token in tokens:
            if token in found:
                _, indexed, shared, packed, length, rewrites = found[token]
                start = max(indexed, shared, self._reached.offset * ((token, rewrites) == self._reached[::2]))
                own: Iterable[tuple[int, bytes]] = (known := at_hand.get(token, []))
                if [seq for seq, _ in known] != list(range(start, min(length, start + len(known) + 1))):
                    own = _own_records(db, token, packed, start, length)
                offset = length
                for seq, record in own:
                    if size >= _STEP_BYTES:
                        offset = seq
                        break
                    if terms := self._terms.of(record):
                        step.rows.append((token * SEQS + seq, terms + session_term(token)))
                    size += len(terms) + 20
                self._reached = Progress(token, offset, rewrites)
                step.progress.append(self._reached)
                if offset < length:
                    break
            self.left.pop()
        return step


def _short_logs(db: Database, sessions: Iterable[Any]) -> dict[int, list[tuple[int, bytes]]]:
    """The rows that are not indexed, by token, in one query."""
    ranges = [
        f"({token},{indexed},{min(length, max(indexed, shared) + _STEP_RECORDS)})"
        for token, indexed, shared, packed, length, _ in sessions
        if packed <= indexed < length
    ]
    found: dict[int, list[tuple[int, bytes]]] = {}
    sql = (
        f"SELECT session, seq, {db.as_bytes('record')} FROM (VALUES {','.join(ranges)}) v CROSS JOIN events_3"
        " WHERE session = column1 AND seq >= column2 AND seq < column3"
    )
    for token, seq, record in sorted(db.query(sql)) if ranges else ():
        found.setdefault(token, []).append((seq, record))
    return found


def _own_records(db: Database, token: int, packed: int, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
    """Without streamed chunks. It ends at damage, which opening the session reports."""
    with contextlib.suppress(SessionNotFoundError):
        while start < stop and (
            runs := records.held_by(db, token, packed, start, min(stop, start + PAGE_RECORDS), PAGE_RECORDS)
        ):
            for run in runs:
                if not isinstance(run, Packed) or run.is_sound():
                    yield from (
                        (seq, run._record(seq)) for seq in range(start, run.stop) if not run._is_chunk(seq)
                    )
                start = run.stop
