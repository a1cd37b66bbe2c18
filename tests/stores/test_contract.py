import inspect
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from tests.support import Rigged
from tether_actors.stores import Connection, MemoryStore
from tether_actors.testing import StoreContract

METHODS = [name for name, method in vars(Connection).items() if inspect.iscoroutinefunction(method)]


class TestOurStores(StoreContract):
    """The `store` fixture gives each of the three in turn."""


class Minimal(MemoryStore):
    """Has what the protocol documents, and nothing else."""

    @asynccontextmanager
    async def connect(self, host_id, notify):
        async with super().connect(host_id, notify) as connection:
            yield SimpleNamespace(
                is_durable=True, now=connection.now, **{name: getattr(connection, name) for name in METHODS}
            )


class TestMinimalStore(StoreContract):
    @pytest.fixture
    def store(self):
        return Minimal()


@pytest.mark.slow
async def test_the_suite_calls_every_method():
    called = set()
    for _, test in inspect.getmembers(StoreContract(), inspect.iscoroutinefunction):
        if list(inspect.signature(test).parameters) == ["store"]:
            rig = Rigged()
            await test(rig)
            called.update(name for name, *_ in rig.calls)
    assert called == set(METHODS)


async def test_a_store_that_ignores_releases_fails():
    async def ignore(call):
        pass

    with pytest.raises(AssertionError):
        await StoreContract().test_a_release_with_no_epoch_ends_any_claim_of_this_host(
            Rigged(release=ignore), True
        )
