"""Each adapter beside its framework's own SQLite store: python -m tests.benchmarks.adapters [NAME ...]"""

import asyncio
import contextlib
import gc
import statistics
import sys
import tempfile
import uuid
from functools import partial
from pathlib import Path

import tether_actors as ta
from tests.benchmarks.measuring import clock, text
from tests.support import frameworks

ROUNDS, TURNS, AT_ONCE, TURNS_EACH, LIMIT = 3, 100, 100, 3, 20
# Under `add_messages`, the time and SqliteSaver's file grow with the square of this.
LONG = {"langgraph": 250}
USUAL_LONG = 500


@contextlib.asynccontextmanager
async def langgraph(path, background, is_delta=False):
    from langchain_core.messages import HumanMessage
    from langgraph.channels import DeltaChannel
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph.message import _messages_delta_reducer

    from tether_actors.adapters.langgraph import TetherSaver

    async def turn(id):
        asked = {"messages": [HumanMessage(text(), id=uuid.uuid4().hex)]}
        await graph.ainvoke(asked, {"configurable": {"thread_id": id}})

    async def load(id):
        return (await graph.aget_state({"configurable": {"thread_id": id}})).values["messages"]

    ours = background and contextlib.nullcontext(TetherSaver(background))
    async with ours or AsyncSqliteSaver.from_conn_string(str(path)) as saver:
        reducer = DeltaChannel(_messages_delta_reducer, snapshot_frequency=100) if is_delta else None
        graph = frameworks.langgraph_agent(saver, reducer)
        yield turn, load


@contextlib.asynccontextmanager
async def pydantic_ai(path, background):
    from pydantic_ai import (
        ModelRequest,
        ModelResponse,
        TextPart,
        ToolCallPart,
        ToolReturnPart,
        UserPromptPart,
    )
    from pydantic_ai.conversation import Conversation
    from pydantic_ai_harness.conversation_store import SqliteConversationStore

    from tether_actors.adapters.pydantic_ai import TetherConversationStore

    store = TetherConversationStore(background) if background else SqliteConversationStore(database=path)
    held = {}

    async def turn(id):
        if id not in held:
            held[id] = await store.load(id) or Conversation(messages=[], conversation_id=id)
        conversation = held[id]
        conversation.messages += [
            ModelRequest([UserPromptPart(text())]),
            ModelResponse([ToolCallPart("f", {}, "c")]),
            ModelRequest([ToolReturnPart("f", text(), "c")]),
            ModelResponse([TextPart(text())]),
        ]
        await store.save(conversation)

    async def load(id):
        return (await store.load(id)).messages

    yield turn, load


@contextlib.asynccontextmanager
async def openai_agents(path, background):
    from agents import SQLiteSession

    from tether_actors.aio.openai_agents import TetherSession

    sessions = {}

    def session(id):
        if id not in sessions:
            sessions[id] = TetherSession(background, id) if background else SQLiteSession(id, path)
        return sessions[id]

    async def turn(id):
        await session(id).add_items([{"role": "user", "content": text()}])
        call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
        await session(id).add_items(
            [call, {"type": "function_call_output", "call_id": "c", "output": text()}]
        )
        await session(id).add_items([{"role": "assistant", "content": text()}])

    yield turn, lambda id, limit=None: session(id).get_items(limit)
    for each in sessions.values():
        each.close()


@contextlib.asynccontextmanager
async def claude(path, background):
    """The SDK has no SQLite store, so only our side is run."""
    from tether_actors.adapters.claude_agent_sdk import TetherSessionStore

    store, heads = TetherSessionStore(background), {}

    async def turn(id):
        entries = frameworks.claude_entries(text(), heads.get(id))
        heads[id] = entries[-1]["uuid"]
        await store.append({"project_key": "p", "session_id": id}, entries)

    yield turn, lambda id: store.load({"project_key": "p", "session_id": id})


CONTENDERS = {
    "langgraph": langgraph,
    "langgraph_delta": partial(langgraph, is_delta=True),
    "pydantic_ai": pydantic_ai,
    "openai_agents": openai_agents,
    "claude": claude,
}


async def measure(name, is_ours, folder):
    @contextlib.asynccontextmanager
    async def opened(file):
        with ta.BackgroundHost(folder / file) if is_ours else contextlib.nullcontext() as background:
            async with CONTENDERS[name](folder / file, background) as (turn, load):
                await turn(uuid.uuid4().hex)
                yield turn, load

    async def turns(turn, id, count):
        for _ in range(count):
            await turn(id)

    async def timed(*work):
        gc.collect()  # With the frameworks imported, a full collection takes longer than most loads.
        start = clock()
        await asyncio.gather(*work)
        return clock() - start

    async def first_load(file, *limit):
        times = []
        for _ in range(ROUNDS):
            async with opened(file) as (_, load):
                times.append(await timed(load("s", *limit)))
        return 1000 * statistics.median(times)

    rates = []
    for number in range(ROUNDS):
        async with opened(f"one-{number}.db") as (turn, _):
            rates.append(TURNS / await timed(turns(turn, "s", TURNS)))
        if name.startswith("langgraph"):  # One round of it is long enough.
            break
    found = {"one conversation, turns/s": statistics.median(rates)}
    async with opened("many.db") as (turn, _):
        seconds = await timed(*[turns(turn, f"s{n}", TURNS_EACH) for n in range(AT_ONCE)])
        found[f"{AT_ONCE} at once, turns/s"] = AT_ONCE * TURNS_EACH / seconds
    long = LONG.get(name, USUAL_LONG)
    if name == "openai_agents":
        found[f"first load of {LIMIT} at {TURNS} turns, ms"] = await first_load("one-0.db", LIMIT)
    async with opened("one-0.db") as (turn, _):
        await turns(turn, "s", long - TURNS)
    found[f"file at {long} turns, MB"] = sum(path.stat().st_size for path in folder.glob("one-0.db*")) / 1e6
    if name == "openai_agents":
        found[f"first load of {LIMIT} at {long} turns, ms"] = await first_load("one-0.db", LIMIT)
    found["first load, ms"] = await first_load("one-0.db")
    async with opened("one-0.db") as (_, load):
        for _ in range(2):
            assert len(await load("s")) == 4 * long
        found["later loads, ms"] = 1000 * statistics.median([await timed(load("s")) for _ in range(ROUNDS)])
    return found


def figures(name, is_ours):
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(measure(name, is_ours, Path(folder)))


if __name__ == "__main__":
    for name in sys.argv[1:] or CONTENDERS:
        ours = figures(name, True)
        theirs = {} if name == "claude" else figures(name, False)
        for row, figure in ours.items():
            line = f"{name}, {row}: {figure:,.1f}"
            if row in theirs:
                ahead = figure / theirs[row] if row.endswith("/s") else theirs[row] / figure
                line += f" against {theirs[row]:,.1f}, {ahead:.2f}x"
            print(line, flush=True)
