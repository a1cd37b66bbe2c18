"""What format 3 added. `python -m tests.release.story_3 STORE` stores it and then dies.

In the current folder it leaves `answers.json` and `export.jsonl`.
"""

import asyncio
import base64
import hashlib
import json
import os
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from pydantic_ai.models.test import TestModel

import tether_actors as ta
from tests.release import story
from tests.support.cli import cli
from tether_actors import Message, aio
from tether_actors.adapters import openai_agents as openai_adapter
from tether_actors.adapters import pydantic_ai as pydantic_adapter
from tether_actors.agents import Agent, Call, models, tool

PICTURE = ta.Media("image/png", data=base64.b64encode(bytes(range(256)) * 400).decode())
# The status in which each session is left. Its name is also its first message, and that of the tool to call.
STATUSES = {
    "pay": "parked",
    "pay_soon": "parked",
    "render": "parked",
    "cashier": "parked",
    "flaky": "waiting",
    "give_up": "failed",
    "photograph": "idle",
    "budgeted": "paused",
    "stopped": "stopped",
    "scheduled": "idle",
    "hang": "running",
}
FRAMEWORKS = "pydantic-ai", "openai-agents"


def next_reply(history):
    """The scripted model calls the tool that the user names, and then repeats the result."""
    last = history[-1]
    if last.role != "user":
        return f"saw({last.text})"
    return models.call("cashier", task="pay") if last.text == "cashier" else models.call(last.text)


def our_agent(*, is_healthy, on_hang=None):
    @tool(approval=True)
    async def pay() -> str:
        return "paid"

    @tool(approval=True, expires=60)
    async def pay_soon() -> str:
        return "paid"

    @tool
    async def render(call: Call) -> str:
        await call.park()

    @tool(resumable=True)
    async def flaky() -> str:
        if not is_healthy:
            raise ta.RetryLater(60)
        return "mended"

    @tool
    async def give_up() -> str:
        raise ta.GiveUp("no such account")

    @tool
    async def photograph() -> ta.ToolResult:
        return ta.ToolResult("any", [PICTURE])

    @tool(resumable=True)
    async def hang() -> str:
        if not is_healthy:
            on_hang()
            await asyncio.Event().wait()
        return "resumed"

    async def model(step, instructions, tools):
        reply = Message.assistant(next_reply(step.snapshot.messages()))
        await step.reply(reply, usage=ta.Usage(10, 2), model="scripted")
        return reply

    cashier = Agent(model, name="cashier", tools=[pay]).as_tool("Pays.")
    return Agent(model, tools=[pay, pay_soon, render, flaky, give_up, photograph, hang, cashier])


def durable_agent(framework, *, has_asked):
    """It asks to pay, and then says that it has."""

    def pay() -> str:
        return "paid"

    if framework == "pydantic-ai":
        tools = [pydantic_ai.Tool(pay, requires_approval=True)]
        return pydantic_adapter.durable(pydantic_ai.Agent(TestModel(custom_output_text="Paid."), tools=tools))
    reply = assistant_message("Paid.") if has_asked else function_call("pay", {}, call_id="c1")
    tools = [agents.function_tool(pay, needs_approval=True)]
    return openai_adapter.durable(agents.Agent("payer", model=ScriptedModel([[reply]]), tools=tools))


async def answers_of(host):
    answers = {}
    for name in [*STATUSES, "fork", *FRAMEWORKS]:
        snapshot = await host.read(name, media_from=0)
        answer = story.answers_of(snapshot)
        answer["requests"] = hashlib.sha256(json.dumps(answer["requests"]).encode()).hexdigest()
        answer["keys"] = [call.key for call in snapshot.pending_calls]
        answers[name] = answer | {"status": snapshot.status, "wake_at": str(snapshot.wake_at)}
    return answers


async def tell(host):
    async def ask(name, text=None, agent="ours", **options):
        await host.enqueue(name, Message.user(text or name), create=True, labels={"agent": agent}, **options)

    for framework in FRAMEWORKS:
        async with host.serve(durable_agent(framework, has_asked=False), labels={"agent": framework}):
            await ask(framework, "Pay.", framework)
            await host.wait(framework)
    is_hanging = asyncio.Event()
    async with host.serve(our_agent(is_healthy=False, on_hang=is_hanging.set), labels={"agent": "ours"}):
        for name in ("pay", "pay_soon", "render", "cashier", "flaky", "give_up", "photograph", "hang"):
            await ask(name)
        await ask("budgeted", "photograph", budget=ta.Budget(steps=1))
        await ask("stopped", "cashier")
        soon = datetime.now(UTC) + timedelta(minutes=1)
        await ask("scheduled", "flaky", at=soon, every=timedelta(days=1), key="daily")
        await host.wait("stopped")
        await host.cancel("stopped")
        await host.wait("photograph")
        async with await host.fork("photograph", name="fork") as fork:
            await fork.offload_media(keep=0)
        await is_hanging.wait()
        await asyncio.sleep(2)
        assert {name: (await host.info(name)).status for name in STATUSES} == STATUSES
        Path("answers.json").write_text(json.dumps(await answers_of(host)))
        await asyncio.to_thread(cli, "export", sys.argv[1], "-o", "export.jsonl")
        os._exit(0)


async def main(place):
    async with aio.open_host(place) as host:
        await tell(host)


if __name__ == "__main__":
    sys.tracebacklimit = 0  # A failure's traceback is stored, and would name this machine's folders.
    asyncio.run(main(sys.argv[1]))
