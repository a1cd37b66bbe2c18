"""DBOS, tuned: its queue is polled each 10 ms, and SQLite is in WAL mode."""

import asyncio
import contextlib
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import sqlalchemy
from dbos import DBOS, DBOSClient, SetWorkflowID

from tests.benchmarks.turns import course

QUEUE = "turns"


def _reply(tally, messages):
    if messages[-1]["role"] != "user":
        return {"role": "assistant", "content": course.ANSWER, "calls": [], "usage": [100, 20]}
    tally.begin(messages[-1]["content"])
    calls = [{"id": "c1", "name": "search", "arguments": course.ARGUMENTS}]
    return {"role": "assistant", "calls": calls, "usage": [100, 20]}


def _result(call):
    return {"role": "tool", "call": call["id"], "content": course.FOUND}


def _plain_workflow(tally):
    ask = DBOS.step(name="model")(lambda messages: _reply(tally, messages))
    search = DBOS.step(name="tool")(_result)

    @DBOS.workflow(name="turn")
    def turn(asked):
        messages = [{"role": "user", "content": asked}]
        while (reply := ask(messages))["calls"]:
            messages += [reply, *map(search, reply["calls"])]
        tally.end()
        return reply["content"]

    return turn


def _async_workflow(tally):
    @DBOS.step()
    async def ask(messages):
        return _reply(tally, messages)

    @DBOS.step()
    async def search(call):
        return _result(call)

    @DBOS.workflow(name="turn")
    async def turn(asked):
        messages = [{"role": "user", "content": asked}]
        while (reply := await ask(messages))["calls"]:
            messages += [reply, *[await search(call) for call in reply["calls"]]]
        tally.end()
        return reply["content"]

    return turn


class Worker:
    sleep = staticmethod(asyncio.sleep)

    def __init__(self, threads):
        self.tally = course.Tally()
        self._threads = threads
        self._turn = (_plain_workflow if threads else _async_workflow)(self.tally)

    def _enqueue_plainly(self, name):
        with SetWorkflowID(name):
            DBOS.enqueue_workflow(QUEUE, self._turn, course.question())

    async def enqueue_all(self, names):
        async def produce():
            for name in left:
                if self._threads:
                    await asyncio.wrap_future(self._threads.submit(self._enqueue_plainly, name))
                else:
                    with SetWorkflowID(name):
                        await DBOS.enqueue_workflow_async(QUEUE, self._turn, course.question())

        left = iter(names)
        await asyncio.gather(*[produce() for _ in range(course.PRODUCERS)])

    async def is_quiet(self):
        return not await DBOS.list_workflows_async(status=["ENQUEUED", "PENDING"], limit=1, load_input=False)

    async def verify(self, names):
        outcomes = [
            (each.status, each.output) for each in await DBOS.list_workflows_async(workflow_ids=names)
        ]
        assert outcomes == [("SUCCESS", course.ANSWER)] * len(names)


def _check_that_commits_are_synced(url):
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    settings = (
        ["PRAGMA synchronous"] if url.startswith("sqlite") else ["SHOW synchronous_commit", "SHOW fsync"]
    )
    with engine.connect() as connection:
        assert {connection.exec_driver_sql(setting).scalar() for setting in settings} <= {2, "on"}
    engine.dispose()


def _produce_lone_turns(url, count):
    client = DBOSClient(system_database_url=url)
    client.list_workflows(limit=1)  # It connects at its first call.
    for number in range(count):
        time.sleep(course.gap())
        options = {"queue_name": QUEUE, "workflow_name": "turn", "workflow_id": f"lone-{number}"}
        client.enqueue(options, course.question())
    client.destroy()


def run(job):
    place = job["place"]
    url = place if "://" in place else f"sqlite:///{place}"
    if job["role"] == "lone producer":
        return _produce_lone_turns(url, job["lone"])
    if url != place:
        with contextlib.closing(sqlite3.connect(place)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
    with ThreadPoolExecutor(course.PRODUCERS) as threads:
        worker = Worker(threads if "threads" in job["contender"] else None)
        config = {"name": "peer", "system_database_url": url, "application_version": "1"}
        DBOS(config=config | {"log_level": "ERROR", "enable_otlp": False})
        DBOS.launch()
        try:
            DBOS.register_queue(QUEUE, polling_interval_sec=0.01)
            _check_that_commits_are_synced(url)
            return asyncio.run(course.run(job, worker))
        finally:
            DBOS.destroy()
