"""Each adapter beside its framework's own SQLite store: python -m tests.benchmarks.adapters [NAME ...]"""

import asyncio
import contextlib
import statistics
import sys
import tempfile
import uuid
from pathlib import Path

import tether_actors as ta
from tests.benchmarks.measuring import clock, text
from tests.support import frameworks

ROUNDS, TURNS, LONG = 3, 100, 500


@contextlib.asynccontextmanager
async def langgraph(path, background):
    from langchain_core.messages import HumanMessage
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    from tether_actors.adapters.langgraph import TetherSaver

    async def turn(id):
        asked = {"messages": [HumanMessage(text(), id=uuid.uuid4().hex)]}
        await graph.ainvoke(asked, {"configurable": {"thread_id": id}})

    async def load(id):
        return (await saver.aget_tuple({"configurable": {"thread_id": id}})).checkpoint["channel_values"][
            "messages"
        ]

    ours = background and contextlib.nullcontext(TetherSaver(background))
    async with ours or AsyncSqliteSaver.from_conn_string(str(path)) as saver:
        graph = frameworks.langgraph_agent(saver)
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
        conversation = held.setdefault(id, Conversation(messages=[], conversation_id=id))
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

    yield turn, lambda id: session(id).get_items()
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


async def measure(framework, is_ours, folder):
    @contextlib.asynccontextmanager
    async def opened(name):
        with ta.BackgroundHost(folder / name) if is_ours else contextlib.nullcontext() as background:
            async with framework(folder / name, background) as (turn, load):
                await turn(uuid.uuid4().hex)
                yield turn, load

    async def turns(turn, id, count):
        for _ in range(count):
            await turn(id)

    async def timed(*work):
        start = clock()
        await asyncio.gather(*work)
        return clock() - start

    async with opened("one.db") as (turn, _):
        found = {"one conversation, turns/s": TURNS / await timed(turns(turn, "s", TURNS))}
    async with opened("many.db") as (turn, _):
        found["100 at once, turns/s"] = 500 / await timed(*[turns(turn, f"s{n}", 5) for n in range(100)])
    async with opened("long.db") as (turn, _):
        await turns(turn, "s", LONG)
    found[f"file at {LONG} turns, MB"] = sum(path.stat().st_size for path in folder.glob("long.db*")) / 1e6
    async with opened("long.db") as (_, load):
        found["first load, ms"] = 1000 * await timed(load("s"))
        found["later loads, ms"] = 1000 * statistics.median([await timed(load("s")) for _ in range(5)])
        assert len(await load("s")) == 4 * LONG
    return found


def medians(framework, is_ours):
    rounds = []
    for _ in range(1 if framework is langgraph and not is_ours else ROUNDS):  # That file takes gigabytes.
        with tempfile.TemporaryDirectory() as folder:
            rounds.append(asyncio.run(measure(framework, is_ours, Path(folder))))
    return {row: statistics.median(each[row] for each in rounds) for row in rounds[0]}


if __name__ == "__main__":
    for name in sys.argv[1:] or frameworks.FRAMEWORKS:
        ours, theirs = (
            medians(globals()[name], True),
            {} if name == "claude" else medians(globals()[name], False),
        )
        for row, figure in ours.items():
            ahead = row in theirs and (figure / theirs[row] if row.endswith("/s") else theirs[row] / figure)
            print(
                f"{name}, {row}: {figure:,.1f}",
                f"against {theirs[row]:,.1f}, {ahead:.2f}x" if ahead else "",
                flush=True,
            )
