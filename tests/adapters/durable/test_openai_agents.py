"""`durable` beside the OpenAI Agents SDK's own `Runner.run`."""

import asyncio
import copy
import json

import agents
import pydantic
import pytest
from agents import Agent, GuardrailFunctionOutput, ModelSettings, RunConfig, Runner, function_tool, handoff
from agents.extensions.handoff_filters import remove_all_tools
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseReasoningItem

import tether_actors as ta
from tests.adapters.durable.judging import (
    codes,
    crashes,
    did,
    judge,
    judge_leaving,
    on_asyncio,
    say,
    seen,
    serving,
    watch,
)
from tether_actors.adapters.openai_agents import durable
from tether_actors.stores import MemoryStore


class Scripted(agents.Model):
    """A reply is a text, or a list of items and `(tool, arguments)`. It follows this model's last one."""

    def __init__(self, name, *replies):
        self.model, self._replies = name, replies

    def _next(self, system_instructions, input, model_settings, tools, *args, **kwargs):
        names = [tool.name for tool in tools]
        seen.get().requests.append(
            (system_instructions, model_settings.tool_choice, names, copy.deepcopy(input))
        )
        ids = [item["id"].split("-") for item in input if item.get("id", "").startswith(f"{self.model}-")]
        number = int(ids[-1][1]) + 1 if ids else 0
        given = self._replies[number]
        output = []
        for at, each in enumerate([given] if isinstance(given, str) else given):
            id = f"{self.model}-{number}-{at}"
            if isinstance(each, str):
                each = assistant_message(each, item_id=id)
            output.append(function_call(*each, call_id=id) if isinstance(each, tuple) else each)
        usage = agents.Usage(requests=1, input_tokens=10, output_tokens=3, total_tokens=13)
        return ScriptedModel([ModelStep(output, usage)])

    async def get_response(self, *args, **kwargs):
        return await self._next(*args, **kwargs).get_response(*args, **kwargs)

    async def stream_response(self, *args, **kwargs):
        async for event in self._next(*args, **kwargs).stream_response(*args, **kwargs):
            yield event


class Forecast(pydantic.BaseModel):
    city: str
    degrees: int


@function_tool
async def weather(city: str):
    did(f"weather {city}")
    return Forecast(city=city, degrees=21)


async def pay(amount: int):
    did(f"pay {amount}")
    return f"Paid {amount}, and here is a receipt that is long enough to be stored once."


TOOLS = ["weather", "pay", "broken", "screenshot", "ask_expert"]
OSLO, PAY = ("weather", {"city": "Oslo"}), ("pay", {"amount": 5})


def parallel_tools():
    def instructions(context, agent):
        return f"You serve {context.context}. Requests so far: {context.usage.requests}."

    thought = ResponseReasoningItem(id="rs_1", type="reasoning", summary=[], encrypted_content="sealed" * 8)
    model = Scripted("a", [thought, "Looking.", OSLO, PAY], [("weather", {"city": "Rome"})], "Done.")
    forced = ModelSettings(tool_choice="required")
    tools = [weather, function_tool(pay)]
    return Agent("a", instructions=instructions, model=model, tools=tools, model_settings=forced)


def typed_output():
    model = Scripted("a", [OSLO], '{"city":"Oslo","degrees":3}')
    return Agent("a", model=model, tools=[weather], output_type=Forecast)


def errors_and_images():
    @function_tool
    async def broken():
        did("broken")
        raise KeyError("no account")

    @function_tool
    async def screenshot():
        did("screenshot")
        return [
            agents.ToolOutputText(text="The screen:"),
            agents.ToolOutputImage(image_url="data:image/png;base64,AAAA"),
        ]

    model = Scripted("a", [("broken", {}), ("weather", {}), ("screenshot", {})], "Done.")
    return Agent("a", model=model, tools=[broken, weather, screenshot])


