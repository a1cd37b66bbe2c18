"""A service with many users: listing and searching 100,000 sessions of 1,000 users, ten messages each."""

import itertools
import random
import statistics

import trio

import tether_actors as ta
from tests.benchmarks.measuring import clock
from tests.support.postgres import with_schema
from tether_actors.log.values.event import PLAIN, Event, record_of, seal
from tether_actors.stores import NewSession
from tether_actors.stores.places import store_at

_rng = random.Random(0)
# Thirty words a message, from 50,000 whose frequencies follow Zipf's law.
_WORDS = ["".join(_rng.choices("etaoinshrdlucmfwyp", k=_rng.randint(2, 9))) for _ in range(50_000)]
_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, 50_001)))


def _records(pool, time):
    def record(seq):
        start = _rng.randrange(len(pool) - 30)
        data = b'{"role":"user","content":["%b"]}' % " ".join(pool[start : start + 30]).encode()
        return record_of(seal(Event.__new__(Event), "user/message", seq, time, data, PLAIN))

    return list(map(record, range(10)))


async def fill(place, users, each):
    async def create(user):
        records = _records(pool, _rng.randrange(10**12))
        await store.create(NewSession(ta.Header(), records, labels={"user": str(user)}), False)

    pool = _rng.choices(_WORDS, cum_weights=_WEIGHTS, k=100 * len(users) * each)
    async with store_at(place).connect(1, lambda *news: None) as store:
        for _ in range(each):
            async with trio.open_nursery() as nursery:
                for user in users:
                    nursery.start_soon(create, user)


async def _median_ms(call, items):
    times = []
    for item in items:
        start = clock()
        await call(item)
        times.append(clock() - start)
    return 1e3 * statistics.median(times)


async def _figures(place, users, each):
    def latest(user):
        return host.list_sessions(labels={"user": str(user)}, roots=True, order="updated", limit=20)

    async def append():
        nonlocal longest
        while True:
            start = clock()
            await session.append(ta.events.SESSION_TITLE, ta.events.Title("Busy"))
            longest = max(longest, clock() - start)
            await trio.sleep(0.02)

    await fill(place, range(users // 10), each)
    async with ta.open_host(place) as host:
        at_a_tenth = await _median_ms(latest, range(users // 10))
    await fill(place, range(users // 10, users), each)
    async with ta.open_host(place) as host, await host.create() as session:
        listing, longest, start = await _median_ms(latest, range(users // 10)), 0, clock()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(append)
            await host.search("nothing")
            nursery.cancel_scope.cancel()
        return {
            "latest": listing,
            "latest growth": listing / at_a_tenth,
            "catch up": 10 * users * each / (clock() - start),
            "held up": 1e3 * longest,
            "search one": await _median_ms(
                lambda n: host.search(_WORDS[n], labels={"user": str(n)}), range(20)
            ),
            "search rare": await _median_ms(host.search, _WORDS[-20:]),
        }


async def many_users(job):
    places = {"sqlite": job.new_file()}
    if job.postgres:
        places["postgres"] = with_schema(job.postgres, f"users_{random.getrandbits(60)}")
    return {
        f"{name} {kind}": figure
        for kind, place in places.items()
        for name, figure in (await _figures(place, max(10, job.size(1000)), job.size(100))).items()
    }


WORKLOADS = [many_users]
