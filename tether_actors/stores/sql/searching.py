"""The search index. It is caught up by whoever searches, a little at a time, so an append pays nothing.

A row stands for one message, under the session that stores it. Its number is that session's token and the
seq, and its terms end with one for the session, so that the index itself can narrow a search to a few.
"""

import contextlib
import heapq
from collections.abc import Iterator
from typing import NamedTuple

from tether_actors.errors import CorruptSessionError, SessionNotFoundError
from tether_actors.log.values.identity import Labels
from tether_actors.log.values.pages import PAGE_RECORDS, Packed
from tether_actors.log.values.words import CANDIDATES, Hit, Hits, Query, Terms
from tether_actors.stores.sql import records
from tether_actors.stores.sql.database import Database, listed
from tether_actors.stores.sql.index import info_of, select_infos

_SEQ_BITS = 32
_MOST_SESSION_TERMS = 1000
# Of one step of catching up: appends wait behind its transaction.
_STEP_BYTES = 96 * 1024
_STEP_SESSIONS = 256

_TREE = """
WITH RECURSIVE tree (token, id) AS (
    SELECT token, id FROM sessions$ WHERE token = ?
    UNION SELECT s.token, s.id FROM sessions$ s JOIN tree t ON s.parent_id = t.id
) SELECT token FROM tree
"""


class Progress(NamedTuple):
    """The index has a session's events up to `offset`, as they were after so many rewrites."""

    token: int
    offset: int
    rewrites: int


class Step(NamedTuple):
    rows: list[tuple[int, str]]
    progress: list[Progress]


def forget(db: Database, token: int) -> None:
    """Take a session out of the index, and void what is being made of its records."""
    (indexed,) = db.locked(token, "indexed")
    if indexed:
        db.drop_words(token << _SEQ_BITS, token + 1 << _SEQ_BITS)
    db.query(
        "UPDATE sessions$ SET indexed = 0, is_behind = 1, rewrites = rewrites + 1 WHERE token = ?", token
    )


def store(db: Database, step: Step) -> None:
    """Leaves out a session that has been deleted, rewritten or indexed meanwhile."""
    with db.transaction(durable=False):
        tokens = [each.token for each in step.progress]
        db.lock_in_order("token", tokens)
        known = f"SELECT token, indexed, rewrites FROM sessions$ WHERE token IN ({listed(tokens)})"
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
                if (token := number >> _SEQ_BITS) in sound and number % 2**_SEQ_BITS >= now[token][0]
            ]
        )
        if sound:
            values = ",".join([f"({int(token)},{int(offset)})" for token, offset in sound.items()])
            db.query(
                "UPDATE sessions$ SET indexed = column2,"
                " is_behind = CASE WHEN owner IS NULL AND next_offset <= column2 THEN 0 ELSE 1 END"
                f" FROM (VALUES {values}) v WHERE token = column1"
            )


