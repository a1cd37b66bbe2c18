"""The workers of the kill test: `python -m tests.support.tree_worker STORE NOTES WORKERS MOST_CRASHES`.

This process keeps so many workers up. They are forked, which is far quicker than starting Python. Each line
of its input names a signal for the oldest, and is answered once a new one serves.

They note in a file each payment, and each request that a provider would refuse.
"""

import contextlib
import logging
import multiprocessing
import os
import random
import select
import signal
import sys
import time
from datetime import UTC, datetime

import trio

import tether_actors as ta
from tests.support.provider_samples import checked
from tether_actors import Message, ToolCall
from tether_actors.log.plans import attempts
from tether_actors.stores.places import store_at

TOOLS_BY_DEPTH = [
    ["pay", "transfer", "remind", "foreground", "background"],
    ["pay", "flaky", "foreground", "spawn"],
    ["transfer"],
]
STALL_SECONDS = 1


def note(*words):
    with open(sys.argv[2], "a") as file:
        file.write(" ".join(map(str, words)) + "\n")


async def scripted_model(session, step):
    """It calls each tool once, whatever comes of that."""
    try:
        checked(step.snapshot)
    except Exception as error:
        note("invalid", session.id, repr(error))
    for word in ("one ", "two "):
        await trio.sleep(random.random() / 50)
        await step.stream(word)
    if random.random() < 0.05:
        raise ConnectionResetError
    if any(message.tool_calls for message in step.snapshot.messages()):
        return Message.assistant(f"answer of {session.id}")
    names = TOOLS_BY_DEPTH[session.header.delegation_depth]
    return Message.assistant("working", *[ToolCall(name, name, "{}") for name in names])


async def use_tool(session, tool):
    name, task = tool.call.name, Message.user(f"task {tool.call.name} from {session.id}")
    await trio.sleep(random.random() / 50)
    if name in ("pay", "transfer"):
        note("paid", session.id, name)
        await trio.sleep(random.random() / 20)
    elif name == "flaky" and random.random() < 0.5:
        raise ta.RetryLater(0.05)
    elif name == "remind":
        soon = datetime.fromtimestamp(session.header.created_at / 1000 + 1, UTC)
        await session.enqueue(Message.user(f"reminder for {session.id}"), at=soon, key=tool.key)
    elif name in ("foreground", "background"):
        await tool.delegate(task, background=name == "background")
    elif name == "spawn":
        async with await session.spawn(call=tool.call) as child:
            await child.enqueue(task, key="task")
        return (await session.host.wait(child.id)).answer().text
    return "done"


async def run_call(session, scope, call):
    if call.name == "transfer" and await scope.park(call):
        return
    async with scope.tool(call, resumable=call.name not in ("pay", "transfer")) as tool:
        await tool.result(await use_tool(session, tool))


async def run_calls(session, scope, calls):
    async with trio.open_nursery() as nursery:
        for call in calls:
            nursery.start_soon(run_call, session, scope, call)


async def agent(session):
    async with session.turn() as turn:
        if session.header.name == "poison":
            await trio.sleep(0.1)
            os.kill(os.getpid(), signal.SIGKILL)
        await run_calls(session, session, turn.calls)
        while await turn.needs_step():
            async with turn.step() as step:
                reply = await scripted_model(session, step)
                await step.reply(reply)
                await run_calls(session, step, reply.tool_calls)


async def serve(store, is_serving):
    with trio.open_signal_receiver(signal.SIGTERM) as signals, contextlib.suppress(ta.StoreError):
        async with ta.open_host(store, stall_timeout=STALL_SECONDS) as host, host.serve(agent, attempts=1):
            is_serving.send(True)
            await anext(signals)


class Fleet:
    def __init__(self, store, size):
        self._store, self._size = store, size
        self._serving = []
        self._thaw_at = {}

    def keep_up(self):
        self._serving = [worker for worker in self._serving if worker.is_alive()]
        while len(self._serving) < self._size:
            self._thaw()
            forking = multiprocessing.get_context("fork")
            hear, say = forking.Pipe(duplex=False)
            worker = forking.Process(target=trio.run, args=(serve, self._store, say))
            worker.start()
            say.close()
            while not hear.poll(0.05):  # A frozen one may hold a lock that it needs.
                self._thaw()
            with hear, contextlib.suppress(EOFError):
                hear.recv()
                self._serving.append(worker)
        self._thaw()

    def _thaw(self):
        """By now it has lost its sessions, which it must find out."""
        for worker, at in list(self._thaw_at.items()):
            if at < time.monotonic():
                del self._thaw_at[worker]
                _send(worker, signal.SIGCONT)
                self._serving.insert(0, worker)

    def strike(self, number):
        worker = self._serving.pop(0)
        _send(worker, number)
        if number == signal.SIGSTOP:
            self._thaw_at[worker] = time.monotonic() + 2 * STALL_SECONDS


def _send(worker, number):
    if worker.is_alive():
        os.kill(worker.pid, number)


def main(place, _, size, most_crashes):
    logging.disable()
    attempts._LONGEST_PAUSE, attempts._MOST_CRASHES = 0.3, int(most_crashes)
    fleet = Fleet(store_at(place), int(size))
    try:
        while True:
            fleet.keep_up()
            if select.select([sys.stdin], [], [], 0.02)[0]:
                name = sys.stdin.readline().strip()
                if not name:
                    return
                fleet.strike(signal.Signals[name])
                fleet.keep_up()
                print(flush=True)
    finally:
        for worker in multiprocessing.active_children():
            worker.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
