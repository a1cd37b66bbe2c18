"""A framework gets back the large pictures that it stored, also those that a model no longer sees."""

import base64
import contextlib
import sqlite3

from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph

import tether_actors as ta
from tests.support.asyncio_tests import on_asyncio
from tether_actors import aio
from tether_actors.adapters.langgraph import TetherSaver
from tether_actors.adapters.openai_agents import TetherSession

DATA = base64.b64encode(bytes(range(256)) * 300).decode()


@on_asyncio
async def test_an_item_keeps_its_picture_through_being_hidden(tmp_path):
    part = {"type": "input_image", "image_url": f"data:image/png;base64,{DATA}", "detail": "auto"}
    items = [{"role": "user", "content": [part]}]
    async with aio.open_host(tmp_path / "agents.db") as host:
        await TetherSession(host, "chat").add_items(items)
        (info,) = await host.list_sessions()
        async with await host.open(info.id) as session:
            await session.rewind((await session.snapshot()).entries()[0].seq)
    async with aio.open_host(tmp_path / "agents.db") as host:
        assert await TetherSession(host, "chat").get_items() == []
        async with await host.open(info.id) as session:
            await session.checkout(info.next_offset)
    async with aio.open_host(tmp_path / "agents.db") as host:
        assert await TetherSession(host, "chat").get_items() == items
        assert await TetherSession(host, "chat").get_items(limit=1) == items


def test_an_earlier_checkpoint_keeps_a_picture_that_was_removed(tmp_path):
    shot = HumanMessage([{"type": "image", "base64": DATA, "mime_type": "image/png"}], id="shot")
    graph, config = StateGraph(MessagesState), {"configurable": {"thread_id": "chat"}}
    graph.add_node("forget", lambda state: {"messages": [RemoveMessage("shot")]}).add_edge(START, "forget")
    with ta.BackgroundHost(tmp_path / "agents.db") as background:
        graph.compile(TetherSaver(background)).invoke({"messages": [shot]}, config)
    with ta.BackgroundHost(tmp_path / "agents.db") as background:
        history = [each.values for each in graph.compile(TetherSaver(background)).get_state_history(config)]
    assert history[:2] == [{"messages": []}, {"messages": [shot]}]
    with contextlib.closing(sqlite3.connect(tmp_path / "agents.db")) as connection:
        assert connection.execute("SELECT count(*) FROM blobs_3").fetchall() == [(1,)]
