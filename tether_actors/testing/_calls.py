"""The suite's calls of a connection, with defaults for the arguments that a test does not care about."""

import itertools
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import tether_actors as ta
from tether_actors.log.fold.work import Status
from tether_actors.stores import (
    Claim,
    Connection,
    Effects,
    Letter,
    Mark,
    NewSession,
    Parent,
    Selection,
    SessionInfo,
    Store,
)

_host_ids = itertools.count(2**61)
_WRITE_SECONDS = 30


def connect(store: Store) -> AbstractAsyncContextManager[Connection]:
    return store.connect(next(_host_ids), lambda *news: None)


async def create(
    connection: Connection,
    header: ta.Header,
    records: Sequence[bytes] = (),
    parent: Parent | None = None,
    labels: dict[str, str | None] | None = None,
) -> Claim:
    return await connection.create(NewSession(header, records, parent, labels), True)


def mark_of(status: Status, inbox_size: int = 0) -> Mark:
    return Mark(status, inbox_size, has_work=status in ("due", "running"))


async def write(
    connection: Connection, claim: Claim, start: int, records: Sequence[bytes], mark: Mark | None = None
) -> None:
    await connection.write(claim, start, records, Effects(mark), _WRITE_SECONDS)


async def post(connection: Connection, token: int, record: bytes, inputs: int | None = None) -> None:
    await connection.post(Letter(token, record, inputs), None)


async def apply(connection: Connection, claim: Claim, start: int, **effects: Any) -> None:
    """Write one record, with these effects."""
    await connection.write(claim, start, [b"record"], Effects(**effects), _WRITE_SECONDS)


async def posted(connection: Connection, token: int) -> list[bytes]:
    return [each.record for each in await connection.posts(token)]


async def due_names(connection: Connection, limit: int = 100, **labels: str) -> list[str]:
    due = await connection.list_due(labels, None, limit)
    return [str((await info_of(connection, each.id)).name) for each in due.candidates]


async def delete(connection: Connection, token: int, *, cascade: bool = False) -> list[int]:
    return await connection.delete(token, cascade, False, None, [])


async def listed_names(connection: Connection, **selection: Any) -> list[str | None]:
    return [info.name for info in await connection.list_sessions(Selection(**selection))]


async def info_of(connection: Connection, id: ta.SessionId) -> SessionInfo:
    info = await connection.find(id, None)
    assert info is not None
    return info


async def records_of(
    connection: Connection, claim: Claim, start: int = 0, limit: int = 10_000
) -> list[bytes]:
    return list((await connection.read(claim.token, start, limit)).records)


async def create_closed(
    connection: Connection, *records: bytes, parent: Parent | None = None, **fields: Any
) -> SessionInfo:
    header = ta.Header(**fields)
    claim = await create(connection, header, records, parent)
    await connection.release(header.id, claim.epoch, True)
    return await info_of(connection, header.id)