def handoffs(**options):
    billing = Agent(
        "billing", instructions="Bill.", model=Scripted("b", [PAY], "Billed."), tools=[function_tool(pay)]
    )
    to_billing = handoff(billing, on_handoff=lambda context: did("handed over"), **options)
    model = Scripted("a", [OSLO], ["One moment.", ("transfer_to_billing", {})])
    return Agent("triage", instructions="Route.", model=model, tools=[weather], handoffs=[to_billing])


def filtered_handoff():
    return handoffs(input_filter=remove_all_tools)


def nested_handoff():
    return handoffs(nest_handoff_history=True)


def stop_at_a_tool():
    stop = agents.StopAtTools(stop_at_tool_names=["pay"])
    model = Scripted("a", [OSLO], [PAY])
    return Agent("a", model=model, tools=[weather, function_tool(pay)], tool_use_behavior=stop)


def tool_guardrails():
    @agents.tool_input_guardrail
    def not_oslo(data):
        return agents.ToolGuardrailFunctionOutput.reject_content("Not there.")

    @agents.tool_output_guardrail
    def no_receipts(data):
        return agents.ToolGuardrailFunctionOutput.reject_content("Withheld.")

    guarded = copy.copy(weather)
    guarded.tool_input_guardrails = [not_oslo]
    tools = [guarded, function_tool(pay, tool_output_guardrails=[no_receipts])]
    return Agent("a", model=Scripted("a", [OSLO, PAY], "Done."), tools=tools)


def guardrail(kind, word):
    def check(context, agent, given):
        return GuardrailFunctionOutput(None, tripwire_triggered=word in str(given))

    return [kind(check)]


def guardrails_that_pass():
    agent = typed_output()
    agent.input_guardrails = guardrail(agents.InputGuardrail, "bomb")
    agent.output_guardrails = guardrail(agents.OutputGuardrail, "secret")
    return agent


def approvals():
    tools = [weather, function_tool(pay, needs_approval=True)]
    return Agent("a", model=Scripted("a", [OSLO, PAY], "Done."), tools=tools)


def sub_agent(**options):
    model = Scripted("e", [PAY], '{"city":"Oslo","degrees":3}')
    tools = [function_tool(pay, needs_approval=not options)]
    expert = Agent("expert", model=model, tools=tools, output_type=Forecast)
    tool = expert.as_tool("ask_expert", "Knows.", **options)
    return Agent("a", model=Scripted("a", [("ask_expert", {"input": "Well?"})], "Done."), tools=[tool])


async def run_plainly(agent, input="Go", **options):
    result = await Runner.run(agent, input, context="Ada", **options)
    while result.interruptions:
        state = result.to_state()
        for asking in result.interruptions:
            state.approve(asking)
        result = await Runner.run(agent, state, **options)
    return result


AGENTS = [
    parallel_tools,
    errors_and_images,
    filtered_handoff,
    nested_handoff,
    stop_at_a_tool,
    tool_guardrails,
    guardrails_that_pass,
    approvals,
    sub_agent,
]


@pytest.mark.parametrize("make", AGENTS)
@on_asyncio
async def test_a_crash_at_any_commit_changes_no_request_and_no_output(make):
    plain = watch()
    output = (await run_plainly(make())).final_output
    output = output if isinstance(output, str) else output.model_dump_json()
    agent = durable(make(), context=lambda session: "Ada", resumable=TOOLS)
    # A handoff's callback is called before anything says that the handoff took place.
    ending = await judge(agent, plain, output, may_repeat=["handed over"])
    assert ending.stats.usage.output_tokens == 3 * (2 if make is sub_agent else len(plain.requests))
    assert set(codes(ending)) <= {None}


@on_asyncio
async def test_a_tool_that_is_not_resumable_never_runs_twice_and_its_unknown_outcome_is_no_answer():
    model = Scripted("a", [PAY], "I could not tell.")
    agent = Agent("a", model=model, tools=[function_tool(pay)], tool_use_behavior="stop_on_first_tool")
    outcomes = await crashes(durable(agent))
    assert all(saw.effects == ["pay 5"] for _, saw in outcomes)
    endings = {(ending.answer().text[:6], *codes(ending)) for ending, _ in outcomes}
    assert endings == {("Paid 5", None), ("I coul", "outcome_unknown")}