class Search:
    """One search. Its methods run in the reader's thread, one after another."""

    def __init__(self, query: Query, labels: Labels, within: int | None, limit: int) -> None:
        self._query, self._labels, self._within, self._limit = query, labels, within, limit
        # For each session that stores events in view: those that show them, oldest first, and up to what seq.
        self._viewers: dict[int, list[tuple[int, int]]] | None = None
        self._behind: list[int] = []
        self._resume = Progress(0, 0, 0)
        self._terms = Terms()
        self._unindexed: list[tuple[float, int]] = []

    def begin(self, db: Database) -> None:
        among = ""
        if (scope := self._scope(db)) is not None:
            self._viewers = _viewers(db, scope)
            among = f" AND token IN ({listed(self._viewers)})"
        behind = f"SELECT token FROM sessions$ WHERE is_behind = 1{among}"
        wanted = " AND (indexed < next_offset OR owner IS NULL) ORDER BY token DESC"
        self._behind = [token for (token,) in db.query(behind + wanted)]

    def _scope(self, db: Database) -> set[int] | None:
        having = "SELECT session FROM labels$ WHERE name = ? AND value = ?"
        found = [db.query(having, *pair) for pair in self._labels.items()]
        found += [] if self._within is None else [db.query(_TREE, self._within)]
        return set.intersection(*[{token for (token,) in rows} for rows in found]) if found else None

    @property
    def is_behind(self) -> bool:
        return bool(self._behind)

    def next_step(self, db: Database) -> Step:
        """The rows of the next few messages that the index lacks."""
        step, size = Step([], []), 0
        columns = "token, indexed, shared, packed, next_offset, rewrites"
        tokens = self._behind[-_STEP_SESSIONS:]
        found = {
            row[0]: row
            for row in db.query(f"SELECT {columns} FROM sessions$ WHERE token IN ({listed(tokens)})")
        }
        for token in reversed(tokens):
            if token in found:
                _, indexed, shared, packed, length, rewrites = found[token]
                done = self._resume.offset if (token, rewrites) == self._resume[::2] else 0
                offset = length
                for seq, record in _own_records(db, token, packed, max(indexed, shared, done), length):
                    if size >= _STEP_BYTES:
                        offset = seq
                        break
                    if terms := self._terms.of(record):
                        step.rows.append((token << _SEQ_BITS | seq, f"{terms}s{token}"))
                    size += len(terms) + 20
                self._resume = Progress(token, offset, rewrites)
                step.progress.append(self._resume)
                if offset < length:
                    break
            self._behind.pop()
        return step

    def scan(self, step: Step) -> None:
        """Search rows that could not be stored."""
        query = self._query
        self._unindexed += [
            (query.score(terms), number)
            for number, terms in step.rows
            if query.matches(terms) and self._viewer(number) is not None
        ]
        self._unindexed = heapq.nlargest(CANDIDATES, self._unindexed)

    def _viewer(self, number: int) -> int | None:
        holder, seq = divmod(number, 1 << _SEQ_BITS)
        if self._viewers is None:
            return holder
        return next((viewer for viewer, stop in self._viewers.get(holder, ()) if seq < stop), None)

    def _candidates(self, db: Database) -> list[tuple[float, int]]:
        viewers, query = self._viewers, self._query
        one_of = [f"s{token}" for token in viewers] if viewers and len(viewers) <= _MOST_SESSION_TERMS else []
        found: list[tuple[float, int]] = []
        below, limit = 2**63 - 1, CANDIDATES
        while len(found) < CANDIDATES and viewers != {}:
            rows = db.find_words(query.terms, one_of, below, limit)
            found += [(query.score(terms), n) for n, terms in rows if self._viewer(n) is not None]
            if len(rows) < limit:
                break
            below, limit = rows[-1][0], min(4 * limit, 32 * CANDIDATES)
        return found

    def hits(self, db: Database) -> list[Hit]:
        ranked = sorted(
            {n: (score, n) for score, n in self._candidates(db) + self._unindexed}.values(), reverse=True
        )
        hits = Hits(self._query)
        for at in range(0, len(ranked), self._limit):
            numbers = [number for _, number in ranked[at : at + self._limit]]
            viewers = [self._viewer(number) or 0 for number in numbers]
            rows = db.query(f"{select_infos(db)} WHERE token IN ({listed(viewers)})")
            headers = {info.token: info.header for info in map(info_of, rows)}
            for number, viewer in zip(numbers, viewers, strict=True):
                seq = number % 2**_SEQ_BITS
                with contextlib.suppress(SessionNotFoundError, CorruptSessionError, LookupError):
                    record = records.read(db, viewer, seq, 1).records[0]
                    hits.add(headers[viewer], seq, record)
                if len(hits.found) == self._limit:
                    return hits.found
        return hits.found


def _viewers(db: Database, scope: set[int]) -> dict[int, list[tuple[int, int]]]:
    links: dict[int, tuple[int, int]] = {}
    wanted = scope
    while wanted:
        sharing = (
            f"SELECT token, base, shared FROM sessions$ WHERE token IN ({listed(wanted)}) AND shared > 0"
        )
        found = {token: (base, shared) for token, base, shared in db.query(sharing)}
        links |= found
        wanted = {base for base, _ in found.values()} - links.keys() - scope
    viewers = {token: [(token, 2**_SEQ_BITS)] for token in scope}
    for viewer in sorted(scope):
        holder, stop = viewer, 2**_SEQ_BITS
        while holder in links and links[holder][0] not in scope:
            holder, stop = links[holder][0], min(stop, links[holder][1])
            viewers.setdefault(holder, []).append((viewer, stop))
    return viewers


def _own_records(db: Database, token: int, packed: int, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
    """Without streamed chunks. It ends at damage, which opening the session reports."""
    with contextlib.suppress(SessionNotFoundError):
        while start < stop and (
            runs := records.held_by(db, token, packed, start, min(stop, start + PAGE_RECORDS), PAGE_RECORDS)
        ):
            for run in runs:
                if not isinstance(run, Packed) or run.is_sound():
                    yield from (
                        (seq, run.record(seq)) for seq in range(start, run.stop) if not run.is_chunk(seq)
                    )
                start = run.stop
