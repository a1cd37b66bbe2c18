"""One search: which sessions it covers, who shows each message, and the best of its matches."""

import contextlib
import heapq

from tether_actors.errors import CorruptSessionError, SessionNotFoundError
from tether_actors.log.values.identity import Labels
from tether_actors.log.values.words import CANDIDATES, Hit, Hits, Query
from tether_actors.stores.sql import records
from tether_actors.stores.sql.database import Database, listed
from tether_actors.stores.sql.index import info_of, select_infos
from tether_actors.stores.sql.trees import tree_query
from tether_actors.stores.sql.words import SEQS, Backlog, Step, session_term

_MOST_SESSION_TERMS = 1000


class Search:
    """One search. Its methods run in the reader's thread, one after another."""

    def __init__(self, query: Query, labels: Labels, within: int | None, limit: int) -> None:
        self._query, self._labels, self._within, self._limit = query, labels, within, limit
        # For each session that stores events in view: those that show them, oldest first, and up to what seq.
        self._viewers: dict[int, list[tuple[int, int]]] | None = None
        self._unindexed: list[tuple[float, int]] = []

    def begin(self, db: Database) -> Backlog:
        if (scope := self._scope(db)) is not None:
            self._viewers = _viewers(db, scope)
        return Backlog(db, self._viewers)

    def _scope(self, db: Database) -> set[int] | None:
        having = "SELECT session FROM labels_3 WHERE name = ? AND value = ?"
        found = [db.query(having, *pair) for pair in self._labels.items()]
        if self._within is not None:
            found.append(db.query(tree_query(self._within, forks=True)))
        return set.intersection(*[{token for (token,) in rows} for rows in found]) if found else None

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
        holder, seq = divmod(number, SEQS)
        if self._viewers is None:
            return holder
        return next((viewer for viewer, stop in self._viewers.get(holder, ()) if seq < stop), None)

    def _candidates(self, db: Database) -> list[tuple[float, int]]:
        viewers, query = self._viewers, self._query
        one_of = (
            [session_term(token) for token in viewers]
            if viewers and len(viewers) <= _MOST_SESSION_TERMS
            else []
        )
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
            places = ",".join(f"({number // SEQS},{number % SEQS})" for number in numbers)
            unpacked = dict(
                db.query(
                    f"SELECT session * {SEQS} + seq, {db.as_bytes('record')} FROM (VALUES {places}) v"
                    " CROSS JOIN events_3 WHERE session = column1 AND seq = column2"
                )
            )
            for number, viewer in zip(numbers, viewers, strict=True):
                seq = number % SEQS
                with contextlib.suppress(SessionNotFoundError, CorruptSessionError, LookupError):
                    record = unpacked.get(number) or records.read(db, viewer, seq, 1).records[0]
                    hits.add(headers[viewer], seq, record)
                if len(hits.found) == self._limit:
                    return hits.found
        return hits.found


def _viewers(db: Database, scope: set[int]) -> dict[int, list[tuple[int, int]]]:
    links: dict[int, tuple[int, int]] = {}
    wanted = scope
    while wanted:
        sharing = (
            f"SELECT token, base, shared FROM sessions_3 WHERE token IN ({listed(wanted)}) AND shared > 0"
        )
        found = {token: (base, shared) for token, base, shared in db.query(sharing)}
        links |= found
        wanted = {base for base, _ in found.values()} - links.keys() - scope
    viewers = {token: [(token, SEQS)] for token in scope}
    for viewer in sorted(scope):
        holder, stop = viewer, SEQS
        while holder in links and links[holder][0] not in scope:
            holder, stop = links[holder][0], min(stop, links[holder][1])
            viewers.setdefault(holder, []).append((viewer, stop))
    return viewers
