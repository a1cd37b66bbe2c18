"""The queries and transactions that SQLite and PostgreSQL share. All of it blocks."""

import abc
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import attrs

from tether_actors.errors import (
    CorruptSessionError,
    HasDescendantsError,
    SeedError,
    SessionBusyError,
    SessionExistsError,
    SessionLostError,
    SessionNotFoundError,
)
from tether_actors.log.values.checksum import pack, unpack
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import SessionId
from tether_actors.stores.protocol import (
    ABANDONED,
    Claim,
    Listing,
    NotStoredError,
    Page,
    Parent,
    Post,
    SessionInfo,
    busy,
    gone,
    lost,
    outgrown,
)

T = TypeVar("T")
R = TypeVar("R")

_INFO = (
    "SELECT header, next_offset, token, epoch, owner, id, name, created_at, parent_id, origin FROM sessions"
)

_CHAIN = """
WITH RECURSIVE chain (token, base, shared) AS (
    SELECT token, base, shared FROM sessions WHERE token = ?
    UNION
    SELECT s.token, s.base, s.shared FROM sessions s JOIN chain c ON s.token = c.base WHERE c.shared > ?
) SELECT token, shared FROM chain ORDER BY token DESC
"""

_TREE = """
WITH RECURSIVE tree (token, id) AS (
    SELECT token, id FROM sessions WHERE token = ?
    UNION
    SELECT s.token, s.id FROM sessions s JOIN tree t ON s.parent_id = t.id
) SELECT token, id, owner FROM sessions WHERE token IN (SELECT token FROM tree) ORDER BY token
"""


class Creation(NamedTuple):
    header: Header
    records: Sequence[bytes]
    parent: Parent | None


class Write(NamedTuple):
    token: int
    epoch: int
    start: int
    records: Sequence[bytes]


class Release(NamedTuple):
    id: str
    epoch: int | None
    clean: bool


class RowsRefusedError(NotStoredError):
    """Rolled back over what was written, not over the database's state: part of a group may still succeed."""


def _info(row: Sequence[Any]) -> SessionInfo:
    with suppress(ValueError, TypeError):
        return SessionInfo(Header.from_json(unpack(row[0])), *row[1:5])
    id, name, created_at, parent_id, origin = row[5:]
    try:
        indexed = Header(id=id, name=name, created_at=created_at, parent_id=parent_id, origin=origin)
    except ValueError as error:
        raise CorruptSessionError(id, 0, f"its header is unreadable: {error}") from error
    return attrs.evolve(SessionInfo(indexed, *row[1:5]), is_damaged=True)


