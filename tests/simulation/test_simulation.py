"""Several hosts on one unreliable store, under a seeded scheduler and a mock clock.

`pytest tests/simulation --seeds 20000` runs more seeds, and `--seeds 17:18` repeats one. One seed in ten
also runs on SQLite.
"""

import itertools
import logging
import time
from functools import partial

import pytest
import trio
import trio.testing

from tests.simulation.stores import InlineWorker, in_memory, on_sqlite
from tests.simulation.world import World
from tests.support.scheduling import seeded_scheduler
from tests.support.small import shrink
from tether_actors.runtime.lifecycle.stray_claims import StrayClaims
from tether_actors.runtime.reading import loading
from tether_actors.runtime.scopes.tool import Tool
from tether_actors.stores.sql import threaded

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def quiet_small_and_never_twice_the_same_time(monkeypatch):
    shrink(monkeypatch)
    monkeypatch.setattr(logging.getLogger("tether_actors"), "disabled", True)
    monkeypatch.setattr(time, "time_ns", itertools.count(time.time_ns(), 10**6).__next__)


async def simulate(seed, open_store):
    async with open_store(seed) as store:
        async with trio.open_nursery() as network:
            world = World(seed, network, store)
            await world.run()
        await world.check_at_rest()
    assert trio.current_time() < 4900, "a caller waited until its host was cancelled"
    return world.ledger.acknowledgements


def run(seeds, open_store=in_memory):
    acknowledged = 0
    for seed in seeds:
        try:
            with seeded_scheduler(seed):
                acknowledged += trio.run(
                    simulate, seed, open_store, clock=trio.testing.MockClock(autojump_threshold=0)
                )
        except BaseException as error:
            error.add_note(f"The simulation failed at seed {seed}. Repeat it with --seeds {seed}:{seed + 1}")
            raise
    return acknowledged


@pytest.fixture
def seeds(request):
    return range(*map(int, request.config.getoption("seeds").split(":")))


@pytest.mark.timeout(0)
def test_simulation(seeds):
    assert run(seeds) > len(seeds) or len(seeds) < 10


@pytest.mark.timeout(0)
def test_simulation_on_sqlite(seeds, tmp_path, monkeypatch):
    monkeypatch.setattr(threaded, "Worker", partial(InlineWorker, {}))
    some = seeds[::10]
    assert run(some, partial(on_sqlite, tmp_path)) > len(some) or len(some) < 10


def believe_the_cache(monkeypatch):
    monkeypatch.setattr(World, "failovers", 1)
    read_pages = loading.read_pages
    monkeypatch.setattr(loading, "read_pages", lambda *arguments: read_pages(*arguments[:4]))


def drop_late_outcomes(monkeypatch):
    outcome = Tool._outcome

    def only_if_pending(self, snapshot, payload):
        return outcome(self, snapshot, payload) if self._still_pending(snapshot) or not payload.code else []

    monkeypatch.setattr(Tool, "_outcome", only_if_pending)


def forget_unanswered_claims(monkeypatch):
    suspect = StrayClaims.suspect
    monkeypatch.setattr(StrayClaims, "suspect", lambda self, id, clean_at, **_: suspect(self, id, clean_at))


@pytest.mark.parametrize(
    ("take_out_a_fix", "finding"),
    [
        (believe_the_cache, "not a prefix"),
        (drop_late_outcomes, "outcome is nowhere"),
        (forget_unanswered_claims, "busy with no handle"),
    ],
)
def test_it_finds_a_fault_that_is_put_back(monkeypatch, take_out_a_fix, finding):
    take_out_a_fix(monkeypatch)
    with pytest.raises((AssertionError, BaseExceptionGroup)) as caught:
        run(range(4000))
    assert finding in str(caught.getrepr(style="native"))
