"""The workloads that every contender runs. Each gives its figures by name."""

import gc
import sqlite3
import uuid
from contextlib import closing
from functools import partial

from tests.benchmarks import long
from tests.benchmarks.measuring import clock, conversation, seconds_each


async def _filled(store, length):
    session = await store.create("main")
    await store.extend(session, conversation(length))
    return session


def _stored_bytes(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()[0]


async def w1(contender, job):
    async with contender(None) as store:
        session = await _filled(store, job.size(10_000))
        return {"W1": 1 / await seconds_each(partial(store.append, session), conversation(job.size(2000)))}


async def w2_held(contender, job):
    if not contender.holds_history:
        return {}
    async with contender(None) as store:
        session = await _filled(store, job.size(10_000))

        async def step(said):
            await store.append(session, said)
            assert len(await store.held(session)) > job.size(10_000)

        return {"W2 held": 1e3 * await seconds_each(step, conversation(job.size(300)))}


async def w2_request(contender, job):
    async with contender(job.new_file()) as store:
        session = await _filled(store, job.size(10_000))
        await store.set_aside(session)

        async def step(said):
            assert len(await store.request(session, "main", said)) > job.size(10_000)

        await step(conversation(1)[0])
        return {"W2 request": 1e3 * await seconds_each(step, conversation(job.size(200)), at_most=1)}


async def w3(contender, job):
    async with contender(job.new_file()) as store:
        session = await _filled(store, 1)
        return {"W3": 1 / await seconds_each(partial(store.append, session), conversation(job.size(2000)))}


async def _appends_a_second(contender, job, place):
    async with contender(place) as store:
        work = [
            (await store.create(uuid.uuid4().hex), conversation(job.size(50))) for _ in range(job.size(100))
        ]
        done = 0

        async def write(item):
            nonlocal done
            session, all_said = item
            for said in all_said:
                await store.append(session, said)
                done += 1
                if clock() - start > 2:
                    break

        gc.collect()
        start = clock()
        await store.together(write, work)
        return done / (clock() - start)


async def w4(contender, job):
    return {"W4": await _appends_a_second(contender, job, job.new_file())}


async def w4_slow_sync(contender, job):
    return {"W4 slow sync": await _appends_a_second(contender, job, job.new_file())}


async def w4_postgres(contender, job):
    if not (contender.has_postgres and job.postgres):
        return {}
    return {"W4 PostgreSQL": await _appends_a_second(contender, job, job.postgres)}


async def w5(contender, job):
    path = job.new_file()
    async with contender(path) as store:
        await _filled(store, job.size(10_000))
    del store
    gc.collect()
    start = clock()
    async with contender(path) as store:
        assert len(await store.load("main")) == job.size(10_000)
        return {"W5": 1e3 * (clock() - start)}


async def w6(contender, job):
    path = job.new_file()
    async with contender(path) as store:
        point = await store.fork_point(await _filled(store, job.size(10_000)))
        before = _stored_bytes(path)
        milliseconds = 1e3 * await seconds_each(store.fork, [point])
        return {"W6": milliseconds, "W6 stored": (_stored_bytes(path) - before) / 1e3}


async def w7(contender, job):
    path = job.new_file()
    async with contender(path) as store:
        session = await store.create("main")
        for said in conversation(job.size(1000)):
            await store.append(session, said)
    return {"W7": _stored_bytes(path) / 1e3}


WORKLOADS = [*long.COMPARED, w1, w2_held, w2_request, w3, w4, w4_slow_sync, w4_postgres, w5, w6, w7]
FOR_THE_ADAPTER = [w2_request, w3, w4]
