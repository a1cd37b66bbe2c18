"""The official clients, under trio, in real turns, against a server that rejects what providers reject."""

import anthropic as anthropic_sdk
import openai
import pytest
import trio

import tether_actors as ta
from tests.support import model_server
from tests.support.model_server import Call, ModelServer, Reply
from tether_actors import Message, Usage, events
from tether_actors.formats import anthropic, openai_chat, openai_responses

SPENT = Usage(model_server.FRESH, model_server.OUTPUT, model_server.CACHED, 0, model_server.REASONING)


def openai_client(server):
    return openai.AsyncOpenAI(base_url=server.openai_url, api_key="none", max_retries=0)


def anthropic_client(server):
    return anthropic_sdk.AsyncAnthropic(base_url=server.anthropic_url, api_key="none", max_retries=0)


async def ask_chat(server, step):
    request = openai_chat.render(step.snapshot)
    async with (
        openai_client(server) as client,
        client.chat.completions.stream(
            model="m", stream_options={"include_usage": True}, **request
        ) as stream,
    ):
        async for event in stream:
            for chunk in openai_chat.chunks(event):
                await step.stream(chunk)
        return openai_chat, stream.current_completion_snapshot


async def ask_responses(server, step):
    request = openai_responses.render(step.snapshot)
    async with (
        openai_client(server) as client,
        client.responses.stream(
            model="m", store=False, include=["reasoning.encrypted_content"], **request
        ) as stream,
    ):
        async for event in stream:
            for chunk in openai_responses.chunks(event):
                await step.stream(chunk)
        return openai_responses, event.response


async def ask_anthropic(server, step):
    request = anthropic.render(step.snapshot)
    async with (
        anthropic_client(server) as client,
        client.messages.stream(model="m", max_tokens=100, **request) as stream,
    ):
        async for event in stream:
            for chunk in anthropic.chunks(event):
                await step.stream(chunk)
        return anthropic, await stream.get_final_message()


ASKS = [ask_chat, ask_responses, ask_anthropic]


async def run_turn(session, server, ask, text):
    async with session.turn(Message.user(text)) as turn:
        while True:
            async with turn.step() as step:
                api, response = await ask(server, step)
                message = api.parse_reply(response)
                await step.reply(message, usage=api.usage(response))
                for call in message.tool_calls:
                    async with step.tool(call) as tool:
                        await tool.result(f"result of {call.name}")
            if not message.tool_calls:
                return


def payloads(snapshot, type):
    return [event.read(type) for event in snapshot.events if event.is_a(type)]


def history_in(body):
    return body.get("messages") or body["input"]


@pytest.mark.parametrize("ask", ASKS)
async def test_a_streamed_tool_round_is_recorded_and_replayed(ask, tmp_path):
    first = Reply("Looking", [Call("a", '{"n":1}'), Call("b")], reasoning="I should look")
    with ModelServer(first, Reply("Done", reasoning="That is all"), Reply("Again")) as server:
        for text in ("go", "more"):
            async with (
                ta.open_host(tmp_path / "log.db") as host,
                await host.open("s", create=True) as session,
            ):
                await run_turn(session, server, ask, text)
                snapshot = await session.snapshot()
    replies = payloads(snapshot, events.ASSISTANT_MESSAGE)
    assert [(r.message.text, r.usage) for r in replies] == [(t, SPENT) for t in ("Looking", "Done", "Again")]
    calls = replies[0].message.tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("a", '{"n":1}'), ("b", "{}")]
    chunks = [
        chunk for chunk in payloads(snapshot, events.ASSISTANT_CHUNK) if (chunk.turn, chunk.step) == (1, 1)
    ]
    streamed = [
        "".join(c.text for c in chunks if c.kind == kind) for kind in ("reasoning", "text", "tool_call")
    ]
    assert streamed == ["I should look", "Looking", '{"n":1}{}']
    assert [(c.call_id, c.name) for c in chunks if c.name] == [(call.id, call.name) for call in calls]
    one, two, three = map(history_in, server.requests)
    assert two[: len(one)] == one and three[: len(two)] == two
    assert all(text in str(three) for text in ("I should look", "That is all", "result of b"))


