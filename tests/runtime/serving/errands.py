"""An agent with a stateless loop, whose scripted model calls the tools that the user names.

"pay child:job" makes two calls, and the second hands the errand "job" to a sub-agent. Once the model has
results it repeats them, and to any other text it says "ok".
"""

import asyncio
import json
from contextlib import asynccontextmanager

import trio

import tether_actors as ta
from tests.support import reports
from tether_actors import Message, ToolCall, events

DAY = 86_400
TOOLS = "pay", "job", "ask", "child", "background", "look", "send", "hang"


async def sleep(seconds):
    on_asyncio = not trio.lowlevel.in_trio_task()
    await (asyncio.sleep if on_asyncio else trio.sleep)(seconds)


def scripted_reply(messages):
    last = messages[-1]
    if last.text == "fail":
        raise ta.GiveUp("no such model")
    if last.role == "tool":
        start = max(index for index, message in enumerate(messages) if message.role != "tool") + 1
        return Message.assistant(f"saw({', '.join(sorted(each.text for each in messages[start:]))})")
    errands = [word.partition(":") for word in last.text.split()]
    if not all(name in TOOLS for name, _, _ in errands):
        return Message.assistant("ok")
    calls = [ToolCall(f"c{n}", name, json.dumps({"of": rest})) for n, (name, _, rest) in enumerate(errands)]
    return Message.assistant(*calls)


class Errands:
    """`ran` has the name of each tool that took effect. `hooks[name](tool)` runs first in a tool's scope."""

    def __init__(self, **hooks):
        self.hooks = hooks
        self.ran = []
        self.keys = []
        self.requests = []

    async def __call__(self, session):
        async with session.turn() as turn:
            await self.run_calls(session, session, turn.calls)
            while await turn.needs_step():
                async with turn.step() as step:
                    self.requests.append(step.snapshot)
                    reply = scripted_reply(step.snapshot.messages())
                    await step.reply(reply)
                    await self.run_calls(session, step, reply.tool_calls)

    async def run_calls(self, session, scope, calls):
        for call in calls:
            of = json.loads(call.arguments)["of"]
            if call.name == "pay" and await scope.park(call, expires=float(of) if of else None):
                continue
            async with scope.tool(call, resumable=call.name == "look") as tool:
                self.keys.append(tool.key)
                if call.name in self.hooks:
                    await self.hooks[call.name](tool)
                await self.run_tool(session, tool, of)

    async def run_tool(self, session, tool, of):
        name = tool.call.name
        if name == "ask":
            await tool.park(approval=True)
        self.ran.append(name)
        if name == "job":
            await tool.park(expires=float(of) if of else None)
        elif name in ("child", "background"):
            await tool.delegate(Message.user(of.replace("+", " ")), background=name == "background")
        elif name == "hang":
            await sleep(1000 * DAY)
        await tool.result(f"{name} done")


@asynccontextmanager
async def serving(store=None, library=ta, **hooks):
    """Gives a host that serves, and its agent. Nothing may go wrong but what an errand asks for."""
    agent = Errands(**hooks)
    async with library.open_host(*filter(None, [store])) as host, host.serve(agent, drain=0):
        yield host, agent
    assert [each for each in reports(host) if not isinstance(each.exception, ta.GiveUp)] == []


async def ask(host, text, name="s", **options):
    await host.enqueue(name, Message.user(text), create=True, **options)
    return await host.wait(name)


async def answer_of(host, name="s"):
    return (await host.wait(name)).answer().text


async def parked_key(host, text, name="s"):
    assert (await ask(host, text, name)).status == "parked"
    (call,) = await host.parked_calls(name)
    return call.key


async def until(condition):
    """It polls with short sleeps, which suit a real clock and a mock one."""
    for _ in range(3000):
        if condition():
            return
        await sleep(0.01)
    raise AssertionError("it did not come about")


async def statuses(host, name="s"):
    return [info.status for info in await host.tree(name)]


def codes(snapshot):
    return [
        event.read(events.TOOL_RESULT).code for event in snapshot.events if event.is_a(events.TOOL_RESULT)
    ]
