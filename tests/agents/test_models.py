"""The four models, through their official clients, against the scripted server."""

import asyncio
import contextlib
import itertools
import json

import anthropic
import openai
import pytest
import trio
from google import genai

import tether_actors as ta
from tests.agents.serving import ASK, chat, payloads, results, serving
from tests.support.model_server import Call, HttpError, ModelServer, Reply
from tether_actors import events
from tether_actors.agents import Agent, models, tool
from tether_actors.stores import MemoryStore

pytestmark = pytest.mark.slow

APIS = ["openai_chat", "openai_responses", "anthropic", "gemini"]
TOO_LONG = {
    "openai_chat": "This model's maximum context length is 128000 tokens.",
    "openai_responses": "Your input exceeds the context window of this model.",
    "anthropic": "prompt is too long: 210000 tokens > 200000 maximum",
    "gemini": "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576).",
}
each_api = pytest.mark.parametrize("api", APIS)


@tool
async def weather(city: str, days: int = 1) -> str:
    """The forecast."""
    return f"Rain in {city}"


def asking(*cities):
    calls = [Call("weather", json.dumps({"city": city})) for city in cities]
    return Reply("Let me look.", calls, reasoning="Hmm.")


@contextlib.asynccontextmanager
async def agent_on(server, api, instructions="Be brief.", **settings):
    if api == "gemini":
        options = {"base_url": server.gemini_url}
        client = genai.Client(api_key="none", vertexai=False, http_options=options).aio
    elif api == "anthropic":
        client = anthropic.AsyncAnthropic(base_url=server.anthropic_url, api_key="none")
        settings["max_tokens"] = 100
    else:
        client = openai.AsyncOpenAI(base_url=server.openai_url, api_key="none")
    async with client:
        yield Agent(getattr(models, api)(client, "m", **settings), instructions=instructions, tools=[weather])


def converse(server, api, *texts, store=None, **settings):
    async def main():
        async with agent_on(server, api, **settings) as agent:
            return await chat(agent, *texts, store=store)

    ending = asyncio.run(main()) if api in ("gemini", "openai_responses") else trio.run(main)
    assert server.rejections == []
    return ending


def history(body):
    return body.get("messages") or body.get("input") or body["contents"]


def schema_in(api, body):
    (offered,) = body["tools"]
    if api == "gemini":
        (function,) = offered["functionDeclarations"]
        return function.get("parametersJsonSchema") or function["parameters_json_schema"]
    return offered.get("function", offered)["input_schema" if api == "anthropic" else "parameters"]


@each_api
def test_parallel_calls_and_reasoning_in_requests_that_extend_each_other(api):
    settings = {"service_tier": "auto"} if api == "anthropic" else {"temperature": 0.5}
    with ModelServer(asking("Oslo", "Rome"), Reply("Wet.", reasoning="So."), Reply("Yes.")) as server:
        ending = converse(server, api, "Weather?", "Sure?", **settings)
    assert (ending.answer().text, sorted(results(ending))) == ("Yes.", ["Rain in Oslo", "Rain in Rome"])
    assert {chunk.kind for chunk in payloads(ending, events.ASSISTANT_CHUNK)} == {
        "text",
        "reasoning",
        "tool_call",
    }
    assert ending.stats.usage.total_tokens == 360
    (header,) = payloads(ending, events.REQUEST_HEADER)
    assert {"api": api, "model": "m", **settings}.items() <= header.config.items()
    first, *_, last = server.requests
    assert (schema_in(api, first), json.dumps(first).count("Be brief.")) == (weather.schema, 1)
    assert ("thoughtSignature" if api == "gemini" else "Hmm.") in json.dumps(last)
    for earlier, later in itertools.pairwise(server.requests):
        assert history(later)[: len(history(earlier))] == history(earlier)
        assert [key for key in later if later[key] != earlier[key]] in (["messages"], ["input"], ["contents"])


@each_api
@pytest.mark.parametrize("events_sent", [0, 4])
def test_a_cut_stream_is_a_passing_error_and_runs_no_call(api, events_sent):
    cut = asking("Oslo")
    cut.break_after = events_sent
    with ModelServer(cut, Reply("Done.")) as server:
        ending = converse(server, api)
    assert [message.text for message in ending.messages()] == ["Go", "Done."]
    assert [end.outcome for end in payloads(ending, events.ATTEMPT_END)] == ["passing", "finished"]