class Database(abc.ABC):
    """One connection, used from one thread. Its errors are `TetherError`s."""

    for_update = ""
    record_column = "record"

    def __init__(self, host_id: int) -> None:
        self.host_id = host_id

    @abc.abstractmethod
    def query(self, sql: str, *parameters: object) -> list[Any]:
        """Run a statement with `?` placeholders, and give its rows."""

    @abc.abstractmethod
    def transaction(self, durable: bool = True) -> AbstractContextManager[None]:
        """One that is not `durable` may be lost, but only together with this host and all that follows it."""

    @abc.abstractmethod
    def advance(self, writes: list[Write]) -> int:
        """Move each offset past its write, where owner, epoch and offset match. Gives how many did."""

    @abc.abstractmethod
    def insert(self, writes: list[Write]) -> None: ...

    @abc.abstractmethod
    def is_live(self, host_id: int) -> bool: ...

    @abc.abstractmethod
    def become_live(self) -> None:
        """Called in a transaction that is about to claim a session."""

    @abc.abstractmethod
    def announce(self, tokens: list[int]) -> None:
        """Called in a transaction that changes these sessions."""

    def lock_in_order(self, column: str, values: Sequence[object]) -> list[int]:
        """Lock sessions in the order of their tokens, as every transaction must, or hosts would deadlock.

        Gives the tokens that it locked: none, where a transaction locks the whole database.
        """
        return []

    def lock_names(self, names: Iterable[str]) -> None:  # noqa: B027
        """An insertion waits for another host's of the same name or id, so those need an order too."""

    def note_claims(self, tokens: Iterable[int]) -> None:  # noqa: B027
        """Called in a transaction that claims these sessions."""

    def note_releases(self, tokens: Iterable[int]) -> None:  # noqa: B027
        """Called in a transaction that releases these sessions."""

    def erase_events(self, token: int) -> None:
        self.query("DELETE FROM events WHERE session = ?", token)

    @abc.abstractmethod
    def erase(self, tokens: list[int]) -> None:
        """Called once these sessions are deleted."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def _locked(self, token: int, columns: str) -> Any:
        rows = self.query(f"SELECT {columns} FROM sessions WHERE token = ?{self.for_update}", token)
        if not rows:
            raise gone()
        return rows[0]

    def _is_held(self, owner: int | None) -> bool:
        return owner is not None and owner != ABANDONED and (owner == self.host_id or self.is_live(owner))

    def find(self, id: SessionId | None, name: str | None) -> SessionInfo | None:
        rows = self.query(f"{_INFO} WHERE id = ?", str(id)) if id is not None else []
        if not rows and name is not None:
            rows = self.query(f"{_INFO} WHERE name = ?", name)
        return _info(rows[0]) if rows else None

    def list_sessions(self, listing: Listing) -> list[SessionInfo]:
        clauses: dict[str, tuple[object, ...]] = {"TRUE": ()}
        if listing.parent is not None:
            clauses["parent_id = ?"] = (str(listing.parent),)
        if listing.origin is not None:
            clauses["origin = ?"] = (listing.origin,)
        if listing.before is not None:
            clauses["(created_at, id) < (?, ?)"] = (listing.before.created_at, str(listing.before.id))
        if listing.unattended:
            owners = self.query("SELECT DISTINCT owner FROM sessions WHERE owner IS NOT NULL")
            dead = (ABANDONED, *(owner for (owner,) in owners if not self._is_held(owner)))
            ownerless = f"SELECT token FROM sessions WHERE owner IN ({', '.join('?' * len(dead))})"
            clauses[f"token IN ({ownerless} UNION SELECT session FROM posts)"] = dead
        rows = self.query(
            f"{_INFO} WHERE {' AND '.join(clauses)} ORDER BY created_at DESC, id DESC LIMIT ?",
            *(value for values in clauses.values() for value in values),
            2**62 if listing.limit is None else listing.limit,
        )
        return [_info(row) for row in rows]

    def _together(
        self, action: Callable[[list[T]], Sequence[R | Exception]], items: list[T], durable: bool = True
    ) -> Sequence[R | Exception]:
        """One transaction for all; if an item spoils it, halve the group until that item is alone."""
        try:
            with self.transaction(durable):
                return action(items)
        except (SessionLostError, RowsRefusedError) as error:
            if len(items) == 1:
                return [error]
            halves = items[: len(items) // 2], items[len(items) // 2 :]
            return [outcome for half in halves for outcome in self._together(action, half, durable)]
        except Exception as error:
            return [error] * len(items)

    def _claim_each(
        self, claim: Callable[[T], Claim], lock_order: Callable[[T], Any], items: list[T]
    ) -> Sequence[Claim | Exception]:
        self.become_live()
        outcomes: dict[int, Claim | Exception] = {}
        for index in sorted(range(len(items)), key=lambda index: lock_order(items[index])):
            try:
                outcomes[index] = claim(items[index])
            except (SessionBusyError, SessionExistsError, SessionNotFoundError, SeedError) as error:
                outcomes[index] = error  # Raised before anything was changed, so the others go on.
        self.note_claims(each.token for each in outcomes.values() if isinstance(each, Claim))
        return [outcomes[index] for index in range(len(items))]

    def create(self, creations: list[Creation]) -> Sequence[Claim | Exception]:
        return self._together(self._create_all, creations)

    def _create_all(self, creations: list[Creation]) -> Sequence[Claim | Exception]:
        self.lock_in_order("token", [parent.token for _, _, parent in creations if parent])
        self.lock_names(str(ref) for header, _, _ in creations for ref in (header.id, header.name) if ref)
        return self._claim_each(self._create, lambda new: new.header.name or str(new.header.id), creations)

    def _create(self, creation: Creation) -> Claim:
        header, records, parent = creation
        base, shared = parent or (None, 0)
        if base is not None and self._locked(base, "next_offset")[0] < shared:
            raise outgrown()
        rows = self.query(
            "INSERT INTO sessions (id, name, created_at, parent_id, origin, base, shared, next_offset,"
            " epoch, owner, header) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 1, ?, ?)"
            " ON CONFLICT DO NOTHING RETURNING token",
            str(header.id),
            header.name,
            header.created_at,
            header.parent_id and str(header.parent_id),
            header.origin,
            base,
            shared,
            shared + len(records),
            self.host_id,
            pack(header.to_json()),
        )
        if not rows:
            taken = (
                header.id
                if self.query("SELECT 1 FROM sessions WHERE id = ?", str(header.id))
                else header.name
            )
            raise SessionExistsError(f"there is already a session {str(taken)!r}")
        token = rows[0][0]
        if records:
            self.insert([Write(token, 1, shared, records)])
        return Claim(token, 1, shared + len(records))

    def claim(self, wanted: list[tuple[int, bool]]) -> Sequence[Claim | Exception]:
        """Each item is a token, and whether to take it over."""
        return self._together(partial(self._claim_each, self._claim, itemgetter(0)), wanted, durable=False)

    def _claim(self, wanted: tuple[int, bool]) -> Claim:
        token, takeover = wanted
        id, owner, epoch, next_offset = self._locked(token, "id, owner, epoch, next_offset")
        if not takeover and owner != self.host_id and self._is_held(owner):
            raise busy(id)
        ((posted,),) = self.query(
            "UPDATE sessions SET epoch = ?, owner = ? WHERE token = ?"
            " RETURNING EXISTS (SELECT 1 FROM posts WHERE session = token)",
            epoch + 1,
            self.host_id,
            token,
        )
        return Claim(token, epoch + 1, next_offset, owner is None, bool(posted))

    def write(self, writes: list[Write]) -> Sequence[Exception | None]:
        return self._together(self._write, writes)

    def _write(self, writes: list[Write]) -> list[None]:
        if self.advance(writes) != len(writes):
            raise lost()
        self.insert(writes)
        self.announce([write.token for write in writes])
        return [None] * len(writes)

    def release(self, releases: list[Release]) -> Sequence[Exception | None]:
        return self._together(self._release, releases)

    def _release(self, releases: list[Release]) -> list[None]:
        self.note_releases(self.lock_in_order("id", [release.id for release in releases]))
        for id, epoch, clean in releases:
            self.query(
                "UPDATE sessions SET owner = ? WHERE id = ? AND owner = ? AND epoch = COALESCE(?, epoch)",
                None if clean else ABANDONED,
                id,
                self.host_id,
                epoch,
            )
        return [None] * len(releases)

    def fence(self, claim: Claim) -> Claim | None:
        with self.transaction():
            rows = self.query(
                "UPDATE sessions SET epoch = ? WHERE token = ? AND owner = ? AND epoch IN (?, ?)"
                " RETURNING next_offset",
                claim.epoch + 1,
                claim.token,
                self.host_id,
                claim.epoch,
                claim.epoch + 1,
            )
        return Claim(claim.token, claim.epoch + 1, rows[0][0]) if rows else None

    def _extent(self, token: int) -> Any:
        rows = self.query("SELECT shared, next_offset FROM sessions WHERE token = ?", token)
        if not rows:
            raise gone()
        return rows[0]

    def read(self, token: int, start: int, limit: int) -> Page:
        shared, next_offset = self._extent(token)
        end = stop = min(start + limit, next_offset)
        runs = []
        # A child's token is greater than its base's, so the chain comes newest first.
        for holder, first in self.query(_CHAIN, token, start) if start < shared else [(token, shared)]:
            if stop > max(start, first):
                sql = f"SELECT {self.record_column} FROM events WHERE session = ? AND seq >= ? AND seq < ?"
                runs.append(self.query(f"{sql} ORDER BY seq", holder, start, stop))
                stop = first
        records = [record for run in reversed(runs) for (record,) in run]
        if len(records) < end - start or not all(records):
            self._extent(token)  # Tells a deletion meanwhile from damage.
        return Page(records, next_offset)

    def delete(self, token: int, cascade: bool) -> list[int]:
        with self.transaction():
            (id,) = self._locked(token, "id")
            # A child may be created while we wait for its parent's lock, so look until nothing is new.
            tree: list[Any] = []
            while tree != (found := self.query(_TREE + self.for_update, token)):
                tree = found
            if len(tree) > 1 and not cascade:
                raise HasDescendantsError(id, [member for _, member, _ in tree if member != id])
            for _, member, owner in tree:
                if self._is_held(owner):
                    raise busy(member)
            tokens = [row[0] for row in tree]
            for member in tokens:
                self.erase_events(member)
                for table in ("posts", "checkpoints"):
                    self.query(f"DELETE FROM {table} WHERE session = ?", member)
                self.query("DELETE FROM sessions WHERE token = ?", member)
            self.announce(tokens)
        self.erase(tokens)
        return tokens

    def post(self, token: int, record: bytes) -> None:
        with self.transaction():
            self._locked(token, "1")
            self.query("INSERT INTO posts (session, record) VALUES (?, ?)", token, record)
            self.announce([token])

    def posts(self) -> list[Post]:
        sql = "SELECT p.id, session, record FROM posts p CROSS JOIN sessions WHERE token = session"
        return [Post(*row) for row in self.query(f"{sql} AND owner = ? ORDER BY p.id", self.host_id)]

    def drop_post(self, id: int) -> None:
        with self.transaction():
            self.query("DELETE FROM posts WHERE id = ?", id)

    def load_checkpoint(self, token: int, key: str) -> bytes | None:
        rows = self.query("SELECT state FROM checkpoints WHERE session = ? AND reducer = ?", token, key)
        return rows[0][0] if rows else None

    def save_checkpoint(self, token: int, key: str, checkpoint: bytes) -> None:
        with self.transaction():
            self._locked(token, "1")
            self.query(
                "INSERT INTO checkpoints VALUES (?, ?, ?)"
                " ON CONFLICT (session, reducer) DO UPDATE SET state = excluded.state",
                token,
                key,
                checkpoint,
            )
