"""Several hosts on one unreliable store, under a seeded scheduler and a mock clock.

`pytest tests/simulation/test_simulation.py --seeds 20000` runs more seeds, and `--seeds 17:18` repeats one.
One seed in 101 also runs on SQLite.
"""

import contextlib
from functools import partial

import pytest

from tests.simulation.running import run
from tests.simulation.stores import InlineWorker, in_memory, on_sqlite
from tether_actors.stores.sql import threaded

pytestmark = [pytest.mark.slow, pytest.mark.timeout(0)]

# What 500 seeds must have met, lest a check pass only because nothing came near it.
EXPECTED = {
    *("acknowledged", "approved", "denied", "answered", "early answer", "expired", "tick", "withdrawal"),
    *("foreground child", "background child", "keyed wait", "stopped", "failed"),
    *("resumed call", "jump", "stall"),
    *(f"child {state}" for state in ("parked", "paused", "answered", "stopped")),
    *(f"attempt {end}" for end in ("error", "passing", "crashed", "suspended", "stopped", "paused")),
}


@pytest.fixture
def seeds(request):
    return range(*map(int, request.config.getoption("seeds").split(":")))


def test_simulation(seeds):
    seen = run(seeds)
    assert len(seeds) < 500 or not EXPECTED - seen.keys()


def test_simulation_on_sqlite(seeds, tmp_path, monkeypatch):
    monkeypatch.setattr(threaded, "Worker", partial(InlineWorker, {}))
    some = seeds[::101]
    assert run(some, partial(on_sqlite, tmp_path)).total() > len(some) or len(some) < 5


def test_a_seed_stores_the_same_bytes_each_time():
    stored = []

    @contextlib.asynccontextmanager
    async def keeping_records(seed):
        async with in_memory(seed) as store:
            yield store
            stored.append(store.records())

    run([*range(12), *reversed(range(12))], keeping_records)
    assert any(stored) and stored == stored[::-1]
