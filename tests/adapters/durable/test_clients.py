"""What the official clients send under `durable`, when each step is taken up from the log."""

import agents
import pydantic_ai
import pytest
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI
from pydantic_ai.models import anthropic, openai
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

import tether_actors as ta
from tests.adapters.durable.judging import approve, count, on_asyncio, say, serving
from tests.support.model_server import Call, ModelServer, Reply
from tether_actors.adapters import openai_agents
from tether_actors.adapters import pydantic_ai as pydantic_adapter
from tether_actors.stores import MemoryStore

REPLIES = [
    Reply("Paying.", [Call("pay", '{"amount": 5}'), Call("pay", '{"amount":6}')], reasoning="Both at once."),
    Reply(calls=[Call("pay", '{"amount": 7}')]),
    Reply("Done."),
]


async def pay(amount: int):
    return {"paid": amount, "to": "Zoë"}


def for_pydantic_ai(model, waits):
    tools = [pydantic_ai.Tool(pay, requires_approval=waits)]
    agent = pydantic_ai.Agent(model, instructions="Pay.", system_prompt="Be brief.", tools=tools)

    async def plainly():
        async with agent.run_stream_events("Go") as events:
            async for _ in events:
                pass

    return plainly, pydantic_adapter.durable(agent)


def for_the_sdk(model, waits):
    agent = agents.Agent("a", instructions="Pay.", model=model)
    agent.tools.append(agents.function_tool(pay, needs_approval=waits))

    async def plainly():
        config = agents.RunConfig(model_settings=agents.ModelSettings(include_usage=True))
        async for _ in agents.Runner.run_streamed(agent, "Go", run_config=config).stream_events():
            pass

    return plainly, openai_agents.durable(agent)


MODELS = {
    "chat": lambda client: openai.OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client)),
    "responses": lambda client: openai.OpenAIResponsesModel(
        "scripted", provider=OpenAIProvider(openai_client=client)
    ),
    "anthropic": lambda client: anthropic.AnthropicModel(
        "scripted", provider=AnthropicProvider(anthropic_client=client)
    ),
    "sdk chat": lambda client: agents.OpenAIChatCompletionsModel("scripted", client),
    "sdk responses": lambda client: agents.OpenAIResponsesModel("scripted", client),
}


def client_for(name, server):
    if name == "anthropic":
        return AsyncAnthropic(base_url=server.anthropic_url, api_key="none")
    return AsyncOpenAI(base_url=server.openai_url, api_key="none")


async def requests_of(name, *, is_durable):
    with ModelServer(*REPLIES) as server:
        client = client_for(name, server)
        make = for_the_sdk if name.startswith("sdk") else for_pydantic_ai
        plainly, agent = make(MODELS[name](client), waits=is_durable)
        async with client, serving(agent) as (host, _):
            if not is_durable:
                await plainly()
                return server.requests
            ending = await say(host, "Go")
            while ending.status == "parked":
                for call in await host.parked_calls("chat"):
                    await approve(host, call)
                ending = await host.wait("chat")
    assert ending.answer().text == "Done."
    assert count(ending, ta.events.ASSISTANT_CHUNK) > 3
    assert ending.stats.usage.output_tokens > 0
    return server.requests


@pytest.mark.parametrize("name", MODELS)
@on_asyncio
async def test_the_provider_gets_the_same_requests(name):
    plain = await requests_of(name, is_durable=False)
    assert len(plain) == 3
    assert await requests_of(name, is_durable=True) == plain


@on_asyncio
async def test_a_conversation_can_move_from_one_framework_to_the_other():
    store = MemoryStore()
    with ModelServer(*REPLIES[1:] * 3) as server:
        async with AsyncOpenAI(base_url=server.openai_url, api_key="none") as client:
            _, first = for_pydantic_ai(MODELS["chat"](client), waits=False)
            _, second = for_the_sdk(MODELS["sdk chat"](client), waits=False)
            for agent in first, second, first:
                async with serving(agent, store) as (host, _):
                    assert (await say(host, "Go")).answer().text == "Done."
    assert [message["role"] for message in server.requests[-1]["messages"]].count("tool") == 3
