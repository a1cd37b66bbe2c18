"""One run of many tool rounds: plainly, under `durable`, and under the framework's DBOS integration.

    python -m tests.benchmarks.durable [--rounds 100] [--repeats 5]

The model is scripted and answers at once, so the times are all overhead. Both engines use a SQLite file with
their default settings. Each figure comes from a process of its own, after a short run to warm it up.
"""

import argparse
import asyncio
import contextlib
import importlib.util
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tether_actors import Message, aio

_NEEDS = {
    ("Pydantic AI", "plain"): "pydantic_ai",
    ("Pydantic AI", "durable"): "pydantic_ai",
    ("Pydantic AI", "DBOS"): "dbos",
    ("OpenAI Agents SDK", "plain"): "agents",
    ("OpenAI Agents SDK", "durable"): "agents",
    ("OpenAI Agents SDK", "DBOS"): "dbos_openai_agents",
}
_looked_up = []


async def look_up(number: int) -> str:
    """Gives a page of about 1 kB."""
    _looked_up.append(number)
    return f"Page {number}. " + "Some words of the page. " * 42


def _pydantic_ai(engine):
    """The agent as a function of the prompt, which is the number of rounds; or as one for `serve`."""
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, UsageLimits
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    async def reply(messages, info):
        done = len(messages) // 2
        if done == int(messages[0].parts[-1].content):
            return ModelResponse([TextPart("Done.")], usage=usage)
        return ModelResponse([ToolCallPart("look_up", {"number": done}, f"call-{done}")], usage=usage)

    usage, limits = RequestUsage(input_tokens=1, output_tokens=1), UsageLimits(request_limit=None)
    tool, capabilities = look_up, []
    if engine == "DBOS":
        from dbos import DBOS
        from pydantic_ai.durable_exec.dbos import DBOSDurability

        tool, capabilities = DBOS.step()(look_up), [DBOSDurability()]
    agent = Agent(FunctionModel(reply), name="reader", tools=[tool], capabilities=capabilities)
    if engine == "durable":
        from tether_actors.adapters.pydantic_ai import durable

        return durable(agent, usage_limits=limits)

    async def run(prompt):
        return (await agent.run(prompt, usage_limits=limits)).output

    return run


def _openai_agents(engine):
    import agents
    from agents.testing import assistant_message, function_call

    class Scripted(agents.Model):
        async def get_response(self, system_instructions, input, *args, **kwargs):
            done = len(input) // 2
            item = function_call("look_up", {"number": done}, call_id=f"call-{done}")
            is_last = done == int(input[0]["content"])
            return agents.ModelResponse(
                [assistant_message("Done.") if is_last else item], agents.Usage(), None
            )

        def stream_response(self, *args, **kwargs):
            raise NotImplementedError

    tool, runner = look_up, agents.Runner
    if engine == "DBOS":
        from dbos import DBOS
        from dbos_openai_agents import DBOSRunner

        tool, runner = DBOS.step()(look_up), DBOSRunner
    agent = agents.Agent("reader", model=Scripted(), tools=[agents.function_tool(tool)])
    if engine == "durable":
        from tether_actors.adapters.openai_agents import durable

        return durable(agent, max_turns=None, stream=False)

    async def run(prompt):
        return (await runner.run(agent, prompt, max_turns=None)).final_output

    return run


@contextlib.asynccontextmanager
async def _running(framework, engine, path):
    made = (_pydantic_ai if framework == "Pydantic AI" else _openai_agents)(engine)
    if engine == "plain":
        yield made
    elif engine == "DBOS":
        from dbos import DBOS

        DBOS(config={"name": "benchmark", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"})
        workflow = DBOS.workflow()(made)
        DBOS.launch()
        yield workflow
        DBOS.destroy()
    else:
        async with aio.open_host(path) as host, host.serve(made):

            async def run(prompt):
                name = f"run-{len(_looked_up)}"
                await host.enqueue(name, Message.user(prompt), create=True)
                return (await host.wait(name)).answer().text

            yield run


def _bytes_in(path):
    """The pages in use, with those that are still in the write-ahead log."""
    if not path.exists():
        return 0
    with contextlib.closing(sqlite3.connect(path)) as database:
        (pages,), (free,), (size,) = (
            database.execute(f"PRAGMA {name}").fetchone()
            for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size


async def _measure(framework, engine, rounds):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "runs.db"
        async with _running(framework, engine, path) as run:
            await run("2")
            before, start = _bytes_in(path), time.perf_counter()
            output = await run(str(rounds))
            seconds = time.perf_counter() - start
        assert (output, _looked_up) == ("Done.", [0, 1, *range(rounds)])
        return {"seconds": seconds, "bytes": _bytes_in(path) - before}


def _in_a_process(framework, engine, rounds):
    command = [sys.executable, "-m", __spec__.name, "--rounds", str(rounds), "--only", framework, engine]
    quiet = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1"}
    ended = subprocess.run(command, env=os.environ | quiet, check=True, stdout=subprocess.PIPE)
    return json.loads(ended.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        print(json.dumps(asyncio.run(_measure(*options.only, options.rounds))))
        return
    print(f"| {options.rounds} tool rounds | Engine | Median time | Stored |\n|---|---|---|---|")
    for (framework, engine), module in _NEEDS.items():
        if importlib.util.find_spec(module) is None:
            print(f"| {framework} | {engine} | `{module}` is not installed | |")
            continue
        runs = [_in_a_process(framework, engine, options.rounds) for _ in range(options.repeats)]
        seconds, size = (statistics.median(run[name] for run in runs) for name in ("seconds", "bytes"))
        print(f"| {framework} | {engine} | {seconds * 1000:,.0f} ms | {size / 1000:,.0f} kB |", flush=True)


if __name__ == "__main__":
    main()
