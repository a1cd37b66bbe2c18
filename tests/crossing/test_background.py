"""`BackgroundHost`, from threads, loops and processes."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import tether_actors as ta
from tests.support import texts
from tether_actors.stores import MemoryStore


async def say(host, text):
    async with await host.open("s", create=True) as session:
        await session.add(ta.Message.user(text))
        return text


def test_any_thread_and_any_loop_may_call(store):
    ways = [
        lambda text: background.call(say, text),
        lambda text: asyncio.run(background.acall(say, text)),
        lambda text: trio.run(background.acall, say, text),
    ]
    with ta.BackgroundHost(store) as background, ThreadPoolExecutor(6) as pool:
        said = list(pool.map(lambda n: ways[n % 3](f"{n:02}"), range(30)))
        assert sorted(texts(background.call(ta.Host.read, "s").messages())) == said
        with pytest.raises(ta.SessionNotFoundError):
            background.call(ta.Host.read, "absent")
    with pytest.raises(trio.ClosedResourceError):
        background.call(say, "late")


def test_it_starts_on_first_use_and_tries_again_after_a_failed_start(tmp_path):
    threads = set(threading.enumerate())
    (path := tmp_path / "agents.db").write_text("no database" * 100)
    with ta.BackgroundHost(path) as background:
        assert set(threading.enumerate()) <= threads
        with pytest.raises(ta.TetherError):
            background.call(say, "a")
        path.unlink()
        assert background.call(say, "a") == "a"
    with pytest.raises(ta.ArgumentError):
        ta.BackgroundHost(mailbox_size=0)


def test_a_cancelled_call_has_ended_when_its_caller_goes_on():
    ended = []

    async def hang(host):
        try:
            reached.set()
            await trio.sleep_forever()
        finally:
            ended.append(True)

    async def from_asyncio():
        task = asyncio.create_task(background.acall(hang))
        await asyncio.to_thread(reached.wait)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    async def from_trio():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(background.acall, hang)
            await trio.to_thread.run_sync(reached.wait)
            nursery.cancel_scope.cancel()

    with ta.BackgroundHost() as background:
        for count, run in enumerate([lambda: asyncio.run(from_asyncio()), lambda: trio.run(from_trio)], 1):
            reached = threading.Event()
            run()
            assert len(ended) == count


def test_closing_fails_the_calls_that_still_run():
    reached = threading.Event()

    async def hang(host):
        reached.set()
        await trio.sleep_forever()

    with ThreadPoolExecutor() as pool, ta.BackgroundHost() as background:
        running = pool.submit(background.call, hang)
        reached.wait()
    assert isinstance(running.exception(), trio.ClosedResourceError)


def test_two_that_share_a_memory_store_wait_for_each_other_and_hear_each_other():
    async def take_turn(host, text):
        async with await host.open("s", create=True, on_busy="wait") as session:
            await session.add(ta.Message.user(text))

    async def follow(host):
        async with host.follow("s") as feed:
            return [(await anext(feed)).seq for _ in range(41)]

    store, threads = MemoryStore(), set(threading.enumerate())
    with ta.BackgroundHost(store) as one:
        one.call(say, "first")
        with ThreadPoolExecutor(3) as pool, ta.BackgroundHost(store) as two:
            followed = pool.submit(two.call, follow)
            list(pool.map(lambda n: (one, two)[n % 2].call(take_turn, str(n)), range(40)))
            assert followed.result() == list(range(41))
            assert one.call(lambda host: two.acall(say, "nested")) == "nested"
        assert len(one.call(ta.Host.read, "s").messages()) == 42
    assert set(threading.enumerate()) <= threads


def test_a_call_from_its_own_thread_is_refused():
    async def again(host):
        background.call(say, "a")

    with ta.BackgroundHost() as background, pytest.raises(RuntimeError, match="own thread"):
        background.call(again)


PROGRAM = """
import os, sys, tether_actors as ta

async def keep_open(host, name):
    await (await host.create(name=name)).add(ta.Message.user(name))

background = ta.BackgroundHost(sys.argv[1])
background.call(keep_open, "parent")
if os.fork() == 0:
    background.call(keep_open, "child")
else:
    assert os.wait()[1] == 0
"""


@pytest.mark.slow
def test_a_forked_child_gets_a_thread_of_its_own_and_the_interpreter_closes_both(postgres_url):
    subprocess.run([sys.executable, "-c", PROGRAM, postgres_url], check=True, timeout=60)
    with ta.BackgroundHost(postgres_url) as background:
        found = {info.name: (info.next_offset, info.owner) for info in background.call(ta.Host.list_sessions)}
    assert found == {"parent": (1, None), "child": (1, None)}
