"""The page, and what it asks for, with runs that wait."""

import json
from datetime import UTC, datetime, timedelta

import httpx
from playwright.sync_api import expect

import tether_actors as ta
from tests.support.browser import serving
from tests.support.cli import cli, with_host
from tests.support.waiting import agent, start
from tether_actors import Message, ToolCall
from tether_actors.cli.view.liveness import DeadWorkers
from tether_actors.cli.web.routes import application
from tether_actors.cli.web.source import Opened, Source


def test_the_page_says_what_each_call_waits_for(tmp_path, new_page):
    async def run(host):
        async with host.serve(agent):
            await start(host, "pay job ask_job")
            await host.wait((await host.tree("chat"))[1].id)

    with_host(tmp_path / "agents.db", run)
    cli("view", tmp_path / "agents.db", "chat", "-o", tmp_path / "run.html")
    page = new_page((tmp_path / "run.html").as_uri())
    for words in ("awaiting approval", "awaiting an answer", "awaiting a sub-agent"):
        expect(page.locator(".call .badge", has_text=words).first).to_be_visible()
    waits = page.locator(".lane").nth(1).locator(".span.wait")
    names = waits.evaluate_all("(bars) => bars.map((bar) => bar.span.name)")
    assert names == ["a person", "an answer", "a sub-agent"]
    expect(page.locator("#console .card b")).to_have_text(["pay", "job", "job"])
    expect(page.locator("#console button")).to_have_count(0)


def test_a_timer_an_outage_and_a_failure_before_any_turn(tmp_path, new_page):
    troubles = [KeyError("no setting"), ta.RetryLater(0.1)]

    async def troubled(session):
        raise troubles.pop()

    async def run(host):
        now = datetime.now(UTC)
        await host.enqueue("chat", Message.user("Tomorrow"), at=now + timedelta(days=1), create=True)
        await host.enqueue("chat", Message.user("Soon"), at=datetime.now(UTC) + timedelta(seconds=1), key="k")
        async with host.serve(troubled, attempts=1):
            await host.wait("chat", key="k")

    with_host(tmp_path / "agents.db", run)
    with serving(tmp_path / "agents.db") as address:
        page = new_page(address)
        expect(page.locator(".entry")).to_contain_text(["KeyError: 'no setting'"])
        page.locator(".entry a").press("Enter")
        expect(page.locator("#standing p")).to_contain_text(["KeyError: 'no setting' · since", "Tomorrow"])
        expect(page.locator(".note.error .code")).to_contain_text("raise troubles.pop()")
        names = page.locator(".span.wait").evaluate_all("(bars) => bars.map((bar) => bar.span.name)")
        assert names == ["a timer", "a provider"]


async def test_a_request_keeps_an_integer_over_64_bits_and_the_list_has_a_paused_run(host):
    async with await host.create(name="big") as session:
        await session.add(Message.user("Go"), Message.assistant(ToolCall("c", "f", f'{{"n":{2**70 + 1}}}')))
    async with host.serve(agent):
        await start(host, "look", budget=ta.Budget(steps=1))
    transport = httpx.ASGITransport(application(Source(Opened(host, DeadWorkers(host))), None))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1/token") as client:
        request = await client.get("/request", params={"session": "big", "at": 2, "provider": "anthropic"})
        listed = await client.get("/sessions")
    assert json.loads(request.json()["text"])["messages"][1]["content"][0]["input"] == {"n": 2**70 + 1}
    assert {each["label"]: each["status"] for each in listed.json()["sessions"]} == {
        "big": "idle",
        "chat": "paused",
    }
