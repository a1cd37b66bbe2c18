"""Running a test's agent on either loop."""

import asyncio
import functools
import inspect
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

import tether_actors as ta
from tether_actors import aio

ASK = ta.Message.user("Go")


def on_both_loops(test):
    """On trio, the clock jumps ahead whenever all tasks wait, unless the test has "threads" in its name."""

    @pytest.mark.parametrize("loop", ["trio", "asyncio"])
    @functools.wraps(test)
    def running(loop, **fixtures):
        if loop == "asyncio":
            asyncio.run(test(**fixtures))
        else:
            clock = None if "threads" in test.__name__ else trio.testing.MockClock(autojump_threshold=0)
            trio.run(functools.partial(test, **fixtures), clock=clock)

    del running.__wrapped__
    names = ["loop", *inspect.signature(test).parameters]
    running.__signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    )
    return running


@asynccontextmanager
async def serving(agent, store=None):
    open_host = ta.open_host if trio.lowlevel.in_trio_task() else aio.open_host
    async with open_host(store) as host, host.serve(agent, drain=0):
        yield host


async def say(host, *content):
    await host.enqueue("chat", ta.Message.user(*content), create=True)
    return await host.wait("chat")


async def chat(agent, *texts, store=None):
    async with serving(agent, store) as host:
        for text in texts or ["Go"]:
            ending = await say(host, text)
    return ending


def results(snapshot):
    """In the order of their calls' ids."""
    found = [message.tool_result for message in snapshot.messages() if message.role == "tool"]
    return [result.text for result in sorted(found, key=lambda result: result.call_id)]


def payloads(snapshot, type):
    return [event.read(type) for event in snapshot.events if event.is_a(type)]
