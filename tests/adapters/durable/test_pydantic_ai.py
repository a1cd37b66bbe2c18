"""`durable` beside Pydantic AI's own `agent.run`."""

import asyncio
import json

import pydantic
import pytest
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    DeferredToolResults,
    ExternalToolset,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    ThinkingPart,
    Tool,
    ToolCallPart,
    ToolDefinition,
    ToolReturn,
    UsageLimits,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks, ProcessEventStream, ProcessHistory
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.usage import RequestUsage

import tether_actors as ta
from tests.adapters.durable.judging import (
    codes,
    count,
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
from tether_actors.adapters.pydantic_ai import durable
from tether_actors.stores import MemoryStore

PICTURE = BinaryContent(b"\xfb\xff" * 40, media_type="image/png")


def as_sent(part):
    if part.part_kind == "tool-return":
        return part.tool_call_id, part.model_response_str(), [file.data for file in part.files]
    if part.part_kind == "tool-call":
        return part.tool_call_id, part.tool_name, part.args_as_json_str()
    content = getattr(part, "content", None)
    if isinstance(content, list):
        content = [each.data if isinstance(each, BinaryContent) else str(each) for each in content]
    return part.part_kind, content, getattr(part, "signature", None)


def scripted(*replies):
    """A reply is a text, or a list of parts and `(tool, arguments)`. It follows the request's last."""

    async def reply(messages, info):
        parts = [as_sent(part) for message in messages for part in message.parts]
        seen.get().requests.append((info.instructions, [tool.name for tool in info.function_tools], parts))
        earlier = [int(each.provider_response_id or -1) for each in messages if each.kind == "response"]
        number = earlier[-1] + 1 if earlier else 0
        given = [TextPart(replies[number])] if isinstance(replies[number], str) else replies[number]
        said = [
            ToolCallPart(*each, f"call-{number}-{at}") if isinstance(each, tuple) else each
            for at, each in enumerate(given)
        ]
        usage = RequestUsage(input_tokens=10, output_tokens=3)
        return ModelResponse(said, usage=usage, provider_response_id=str(number))

    return FunctionModel(reply)


class Forecast(pydantic.BaseModel):
    city: str
    degrees: int = pydantic.Field(alias="degreesCelsius")


async def weather(city: str):
    did(f"weather {city}")
    return Forecast(city=city, degreesCelsius=21)


async def pay(amount: int):
    did(f"pay {amount}")
    return f"Paid {amount}, and here is a receipt that is long enough to be stored once."


async def picky(ctx: RunContext, word: str):
    did(f"picky {word} {ctx.retry}")
    if word != "please":
        raise ModelRetry("Say please.")
    return "Thanks."


TOOLS = ["weather", "pay", "picky", "screenshot", "remind", "ask_expert", "transfer", "order"]
OSLO, PAY = ("weather", {"city": "Oslo"}), ("pay", {"amount": 5})


def parallel_tools():
    thought = ThinkingPart("Both at once.", signature="sealed" * 8)
    model = scripted([thought, TextPart("Looking."), OSLO, PAY], [("weather", '{"city": "Rome"}')], "Done.")
    agent = Agent(model, system_prompt="Be brief.", tools=[weather, pay], deps_type=str)
    agent.instructions(lambda ctx: f"You serve {ctx.deps}, who said {ctx.prompt}. Step {ctx.run_step}.")
    return agent


def typed_output():
    bad, good = ("final_result", {"city": "Oslo"}), ("final_result", {"city": "Oslo", "degreesCelsius": 3})
    return Agent(scripted([OSLO], [bad], [good, PAY]), output_type=Forecast, tools=[weather, pay])


def retries():
    wrong = [("picky", {"word": "now"}), ("pay", {"amount": "many"}), ("missing", {})]
    model = scripted(wrong, [("picky", {"word": "now!"})], [("picky", {"word": "please"})], "Done.")
    return Agent(model, tools=[picky, pay], retries=2)


def output_validator():
    agent = Agent(scripted("draft", "final"), instructions="Write.")

    @agent.output_validator
    def shout(ctx: RunContext, text: str):
        if text == "draft":
            raise ModelRetry("Not a draft.")
        return f"{text.upper()} after {ctx.retry}"

    return agent


def rich_returns():
    async def screenshot():
        did("screenshot")
        return ToolReturn({"size": (1, 2)}, content=["The screen:", PICTURE], metadata={"secret": 1})

    async def remind(ctx: RunContext):
        did("remind")
        ctx.enqueue("Mind the gap.")
        return PICTURE

    return Agent(scripted([("screenshot", {}), ("remind", {})], "Seen."), tools=[screenshot, remind])


def history_processor():
    def recent(messages):
        return messages[:1] + messages[-2:] if len(messages) > 3 else messages

    model = scripted([OSLO], [PAY], [("weather", {"city": "Rome"})], "Done.")
    return Agent(model, tools=[weather, pay], capabilities=[ProcessHistory(recent)])


def rejecting_hook():
    def no_payments(ctx, *, request_context, response):
        if any(call.tool_name == "pay" for call in response.tool_calls):
            raise ModelRetry("No payments.")
        return response

    model = scripted([TextPart("Paying."), PAY], [OSLO], "Done.")
    return Agent(model, tools=[weather, pay], capabilities=[Hooks(after_model_request=no_payments)])


def delegation():
    expert = Agent(TestModel(custom_output_text="Forty-two."))

    async def ask_expert(ctx: RunContext):
        did("ask_expert")
        return (await expert.run("?", usage=ctx.usage)).output

    agent = Agent(scripted([("ask_expert", {})], "Done."), tools=[ask_expert])
    agent.instructions(lambda ctx: f"{ctx.usage.requests} requests, {ctx.usage.tool_calls} calls.")
    return agent


def deferring():
    async def transfer(ctx: RunContext):
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        did("transfer")
        return "Sent."

    async def order():
        did("order")
        raise CallDeferred

    model = scripted([PAY, ("transfer", {})], [("order", {}), ("browser", {})], "Done.")
    tools = [Tool(pay, requires_approval=True), transfer, order]
    return Agent(model, tools=tools, toolsets=[ExternalToolset([ToolDefinition(name="browser")])])


def decide_at_once(ctx, requests):
    return DeferredToolResults(
        approvals={call.tool_call_id: True for call in requests.approvals},
        calls={call.tool_call_id: "from outside" for call in requests.calls},
    )


AGENTS = [
    parallel_tools,
    typed_output,
    retries,
    output_validator,
    rich_returns,
    history_processor,
    rejecting_hook,
    delegation,
    deferring,
]


@pytest.mark.parametrize("make", AGENTS)
@on_asyncio
async def test_a_crash_at_any_commit_changes_no_request_and_no_output(make):
    plain = watch()
    result = await make().run("Go", deps="Ada", capabilities=[HandleDeferredToolCalls(decide_at_once)])
    output = result.output if isinstance(result.output, str) else result.output.model_dump_json(by_alias=True)
    ending = await judge(durable(make(), deps=lambda session: "Ada", resumable=TOOLS), plain, output)
    assert ending.stats.usage.output_tokens == 3 * len(plain.requests)
    assert set(codes(ending)) <= {None}


@on_asyncio
async def test_a_tool_that_is_not_resumable_never_runs_twice():
    outcomes = await crashes(durable(Agent(scripted([PAY], "Done."), tools=[pay])))
    assert all(ending.answer().text == "Done." and len(saw.effects) == 1 for ending, saw in outcomes)
    (told,) = [saw.requests[-1] for ending, saw in outcomes if codes(ending) == ["outcome_unknown"]]
    assert "outcome is unknown" in str(told)


def refusing_validator():
    agent = Agent(scripted("The secret."))

    @agent.output_validator
    def refuse(text: str):
        raise PermissionError("Blocked.")

    return agent, {}


def raising_tool():
    async def pay(amount: int):
        raise KeyError("no account")

    return Agent(scripted([PAY], "Done."), tools=[pay]), {}


def request_limit():
    agent = Agent(scripted([OSLO], [PAY], "Done."), tools=[weather, pay])
    return agent, {"usage_limits": UsageLimits(request_limit=2)}


def tool_call_limit():
    agent = Agent(scripted([OSLO], [PAY], "Done."), tools=[weather, pay])
    return agent, {"usage_limits": UsageLimits(tool_calls_limit=1)}


def too_many_retries():
    return Agent(scripted(*[[("picky", {"word": "now"})]] * 2, "Done."), tools=[picky]), {}


@pytest.mark.parametrize(
    "make", [refusing_validator, raising_tool, request_limit, tool_call_limit, too_many_retries]
)
@on_asyncio
async def test_what_ends_a_plain_run_ends_this_one_whatever_the_crash(make):
    plain, (agent, options) = watch(), make()
    with pytest.raises(Exception) as raised:
        await agent.run("Go", **options)
    for ending, saw in await crashes(durable(agent, resumable=TOOLS, **options)):
        assert ending.status == "failed"
        assert ending.failure.text == f"{raised.type.__name__}: {raised.value}"
        assert all(request in plain.requests for request in saw.requests)
        assert not ending.pending_calls
        assert "The secret." not in [message.text for message in ending.messages()]


@pytest.mark.parametrize("make", [parallel_tools, typed_output])
@on_asyncio
async def test_the_next_run_gets_the_history_that_the_framework_would_pass_on(make):
    def twice(agent):
        first = agent.model.function

        async def reply(messages, info):
            if messages[-1].parts[-1].content == "More":
                seen.get().requests.append([as_sent(part) for each in messages for part in each.parts])
                raise ValueError("Enough.")
            return await first(messages, info)

        return FunctionModel(reply)

    plain, agent = watch(), make()
    result = await agent.run("Go", deps="Ada")
    with pytest.raises(ValueError, match="Enough"):
        await agent.run("More", message_history=result.all_messages(), deps="Ada", model=twice(agent))
    async with serving(durable(agent, deps=lambda session: "Ada", model=twice(agent))) as (host, saw):
        answer = (await say(host, "Go")).answer()
        assert (await say(host)).answer() == answer
        await say(host, "More")
    assert saw.requests == plain.requests


@on_asyncio
async def test_steering_and_edits_reach_the_next_request():
    async def interfere(ctx: RunContext):
        await ctx.deps.enqueue(ta.Message.user("Also this."))
        for entry in (await ctx.deps.snapshot()).entries():
            if entry.message.text.startswith("Paid"):
                await ctx.deps.shorten(entry.seq, "Short.")
        return "Fine."

    model = scripted([PAY], [("interfere", {})], [OSLO], "Done.")
    agent = Agent(model, system_prompt="Be brief.", tools=[pay, weather, interfere])
    async with serving(durable(agent, deps=lambda session: session)) as (host, saw):
        assert (await say(host, "Go")).answer().text == "Done."
    third, fourth = [parts for _, _, parts in saw.requests[2:]]
    assert [part[1] for part in third] == [
        "Be brief.",
        "Go",
        "pay",
        "Short.",
        "interfere",
        "Fine.",
        "Also this.",
    ]
    assert fourth[: len(third)] == third


@on_asyncio
async def test_the_user_can_write_while_a_call_waits_and_decide_later():
    model = scripted([PAY, ("pay", {"amount": 6})], "Still waiting.", "One is paid.")
    async with serving(durable(Agent(model, tools=[Tool(pay, requires_approval=True)]))) as (host, saw):
        assert (await say(host, "Go")).status == "parked"
        assert (await say(host, "Any news?")).messages()[-1].text == "Still waiting."
        first, second = await host.parked_calls("chat")
        async with await host.open("chat"):
            await asyncio.gather(host.deny(second.key, "Too much."), host.approve(first.key))
        ending = await host.wait("chat")
    assert "is waiting" in str(saw.requests[1])
    assert saw.requests[2][2][: len(saw.requests[1][2])] == saw.requests[1][2]
    assert "Too much." in str(saw.requests[-1])
    assert "Paid 5" in str(saw.requests[-1])
    assert (saw.effects, ending.answer().text) == (["pay 5"], "One is paid.")


@on_asyncio
async def test_an_agents_own_handler_decides_before_anything_is_parked_for_good():
    plain, handler = watch(), [HandleDeferredToolCalls(decide_at_once)]
    await deferring().run("Go", capabilities=handler)
    async with serving(durable(deferring(), capabilities=handler)) as (host, saw):
        assert (await say(host, "Go")).answer().text == "Done."
    assert saw == plain


@on_asyncio
async def test_stop_cancels_the_tool_and_the_conversation_goes_on():
    started = asyncio.Event()

    async def hang():
        started.set()
        await asyncio.Event().wait()

    async with serving(durable(Agent(scripted([("hang", {})], "Back."), tools=[hang]))) as (host, _):
        await host.enqueue("chat", ta.Message.user("Go"), create=True)
        await started.wait()
        await host.cancel("chat")
        assert codes(await host.wait("chat")) == ["outcome_unknown"]
        assert (await say(host, "Hello?")).answer().text == "Back."


@on_asyncio
async def test_an_answer_that_a_stop_left_unchecked_is_checked_before_it_counts():
    agent, checking = Agent(scripted("The secret.")), asyncio.Event()

    @agent.output_validator
    async def check(text: str):
        if checking.is_set():
            raise PermissionError("Blocked.")
        checking.set()
        await asyncio.Event().wait()

    async with serving(durable(agent)) as (host, _):
        await host.enqueue("chat", ta.Message.user("Go"), create=True)
        await checking.wait()
        await host.cancel("chat")
        ending = await say(host)
    assert (ending.failure.text, len(ending.messages())) == ("PermissionError: Blocked.", 1)


@on_asyncio
async def test_a_worker_that_leaves_hands_a_resumable_call_on():
    def agent_with(tool):
        return durable(
            Agent(scripted([("slow", {})], "Done."), tools=[Tool(tool, name="slow")]), resumable=["slow"]
        )

    await judge_leaving(agent_with)


@on_asyncio
async def test_a_budget_pauses_the_run_until_it_is_raised():
    async with serving(durable(Agent(scripted([PAY], "Done."), tools=[pay]))) as (host, saw):
        await host.enqueue("chat", ta.Message.user("Go"), create=True, budget=ta.Budget(steps=1))
        assert (await host.wait("chat")).status == "paused"
        await host.update("chat", budget=ta.Budget(steps=5))
        assert (await host.wait("chat")).answer().text == "Done."
    assert (saw.effects, len(saw.requests)) == (["pay 5"], 2)


@on_asyncio
async def test_passing_errors_of_the_model_and_of_a_resumable_tool_are_tried_again():
    errors = {"tool": ta.RetryLater(0.001), "model": ModelHTTPError(429, "m")}

    async def flaky():
        if "tool" in errors:
            raise errors.pop("tool")
        return "Fine."

    def overloaded(ctx, request_context):
        if ctx.run_step == 2 and "model" in errors:
            raise errors.pop("model")
        return request_context

    hooks = [Hooks(before_model_request=overloaded)]
    agent = Agent(scripted([("flaky", {})], "Done."), tools=[flaky], capabilities=hooks)
    async with serving(durable(agent, resumable=["flaky"]), attempts=1) as (host, saw):
        ending = await say(host, "Go")
    assert (ending.answer().text, codes(ending), len(saw.requests), errors) == ("Done.", [None], 2, {})


@on_asyncio
async def test_chunks_are_logged_and_the_agents_own_handler_still_gets_events():
    heard = []

    async def handler(ctx, stream):
        heard.extend([event async for event in stream])

    model = TestModel(custom_output_text="One two three.")
    agent = Agent(model, tools=[pay], capabilities=[ProcessEventStream(handler)])
    async with serving(durable(agent)) as (host, _):
        ending = await say(host, "Go")
    chunks = [e.read(ta.events.ASSISTANT_CHUNK) for e in ending.events if e.is_a(ta.events.ASSISTANT_CHUNK)]
    assert "".join(chunk.text for chunk in chunks if chunk.kind == "text") == "One two three."
    assert [chunk.name for chunk in chunks if chunk.kind == "tool_call"] == ["pay"]
    assert (count(ending, ta.events.STEP_START), bool(heard)) == (2, True)


@on_asyncio
async def test_long_texts_are_stored_once_and_an_erased_one_is_not_sent_again():
    store, agent = MemoryStore(), durable(Agent(scripted([PAY], "Done.", "Again."), tools=[pay]))
    async with serving(agent, store) as (host, saw):
        ending = await say(host, "Go, my PIN is 4711x")
    assert json.dumps([event.data for event in ending.events], default=dict).count("a receipt") == 1
    async with serving(agent, store) as (host, saw):
        await host.erase_text("chat", "4711x")
        assert (await say(host, "More")).answer().text == "Again."
    assert "4711x" not in str(saw.requests[-1])


def test_what_cannot_be_durable_is_refused_at_once():
    agent = Agent(scripted())
    for options, cause in [
        ({"deps": "Ada"}, "function of the session"),
        ({"resumable": "pay"}, "list of tools' names"),
        ({"message_history": []}, "message_history is for one run"),
    ]:
        with pytest.raises(ta.ArgumentError, match=cause):
            durable(agent, **options)


async def test_a_trio_host_is_told_to_use_asyncio(host):
    async with host.serve(durable(Agent(scripted()))):
        assert "needs asyncio" in (await say(host, "Go")).failure.text
