"""`store_timeout` bounds connecting, but not an upgrade."""

import contextlib
import time

import pytest
import trio

import tether_actors as ta
from tests.support.fixtures import restored
from tether_actors.stores.places import store_at
from tether_actors.stores.sql import migrations


async def test_a_store_that_never_connects_times_out(autojump_clock):
    class Silent:
        @contextlib.asynccontextmanager
        async def connect(self, host_id, notify):
            yield await trio.sleep_forever()

    with pytest.raises(ta.StoreError, match="did not connect within 30 s"):
        async with ta.open_host(Silent()):
            pass


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_long_upgrade_and_the_wait_for_it_do_not_time_out(kind, request, monkeypatch):
    place, migrate, opened = str(restored(f"format-2-{kind}", request)), migrations.migrate, []

    def slowly(db, version):
        time.sleep(3)
        migrate(db, version)

    async def connect(delay):
        await trio.sleep(delay)
        async with ta.open_host(store_at(place, upgrade=True), store_timeout=1.5):
            opened.append(delay)

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(connect, 0)
            nursery.start_soon(connect, 0.5)

    monkeypatch.setattr(migrations, "migrate", slowly)
    trio.run(main)
    assert sorted(opened) == [0, 0.5]
