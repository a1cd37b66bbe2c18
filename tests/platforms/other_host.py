"""A host in another process, which runs on any system. It prints its id, and then what was acknowledged."""

import itertools
import os
import shutil
import sys

import trio

import tether_actors as ta


def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


async def flood(host, name):
    session = await host.open(name, create=True)
    for number in itertools.count():
        (event,) = await session.add(ta.Message.user(str(number)))
        say(event.seq, number)


async def copy_and_add(host, name):
    """Closing the file, as a copy does, costs a POSIX process all of SQLite's locks."""
    async with await host.create(name=name) as session:
        await session.add(ta.Message.user("before"))
        shutil.copy("agents.db", "copy")
        say("copied")
        await trio.to_thread.run_sync(sys.stdin.readline)
        await session.add(ta.Message.user("after"))
        say("added")
        await trio.to_thread.run_sync(sys.stdin.readline)


async def count(host, name):
    async with await host.open(name) as session:
        say(len(await session.messages()))


async def main(role, name):
    say(os.getpid())
    async with ta.open_host("agents.db") as host:
        await globals()[role](host, name)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