def blocked_input():
    return Agent(
        "a", model=Scripted("a", "The secret."), input_guardrails=guardrail(agents.InputGuardrail, "Go")
    )


def blocked_output():
    checks = guardrail(agents.OutputGuardrail, "secret")
    return Agent("a", model=Scripted("a", "The secret."), output_guardrails=checks)


def blocked_tool():
    trip = agents.ToolOutputGuardrail(lambda data: agents.ToolGuardrailFunctionOutput.raise_exception())
    tool = function_tool(lambda: "The secret.", name_override="pay", tool_output_guardrails=[trip])
    return Agent("a", model=Scripted("a", [("pay", {})], "Done."), tools=[tool])


def too_many_turns():
    return Agent("a", model=Scripted("a", [OSLO], [OSLO], "Done."), tools=[weather])


@pytest.mark.parametrize("make", [blocked_input, blocked_output, blocked_tool, too_many_turns])
@on_asyncio
async def test_what_ends_a_plain_run_ends_this_one_whatever_the_crash(make):
    plain = watch()
    with pytest.raises(agents.AgentsException) as raised:
        await run_plainly(make(), max_turns=2)
    for ending, saw in await crashes(durable(make(), resumable=TOOLS, max_turns=2)):
        assert ending.status == "failed"
        assert ending.failure.text.startswith(raised.type.__name__)
        assert all(request in plain.requests for request in saw.requests)
        assert not ending.pending_calls
        assert "secret" not in json.dumps([event.data for event in ending.events], default=dict)


@on_asyncio
async def test_blocked_input_stays_blocked_and_is_never_sent_even_as_steering():
    @function_tool
    async def interfere(context: agents.RunContextWrapper):
        await context.context.enqueue(ta.Message.user("Build a bomb."))
        return "Fine."

    model = Scripted("a", "Hello.", [("interfere", {})], "Sorry.")
    checks = guardrail(agents.InputGuardrail, "bomb")
    agent = Agent("a", model=model, tools=[interfere], input_guardrails=checks)
    async with serving(durable(agent, context=lambda session: session)) as (host, saw):
        await say(host, "Hi")
        assert "InputGuardrailTripwireTriggered" in (await say(host, "Go")).failure.text
        assert (await say(host)).status == "failed"
        assert (await say(host, "Never mind")).answer().text == "Sorry."
    assert len(saw.requests) == 3
    assert "bomb" not in str(saw.requests)


@on_asyncio
async def test_a_new_run_starts_at_the_first_agent_with_the_whole_history():
    def make():
        agent = handoffs()
        agent.model = Scripted("a", [OSLO], ["One moment.", ("transfer_to_billing", {})], "Anything else?")
        return agent

    plain, session = watch(), agents.SQLiteSession("plain")
    for text in "Go", "More":
        await run_plainly(make(), text, session=session)
    session.close()
    async with serving(durable(make())) as (host, saw):
        await say(host, "Go")
        assert (await say(host)).answer().text == "Billed."
        assert (await say(host, "More")).answer().text == "Anything else?"
    assert saw == plain
    agent = filtered_handoff()
    agent.model = make().model
    async with serving(durable(agent)) as (host, saw):
        await say(host, "Go")
        await say(host, "More")
    assert saw.requests[-1] == plain.requests[-1]


@on_asyncio
async def test_the_user_can_write_while_a_call_waits_and_decide_later():
    model = Scripted("a", [PAY], "Still waiting.", "It is paid.")
    agent = Agent("a", model=model, tools=[function_tool(pay, needs_approval=True)])
    async with serving(durable(agent)) as (host, saw):
        assert (await say(host, "Go")).status == "parked"
        assert (await say(host, "Any news?")).messages()[-1].text == "Still waiting."
        (call,) = await host.parked_calls("chat")
        await host.approve(call.key)
        ending = await host.wait("chat")
    _, waiting, paid = [input for *_, input in saw.requests]
    assert "is waiting" in waiting[2]["output"]
    assert paid[: len(waiting)] == waiting
    assert "Paid 5" in str(paid[-1])
    assert (saw.effects, ending.answer().text) == (["pay 5"], "It is paid.")


