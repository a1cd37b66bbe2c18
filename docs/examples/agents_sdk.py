"""The OpenAI Agents SDK with a tool that needs approval. Each run is a new process on the same conversation.

    python agents_sdk.py MODEL "Refund order 7."
    python agents_sdk.py MODEL --approve

It needs the `openai-agents` extra, and OPENAI_API_KEY. OPENAI_BASE_URL names another server.
"""

import asyncio
import sys
from pathlib import Path

from agents import Agent, RunConfig, Runner, RunState, function_tool

from tether_actors import aio
from tether_actors.aio.openai_agents import TetherSession

PAUSED_RUN = Path("paused-run.json")


@function_tool(needs_approval=True)
def refund(order: int) -> str:
    return f"Refunded order {order}."


async def main(model: str, said: str) -> None:
    agent = Agent(name="Support", model=model, tools=[refund])
    start: str | RunState[None] = said
    if said == "--approve":
        start = await RunState.from_string(agent, await asyncio.to_thread(PAUSED_RUN.read_text, "utf-8"))
        for interruption in start.get_interruptions():
            start.approve(interruption)
    async with aio.open_host("agents.db") as host:
        session = TetherSession(host, "support-42")
        result = await Runner.run(agent, start, session=session, run_config=RunConfig(tracing_disabled=True))
    if result.interruptions:
        await asyncio.to_thread(PAUSED_RUN.write_text, result.to_state().to_string(), "utf-8")
    print("Waiting for --approve." if result.interruptions else result.final_output)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:])) if len(sys.argv) == 3 else sys.exit(__doc__)
