"""A reply that the model did not finish gives no call and no answer."""

import contextlib

import agents
import pydantic_ai
import pytest
from google import genai
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider

from tests.adapters.durable import test_clients
from tests.adapters.durable.judging import did, on_asyncio, say, serving
from tests.support.model_server import Call, ModelServer, Reply
from tether_actors.adapters import openai_agents
from tether_actors.adapters import pydantic_ai as pydantic_adapter
from tether_actors.log.plans import attempts

NAMES = [*test_clients.MODELS, "gemini", "fallback", "sdk by name"]


async def ping(tag: str = "default"):
    did(tag)
    return "pong"


def agent_for(name, client, server, **options):
    if name == "sdk by name":
        provider = agents.OpenAIProvider(openai_client=client, use_responses=False)
        options["run_config"], model = agents.RunConfig(model_provider=provider), "scripted"
    elif name == "fallback":
        model = FallbackModel(test_clients.MODELS["chat"](client))
    elif name == "gemini":
        google = genai.Client(api_key="none", http_options={"base_url": server.gemini_url})
        model = GoogleModel("m", provider=GoogleProvider(client=google))
    else:
        model = test_clients.MODELS[name](client)
    if name.startswith("sdk"):
        agent = agents.Agent("a", model=model, tools=[agents.function_tool(ping)])
        return openai_agents.durable(agent, **options)
    return pydantic_adapter.durable(pydantic_ai.Agent(model, tools=[ping]), **options)


@contextlib.asynccontextmanager
async def served(name, *replies, **options):
    with ModelServer(*replies) as server:
        client = test_clients.client_for(name, server)
        async with client, serving(agent_for(name, client, server, **options), attempts=1) as (host, saw):
            yield host, saw


@pytest.mark.parametrize("name", NAMES)
@on_asyncio
async def test_a_stream_that_closes_early_is_asked_for_again(name, monkeypatch):
    monkeypatch.setattr(attempts, "pause_after", lambda *_, **__: 0.001)
    is_chat = name in ("chat", "fallback", "sdk chat", "sdk by name")
    # Chat Completions sends the usage and an end mark after its reason.
    before_the_reason = -3 if is_chat else -2
    cuts = [
        Reply("Do not send it", break_after=0),
        Reply("Do not send it", break_after=1),
        Reply("Do not send it", break_after=2),
        Reply("Do not send it", [Call("ping", '{"tag": "a"}')], break_after=before_the_reason),
    ]
    if is_chat:
        cuts.append(Reply(calls=[Call("ping", '{"tag": "a"}')], break_after=2))
    async with served(name, *cuts, Reply("Whole.")) as (host, saw):
        ending = await say(host, "Go")
    assert [message.text for message in ending.messages()] == ["Go", "Whole."], ending.failure
    assert "stop" not in ending.answer().extra
    assert saw.effects == []


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("name", ["chat", "anthropic", "sdk chat"])
@on_asyncio
async def test_the_token_limit_marks_a_text_and_runs_no_call(name, stream):
    replies = Reply("Half of", cut_off=True), Reply(calls=[Call("ping")], cut_off=True)
    async with served(name, *replies, stream=stream) as (host, saw):
        assert (await say(host, "Go")).answer().extra["stop"] == "length"
        assert "ran out of tokens" in (await say(host, "Again")).failure.text
    assert saw.effects == []
