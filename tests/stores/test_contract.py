import inspect
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from tests.release.frozen_store import FrozenConnection, FrozenStore
from tether_actors.stores import Connection, SqliteStore
from tether_actors.stores.sql import schema
from tether_actors.testing import (
    ForgettingContract,
    IndexingContract,
    MeasuringContract,
    PackingContract,
    SchedulingContract,
    SearchingContract,
    StoreContract,
)


class TestOurStores(
    StoreContract,
    MeasuringContract,
    SchedulingContract,
    IndexingContract,
    SearchingContract,
    ForgettingContract,
):
    """The `store` fixture gives each of the three in turn."""


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
class TestOurDatabases(PackingContract):
    pass


class TestOurDatabasesOfFormat1(StoreContract):
    @pytest.fixture(params=["sqlite", "postgres"])
    def store(self, request, tmp_path, monkeypatch):
        monkeypatch.setattr(schema, "LATEST", 1)
        return (
            SqliteStore(tmp_path / "agents.db")
            if request.param == "sqlite"
            else request.getfixturevalue("postgres_store")
        )


class Minimal(FrozenStore):
    """Has the documented methods, and nothing else."""

    @asynccontextmanager
    async def connect(self, host_id, notify):
        async with super().connect(host_id, notify) as connection:
            methods = [
                name for name in vars(Connection) if inspect.iscoroutinefunction(getattr(Connection, name))
            ]
            yield SimpleNamespace(**{name: getattr(connection, name) for name in methods})


class TestMinimalStore(StoreContract):
    @pytest.fixture
    def store(self):
        return Minimal()


async def test_a_store_that_ignores_a_release_with_no_epoch_fails(monkeypatch):
    async def release(self, id, epoch, clean, real=FrozenConnection.release):
        if epoch is not None:
            await real(self, id, epoch, clean)

    monkeypatch.setattr(FrozenConnection, "release", release)
    with pytest.raises(AssertionError):
        await StoreContract().test_a_release_with_no_epoch_ends_any_claim_of_this_host(FrozenStore(), True)
