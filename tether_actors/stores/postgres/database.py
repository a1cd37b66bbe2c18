"""One connection to the server: PostgreSQL's dialect, and the lock that shows a host to be live."""

import contextlib
import itertools
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import MappingProxyType
from typing import Any

import attrs
import orjson
import psycopg
from psycopg import sql

from tether_actors.errors import StoreError
from tether_actors.stores.forking import lock_descriptors
from tether_actors.stores.postgres.pipeline import Pipeline, Statement
from tether_actors.stores.protocol import ABANDONED, Notify, NotStoredError
from tether_actors.stores.sql import migrations
from tether_actors.stores.sql.database import Database, RowsRefusedError, Write, numbers

# The keepalives let the server notice a vanished machine. The timeout frees the rows of a paused process.
# Plans are kept, so one made while a table was small must not read it through once it has grown. A plan that
# has no other way then looks dear, and would be compiled.
_SETTINGS = """
SET enable_seqscan = off; SET jit = off;
SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
SET tcp_user_timeout = 15000; SET idle_in_transaction_session_timeout = 5000;
SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
# LATERAL finds and locks the rows one by one, in the order given. As a join it may be planned as quadratic.
_ADVANCE = """
WITH matching AS (
    SELECT w.token, w.stop, w.time
    FROM unnest(?::bigint[], ?::bigint[], ?::bigint[], ?::bigint[], ?::bigint[], ?::bigint[], ?::bool[])
    AS w (token, epoch, start, stop, time, seen_post, heeds_stop),
    LATERAL (
        SELECT FROM sessions_3 s WHERE s.token = w.token AND s.epoch = w.epoch AND s.next_offset = w.start
        AND s.owner + 0 = ? AND s.last_post <= w.seen_post AND NOT (s.posted_stops > 0 AND w.heeds_stop)
        FOR UPDATE
    ) locked
), moved AS (
    UPDATE sessions_3 s SET next_offset = stop, updated_at = coalesce(time, updated_at)
    FROM matching WHERE s.token = matching.token RETURNING 1
) SELECT count(*) FROM moved
"""
# The records come as one string of bytes, which needs no escaping.
_INSERT = """
INSERT INTO events_3 SELECT session, seq, substring(? FROM start FOR size)
FROM unnest(?::bigint[], ?::bigint[], ?::int[], ?::int[]) AS r (session, seq, start, size)
"""
_END_OWN_OLD_BACKEND = """
SELECT pg_terminate_backend(pid) FROM pg_locks
WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND objsubid = 1 AND pid <> pg_backend_pid()
AND (classid::bigint << 32 | objid::bigint) = %s
"""
# The WAL writer starts when recovery ends, but only a role with pg_read_all_stats sees when that was.
_SECONDS_SINCE_START = """
SELECT extract(epoch FROM clock_timestamp() - greatest(pg_postmaster_start_time(), max(backend_start)))::float
FROM pg_stat_activity WHERE backend_type = 'walwriter'
"""
_ABANDON = """
UPDATE sessions_3 SET owner = %s
WHERE token IN (SELECT token FROM sessions_3 WHERE owner = %s FOR UPDATE SKIP LOCKED)
"""
_CLOCK = "SELECT extract(epoch FROM clock_timestamp())::float"
_TERMS = "string_to_array(terms, ' ')"
HEARTBEAT_SECONDS = 1
# A restart frees every lock. For this long after one, an owner counts as live without its lock.
_RESTART_GRACE_SECONDS = 5
_CREATION_LOCKS = 64
_TOKENS_A_NOTIFICATION = 300
_BYTES_A_STATEMENT = 64 * 2**20


def _array(values: Iterable[int | str | None]) -> str:
    """An array's text. Strings must have no control characters, which JSON escapes in its own way."""
    return "{" + orjson.dumps(list(values))[1:-1].decode() + "}"


@attrs.frozen(repr=False)
class Target:
    """What to connect to. Errors give the `name`, since the parameters may hold a password."""

    name: str
    parameters: dict[str, Any]
    schema: str
    read_only: bool
    upgrade: bool


