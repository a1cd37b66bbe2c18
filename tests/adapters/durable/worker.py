"""A worker that kills itself once at each of two places, and an MCP server. Both note what they do."""

import asyncio
import os
import signal
import sys
from pathlib import Path


def note(folder, what):
    with (Path(folder) / "notes").open("a") as notes:
        notes.write(what + "\n")


def notes(folder):
    return (Path(folder) / "notes").read_text().splitlines()


def serve_mcp(folder):
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("bank")

    @server.tool()
    def pay(amount: int) -> str:
        note(folder, "pay")
        return f"Paid {amount}."

    server.run()


def die_once(folder, place):
    note(folder, place)
    if notes(folder).count(place) == 1:
        os.kill(os.getpid(), signal.SIGKILL)


def make_agent(framework, folder):
    async def pay(amount: int):
        note(folder, "pay")
        return "Paid."

    async def ship():
        die_once(folder, "ship")
        return "Shipped."

    def instructions(*_):
        if notes(folder)[-1] == "pay":
            die_once(folder, "between steps")
        return "Sell."

    replies = [("pay", {"amount": 5})], [("ship", {})], "Done."
    if framework == "pydantic_ai":
        from tests.adapters.durable import test_pydantic_ai as tests

        agent = tests.Agent(tests.scripted(*replies), tools=[pay, ship])
        agent.instructions(lambda: instructions())
    else:
        from tests.adapters.durable import test_openai_agents as tests

        tools, model = list(map(tests.function_tool, [pay, ship])), tests.Scripted("a", *replies)
        agent = tests.Agent("a", instructions=lambda a, b: instructions(), model=model, tools=tools)
    return tests.durable(agent, resumable=["ship"])


async def work(framework, folder, place):
    from tests.adapters.durable.judging import GO, serving

    note(folder, "start")
    async with serving(make_agent(framework, folder), place) as (host, _):
        await host.enqueue("chat", GO, key="go", create=True)
        ending = await host.wait("chat")
    print(*[message.text for message in ending.messages() if message.text])


if __name__ == "__main__":
    if sys.argv[1] == "mcp":
        serve_mcp(sys.argv[2])
    else:
        asyncio.run(work(*sys.argv[1:]))
