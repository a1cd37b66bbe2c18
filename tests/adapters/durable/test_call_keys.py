"""The key that a tool can give to a service."""

import agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from tests.adapters.durable.judging import approve, crashes, did, on_asyncio, say, serving
from tether_actors.adapters import openai_agents
from tether_actors.adapters import pydantic_ai as pydantic_adapter


def of_pydantic_ai(inner=None, *, waits=False):
    """It calls `pay` twice, under one id. That is a plain function, so it runs on a thread."""

    def reply(messages, info):
        return ModelResponse([ToolCallPart("pay", {}, "c") if len(messages) < 5 else TextPart("Done.")])

    def pay(ctx: pydantic_ai.RunContext):
        did(pydantic_adapter.call_key(ctx))

    async def ask_another():
        await inner.run("Go")

    tool = pydantic_ai.Tool(ask_another if inner else pay, name="pay", requires_approval=waits)
    return pydantic_ai.Agent(FunctionModel(reply), tools=[tool])


class CallsTwice(agents.Model):
    async def get_response(self, system_instructions, input, *args, **kwargs):
        call = function_call("pay", {}, call_id=f"c{len(input)}")
        script = ScriptedModel([[call if len(input) < 5 else assistant_message("Done.")]])
        return await script.get_response(system_instructions, input, *args, **kwargs)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


def of_the_sdk(inner=None, *, waits=False):
    def pay(context: agents.RunContextWrapper):
        did(openai_agents.call_key(context))

    async def ask_another():
        await agents.Runner.run(inner, "Go")

    tool = agents.function_tool(
        ask_another if inner else pay, name_override="pay", needs_approval=waits, failure_error_function=None
    )
    return agents.Agent("a", model=CallsTwice(), tools=[tool])


pytestmark = pytest.mark.parametrize(
    ("make", "durable"),
    [(of_pydantic_ai, pydantic_adapter.durable), (of_the_sdk, openai_agents.durable)],
    ids=["pydantic ai", "sdk"],
)


@on_asyncio
async def test_a_tool_gets_the_key_under_which_its_call_was_parked(make, durable):
    keys = []
    async with serving(durable(make(waits=True), stream=False)) as (host, saw):
        await say(host, "Go")
        while calls := await host.parked_calls("chat"):
            keys.append(calls[0].key)
            await approve(host, calls[0])
            await host.wait("chat")
    assert saw.effects == keys
    assert len(set(keys)) == 2


@on_asyncio
async def test_a_call_that_is_run_again_keeps_its_key(make, durable):
    keys = [saw.effects for _, saw in await crashes(durable(make(), resumable=["pay"], stream=False))]
    assert any(len(each) == 3 for each in keys)
    assert {len(set(each)) for each in keys} == {2}
    assert len(set().union(*keys)) == 2 * len(keys)


@on_asyncio
async def test_an_agent_inside_a_tool_does_not_get_the_key_of_a_call_with_the_same_id(make, durable):
    async with serving(durable(make(inner=make()), stream=False)) as (host, saw):
        assert "has no key" in (await say(host, "Go")).failure.text
    assert saw.effects == []
