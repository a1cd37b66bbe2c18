"""A worker whose tool ends at a line of its input: `python -m tests.support.serving_worker STORE HOW`.

It says on its output what it is doing. In a session named "blocking", the tool blocks the loop.
"""

import asyncio
import contextlib
import logging
import resource
import select
import signal
import sys

import trio

import tether_actors as ta
from tests.support.serving import looping
from tether_actors import aio

STORE, HOW = sys.argv[1:]
sleep = asyncio.sleep if HOW in ("asyncio", "uvicorn") else trio.sleep


def say(text):
    print(text, flush=True)


async def wait_for_a_line():
    while not select.select([sys.stdin], [], [], 0)[0]:
        await sleep(0.01)
    sys.stdin.readline()


async def pay(session):
    try:
        say("paying")
        if session.header.name == "blocking":
            sys.stdin.readline()
        await wait_for_a_line()
    except BaseException:
        say("cancelled")
        raise
    if HOW == "full-disk":
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    return "paid"


@contextlib.asynccontextmanager
async def serving(open_host):
    stall_timeout = 1 if HOW == "stalling" else 60
    async with (
        open_host(STORE, stall_timeout=stall_timeout) as host,
        host.serve(looping(tool=pay, calls=1), attempts=1, drain=600),
    ):
        try:
            yield host
        finally:
            say("leaving")


async def serve(open_host):
    async with serving(open_host) as host:
        if HOW == "full-disk":
            for _ in range(4):
                await host.errors.receive()
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
            say("there is room again")
        await sleep(600)


def serve_under_uvicorn():
    import uvicorn
    from starlette.applications import Starlette

    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with serving(aio.open_host):
            yield

    uvicorn.run(Starlette(lifespan=lifespan), host="127.0.0.1", port=0)


if __name__ == "__main__":
    logging.disable()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        if HOW == "uvicorn":
            serve_under_uvicorn()
        elif HOW == "asyncio":
            asyncio.run(serve(aio.open_host))
        else:
            trio.run(serve, ta.open_host)
    except KeyboardInterrupt:
        say("interrupted")