@pytest.mark.parametrize("ask", ASKS)
async def test_a_cancel_in_mid_stream_keeps_the_text_and_the_next_turn_works(ask):
    with ModelServer(
        Reply("Half way", [Call("a")], reasoning="unfinished", stall=True), Reply("Fine")
    ) as server:
        async with ta.open_host() as host, await host.create() as session:
            with trio.CancelScope() as stop:

                def watch(_, event):
                    if event.is_a(events.ASSISTANT_CHUNK) and event.data["text"] == " way":
                        stop.cancel()

                with session.observe(watch):
                    await run_turn(session, server, ask, "go")
            assert stop.cancelled_caught
            await run_turn(session, server, ask, "again")
            cut, _ = payloads(await session.snapshot(), events.ASSISTANT_MESSAGE)
    assert (cut.message, cut.interrupted) == (Message.assistant("Half way"), True)
    assert [item["content"] for item in history_in(server.requests[1])] == ["go", "Half way", "again"]


@pytest.mark.parametrize("ask", ASKS)
async def test_a_call_cut_off_by_the_token_limit_does_not_wedge_the_session(ask):
    with ModelServer(Reply(calls=[Call("a", '{"a": "x')], cut_off=True), Reply("Sorry")) as server:
        async with ta.open_host() as host, await host.create() as session:
            await run_turn(session, server, ask, "go")
            assert [m.role for m in await session.messages()] == ["user", "assistant", "tool", "assistant"]


async def test_one_conversation_moves_between_providers():
    script = [Reply("Looking", [Call("a", id="same")], reasoning="hm"), Reply("Done", reasoning="so")] * 6
    with ModelServer(*script) as server:
        async with ta.open_host() as host, await host.create() as session:
            for ask in ASKS * 2:
                await run_turn(session, server, ask, "go")
    assert [str(body).count("result of a") for body in server.requests[1::2]] == [1, 2, 3, 4, 5, 6]


async def test_replies_that_are_not_streamed():
    with ModelServer(*[Reply("Hi", [Call("a")], reasoning="hm")] * 3) as server:
        said = [{"role": "user", "content": "go"}]
        async with openai_client(server) as client, anthropic_client(server) as claude:
            responses = {
                openai_chat: await client.chat.completions.create(model="m", messages=said),
                openai_responses: await client.responses.create(model="m", input=said),
                anthropic: await claude.messages.create(model="m", max_tokens=9, messages=said),
            }
    for api, response in responses.items():
        message = api.parse_reply(response)
        assert [type(block) for block in message.content] == [ta.Reasoning, ta.Text, ta.ToolCall]
        assert api.usage(response) == SPENT


async def test_the_server_rejects_histories_that_were_trimmed_naively():
    with ModelServer(Reply("Hi", reasoning="hm")) as server:
        async with openai_client(server) as client, anthropic_client(server) as claude:
            with pytest.raises(openai.BadRequestError, match="answers no preceding call"):
                orphan = {"role": "tool", "tool_call_id": "c", "content": "x"}
                await client.chat.completions.create(model="m", messages=[orphan])
            with pytest.raises(openai.BadRequestError, match="no output for"):
                call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
                await client.responses.create(model="m", input=[call])
            go, other = ({"role": "user", "content": text} for text in ("go", "other"))
            said = await claude.messages.create(model="m", max_tokens=9, messages=[go])
            with pytest.raises(anthropic_sdk.BadRequestError, match="prefix has changed"):
                history = [other, {"role": "assistant", "content": said.content}, go]
                await claude.messages.create(model="m", max_tokens=9, messages=history)
