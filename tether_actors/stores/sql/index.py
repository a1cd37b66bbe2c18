"""Finding and listing sessions."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from tether_actors.errors import CorruptSessionError
from tether_actors.log.values.checksum import digest, unpack
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import SessionId
from tether_actors.stores.abilities import Selection
from tether_actors.stores.protocol import (
    ABANDONED,
    SessionInfo,
    with_posts,
)
from tether_actors.stores.sql.database import Database, listed

_FEW = 2000
_DUE = """
SELECT token FROM sessions$ WHERE status IN ('due', 'running') AND status != 'running'
UNION SELECT token FROM posts$ CROSS JOIN sessions$
WHERE token = session AND inputs IS NOT NULL AND status != 'running'
"""


def cwd_digest(cwd: str | None) -> str | None:
    """A path may be too long for an index, or hold a NUL."""
    return None if cwd is None else digest(cwd.encode(errors="surrogatepass"))


def select_infos(db: Database) -> str:
    columns = "header, next_offset, token, epoch, owner, id, name, created_at, parent_id, origin"
    if db.version > 1:
        columns += f""", status, inbox_size,
            (SELECT CAST(sum(inputs) AS BIGINT) FROM posts$ WHERE session = token), updated_at,
            (SELECT text FROM captions$ WHERE session = token AND kind = 'given'),
            (SELECT text FROM captions$ WHERE session = token AND kind = 'title' ORDER BY seq DESC LIMIT 1),
            (SELECT text FROM captions$ WHERE session = token AND kind = 'preview' ORDER BY seq LIMIT 1),
            (SELECT {db.as_object.format("l.name, l.value")} FROM labels$ l WHERE session = token)"""
    return f"SELECT {columns} FROM sessions$"


def info_of(row: Sequence[Any]) -> SessionInfo:
    kept: tuple[Any, ...] = ()
    if row[10:]:
        updated_at, given, title, preview, labels = row[13:]
        kept = *with_posts(*row[10:13]), updated_at, given or title, preview, orjson.loads(labels or "{}")
    with suppress(ValueError, TypeError):
        return SessionInfo(Header.from_json(unpack(row[0])), row[1], row[2], row[3], row[4], False, *kept)
    id, name, created_at, parent_id, origin = row[5:10]
    try:
        indexed = Header(id=id, name=name, created_at=created_at, parent_id=parent_id, origin=origin)
    except ValueError as error:
        raise CorruptSessionError(id, 0, f"its header is unreadable: {error}") from error
    return SessionInfo(indexed, row[1], row[2], row[3], row[4], True, *kept)


def find(db: Database, id: SessionId | None, name: str | None) -> SessionInfo | None:
    rows = db.query(f"{select_infos(db)} WHERE id = ?", str(id)) if id is not None else []
    if not rows and name is not None:
        rows = db.query(f"{select_infos(db)} WHERE name = ?", name)
    return info_of(rows[0]) if rows else None


class _Filter(NamedTuple):
    """A condition as a query that an index serves, and as a test of the row `s`. Both take the parameters."""

    tokens: str
    test: str
    parameters: tuple[object, ...] = ()


def _on_columns(condition: str, *parameters: object) -> _Filter:
    return _Filter(f"SELECT token FROM sessions$ WHERE {condition}", condition, parameters)


def _among(tokens: str) -> _Filter:
    return _Filter(tokens, f"token IN ({tokens})")


def _filters(db: Database, selection: Selection) -> Iterator[_Filter]:
    """Those that usually choose the fewest come first."""
    if selection.parent is not None:
        yield _on_columns("parent_id = ?", str(selection.parent))
    for pair in selection.labels.items():
        having = "SELECT session FROM labels$ l WHERE l.name = ? AND l.value = ?"
        yield _Filter(having, f"EXISTS ({having} AND session = s.token)", pair)
    if selection.due:
        yield _among(_DUE)
    if selection.unattended:
        owners = db.query("SELECT DISTINCT owner FROM sessions$ WHERE owner IS NOT NULL")
        dead = listed([ABANDONED, *(owner for (owner,) in owners if not db.is_held(owner))])
        yield _among(f"SELECT token FROM sessions$ WHERE owner IN ({dead}) UNION SELECT session FROM posts$")
    if selection.cwd is not None:
        yield _on_columns("cwd_digest = ?", cwd_digest(selection.cwd))
    if selection.origin is not None:
        yield _on_columns("origin = ?", selection.origin)
    if selection.roots:
        yield _on_columns("parent_id IS NULL")
    if (time := selection.updated_before) is not None:
        older = (
            f"SELECT token FROM sessions$ WHERE rested_at < {int(time)} AND owner IS NULL UNION ALL"
            f" SELECT token FROM sessions$ WHERE owner IS NOT NULL AND updated_at < {int(time)}"
        )
        yield _Filter(older, f"updated_at < {int(time)}")


def select(db: Database, selection: Selection) -> list[SessionInfo]:
    """If some filter chooses few sessions, those are sorted. If none does, the order's index is walked."""
    filters, few = list(_filters(db, selection)), None
    for each in filters if db.version > 1 else ():
        if len(found := db.query(f"{each.tokens} LIMIT {_FEW + 1}", *each.parameters)) <= _FEW:
            few = f"token IN ({listed(token for (token,) in found)})"
            filters.remove(each)
            break
    limit = 2**62 if selection.limit is None else selection.limit

    def first(time: str, condition: str, *, is_walked: bool) -> list[Any]:
        tests = [condition, *(each.test for each in filters)]
        values = [value for each in filters for value in each.parameters]
        # An expression keeps the planner from walking an index that does not narrow the search.
        time = time if is_walked else f"{time} + 0"
        if selection.before is not None:
            tests.append(f"({time}, id) < (?, ?)")
            values += selection.before[0], str(selection.before[1])
        ordered = f"WHERE {' AND '.join(tests)} ORDER BY {time} DESC, id DESC LIMIT ?"
        chosen = f"SELECT token FROM sessions$ s {ordered}"
        return db.query(f"{select_infos(db)} WHERE token IN ({chosen})", *values, limit)

    if selection.order == "created":
        rows = first("created_at", few or "TRUE", is_walked=few is None)
    elif few is not None:
        rows = first("updated_at", few, is_walked=False)
    else:
        # One that is claimed or released between two of these is still found by the third.
        rows = first("updated_at", "owner IS NOT NULL", is_walked=False)
        older = "TRUE" if (time := selection.updated_before) is None else f"rested_at < {int(time)}"
        rows += first("rested_at", f"{older} AND rested_at + 0 = updated_at", is_walked=True)
        rows += first("updated_at", "owner IS NOT NULL AND rested_at + 0 != updated_at", is_walked=False)
    infos = map(info_of, {row[2]: row for row in rows}.values())
    return sorted(infos, key=selection._place_of, reverse=True)[:limit]


def lengths(db: Database, tokens: Sequence[int]) -> dict[int, int]:
    return dict(db.query(f"SELECT token, next_offset FROM sessions$ WHERE token IN ({listed(tokens)})"))
