"""Trees of agents on workers that are killed, frozen and told to leave. `--kills 1000` is a long run."""

import contextlib
import random
import subprocess
import sys
from collections import Counter

import pytest
import trio

import tether_actors as ta
from tests.support import results
from tests.support.outside import ROOT
from tests.support.postgres import with_schema
from tests.support.serving import outcomes
from tests.support.tree_worker import TOOLS_BY_DEPTH
from tether_actors import Message

pytestmark = pytest.mark.slow

SIGNALS = ["SIGKILL", "SIGTERM", "SIGKILL", "SIGSTOP", "SIGKILL"]
DELEGATING = "foreground", "background", "spawn"
MOST_DUE = 10


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path, schema):
    if request.param == "sqlite":
        return tmp_path / "agents.db"
    return with_schema(request.getfixturevalue("cluster").url, schema)


@contextlib.contextmanager
def fleet(place, notes, size, most_crashes):
    command = [sys.executable, "-m", "tests.support.tree_worker", place, notes, str(size), str(most_crashes)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT
    ) as process:
        yield process


def strike(process, signal_name):
    print(signal_name, file=process.stdin, flush=True)
    assert process.stdout.readline() == "\n"


async def persistently(call, *arguments, **options):
    with trio.fail_after(120):
        while True:
            with contextlib.suppress(ta.StoreError):
                return await call(*arguments, **options)
            await trio.sleep(0.1)


def is_denied(session_id):
    return random.Random(str(session_id)).random() < 0.25


async def decide(host):
    for info in await host.list_sessions(status="parked", limit=None):
        for call in await host.parked_calls(info.id):
            decision = host.deny if is_denied((await host.info(call.key)).id) else host.approve
            await decision(call.key)


async def settled(host):
    """Every session, once none has anything left to do."""

    def is_at_rest(info):
        return info.status in ("idle", "failed") and info.wake_at is None

    with trio.move_on_after(120):
        while not all(map(is_at_rest, await persistently(host.list_sessions, limit=None))):
            await persistently(decide, host)
            await trio.sleep(0.1)
    return [await host.read(info.id) for info in await host.list_sessions(limit=None)]


def check_calls(snapshot, payments):
    id, tools = snapshot.header.id, TOOLS_BY_DEPTH[snapshot.header.delegation_depth]
    assert sorted(name for name, _ in results(snapshot)) == sorted(tools), id
    for message in snapshot.messages():
        if message.role != "tool":
            continue
        name, paid = message.tool_result.call_id, payments[f"paid {id} {message.tool_result.call_id}"]
        if name == "transfer" and is_denied(id):
            assert (paid, message.tool_result.is_error) == (0, True), id
        elif name not in ("pay", "transfer"):
            assert not message.tool_result.is_error, (id, name, message.text)
        elif message.tool_result.is_error:
            assert paid <= 1 and "unknown" in message.text, (id, name, message.text)
        else:
            assert paid == 1, (id, name)


def check_messages(snapshot, children, sent):
    """Each input, timer and sub-agent's answer has come exactly once."""
    header, messages = snapshot.header, snapshot.messages()
    tools = TOOLS_BY_DEPTH[header.delegation_depth]
    tasks = [f"task {name} from {header.id}" for name in tools if name in DELEGATING]
    assert sorted(child.messages()[0].text for child in children) == sorted(tasks)
    expected = [f"answer of {child.header.id}" for child in children]
    expected += [f"from {header.parent_id}"] if header.parent_id else [f"reminder for {header.id}"]
    expected += sent.get(header.name, [])
    heard = [message.text for message in messages if message.role != "assistant"]
    assert {text: sum(text in each for each in heard) for text in expected} == dict.fromkeys(expected, 1)
    assert messages[-1].text == f"answer of {header.id}"


@pytest.mark.timeout(0)
async def test_every_tree_finishes_with_nothing_lost_or_done_twice(place, tmp_path, request):
    rng, sent, kills = random.Random(1), {}, request.config.getoption("kills")
    async with ta.open_host(place) as host:
        with fleet(place, tmp_path / "notes", size=3, most_crashes=1000) as workers:
            for kill in range(kills):
                name, text = f"run {kill // 3}", f"input {kill}."
                await persistently(host.enqueue, name, Message.user(text), key=text, create=True)
                sent.setdefault(name, []).append(text)
                await persistently(decide, host)
                await trio.sleep(rng.random() / 5)
                if kill % 100 == 3 and isinstance(place, str):
                    request.getfixturevalue("cluster").crash()
                    request.getfixturevalue("cluster").start()
                await trio.to_thread.run_sync(strike, workers, SIGNALS[kill % len(SIGNALS)])
                with trio.fail_after(120):
                    while len(await persistently(host.list_sessions, status="due")) > MOST_DUE:  # noqa: ASYNC110
                        await trio.sleep(0.1)
            sessions = await settled(host)

    assert [(each.header.id, each.status, each.failure) for each in sessions if each.status != "idle"] == []
    payments = Counter((tmp_path / "notes").read_text().splitlines())
    assert [note for note in payments if not note.startswith("paid")] == []
    assert len(sessions) == 7 * len(sent)
    for snapshot in sessions:
        check_calls(snapshot, payments)
        check_messages(snapshot, [c for c in sessions if c.header.parent_id == snapshot.header.id], sent)
    ends = Counter(outcome for each in sessions for outcome in outcomes(each))
    print(f"{kills} kills, {len(sessions)} sessions, attempts: {dict(ends)}")


async def test_a_session_that_kills_its_process_fails_and_its_neighbours_finish(place, tmp_path):
    async with ta.open_host(place) as host:
        for name in ("poison", "neighbour"):
            await host.enqueue(name, Message.user("go"), create=True)
        with fleet(place, tmp_path / "notes", size=1, most_crashes=10):
            sessions = await settled(host)
    assert Counter(each.status for each in sessions) == {"idle": 7, "failed": 1}
    (failed,) = [each for each in sessions if each.status == "failed"]
    assert (failed.header.name, outcomes(failed)) == ("poison", ["crashed"] * 10)
