"""`durable` with other processes: workers that are killed, and an MCP server."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.adapters.durable import test_openai_agents as openai_agents
from tests.adapters.durable import worker
from tests.adapters.durable.judging import on_asyncio, say, serving, watch
from tether_actors.stores import MemoryStore


@pytest.mark.parametrize(("framework", "kind"), [("pydantic_ai", "sqlite"), ("openai_agents", "postgres")])
def test_a_killed_worker_is_followed_by_one_that_repeats_no_finished_tool(framework, kind, tmp_path, request):
    place = request.getfixturevalue("postgres_url") if kind == "postgres" else tmp_path / "agents.db"
    command = [sys.executable, "-m", worker.__name__, framework, tmp_path, place]
    ended = [subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True) for _ in range(3)]
    assert [each.returncode for each in ended] == [-signal.SIGKILL, -signal.SIGKILL, 0], ended[-1].stderr
    assert ended[-1].stdout.strip() == b"Go Paid. Shipped. Done."
    assert worker.notes(tmp_path) == ["start", "pay", "between steps", "start", "ship", "start", "ship"]


@on_asyncio
async def test_an_mcp_tool_of_the_sdks_waits_for_approval_and_runs_once(tmp_path):
    from agents.mcp import MCPServerStdio

    command = {"command": sys.executable, "args": [worker.__file__, "mcp", str(tmp_path)]}
    async with MCPServerStdio(
        command, require_approval="always", client_session_timeout_seconds=60
    ) as server:
        model = openai_agents.Scripted("a", [openai_agents.PAY], "Done.")
        agent = openai_agents.Agent("a", model=model, mcp_servers=[server])
        plain, store = watch(), MemoryStore()
        await openai_agents.run_plainly(agent)
        async with serving(openai_agents.durable(agent), store) as (host, saw):
            assert (await say(host, "Go")).status == "parked"
            await host.approve((await host.parked_calls("chat"))[0].key)
            assert (await host.wait("chat")).answer().text == "Done."
    assert saw.requests == plain.requests
    assert worker.notes(tmp_path) == ["pay", "pay"]
