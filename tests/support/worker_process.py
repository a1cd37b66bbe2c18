"""The other process of tests/stores/test_processes.py. It says on standard output what was acknowledged."""

import contextlib
import itertools
import logging
import os
import random
import resource
import signal
import sys

import trio

import tether_actors as ta
from tether_actors import Message


def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


async def hear():
    return await trio.to_thread.run_sync(sys.stdin.readline)


async def flood(host, tag):
    async def write(name):
        session = await host.open(name, create=True)
        for number in itertools.count():
            first, _ = await session.add(
                Message.user(f"{tag}.{number}"), Message.assistant(f"{tag}.{number}")
            )
            say(name, first.seq, f"{tag}.{number}")

    async with trio.open_nursery() as nursery:
        for name in "abcd":
            nursery.start_soon(write, name)


async def bulk(host, tag):
    session = await host.open("s", create=True, on_busy="takeover")
    for start in itertools.count((await session.snapshot()).next_offset, 200):
        await session.add(*[Message.user(str(seq)) for seq in range(start, start + 200)])
        say(start + 200)


async def contend(host, tag):
    for number in itertools.count():
        name, text = random.choice("abc"), f"{tag}.{number}"
        with contextlib.suppress(ta.SessionLostError):
            on_busy = random.choice(["wait", "takeover"])
            async with await host.open(name, create=True, on_busy=on_busy) as session:
                first, _ = await session.add(Message.user(text), Message.assistant(text))
                say(name, first.seq, text)
        await trio.sleep(0.005)


async def race(host, tag):
    say("ready")
    await hear()
    try:
        session = await host.open("s")
        await session.add(Message.user(tag))
        say("won")
        await hear()
        await session.add(Message.user(tag))
        say("wrote again")
    except ta.TetherError as error:
        say(type(error).__name__)


async def fork(host, tag):
    session = await host.create(name="s")
    if os.fork() == 0:
        try:
            session.append_nowait(ta.events.USER_MESSAGE, Message.user("from the child"))
        except ta.TetherError as error:
            say(os.getpid(), error)
        sys.stdin.readline()
        os._exit(0)
    await trio.sleep_forever()


async def fill(host, tag):
    session = await host.create(name="s")
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, resource.RLIM_INFINITY))
    try:
        while True:
            await session.add(Message.user("x" * 9000), Message.assistant("y"))
    except ta.StoreError as error:
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        (event,) = await session.add(Message.user("after"))
        say(event.seq, error)


async def delete_when_full(host, tag):
    async with await host.create(name="s") as session:
        await session.add(Message.user("x" * 900_000))
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    for limit in (1_000_000, resource.RLIM_INFINITY):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        with contextlib.suppress(ta.StoreError):
            await host.delete("s")
        say(len(await host.list_sessions()))


async def main(path, role, tag):
    logging.disable()
    async with ta.open_host(path) as host:
        await globals()[role](host, tag)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
