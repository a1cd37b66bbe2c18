"""One connection to a database, and what its dialect must supply."""

import abc
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, TypeVar

from tether_actors.errors import (
    StoreError,
)
from tether_actors.log.values.identity import now_ms
from tether_actors.log.values.records import time_of
from tether_actors.stores.protocol import ABANDONED, NotStoredError, gone
from tether_actors.stores.values import NO_EFFECTS, Effects

T = TypeVar("T")
R = TypeVar("R")

# Each with the column that holds them.
TABLES_OF_EVENTS = {"events_3": "record", "pages_3": "data"}
_ROWS_A_STATEMENT = 256


def listed(numbers: Iterable[int]) -> str:
    """Written out, since they are our own integers and there may be more than a statement can bind."""
    return ",".join([str(int(number)) for number in numbers]) or "NULL"


def numbers(values: Iterable[int]) -> str:
    """The parameter for `Database.is_among`."""
    return f"[{','.join(map(str, values))}]"


class Write(NamedTuple):
    token: int
    epoch: int
    start: int
    records: Sequence[bytes]
    effects: Effects = NO_EFFECTS

    @property
    def time(self) -> int | None:
        return time_of(self.records[-1]) if self.records else None


class RowsRefusedError(NotStoredError):
    """Rolled back over what was written, not over the database's state: part of a group may still succeed."""


