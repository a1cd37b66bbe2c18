"""Request, beside the body that a scripted server got from an official client."""

import asyncio
import base64
import concurrent.futures
import json
import random

import anthropic as anthropic_sdk
import pytest
from google import genai
from playwright.sync_api import expect

import tether_actors as ta
from tests.agents.serving import say
from tests.agents.serving import serving as serving_agent
from tests.agents.test_models import APIS, agent_on, asking
from tests.support.browser import serving
from tests.support.cli import new_log, with_host
from tests.support.model_server import ModelServer, Reply
from tether_actors import Message, events
from tether_actors.formats import anthropic

# What a model of `Agent` adds to each request, and does not log.
_UNLOGGED = "stream", "stream_options", "store", "include", "cache_control"


def shown_request(page, number, provider):
    page.get_by_role("button", name="Request").nth(number).press("Enter")
    expect(page.locator("#request-body")).to_contain_text("model")
    expect(page.get_by_label("Provider")).to_have_value(provider)
    text = page.locator("#request-body").text_content()
    page.get_by_role("button", name="Close").press("Enter")
    return text


@pytest.mark.parametrize("api", APIS)
def test_the_requests_of_an_agent(api, tmp_path, new_page):
    db = tmp_path / "agents.db"
    picture = ta.Media("image/png", data=base64.b64encode(random.randbytes(60_000)).decode())

    async def run():
        async with agent_on(server, api) as agent, serving_agent(agent, db) as host:
            await say(host, "北京的天气", picture)
            async with await host.open("chat") as session:
                await session.offload_media(keep=0)
            await say(host, "Sure?")

    with ModelServer(asking("北京"), Reply("Wet."), Reply("Yes."), *[Reply("Again.")] * 3) as server:
        with concurrent.futures.ThreadPoolExecutor() as pool:  # Playwright has this thread's loop.
            pool.submit(asyncio.run, run()).result()
        received = list(server.requests)
        with serving(db) as address:
            page = new_page(f"{address}#chat")
            texts = [shown_request(page, number, api.replace("_", "-")) for number in range(3)]
        assert picture.data not in "".join(texts)
        shown = [json.loads(text.replace("⟦80,000 characters of base64⟧", picture.data)) for text in texts]
        if api == "gemini":  # These are its client's arguments, of which the client makes the body.
            options = {"base_url": server.gemini_url}
            with genai.Client(api_key="none", vertexai=False, http_options=options) as client:
                for arguments in shown:
                    client.models.generate_content(**arguments)
            shown = server.requests[3:]
    assert shown == [{name: body[name] for name in body if name not in _UNLOGGED} for body in received]


def test_input_and_settings_that_were_logged_after_the_step_began(tmp_path, new_page):
    db = tmp_path / "agents.db"
    picture = ta.Media("image/png", data="QUJD" * 500)

    async def run(host):
        """As dsh logs it, the input and the header come after the start of the step."""
        config = {"model": "scripted", "max_tokens": 9}
        async with await host.create(name="late") as session:
            await session.append(events.TURN_START, events.TurnStart(1))
            await session.append(events.STEP_START, events.StepBoundary(1, 1))
            await session.add(Message.user("你好", picture))
            await session.append(events.REQUEST_HEADER, events.RequestHeader(config))
            response = client.messages.create(**config, **anthropic.render(await session.snapshot()))
            reply = events.AssistantMessage(anthropic.parse_reply(response), turn=1, step=1)
            await session.append(events.ASSISTANT_MESSAGE, reply)

    with ModelServer(Reply("Hel", cut_off=True)) as server:
        with anthropic_sdk.Anthropic(base_url=server.anthropic_url, api_key="none") as client:
            with_host(db, run)
        (received,) = server.requests
    with serving(db) as address:
        page = new_page(f"{address}#late")
        expect(page.locator(".assistant .badge")).to_have_text("cut off at the token limit")
        page.get_by_role("button", name="Request").click()
        expect(page.get_by_label("Provider")).to_have_value("anthropic")
        shown = page.locator("#request-body").text_content()
    assert picture.data not in shown
    assert json.loads(shown.replace("⟦2,000 characters of base64⟧", picture.data)) == received


def test_dshs_own_provider_and_its_early_system_prompt(tmp_path, new_page):
    tool = {"name": "read", "parameters": {"type": "object"}}
    header = {"config": {"provider": "deepseek", "model": "scripted"}, "tools": [tool]}
    header["dsh"] = {"header": {"system": "Be brief."}}
    source = {"replayState": {"response": {"kind": "deepseek-messages"}}}
    log = new_log("chat")
    log.add(Message.user("Hi"))
    log.append(events.REQUEST_HEADER, events.RequestHeader(header["config"]))
    log.add(Message.assistant("Hello", extra={"dsh": {"source": source}}))
    first, settings, last = log.snapshot().events
    logged = [first, ta.Event(settings.type_name, settings.seq, settings.time, header), last]

    async def restore(host):
        await (await host.restore(log.header, logged)).aclose()

    with_host(tmp_path / "agents.db", restore)
    with serving(tmp_path / "agents.db") as address:
        shown = json.loads(shown_request(new_page(f"{address}#chat"), 0, "anthropic"))
    assert sorted(shown) == ["messages", "model", "system", "tools"]
    assert shown["system"] == [{"type": "text", "text": "Be brief."}]
    assert shown["tools"] == [{"name": "read", "input_schema": {"type": "object"}}]
