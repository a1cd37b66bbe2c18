"""Reading a log, and packing its rows into pages."""

import contextlib
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from tether_actors.errors import CorruptSessionError, SessionNotFoundError
from tether_actors.log.values.pages import PAGE_BYTES, PAGE_RECORDS, Packed, Rows
from tether_actors.stores.protocol import gone
from tether_actors.stores.sql.database import Database
from tether_actors.stores.values import Page

_CHAIN = """
WITH RECURSIVE chain (token, base, shared, packed) AS (
    SELECT token, base, shared, packed FROM sessions_3 WHERE token = ?
    UNION
    SELECT s.token, s.base, s.shared, s.packed FROM sessions_3 s
    JOIN chain c ON s.token = c.base WHERE c.shared > ?
) SELECT token, shared, packed FROM chain ORDER BY token DESC
"""

_PAGES_A_READ = 512
_PAGES_A_PACKING = 2


def _extent(db: Database, token: int) -> Any:
    """The events that it shares, the seq up to which its own are in pages, and its length."""
    rows = db.query("SELECT shared, packed, next_offset FROM sessions_3 WHERE token = ?", token)
    if not rows:
        raise gone()
    return rows[0]


def _rows(db: Database, holder: int, start: int, stop: int) -> list[bytes]:
    record = db.as_bytes("record")
    sql = f"SELECT {record} FROM events_3 WHERE session = ? AND seq >= ? AND seq < ? ORDER BY seq"
    return [record for (record,) in db.query(sql, holder, start, stop)]


def _pages(db: Database, holder: int, start: int, stop: int) -> list[Packed]:
    sql = (
        f"SELECT first, stop, {db.as_bytes('data')} FROM pages_3"
        " WHERE session = ? AND first > ? AND first < ? AND stop > ? ORDER BY first LIMIT ?"
    )
    found = db.query(sql, holder, start - PAGE_RECORDS, stop, start, _PAGES_A_READ)
    return [Packed(first, min(end, stop), data) for first, end, data in found]


def held_by(
    db: Database, holder: int, packed: int, start: int, stop: int, most_rows: int
) -> list[Packed | Rows]:
    """One session's own records from `start`. They may stop short, but leave nothing out."""
    runs: list[Packed | Rows] = []
    for page in _pages(db, holder, start, stop) if start < packed else ():
        if page.first > start:
            return runs
        runs.append(page)
        start = page.stop
    if packed <= start < stop:
        wanted = min(stop - start, most_rows)
        rows = _rows(db, holder, start, start + wanted)
        # Tells a packing or a deletion meanwhile from damage.
        if (len(rows) < wanted or not all(rows)) and (now := _extent(db, holder)[1]) > packed:
            return runs + held_by(db, holder, now, start, stop, most_rows)
        runs += [Rows(start, rows)] if rows else []
    return runs


def read_runs(
    db: Database, token: int, start: int, stop: int, most_rows: int = 4 * PAGE_RECORDS
) -> tuple[list[Packed | Rows], int]:
    # An ancestor may be deleted meanwhile, leaving its events to a fork. A second look finds them there.
    with contextlib.suppress(SessionNotFoundError):
        runs, next_offset = _read_runs(db, token, start, stop, most_rows)
        if start >= min(stop, next_offset) or (runs and all(r.data for r in runs if isinstance(r, Packed))):
            return runs, next_offset
    return _read_runs(db, token, start, stop, most_rows)


def _read_runs(
    db: Database, token: int, start: int, stop: int, most_rows: int
) -> tuple[list[Packed | Rows], int]:
    shared, packed, next_offset = _extent(db, token)
    stop = min(stop, next_offset)
    holders = [(token, packed, stop)]
    if start < shared:
        holders, end = [], stop
        # A child's token is greater than its base's, so the chain comes newest first.
        for holder, first, packed in db.query(_CHAIN, token, start):
            if end > max(start, first):
                holders.append((holder, packed, end))
                end = first
    runs: list[Packed | Rows] = []
    for holder, packed, end in reversed(holders):
        runs += held_by(db, holder, packed, runs[-1].stop if runs else start, end, most_rows)
        if not runs or runs[-1].stop < end:
            break
    if start < stop and (not runs or not all(run.data for run in runs if isinstance(run, Packed))):
        _extent(db, token)
    return runs, next_offset


def read(db: Database, token: int, start: int, limit: int) -> Page:
    records: list[bytes] = []
    stop = start + limit
    while True:
        runs, next_offset = read_runs(db, token, start, stop, limit)
        for run in runs:
            if isinstance(run, Packed) and not run.is_sound():
                if records:  # The next read begins at the damage, and names it.
                    return Page(records, next_offset)
                run._check(db.query("SELECT id FROM sessions_3 WHERE token = ?", token)[0][0])
            records += run.records(start)
            start = run.stop
        if not runs or start >= min(stop, next_offset):
            return Page(records, next_offset)


class Packing(NamedTuple):
    pages: list[Packed]
    # How often the session's records had been rewritten when they were read.
    rewrites: int


def make_pages(db: Database, token: int, *, even_short: bool = False) -> Packing:
    """Pages of the session's oldest rows. It stores nothing, so that the writer need not wait for it."""
    found = db.query("SELECT rewrites FROM sessions_3 WHERE token = ?", token)
    shared, packed, next_offset = _extent(db, token)
    start, pages = max(shared, packed), list[Packed]()
    while start < next_offset and len(pages) < _PAGES_A_PACKING:
        sizes = db.query(
            "SELECT length(record) FROM events_3 WHERE session = ? AND seq >= ? ORDER BY seq LIMIT ?",
            token,
            start,
            PAGE_RECORDS,
        )
        count = bisect_left(list(accumulate(size or 0 for (size,) in sizes)), PAGE_BYTES) + 1
        if count > len(sizes) < PAGE_RECORDS and not even_short:
            break
        if (page := Packed.pack(start, _rows(db, token, start, start + min(count, len(sizes))))) is None:
            break
        pages.append(page)
        start = page.stop
    return Packing(pages, found[0][0] if found else -1)


def store_pages(db: Database, token: int, packing: Packing) -> bool:
    """Put pages in place of their rows, unless the rows have changed since. Call it in a transaction."""
    pages, rewrites = packing
    first, stop = pages[0].first, pages[-1].stop
    unchanged = f"SELECT shared, packed FROM sessions_3 WHERE token = ? AND rewrites = ?{db.for_update}"
    found = db.query(unchanged, token, rewrites)
    if (
        not found
        or max(found[0]) != first
        or _rows(db, token, stop - 1, stop) != [pages[-1]._record(stop - 1)]
    ):
        return False
    db.drop_rows("session = ? AND seq < ?", token, stop)
    for page in pages:
        add_page(db, token, page)
    db.query("UPDATE sessions_3 SET packed = ? WHERE token = ?", stop, token)
    return True


def add_page(db: Database, token: int, page: Packed) -> None:
    db.query("INSERT INTO pages_3 VALUES (?, ?, ?, ?)", token, page.first, page.stop, page.data)


def add_as_pages(db: Database, token: int, id: str, first: int, records: Sequence[bytes]) -> None:
    while records:
        if (page := Packed.pack(first, records)) is None:
            raise CorruptSessionError(id, first, "the record does not match its checksum")
        add_page(db, token, page)
        first, records = page.stop, records[page.stop - first :]


def pack(db: Database, token: int, packing: Packing) -> list[Packed]:
    with db.transaction(durable=False):
        return packing.pages if store_pages(db, token, packing) else []
