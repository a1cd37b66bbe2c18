"""Sessions in PostgreSQL, for many hosts on many machines. Needs the `postgres` extra."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import unquote

from tether_actors.errors import ArgumentError
from tether_actors.extras import needs_extra
from tether_actors.stores.protocol import Connection, Notify
from tether_actors.stores.sql.threaded import connected, from_any_thread
from tether_actors.stores.sql.worker import Ticker

with needs_extra("postgres"):
    import psycopg
    from psycopg import conninfo

    from tether_actors.stores.postgres.database import HEARTBEAT_SECONDS, PostgresDatabase, Target
    from tether_actors.stores.postgres.listener import Listener

__all__ = ["PostgresStore"]

_CONNECTION_DEFAULTS = {
    "application_name": "tether_actors",
    "connect_timeout": 10,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}


def _without_schema(url: str) -> tuple[str, str]:
    address, _, query = url.partition("?")
    schema, others = "tether_actors", []
    for parameter in query.split("&"):
        if parameter.startswith("schema="):
            schema = unquote(parameter.removeprefix("schema="))
        else:
            others.append(parameter)
    return f"{address}?{'&'.join(others)}".removesuffix("?"), schema


class PostgresStore:
    """`url` is libpq's, with one more parameter: `?schema=name`, which is "tether_actors" by default.

    Each host holds three connections: one writes, one reads, one listens. With `upgrade`, connecting
    upgrades a schema of an earlier format, which hosts of earlier releases can then no longer use.
    """

    def __init__(self, url: str, *, read_only: bool = False, upgrade: bool = False) -> None:
        url, schema = _without_schema(url)
        try:
            given = conninfo.conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            # The parser's message quotes the URL.
            raise ArgumentError(
                "the PostgreSQL URL is malformed; percent-encode any special characters"
            ) from None
        # With a raw "@" or "/" in a password, parts of it are taken for the host, port or database.
        if "@" in f"{given.get('host', '')}{given.get('dbname', '')}" or not all(
            port.isdigit() for port in str(given.get("port", "")).split(",") if port
        ):
            raise ArgumentError("the PostgreSQL URL is malformed; percent-encode any special characters")
        if not schema.isprintable() or not 0 < len(schema.encode()) < 64:
            raise ArgumentError(f"a schema's name has 1 to 63 bytes of printable text, unlike {schema!r:.80}")
        self._parameters: dict[str, Any] = {**_CONNECTION_DEFAULTS, **given}
        self._schema = schema
        self._read_only = read_only
        self._upgrade = upgrade

    def __repr__(self) -> str:
        where = {key: self._parameters[key] for key in ("host", "port", "dbname") if key in self._parameters}
        return (
            f"PostgresStore({', '.join(f'{k}={v!r}' for k, v in (*where.items(), ('schema', self._schema)))})"
        )

    @contextlib.asynccontextmanager
    async def connect(self, host_id: int, notify: Notify) -> AsyncIterator[Connection]:
        target = Target(repr(self), self._parameters, self._schema, self._read_only, self._upgrade)
        writer = PostgresDatabase(target, host_id, holds_lock=not self._read_only)
        reader = PostgresDatabase(target, host_id, holds_lock=False)
        relay = writer.on_reconnect = from_any_thread(notify)
        ticker = Ticker(writer.heartbeat, HEARTBEAT_SECONDS, lambda: HEARTBEAT_SECONDS)
        async with connected(writer, reader, lambda db: db.set_up(lambda: relay(None)), ticker) as connection:
            listener = Listener(PostgresDatabase(target, host_id, holds_lock=False), notify)
            try:
                yield connection
            finally:
                await listener.aclose()
