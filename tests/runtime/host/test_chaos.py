"""Trees of agents on three worker processes, which are killed. `--kills 1000` makes it a long run."""

import random
import signal
import subprocess
import sys
from collections import Counter

import pytest
import trio

import tether_actors as ta
from tests.support import outcome
from tests.support.outside import ROOT
from tests.support.postgres import with_schema
from tether_actors import Message, events


class Workers:
    def __init__(self, store, notes):
        self.store, self.notes, self.processes = store, notes, []
        notes.touch()

    def keep_up(self, count, attempts):
        for process in [process for process in self.processes if process.poll() is not None]:
            process.stdout.close()
            self.processes.remove(process)
        command = [sys.executable, "-m", "tests.support.tree_worker", self.store, self.notes, str(attempts)]
        while len(self.processes) < count:
            self.processes.append(
                subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=ROOT)
            )


@pytest.fixture(params=["sqlite", "postgres"])
def workers(request, tmp_path, schema):
    is_sqlite = request.param == "sqlite"
    store = (
        tmp_path / "agents.db" if is_sqlite else with_schema(request.getfixturevalue("cluster").url, schema)
    )
    workers = Workers(store, tmp_path / "notes")
    yield workers
    for process in workers.processes:
        process.kill()
        process.communicate()


async def settled(host, workers, count, attempts):
    """Every session, once none has anything left to do."""
    with trio.fail_after(300):
        while any(info.status in ("due", "running") for info in await host.list_sessions(limit=None)):
            workers.keep_up(count, attempts)
            await trio.sleep(0.1)
    return [await host.read(info.id) for info in await host.list_sessions(limit=None)]


@pytest.mark.timeout(0)
async def test_every_tree_finishes_with_nothing_lost_or_done_twice(workers, request):
    rng, sent, kills = random.Random(1), [], request.config.getoption("kills")

    async def send(name, text):
        for _ in range(100):
            if await outcome(host.enqueue, name, Message.user(text), key=text, create=True) is None:
                break
            await trio.sleep(0.1)
        sent.append(text)

    async with ta.open_host(workers.store) as host:
        for kill in range(kills):
            workers.keep_up(3, 1000)
            victim = workers.processes[0]
            await trio.to_thread.run_sync(victim.stdout.readline)
            await send(f"run {kill // 3}", f"input {kill}")
            await trio.sleep(rng.random() / 2)
            if kill % 50 == 3 and isinstance(workers.store, str):
                request.getfixturevalue("cluster").crash()
                request.getfixturevalue("cluster").start()
            victim.send_signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
            await trio.to_thread.run_sync(victim.wait)
        sessions = await settled(host, workers, 3, 1000)

    assert {each.status for each in sessions} == {"idle"}
    assert all(each.messages()[-1].text == "finished" for each in sessions)
    notes = workers.notes.read_text().splitlines()
    assert (len(notes), {note.split()[0] for note in notes}) == (len(set(notes)), {"paid"})
    children = [each.header for each in sessions if each.header.parent_id]
    kinds = Counter((header.parent_id, header.metadata["kind"]) for header in children)
    assert (set(kinds.values()), len(children)) == ({1}, 6 * (len(sessions) - len(children)))
    said = [m.text for each in sessions for m in each.messages() if m.role == "user"]
    reports = [f"report of {header.id}" for header in children if header.metadata["kind"] == "background"]
    assert sorted(said) == sorted([*sent, *reports, *(f"task for {header.id}" for header in children)])
    ends = Counter(
        e.read(events.TURN_END).reason for each in sessions for e in each.events if e.is_a(events.TURN_END)
    )
    print(f"{kills} kills, {len(sessions)} sessions, turns: {dict(ends)}")


@pytest.mark.timeout(300)
async def test_a_session_that_kills_its_process_fails_and_its_neighbours_finish(workers):
    async with ta.open_host(workers.store) as host:
        for name in ("poison", "neighbour"):
            await host.enqueue(name, Message.user("go"), create=True)
        sessions = await settled(host, workers, 1, 3)
    assert Counter(each.status for each in sessions) == {"idle": 7, "failed": 1}
    assert next(each for each in sessions if each.status == "failed").header.name == "poison"
