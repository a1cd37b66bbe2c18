"""The page, and what it asks for, with runs that wait."""

import httpx
import pytest
from playwright.sync_api import expect

import tether_actors as ta
from tests.support.cli import cli, with_host
from tests.support.waiting import agent, start
from tether_actors import Message, ToolCall
from tether_actors.cli.web.routes import application


@pytest.mark.slow
def test_the_page_says_what_each_call_waits_for(tmp_path, new_page):
    async def run(host):
        async with host.serve(agent):
            await start(host, "pay job ask_job")

    with_host(tmp_path / "agents.db", run)
    cli("view", tmp_path / "agents.db", "chat", "-o", tmp_path / "run.html")
    page = new_page((tmp_path / "run.html").as_uri())
    for words in ("awaiting approval", "awaiting an answer", "awaiting a sub-agent"):
        expect(page.locator(".call .badge", has_text=words).first).to_be_visible()


async def test_a_request_keeps_an_integer_over_64_bits_and_the_list_has_a_paused_run(host):
    async with await host.create(name="big") as session:
        await session.add(Message.user("Go"), Message.assistant(ToolCall("c", "f", f'{{"n":{2**70 + 1}}}')))
    async with host.serve(agent):
        await start(host, "look", budget=ta.Budget(steps=1))
    transport = httpx.ASGITransport(application(host, "token"))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1/token") as client:
        request = await client.get("/request", params={"session": "big", "at": 2, "provider": "anthropic"})
        listed = await client.get("/sessions")
    assert request.json()["messages"][1]["content"][0]["input"] == {"n": 2**70 + 1}
    assert {each["label"]: each["status"] for each in listed.json()["sessions"]} == {
        "big": "idle",
        "chat": "paused",
    }
