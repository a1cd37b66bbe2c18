"""Finding and listing sessions."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import orjson

from tether_actors.errors import CorruptSessionError, TetherError
from tether_actors.log.fold.work import Status
from tether_actors.log.values.budget import Budget, Spent
from tether_actors.log.values.checksum import digest, unpack
from tether_actors.log.values.header import Header, Origin
from tether_actors.log.values.identity import SessionId
from tether_actors.stores.protocol import ABANDONED, gone, shown_status
from tether_actors.stores.sql.database import Database, listed
from tether_actors.stores.sql.trees import tree_query
from tether_actors.stores.values import NEVER, Selection, SessionInfo

_FEW = 2000
_WOKEN = f"due_at < {NEVER} AND woken_at < {NEVER} AND status != 'running'"


def cwd_digest(cwd: str | None) -> str | None:
    """A path may be too long for an index, or hold a NUL."""
    return None if cwd is None else digest(cwd.encode(errors="surrogatepass"))


def select_infos(db: Database) -> str:
    return f"""
        SELECT header, next_offset, token, epoch, owner, id, name, created_at, parent_id, origin,
        status, woken_at < {NEVER}, inbox_size + posted_inputs, updated_at, nullif(wake_at, {NEVER}),
        knocks, is_served, is_stopping + posted_stops, b.tokens, b.steps, b.spent_tokens, b.spent_steps,
        (SELECT text FROM captions_3 WHERE session = token AND kind = 'given'),
        (SELECT text FROM captions_3 WHERE session = token AND kind = 'title' ORDER BY seq DESC LIMIT 1),
        (SELECT text FROM captions_3 WHERE session = token AND kind = 'preview' ORDER BY seq LIMIT 1),
        (SELECT {db.as_object.format("l.name, l.value")} FROM labels_3 l WHERE session = token)
        FROM sessions_3 LEFT JOIN budgets_3 b ON b.session = token"""


def info_of(row: Sequence[Any]) -> SessionInfo:
    stored_header, next_offset, token, epoch, owner = row[:5]
    status, is_woken, inbox_size, updated_at, wake_at, knocks, is_served, is_stopping = row[10:18]
    tokens, steps, spent_tokens, spent_steps, given_title, title, preview, labels = row[18:]
    status = shown_status(status, is_woken)
    try:
        header, is_damaged = Header.from_json(unpack(stored_header)), False
    except (ValueError, TypeError):
        header, is_damaged = _indexed_header(*row[5:10]), True
    return SessionInfo(
        *(header, next_offset, token, epoch, owner, is_damaged, status, inbox_size, updated_at),
        title=given_title or title,
        preview=preview,
        labels=orjson.loads(labels or "{}"),
        wake_at=wake_at,
        budget=None if spent_tokens is None else Budget(tokens=tokens, steps=steps),
        spent=None if spent_tokens is None else Spent(spent_tokens, spent_steps),
        knocks=knocks,
        is_served=bool(is_served),
        is_stopping=bool(is_stopping),
    )


def _indexed_header(id: str, name: str, created_at: int, parent_id: str, origin: Origin) -> Header:
    try:
        return Header(id=id, name=name, created_at=created_at, parent_id=parent_id, origin=origin)
    except ValueError as error:
        raise CorruptSessionError(id, 0, f"its header is unreadable: {error}") from error


def tree(db: Database, token: int, forks: bool) -> list[SessionInfo]:
    rows = db.query(f"{select_infos(db)} WHERE token IN ({tree_query(token, forks=forks)})")
    if not rows:
        raise gone()
    return [info_of(row) for row in rows]


def find(
    db: Database, refs: list[tuple[SessionId | None, str | None]]
) -> list[SessionInfo | Exception | None]:
    """Each item is an id and a name. A session with the id comes before one with the name."""
    by_id = _rows_by(db, "id", [str(id) for id, _ in refs if id is not None])
    by_name = _rows_by(db, "name", [name for id, name in refs if name is not None and str(id) not in by_id])
    found: list[SessionInfo | Exception | None] = []
    for id, name in refs:
        row = by_id.get(str(id)) or by_name.get(name or "")
        try:
            found.append(None if row is None else info_of(row))
        except TetherError as error:
            found.append(error)
    return found


def _rows_by(db: Database, column: Literal["id", "name"], values: list[str]) -> dict[str, Any]:
    if not values:
        return {}
    rows = db.query(f"{select_infos(db)} WHERE {column} IN ({','.join('?' * len(values))})", *values)
    return {row[5 if column == "id" else 6]: row for row in rows}


class _Filter(NamedTuple):
    """A condition as a query that an index serves, and as a test of the row `s`. Both take the parameters."""

    tokens: str
    test: str
    parameters: tuple[object, ...] = ()


def _on_columns(condition: str, *parameters: object) -> _Filter:
    return _Filter(f"SELECT token FROM sessions_3 WHERE {condition}", condition, parameters)


def _among(tokens: str) -> _Filter:
    return _Filter(tokens, f"token IN ({tokens})")


def _with_status(status: Status) -> _Filter:
    """A waking post makes a session due, whatever its mark says."""
    if status == "idle":
        return _on_columns(f"status = 'idle' AND NOT ({_WOKEN})")
    # The partial index is used only for a query that repeats its condition.
    marked = "status != 'idle' AND status = ?"
    if status != "due":
        return _on_columns(f"{marked} AND NOT ({_WOKEN})", status)
    tokens = f"SELECT token FROM sessions_3 WHERE {marked} UNION SELECT token FROM sessions_3 WHERE {_WOKEN}"
    return _Filter(tokens, f"({marked} OR {_WOKEN})", (status,))


def _filters(db: Database, selection: Selection) -> Iterator[_Filter]:
    """Those that usually choose the fewest come first."""
    if selection.parent is not None:
        yield _on_columns("parent_id = ?", str(selection.parent))
    for pair in selection.labels.items():
        having = "SELECT session FROM labels_3 l WHERE l.name = ? AND l.value = ?"
        yield _Filter(having, f"EXISTS ({having} AND session = s.token)", pair)
    if selection.status is not None:
        yield _with_status(selection.status)
    if selection.unattended:
        owners = db.query("SELECT DISTINCT owner FROM sessions_3 WHERE owner IS NOT NULL")
        dead = listed([ABANDONED, *(owner for (owner,) in owners if not db.is_held(owner))])
        yield _among(
            f"SELECT token FROM sessions_3 WHERE owner IN ({dead}) UNION SELECT session FROM posts_3"
        )
    if selection.cwd is not None:
        yield _on_columns("cwd_digest = ?", cwd_digest(selection.cwd))
    if selection.origin is not None:
        yield _on_columns("origin = ?", selection.origin)
    if selection.roots:
        yield _on_columns("parent_id IS NULL")
    if (time := selection.updated_before) is not None:
        older = (
            f"SELECT token FROM sessions_3 WHERE rested_at < {int(time)} AND owner IS NULL UNION ALL"
            f" SELECT token FROM sessions_3 WHERE owner IS NOT NULL AND updated_at < {int(time)}"
        )
        yield _Filter(older, f"updated_at < {int(time)}")


def select(db: Database, selection: Selection) -> list[SessionInfo]:
    """If some filter chooses few sessions, those are sorted. If none does, the order's index is walked."""
    filters, few = list(_filters(db, selection)), None
    for each in filters:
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
        chosen = f"SELECT token FROM sessions_3 s {ordered}"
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
    return dict(db.query(f"SELECT token, next_offset FROM sessions_3 WHERE token IN ({listed(tokens)})"))