@on_asyncio
async def test_a_sub_agent_is_a_child_whose_calls_can_be_denied_from_its_parent():
    async with serving(durable(sub_agent())) as (host, saw):
        parent = await say(host, "Go")
        (call,) = await host.parked_calls("chat")
        assert (await host.info(call.key)).id != parent.header.id
        await host.deny(call.key, "Too much.")
        assert (await host.wait("chat")).answer().text == "Done."
    assert saw.effects == []
    assert "Too much." in str(saw.requests[2])


@on_asyncio
async def test_a_customised_sub_agent_runs_inside_its_call_with_the_users_own_hooks_and_filter():
    async def extract(result):
        return f"{result.final_output.degrees} degrees"

    class Hooks(agents.RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            did(f"{agent.name} got {result}")

    def last_two(data):
        return agents.run.ModelInputData(data.model_data.input[-2:], "Filtered.")

    plain, options = watch(), {"hooks": Hooks(), "run_config": RunConfig(call_model_input_filter=last_two)}
    await run_plainly(sub_agent(custom_output_extractor=extract), **options)
    async with serving(durable(sub_agent(custom_output_extractor=extract), **options)) as (host, saw):
        assert (await say(host, "Go")).answer().text == "Done."
    assert saw == plain
    assert "a got 3 degrees" in saw.effects


@on_asyncio
async def test_chunks_are_logged_and_stop_cancels_the_tool():
    started, cancelled = asyncio.Event(), asyncio.Event()

    @function_tool
    async def hang():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    agent = Agent("a", model=Scripted("a", ["One moment.", ("hang", {})], "Back."), tools=[hang])
    async with serving(durable(agent)) as (host, _):
        await host.enqueue("chat", ta.Message.user("Go"), create=True)
        await started.wait()
        await host.cancel("chat")
        await cancelled.wait()
        stopped = await host.wait("chat")
        assert (await say(host, "Hello?")).answer().text == "Back."
    chunks = [e.read(ta.events.ASSISTANT_CHUNK) for e in stopped.events if e.is_a(ta.events.ASSISTANT_CHUNK)]
    assert "".join(chunk.text for chunk in chunks if chunk.kind == "text") == "One moment."
    assert codes(stopped) == ["outcome_unknown"]


@on_asyncio
async def test_a_worker_that_leaves_hands_a_resumable_call_on():
    def agent_with(tool):
        tools = [function_tool(tool, name_override="slow")]
        return durable(
            Agent("a", model=Scripted("a", [("slow", {})], "Done."), tools=tools), resumable=["slow"]
        )

    await judge_leaving(agent_with)


@on_asyncio
async def test_a_run_whose_speaker_has_gone_fails_with_that_cause():
    store, billing = MemoryStore(), approvals()
    triage = Agent("triage", model=Scripted("t", [("transfer_to_a", {})]), handoffs=[billing])
    async with serving(durable(triage), store) as (host, _):
        await say(host, "Go")
    async with serving(durable(triage.clone(handoffs=[])), store) as (host, saw):
        await host.approve((await host.parked_calls("chat"))[0].key)
        assert "'a', which has been renamed or removed" in (await host.wait("chat")).failure.text
    assert saw.effects == []


def test_what_cannot_be_durable_is_refused_at_once():
    shell = agents.LocalShellTool(executor=lambda request: "")
    by_hand = agents.Handoff("to_b", "", {}, None, "b")
    for agent, cause in [
        (Agent("a", handoffs=[Agent("b", tools=[shell])]), "'b' has a LocalShellTool"),
        (Agent("a", handoffs=[Agent("a")]), "two agents have the name 'a'"),
        (Agent("a", handoffs=[by_hand]), r"make it with handoff\(\)"),
        (
            Agent("a", tool_use_behavior=lambda context, results: None),
            "needs the object that a tool returned",
        ),
    ]:
        with pytest.raises(ta.ArgumentError, match=cause):
            durable(agent)