class PostgresDatabase(Database):
    dialect = "postgres"
    for_update = " FOR UPDATE"
    skip_locked = " FOR UPDATE OF s SKIP LOCKED"
    may_be_dead = "pg_try_advisory_xact_lock_shared(owner)"
    is_among = "= ANY(translate(?, '[]', '{}')::bigint[])"
    as_object = "json_object_agg({})::text"
    types = MappingProxyType(
        {
            "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
            "text": 'TEXT COLLATE "C"',
            "bytes": "BYTEA",
        }
    )

    def __init__(self, target: Target, host_id: int, holds_lock: bool) -> None:
        super().__init__(host_id)
        self.schema = target.schema
        self._target = target
        self._holds_lock = holds_lock
        self._connection: psycopg.Connection[Any] | None = None
        self._pipeline: Pipeline | None = None
        # The statements that go with the next one whose rows are needed.
        self._queued: list[Statement] = []
        self._descriptor = -1
        # Whether a transaction is open here, and whether the server has heard of it.
        self._in_transaction = self._has_begun = False
        self._grace_ends = 0.0
        # The server's time, less that of our monotonic clock.
        self._clock_offset = 0.0
        self.is_standby = False
        self.is_read_only = target.read_only
        # The tokens of the sessions that this host may own.
        self._claimed: set[int] = set()
        self.on_reconnect: Notify = lambda *news: None

    def _failure(self, error: psycopg.Error, kind: type[StoreError]) -> StoreError:
        # Data, constraint, deadlock and limit errors come from particular rows.
        if kind is NotStoredError and (error.sqlstate or "")[:2] in ("22", "23", "40", "54"):
            kind = RowsRefusedError
        # Only the first line of a server's error: its details can quote a row.
        return kind(f"{self._target.name}: {error.diag.message_primary or ' '.join(str(error).split())}")

    def _dial(self) -> psycopg.Connection[Any]:
        parameters: dict[str, Any] = {**self._target.parameters, "client_encoding": "UTF8"}
        return psycopg.connect(autocommit=True, **parameters)

    def connected(self) -> psycopg.Connection[Any]:
        if self._connection is None:
            connection = self._dial()
            try:
                self._refuse_shared_backends(connection)
            except BaseException:
                connection.close()
                raise
            is_again, self._connection = self._descriptor >= 0, connection
            self._descriptor = connection.fileno()
            lock_descriptors.add(self._descriptor)
            try:
                self._configure(connection, is_again)
            except psycopg.Error:
                self.hang_up()
                raise
            # This may be another server, with less history, so the host must look at what it holds.
            self.previewed.clear()
            for token in self._claimed:
                self.on_reconnect(token)
        return self._connection

    def _refuse_shared_backends(self, connection: psycopg.Connection[Any]) -> None:
        """Before anything is set, since a pooler would hand the setting on to other programs."""

        def backend(of: psycopg.Connection[Any]) -> int:
            pid: int = of.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0]
            return pid

        # A pooler makes up the process id that it greets a client with.
        if (ours := backend(connection)) != connection.info.backend_pid and self._descriptor < 0:
            with self._dial() as other:
                if any(backend(other) == ours or backend(connection) != ours for _ in range(8)):
                    raise NotStoredError(
                        f"{self._target.name}: this is a pooler in transaction or statement mode, which"
                        " cannot keep a host's lock; connect directly, or in session mode"
                    )

    def _configure(self, connection: psycopg.Connection[Any], is_again: bool) -> None:
        connection.execute(_SETTINGS)
        connection.execute(sql.SQL("SET search_path = {}").format(sql.Identifier(self.schema)))
        if self._target.read_only:
            connection.execute("SET default_transaction_read_only = on")
        ((self.is_standby,),) = connection.execute("SELECT pg_is_in_recovery()").fetchall()
        ((age,),) = [(0,)] if is_again else connection.execute(_SECONDS_SINCE_START).fetchall()
        self._grace_ends = time.monotonic() + _RESTART_GRACE_SECONDS - age
        self._set_clock(connection.execute(_CLOCK).fetchall()[0][0])
        lock = [self.host_id]
        if self._holds_lock and connection.execute("SELECT pg_try_advisory_lock(%s)", lock).fetchone() != (
            True,
        ):
            # After a cut, the server may not know yet that the old connection is gone. Without the right to
            # end it, we wait for the keepalives to.
            with contextlib.suppress(psycopg.errors.InsufficientPrivilege):
                connection.execute(_END_OWN_OLD_BACKEND, lock)
            connection.execute("SELECT pg_advisory_lock(%s)", lock)

    def query(self, sql: str, *parameters: object) -> list[Any]:
        rows = self.run(sql, *parameters)
        statements, self._queued = self._queued, []
        self._send(statements)
        return rows

    def run(self, sql: str, *parameters: object) -> list[Any]:
        rows: list[Any] = []
        self._queued.append(Statement(sql, parameters, rows))
        return rows

    def _send(self, statements: list[Statement]) -> None:
        # While nothing is at stake, a connection that has gone stale gets a second try.
        is_committing = statements[-1].sql == "COMMIT"
        may_retry = self._connection is not None and not self._has_begun and not is_committing
        try:
            self._pipeline = self._pipeline or Pipeline(self.connected())
            self._has_begun = self._in_transaction
            return self._pipeline.run(statements)
        except psycopg.Error as error:
            is_cut = self._connection is not None and self._connection.closed
            if is_cut:
                self.hang_up()
                if may_retry:
                    return self._send(statements)
            # Not chained: psycopg's error holds the connection's parameters.
            failure = self._failure(error, StoreError if is_committing and is_cut else NotStoredError)
        raise failure

    @contextlib.contextmanager
    def transaction(self, durable: bool = True) -> Iterator[None]:
        """Always durable, since a host can outlive its server's crash."""
        self._queued, self._in_transaction = [Statement("BEGIN", (), [])], True
        try:
            yield
            self.query("COMMIT")
        except BaseException:
            self._queued = []
            if self._has_begun:
                with contextlib.suppress(StoreError):
                    self.query("ROLLBACK")
            raise
        finally:
            self._in_transaction = self._has_begun = False

    def set_up(self, before_upgrade: Callable[[], None]) -> None:
        ((encoding,),) = self.query("SELECT current_setting('server_encoding')")
        if encoding != "UTF8":
            raise StoreError(
                f"{self._target.name}: the database's encoding is {encoding}, which cannot hold all text;"
                " use one that was created with ENCODING 'UTF8'"
            )
        if self._format() == migrations.LATEST:
            return
        before_upgrade()
        with self.transaction():  # A host that is migrating the schema holds this lock, so we wait for it.
            self.query("SELECT pg_advisory_xact_lock(hashtext('tether_actors'), hashtext(?))", self.schema)
            version = self._format()
            if version == migrations.LATEST:
                return
            if version and (self._target.read_only or not self._target.upgrade):
                raise migrations.needs_upgrade(self._target.name, version)
            if self._target.read_only:
                raise StoreError(f"{self._target.name}: the schema holds no sessions")
            if not version:
                self._create_schema()
            # Reading a large database between two statements may take longer than a paused host gets.
            self.run("SET LOCAL idle_in_transaction_session_timeout = 0")
            migrations.migrate(self, version)

    def _create_schema(self) -> None:
        # Asked first, since even IF NOT EXISTS needs the right to create schemas.
        if not self.query("SELECT 1 FROM pg_namespace WHERE nspname = ?", self.schema):
            self.query(f"CREATE SCHEMA {sql.Identifier(self.schema).as_string()}")
        # A host that waited for the lock may have cached that the schema does not exist.
        self.query("LOCK TABLE pg_catalog.pg_namespace IN ACCESS SHARE MODE")

    def _format(self) -> int:
        """0 for an empty schema. Refuses one that is neither empty nor ours."""
        barred = "SELECT 1 FROM pg_namespace WHERE nspname = ? AND NOT has_schema_privilege(oid, 'USAGE')"
        if self.query(barred, self.schema):
            raise StoreError(f"{self._target.name}: permission denied for schema: the role lacks USAGE on it")
        found = self.query("SELECT tablename::text FROM pg_tables WHERE schemaname = ?", self.schema)
        if ("tether_format",) not in found:
            if found:
                raise StoreError(f"{self._target.name}: the schema holds tables that are not tether_actors'")
            return 0
        table = sql.Identifier(self.schema, "tether_format").as_string()
        version: int = self.query(f"SELECT version FROM {table}")[0][0]
        migrations.refuse_newer(self._target.name, version)
        return version

    def heartbeat(self) -> None:
        """Notices a server restart, so that an idle host takes its lock again, and reads the clock."""
        with contextlib.suppress(StoreError):
            self._set_clock(self.query(_CLOCK)[0][0])

    def _set_clock(self, server_time: float) -> None:
        """The answer took time to come, so our reading of the server's clock is never ahead of it."""
        self._clock_offset = server_time - time.monotonic()

    def now(self) -> int:
        return int(1000 * (time.monotonic() + self._clock_offset))

    def advance(self, writes: list[Write]) -> int:
        rows = [
            (
                w.token,
                w.epoch,
                w.start,
                w.start + len(w.records),
                w.time,
                w.effects.seen_post,
                w.effects.heeds_stop,
            )
            for w in sorted(writes, key=lambda write: write.token)
        ]
        moved: int = self.query(_ADVANCE, *map(_array, zip(*rows, strict=True)), self.host_id)[0][0]
        return moved

    def insert(self, writes: list[Write]) -> None:
        rows = [(w.token, seq, record) for w in writes for seq, record in enumerate(w.records, w.start)]
        ends = itertools.accumulate(len(row[2]) for row in rows)
        for _, part in itertools.groupby(rows, lambda _: next(ends) // _BYTES_A_STATEMENT):
            tokens, seqs, records = zip(*part, strict=True)
            sizes = list(map(len, records))
            starts = itertools.accumulate(sizes[:-1], initial=1)
            self.run(_INSERT, b"".join(records), *map(_array, (tokens, seqs, starts, sizes)))

    def add_words(self, rows: Sequence[tuple[int, str]]) -> None:
        if rows:
            adding = "INSERT INTO words_3 SELECT * FROM unnest(?::bigint[], ?::text[])"
            self.run(adding, *map(_array, zip(*rows, strict=True)))

    def find_words(self, terms: Sequence[str], one_of: Sequence[str], below: int, limit: int) -> list[Any]:
        having, arrays = f"{_TERMS} @> ?::text[]", [_array(terms)]
        if one_of:
            having += f" AND {_TERMS} && ?::text[]"
            arrays.append(_array(one_of))
        finding = f"SELECT id, terms FROM words_3 WHERE {having} AND id + 0 < ? ORDER BY id + 0 DESC LIMIT ?"
        return self.query(finding, *arrays, below, limit)

    def drop_words(self, start: int, stop: int) -> None:
        self.query("DELETE FROM words_3 WHERE id >= ? AND id < ?", start, stop)

    def is_live(self, host_id: int) -> bool:
        if not self.query("SELECT pg_try_advisory_xact_lock_shared(?)", host_id)[0][0]:
            return True
        # A standby sees none of the primary's locks.
        return self.is_standby or time.monotonic() < self._grace_ends

    def note_claims(self, tokens: Iterable[int]) -> None:
        self._claimed.update(tokens)

    def note_releases(self, tokens: Iterable[int]) -> None:
        self._claimed.difference_update(tokens)

    def become_live(self) -> None:
        """The lock is taken with each new connection."""

    def announce(self, tokens: list[int], *, only_records: bool = False) -> None:
        named = " ".join(map(str, tokens)) if len(tokens) <= _TOKENS_A_NOTIFICATION else ""
        self.run("SELECT FROM pg_notify(?, ?)", self.schema, f"{self.host_id} {int(only_records)} {named}")

    def lock_in_order(self, tokens: Sequence[int]) -> None:
        if tokens:
            self.run(
                f"SELECT FROM sessions_3 WHERE token {self.is_among} ORDER BY token FOR UPDATE",
                numbers(tokens),
            )

    def lock_names(self, names: Iterable[str], kind: str = "") -> None:
        # Hashed into a few, since the server's table of locks is small.
        slots = sorted({zlib.crc32(name.encode()) % _CREATION_LOCKS for name in names})
        locking = "SELECT pg_advisory_xact_lock(hashtext(?), slot) IS NULL FROM unnest(?::int[]) AS slot"
        self.run(locking, self.schema + kind, _array(slots))

    def close(self) -> None:
        if self._connection is not None and self._claimed:
            with contextlib.suppress(psycopg.Error):  # So that these are not given a restart's grace.
                self._connection.execute(_ABANDON, [ABANDONED, self.host_id])
        self.hang_up()

    def hang_up(self) -> None:
        self._has_begun = False
        if self._pipeline is not None:
            self._pipeline.close()
            self._pipeline = None
        if self._connection is not None:
            lock_descriptors.discard(self._descriptor)
            with contextlib.suppress(psycopg.Error):
                # The server frees a lock only some time after the socket closes, and a pooler may never.
                self._connection.execute("DISCARD ALL", prepare=False)
            self._connection.close()
            self._connection = None
