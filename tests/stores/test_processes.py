"""Real processes on one store, killed, paused and raced."""

import os
import random
import signal
import subprocess
import sys

import pytest
import trio

import tether_actors as ta
from tests.support import texts, users
from tests.support.outside import ROOT
from tether_actors import Message


@pytest.fixture(params=["sqlite", "postgres"])
def path(request, tmp_path):
    return tmp_path / "agents.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def start(path):
    started = []

    def start(role, tag=""):
        command = [sys.executable, "-m", "tests.support.worker_process", path, role, tag]
        started.append(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.stdin.close()
        process.stdout.close()
        process.wait()


def heard(process):
    return process.stdout.readline().strip()


def after_a_death(path):
    """A dead process's flock is gone at once. PostgreSQL needs a moment to see that its socket has closed."""
    return "wait" if isinstance(path, str) else "raise"


def tell(process):
    print(file=process.stdin, flush=True)


@pytest.mark.slow
async def test_a_kill_at_any_moment_loses_nothing_acknowledged(path, start, tmp_path):
    rng, acknowledged = random.Random(3), []
    for round in range(6):
        process = start("flood", str(round))
        lines = [heard(process) for _ in range(rng.randint(1, 300))]
        await trio.sleep(rng.random() / 100)
        process.kill()
        acknowledged += [line.split() for line in [*lines, *process.stdout]]
        process.wait()
        async with ta.open_host(path) as host:
            logs = {
                info.name: texts(await (await host.open(info.id, on_busy=after_a_death(path))).messages())
                for info in await host.list_sessions()
            }
        assert all(logs[name][int(seq)] == text for name, seq, text in acknowledged)
        assert all(log[::2] == log[1::2] and len(set(log)) * 2 == len(log) for log in logs.values())
    assert {file.name for file in tmp_path.iterdir()} <= {"agents.db"}


@pytest.mark.slow
async def test_four_processes_contend_for_the_same_sessions_under_sigkill(path, start):
    rng, acknowledged = random.Random(5), []
    running = [start("contend", str(tag)) for tag in range(4)]
    for tag in range(4, 12):
        victim = running.pop(0)
        lines = [heard(victim) for _ in range(rng.randint(1, 20))]
        victim.kill()
        acknowledged += [line.split() for line in [*lines, *victim.stdout]]
        running += [start("contend", str(tag))] if tag < 8 else []
    async with ta.open_host(path) as host:
        logs = {
            info.name: texts((await host.read(info.id)).messages()) for info in await host.list_sessions()
        }
    assert all(logs[name][int(seq)] == text for name, seq, text in acknowledged)
    assert all(log[::2] == log[1::2] and len(set(log)) * 2 == len(log) for log in logs.values())


async def test_another_process_reads_and_follows_while_the_owner_writes(path, start):
    name = heard(process := start("flood")).split()[0]
    async with ta.open_host(path) as host, trio.open_nursery() as nursery:
        nursery.start_soon(trio.to_thread.run_sync, process.stdout.read)
        try:
            offset = (await host.read(name)).next_offset
            async with host.follow(name, offset) as feed:
                assert [(await anext(feed)).seq for _ in range(200)] == list(range(offset, offset + 200))
        finally:
            process.kill()


async def test_of_two_racing_processes_one_wins(path, start):
    async with ta.open_host(path) as host:
        await (await host.create(name="s")).add(*users(*"01234"))
    racers = [start("race", tag) for tag in "ab"]
    assert [heard(racer) for racer in racers] == ["ready", "ready"]
    for racer in racers:
        tell(racer)
    verdicts = [heard(racer) for racer in racers]
    assert sorted(verdicts) == ["SessionBusyError", "won"]
    async with ta.open_host(path) as host:
        assert texts((await host.read("s")).messages())[5:] == ["ab"[verdicts.index("won")]]


async def test_a_paused_owner_that_is_displaced_writes_nothing_more(path, start):
    async with ta.open_host(path) as host:
        await (await host.create(name="s")).aclose()
        tell(owner := start("race", "owner"))
        assert [heard(owner), heard(owner)] == ["ready", "won"]
        owner.send_signal(signal.SIGSTOP)
        with pytest.raises(ta.SessionBusyError):
            await host.open("s")
        session = await host.open("s", on_busy="takeover")
        tell(owner)
        owner.send_signal(signal.SIGCONT)
        assert (heard(owner), owner.wait()) == ("SessionLostError", 0)
        await session.add(Message.user("taker"))
    async with ta.open_host(path) as host:
        assert texts((await host.read("s")).messages()) == ["owner", "taker"]


async def test_a_forked_child_cannot_use_the_host_and_keeps_no_lock_alive(path, start):
    child, refusal = heard(parent := start("fork")).split(" ", 1)
    assert "os.fork" in refusal
    async with ta.open_host(path) as host:
        with pytest.raises(ta.SessionBusyError):
            await host.open("s")
        parent.kill()
        parent.wait()
        os.kill(int(child), 0)
        assert await (await host.open("s", on_busy=after_a_death(path))).messages() == []


@pytest.mark.parametrize("path", ["sqlite"], indirect=True)
async def test_after_the_disk_refuses_a_write_the_next_good_one_is_kept(path, start):
    seq, error = heard(process := start("fill")).split(" ", 1)
    assert (process.wait(), "nothing was stored" in error, "full" in error) == (0, True, True)
    async with ta.open_host(path) as host:
        found = texts((await host.read("s")).messages())
    assert found == ["x" * 9000, "y"] * (int(seq) // 2) + ["after"]


@pytest.mark.parametrize("path", ["sqlite"], indirect=True)
def test_a_deletion_that_the_disk_refuses_changes_nothing_and_works_once_there_is_room(start):
    process = start("delete_when_full")
    assert [heard(process), heard(process)] == ["1", "0"]