class Database(abc.ABC):
    """One connection, used from one thread. Its errors are `TetherError`s."""

    dialect: Literal["sqlite", "postgres"]
    for_update = skip_locked = ""
    # A test of the column `owner` that spares asking `is_live` about most hosts that are.
    may_be_dead = "TRUE"
    # To put after a column. Its one parameter is from `numbers`, so that the SQL is parsed only once.
    is_among: str
    types: Mapping[str, str]
    # The aggregate of names and values into the text of a JSON object.
    as_object: str
    is_read_only: bool

    def __init__(self, host_id: int) -> None:
        self.host_id = host_id
        # Sessions that are known to have a preview, so that their appends need not ask.
        self.previewed: set[int] = set()

    def now(self) -> int:
        """The store's time. It may be called from any thread."""
        return now_ms()

    def as_bytes(self, column: str) -> str:
        return column

    @abc.abstractmethod
    def query(self, sql: str, *parameters: object) -> list[Any]:
        """Give the rows of a statement with `?` placeholders."""

    def run(self, sql: str, *parameters: object) -> list[Any]:
        """Like `query`, but its rows and its error may come only with the next query or the commit."""
        return self.query(sql, *parameters)

    @abc.abstractmethod
    def transaction(self, durable: bool = True) -> AbstractContextManager[None]:
        """One that is not `durable` may be lost, but only together with this host and all that follows it."""

    @abc.abstractmethod
    def advance(self, writes: list[Write]) -> int:
        """Move past each write, where owner, epoch, offset and posts allow. Gives how many."""

    @abc.abstractmethod
    def insert(self, writes: list[Write]) -> None: ...

    def insert_rows(self, table: str, rows: Sequence[Sequence[object]], where: str | None = None) -> None:
        """`where` chooses among the rows, whose values are `column1`, `column2` and so on."""
        for at in range(0, len(rows), _ROWS_A_STATEMENT):
            part = rows[at : at + _ROWS_A_STATEMENT]
            source = "VALUES " + ",".join([f"({','.join('?' * len(part[0]))})"] * len(part))
            if where is not None:
                source = f"SELECT * FROM ({source}) v WHERE {where}"
            self.run(f"INSERT INTO {table} {source}", *itertools.chain.from_iterable(part))

    @abc.abstractmethod
    def add_words(self, rows: Sequence[tuple[int, str]]) -> None:
        """Put rows, each a number and its terms, in the search index, unless they are there."""

    @abc.abstractmethod
    def find_words(self, terms: Sequence[str], one_of: Sequence[str], below: int, limit: int) -> list[Any]:
        """The index's rows that have all the terms, and one of `one_of` if it has any; greatest first."""

    @abc.abstractmethod
    def drop_words(self, start: int, stop: int) -> None: ...

    def erase_captions(self, condition: str, *parameters: object) -> None:
        self.query(f"DELETE FROM captions_3 WHERE {condition}", *parameters)

    def erase_page(self, token: int, first: int) -> None:
        self.query("DELETE FROM pages_3 WHERE session = ? AND first = ?", token, first)

    def erase_blob(self, digest: str) -> None:
        self.query("DELETE FROM blobs_3 WHERE digest = ?", digest)

    def note_rewrite(self) -> None:  # noqa: B027
        """Called in a transaction that has put new text in place of old, which must leave no trace."""

    @abc.abstractmethod
    def is_live(self, host_id: int) -> bool: ...

    @abc.abstractmethod
    def become_live(self) -> None:
        """Called in a transaction that is about to claim a session."""

    @abc.abstractmethod
    def announce(self, tokens: list[int], *, only_records: bool = False) -> None:
        """Called in a transaction that changes these sessions."""

    def lock_in_order(self, tokens: Sequence[int]) -> None:  # noqa: B027
        """Lock sessions in the order of their tokens, as every transaction must, or hosts would deadlock."""

    def lock_names(self, names: Iterable[str], kind: str = "") -> None:  # noqa: B027
        """An insertion waits for another host's of the same name or id, so those need an order too."""

    def note_claims(self, tokens: Iterable[int]) -> None:  # noqa: B027
        """Called in a transaction that claims these sessions."""

    def note_releases(self, tokens: Iterable[int]) -> None:  # noqa: B027
        """Called in a transaction that releases these sessions."""

    def erase_events(self, token: int) -> None:
        for table in TABLES_OF_EVENTS:
            self.query(f"DELETE FROM {table} WHERE session = ?", token)

    def drop_rows(self, condition: str, *parameters: object) -> None:
        self.query(f"DELETE FROM events_3 WHERE {condition}", *parameters)

    def wipe(self, waited: float) -> bool:
        """Go on removing the traces of what was erased. Gives whether none that it can reach is left."""
        return True

    @abc.abstractmethod
    def close(self) -> None: ...

    def run_script(self, script: str) -> None:
        """Statements parted by semicolons, in which `{text}` and the like stand for the dialect's types."""
        for statement in script.format_map(self.types).split(";"):
            self.query(statement)

    def locked(self, token: int, columns: str) -> Any:
        rows = self.query(f"SELECT {columns} FROM sessions_3 WHERE token = ?{self.for_update}", token)
        if not rows:
            raise gone()
        return rows[0]

    def is_held(self, owner: int | None) -> bool:
        return owner is not None and owner != ABANDONED and (owner == self.host_id or self.is_live(owner))

    def has_stalled(self, host_id: int) -> bool:
        return bool(self.query("SELECT 1 FROM hosts_3 WHERE id = ? AND stalls_at < ?", host_id, self.now()))

    def can_take_from(self, owner: int | None, is_served: bool) -> bool:
        """Whether another host has no right to a session, or has lost it by stalling."""
        if owner is None or not self.is_held(owner):
            return True
        return is_served and owner != self.host_id and self.has_stalled(owner)

    def together(
        self,
        action: Callable[["Database", list[T]], Sequence[R | Exception]],
        items: list[T],
        durable: bool = True,
    ) -> Sequence[R | Exception]:
        """One transaction for all; if an item spoils it, halve the group until that item is alone."""
        try:
            with self.transaction(durable):
                return action(self, items)
        except Exception as error:
            self.previewed.clear()  # Some of those previews were not stored after all.
            if len(items) == 1 or _is_the_databases_fault(error):
                return [error] * len(items)
            halves = items[: len(items) // 2], items[len(items) // 2 :]
            return [outcome for half in halves for outcome in self.together(action, half, durable)]


def _is_the_databases_fault(error: Exception) -> bool:
    """Then every item would meet it, or the transaction may have been committed."""
    return isinstance(error, StoreError) and not isinstance(error, RowsRefusedError)
