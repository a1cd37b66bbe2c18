"""Sending several statements in one round trip, through libpq's pipeline mode.

psycopg's cursors cost more CPU for each statement than the server does, so this uses its `pq` layer.
"""

import itertools
import re
import selectors
from collections.abc import Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

_OIDS = {bool: 16, bytes: 17, int: 20, str: 0, type(None): 0}
_MOST_PREPARED = 256
_MOST_COUNTED = 4096
_PREPARED_AT_USE = 3

_Key = tuple[str, tuple[int, ...]]


class Statement(NamedTuple):
    """It has `?` for each parameter, and those are None, bools, ints, strs and bytes."""

    sql: str
    parameters: Sequence[object]
    # Filled once it has run.
    rows: list[Any]


class _Preparation(NamedTuple):
    key: _Key
    name: bytes


def _numbered(sql: str, count: int) -> bytes:
    """One with no parameters is left alone, since it may name a schema that has a question mark."""
    numbers = itertools.count(1)
    return (re.sub(r"\?", lambda _: f"${next(numbers)}", sql) if count else sql).encode()


def _as_bytes(value: object) -> bytes | None:
    if value is None or type(value) is bytes:
        return value
    return str(value).encode()


class Pipeline:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._pgconn = connection.pgconn
        self._loader = Transformer(connection)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._pgconn.socket, selectors.EVENT_READ)
        self._uses: dict[_Key, int] = {}
        self._prepared: dict[_Key, bytes] = {}
        self._names = (b"tether_%d" % number for number in itertools.count())

    def close(self) -> None:
        self._selector.close()

    def run(self, statements: Sequence[Statement]) -> None:
        """After an error, which this raises, the rest are skipped."""
        pgconn, expected = self._pgconn, list[Statement | _Preparation]()
        pgconn.enter_pipeline_mode()
        try:
            for statement in statements:
                expected += self._send(statement)
            pgconn.pipeline_sync()
            self._flush()
            results = self._results()
            pgconn.exit_pipeline_mode()
        except BaseException:
            pgconn.finish()  # Nobody knows how much is still on its way.
            raise
        for result, asked in zip(results, expected, strict=False):
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
            if isinstance(asked, _Preparation):
                self._prepared[asked.key] = asked.name
            elif result.nfields and result.ntuples:
                self._loader.set_pgresult(result)
                asked.rows.extend(self._loader.load_rows(0, result.ntuples, tuple))

    def _send(self, statement: Statement) -> list[Statement | _Preparation]:
        """Gives what the server will answer, in order."""
        sql, parameters, _ = statement
        expected: list[Statement | _Preparation] = [statement]
        types = tuple([_OIDS.get(type(value), 0) for value in parameters])
        values = [_as_bytes(value) for value in parameters]
        formats = [int(oid == _OIDS[bytes]) for oid in types]
        key = sql, types
        name = self._prepared.get(key)
        if name is None and self._is_worth_preparing(key):
            name = next(self._names)
            self._pgconn.send_prepare(name, _numbered(sql, len(types)), types)
            expected.insert(0, _Preparation(key, name))
        if name is None:
            self._pgconn.send_query_params(
                _numbered(sql, len(types)), values, types, formats, pq.Format.BINARY
            )
        else:
            self._pgconn.send_query_prepared(name, values, formats, pq.Format.BINARY)
        return expected

    def _is_worth_preparing(self, key: _Key) -> bool:
        if len(self._uses) > _MOST_COUNTED:
            self._uses.clear()
        self._uses[key] = self._uses.get(key, 0) + 1
        return self._uses[key] == _PREPARED_AT_USE and len(self._prepared) < _MOST_PREPARED

    def _flush(self) -> None:
        """The server may stop reading until we have read its answers."""
        socket = self._pgconn.socket
        while self._pgconn.flush():
            self._selector.modify(socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            self._selector.select()
            self._selector.modify(socket, selectors.EVENT_READ)
            self._pgconn.consume_input()

    def _results(self) -> list[pq.abc.PGresult]:
        pgconn, results = self._pgconn, list[pq.abc.PGresult]()
        while True:
            while pgconn.is_busy():
                self._selector.select()
                pgconn.consume_input()
            result = pgconn.get_result()
            if result is not None and result.status == pq.ExecStatus.PIPELINE_SYNC:
                return results
            if pgconn.status != pq.ConnStatus.OK:
                raise psycopg.OperationalError(pq.error_message(result or pgconn))
            if result is not None:
                results.append(result)