@each_api
def test_a_rate_limit_is_waited_for_in_the_log(api):
    async def main():
        async with agent_on(server, api) as agent, serving(agent) as host:
            await host.enqueue("chat", ASK, create=True)
            async with host.follow("chat") as feed:
                async for event in feed:
                    if event.is_a(events.ATTEMPT_END):
                        break
        return event.read(events.ATTEMPT_END)

    with ModelServer(HttpError(429, "Slow down", retry_after=40)) as server:
        end = asyncio.run(main())
    assert (end.outcome, round((end.retry_at - end.at) / 1000), len(server.requests)) == ("passing", 40, 1)


@each_api
def test_a_refusal_for_length_is_met_with_a_summary(api):
    script = asking("Oslo"), Reply("Wet."), HttpError(400, TOO_LONG[api]), Reply("It was wet."), Reply("Yes.")
    with ModelServer(*script) as server:
        ending = converse(server, api, "Weather?", "Sure?")
    summary, request, answer = [message.text for message in ending.messages()]
    assert (summary.endswith("It was wet."), request, answer) == (True, "Sure?", "Yes.")
    assert "Rain in Oslo" in json.dumps(server.requests[3])
    assert "tools" not in server.requests[3]
    assert [cost.usage.total_tokens for cost in payloads(ending, events.MODEL_USAGE)] == [120]


@each_api
def test_any_other_refusal_fails_at_once(api):
    with (
        ModelServer(HttpError(401, "Wrong key")) as server,
        pytest.raises(ta.RunFailedError, match="Wrong key"),
    ):
        converse(server, api).answer()
    assert len(server.requests) == 1


@pytest.mark.parametrize(("code", "status"), [("invalid_prompt", "failed"), ("server_error", "idle")])
def test_a_response_that_fails_in_its_stream(code, status):
    response = {"id": "r", "status": "failed", "output": [], "error": {"code": code, "message": "No"}}
    with ModelServer(
        Reply(events=[{"type": "response.failed", "response": response}]), Reply("Hi")
    ) as server:
        assert converse(server, "openai_responses").status == status


def test_a_paused_turn_goes_on():
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    paused = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": search},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "pause_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    hosted = {"type": "web_search_20250305", "name": "web_search"}
    with ModelServer(Reply(events=paused), Reply("Found.")) as server:
        assert converse(server, "anthropic", tools=[hosted]).answer().text == "Found."
    assert history(server.requests[1])[-1] == {"role": "assistant", "content": [search]}
    assert [offered["name"] for offered in server.requests[1]["tools"]] == ["weather", "web_search"]


def test_the_provider_changes_at_each_step_of_a_run():
    async def main():
        for api in [*APIS, "anthropic"]:
            async with agent_on(server, api) as agent:
                agent.max_steps = 1
                async with serving(agent, store) as host:
                    await host.enqueue("chat", *([] if server.requests else [ASK]), create=True)
                    ending = await host.wait("chat")
        return ending

    store = MemoryStore()
    with ModelServer(*map(asking, "ABCD"), Reply("Done.")) as server:
        ending = asyncio.run(main())
    assert (server.rejections, ending.answer().text, len(results(ending))) == ([], "Done.", 4)


def test_new_instructions_do_not_break_a_conversation_that_has_thinking():
    store = MemoryStore()
    with ModelServer(Reply("One", reasoning="Hmm."), Reply("Two")) as server:
        converse(server, "anthropic", store=store)
        assert converse(server, "anthropic", store=store, instructions="Be kind.").answer().text == "Two"


@each_api
def test_logged_instructions_follow_the_agents_and_no_header_is_logged(api):
    async def main():
        secret = {"X-Key": "hunter2"}
        settings = {"http_options": {"headers": secret}} if api == "gemini" else {"extra_headers": secret}
        async with agent_on(server, api, **settings) as agent, serving(agent) as host:
            await host.enqueue("chat", ta.Message.system("Speak Welsh."), ASK, create=True)
            return await host.wait("chat")

    with ModelServer(Reply("Helo")) as server:
        ending = asyncio.run(main())
    sent = json.dumps(server.requests)
    assert (sent.count("Be brief."), sent.count("Speak Welsh."), ending.answer().text) == (1, 1, "Helo")
    assert "hunter2" not in repr(payloads(ending, events.REQUEST_HEADER))


def test_a_blocking_client_is_refused():
    with openai.OpenAI(api_key="none") as client, pytest.raises(ta.ArgumentError, match="async client"):
        models.openai_chat(client, "m")
