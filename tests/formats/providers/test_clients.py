"""The official clients, under trio, in real turns, against a server that rejects what providers reject."""

import dataclasses

import anthropic as anthropic_sdk
import openai
import pytest
import trio
from google import genai

import tether_actors as ta
from tests.support import model_server
from tests.support.model_server import Call, ModelServer, Reply
from tether_actors import Message, Usage, events
from tether_actors.formats import anthropic, gemini, openai_chat, openai_responses

SPENT = Usage(model_server.FRESH, model_server.OUTPUT, model_server.CACHED, 0, model_server.REASONING)


def openai_client(server):
    return openai.AsyncOpenAI(base_url=server.openai_url, api_key="none", max_retries=0)


def anthropic_client(server):
    return anthropic_sdk.AsyncAnthropic(base_url=server.anthropic_url, api_key="none", max_retries=0)


def gemini_client(server):
    return genai.Client(api_key="none", vertexai=False, http_options={"base_url": server.gemini_url})


async def ask_chat(server, step):
    request, received = openai_chat.render(step.snapshot), []
    options = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}
    async with (
        openai_client(server) as client,
        await client.chat.completions.create(**options, **request) as stream,
    ):
        async for event in stream:
            received.append(event)
            await step.stream(*openai_chat.chunks(event))
    return openai_chat, received


async def ask_chat_by_helper(server, step):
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


async def ask_gemini(server, step):
    """The client's async half needs asyncio, so the blocking half runs in a thread."""
    received = []
    with gemini_client(server) as client:
        stream = client.models.generate_content_stream(model="m", **gemini.render(step.snapshot))
        while event := await trio.to_thread.run_sync(next, stream, None, abandon_on_cancel=True):
            received.append(event)
            await step.stream(*gemini.chunks(event))
    return gemini, received


async def ask_responses(server, step):
    request = openai_responses.render(step.snapshot)
    async with (
        openai_client(server) as client,
        client.responses.stream(
            model="m", store=False, include=["reasoning.encrypted_content"], **request
        ) as stream,
    ):
        received = []
        async for event in stream:
            received.append(event)
            await step.stream(*openai_responses.chunks(event))
        return openai_responses, received


async def ask_anthropic(server, step):
    request, response = anthropic.render(step.snapshot), None
    async with (
        anthropic_client(server) as client,
        client.messages.stream(model="m", max_tokens=100, **request) as stream,
    ):
        async for event in stream:
            for chunk in anthropic.chunks(event):
                await step.stream(chunk)
            response = stream.current_message_snapshot
        return anthropic, response


ASKS = [ask_chat, ask_chat_by_helper, ask_responses, ask_anthropic, ask_gemini]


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
    return body.get("messages") or body.get("contents") or body["input"]


@pytest.mark.parametrize("ask", ASKS)
@pytest.mark.slow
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
    assert [c.name for c in chunks if c.name] == [call.name for call in calls]
    if ask is not ask_gemini:  # Its calls have no ids.
        assert [c.call_id for c in chunks if c.name] == [call.id for call in calls]
    one, two, three = map(history_in, server.requests)
    assert two[: len(one)] == one and three[: len(two)] == two
    thoughts = ["thoughtSignature': '-_"] if ask is ask_gemini else ["I should look", "That is all"]
    assert all(text in str(three) for text in (*thoughts, "result of b"))


@pytest.mark.parametrize("ask", ASKS)
@pytest.mark.slow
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
    sent = [item.get("content") or item["parts"][0]["text"] for item in history_in(server.requests[1])]
    assert sent == ["go", "Half way", "again"]


@pytest.mark.parametrize("ask", ASKS)
async def test_a_call_cut_off_by_the_token_limit_is_not_run_and_the_next_turn_works(ask):
    with ModelServer(Reply(calls=[Call("a", '{"a": "x')], cut_off=True), Reply("Sorry")) as server:
        async with ta.open_host() as host, await host.create() as session:
            await run_turn(session, server, ask, "go")
            _, cut = await session.messages()
            assert (cut.tool_calls, cut.extra["stop"]) == ((), "length")
            await run_turn(session, server, ask, "again")
    assert "its call of a was not run" in str(server.requests[1])


# How many events follow the one that says why the reply stopped: usage and end marks.
TRAILERS = {ask_chat: 2, ask_chat_by_helper: 2, ask_responses: 0, ask_anthropic: 1, ask_gemini: 0}
DELETE = Call("delete_rows", '{"table":"users","where":"id = 7"}')


