"""Scripted agents and workers for the tests of serving."""

import contextlib
import itertools
import subprocess
import sys

import trio

import tether_actors as ta
from tests.support import Rigged, calling
from tests.support.outside import ROOT
from tether_actors import Message, events
from tether_actors.stores.protocol import NotStoredError


async def at_once(*_):
    return "done"


def looping(model=at_once, tool=at_once, *, calls=0, resumable=False, usage=None):
    """An agent that makes so many calls, one a step, and then answers. Both functions get the session."""

    async def run_calls(session, scope, pending):
        for call in pending:
            async with scope.tool(call, resumable=resumable) as running:
                await running.result(await tool(session))

    async def agent(session):
        async with session.turn() as turn:
            await run_calls(session, session, turn.calls)
            while await turn.needs_step():
                async with turn.step() as step:
                    await model(session)
                    made = sum(message.role == "tool" for message in step.snapshot.messages())
                    reply = calling(f"c{made}") if made < calls else Message.assistant("finished")
                    await step.reply(reply, usage=usage)
                    await run_calls(session, step, reply.tool_calls)

    return agent


def sleeping(seconds):
    async def sleep(session):
        await trio.sleep(seconds)
        return "slept"

    return sleep


class Raising:
    """A model or a tool that raises these errors in turn. None, and any later call, succeeds."""

    def __init__(self, errors):
        self._errors = iter(errors)
        self.times = []

    async def __call__(self, session):
        self.times.append(trio.current_time())
        error = next(self._errors, None)
        if error is not None:
            raise error
        return "done"

    @property
    def pauses(self):
        return [later - earlier for earlier, later in itertools.pairwise(self.times)]


async def start(host, *names, **options):
    for name in names:
        await host.enqueue(name, Message.user("go"), create=True, **options)


async def served(host, agent, **options):
    """A new session "s", once the agent has done all it can for it."""
    await start(host, "s")
    async with host.serve(agent, **options):
        return await host.wait("s")


def outcomes(snapshot):
    return [e.read(events.ATTEMPT_END).outcome for e in snapshot.events if e.is_a(events.ATTEMPT_END)]


async def until(condition):
    with trio.fail_after(120):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.01)


async def refuse(call):
    await trio.lowlevel.checkpoint()
    raise NotStoredError("it is out of order")


async def serve_until_killed(store, agent, killed, **options):
    """Once the event is set, this worker stores nothing more and releases nothing, as if it had died."""

    async def while_alive(call):
        return await (refuse(call) if killed.is_set() else call())

    rig = Rigged(store, write=while_alive, release=while_alive, claim_due=while_alive)
    with contextlib.suppress(ta.StoreError):
        async with ta.open_host(rig) as host, host.serve(agent, drain=0, **options):
            await killed.wait()


class Worker:
    """A process that runs `serving_worker.py`."""

    def __init__(self, *arguments):
        command = [sys.executable, "-m", "tests.support.serving_worker", *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=ROOT, text=True, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.process.kill()
        self.process.communicate()

    async def hear(self):
        with trio.fail_after(120):
            line = await trio.to_thread.run_sync(self.process.stdout.readline, abandon_on_cancel=True)
        return line.strip()

    def finish_the_call(self):
        print(file=self.process.stdin, flush=True)