async def reply_after(count, reply, ask):
    """What the log holds of a stream that ends after `count` events. The next turn must work too."""
    with ModelServer(dataclasses.replace(reply, break_after=count), Reply("Fine"), Reply("Fine")) as server:
        async with ta.open_host() as host, await host.create() as session:
            await run_turn(session, server, ask, "go")
            await run_turn(session, server, ask, "again")
            return payloads(await session.snapshot(), events.ASSISTANT_MESSAGE)[0].message


def count_events(reply, ask):
    answer = {
        ask_responses: model_server.responses_answer,
        ask_anthropic: model_server.anthropic_answer,
        ask_gemini: model_server.gemini_answer,
    }.get(ask, model_server.chat_answer)
    body = {"model": "m", "messages": [], "stream_options": {"include_usage": True}}
    response, streamed = answer(reply, body, str)
    streamed.remove(model_server.STALL)
    return len(streamed) + ("choices" in response)


@pytest.mark.slow
@pytest.mark.parametrize("ask", ASKS)
@pytest.mark.parametrize("calls", [[], [DELETE, Call("b")]], ids=["an answer", "calls"])
async def test_a_stream_that_is_cut_anywhere_gives_no_call_and_no_finished_answer(ask, calls):
    reply = Reply("The dose is 15 mg", calls, reasoning="I should look")
    total = count_events(reply, ask)
    ending = total - TRAILERS[ask]
    for count in range(1, ending):
        message = await reply_after(count, reply, ask)
        assert (count, message.extra.get("stop"), message.tool_calls) == (count, "failed", ())
        assert reply.text.startswith(message.text)
    assert message.text == reply.text
    for count in range(ending, total + 1):
        message = await reply_after(count, reply, ask)
        assert ("stop" in message.extra, message.text) == (False, reply.text)
        assert [call.arguments for call in message.tool_calls] == [call.arguments for call in calls]


@pytest.mark.parametrize("ask", [ask_chat, ask_responses, ask_anthropic, ask_gemini])
async def test_a_stream_with_no_events_has_failed(ask):
    with ModelServer(Reply("Hi", break_after=0), Reply("Fine")) as server:
        async with ta.open_host() as host, await host.create() as session:
            async with session.turn(Message.user("go")) as turn, turn.step() as step:
                api, received = await ask(server, step)
                await step.reply(api.parse_reply(received), usage=api.usage(received))
            await run_turn(session, server, ask, "again")
            first, _ = payloads(await session.snapshot(), events.ASSISTANT_MESSAGE)
    assert (first.message.content, first.message.extra["stop"]) == ((), "failed")


@pytest.mark.parametrize("ask", ASKS)
@pytest.mark.parametrize("number", [25000000000000000001, -(2**63) - 1, 10**40 + 1])
@pytest.mark.slow
async def test_a_large_integer_reaches_the_tool_and_goes_back_the_same(ask, number):
    arguments = f'{{"wei":[{number}],"to":"é"}}'
    with ModelServer(Reply(calls=[Call("pay", arguments)]), Reply("Paid")) as server:
        async with ta.open_host() as host, await host.create() as session:
            await run_turn(session, server, ask, "go")
            assert (await session.messages())[1].tool_calls[0].arguments == arguments
    assert f"[{number}]" in str(server.requests[1])


@pytest.mark.slow
async def test_one_conversation_moves_between_providers():
    script = [Reply("Looking", [Call("a", id="same")], reasoning="hm"), Reply("Done", reasoning="so")] * 10
    with ModelServer(*script) as server:
        async with ta.open_host() as host, await host.create() as session:
            for ask in ASKS * 2:
                await run_turn(session, server, ask, "go")
    assert [str(body).count("result of a") for body in server.requests[1::2]] == [*range(1, 11)]


async def test_replies_that_are_not_streamed():
    with ModelServer(*[Reply("Hi", [Call("a")], reasoning="hm")] * 4) as server:
        said = [{"role": "user", "content": "go"}]
        async with openai_client(server) as client, anthropic_client(server) as claude:
            responses = {
                openai_chat: await client.chat.completions.create(model="m", messages=said),
                openai_responses: await client.responses.create(model="m", input=said),
                anthropic: await claude.messages.create(model="m", max_tokens=9, messages=said),
            }
        with gemini_client(server) as client:
            responses[gemini] = client.models.generate_content(model="m", contents="go")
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
