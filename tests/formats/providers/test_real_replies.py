"""What models and servers have been seen to produce, and the requests that follow."""

import pytest

from tests.support import provider_rules as rules
from tests.support.provider_samples import GO, PICTURE, SAID, SEALED, checked, log_of
from tether_actors import Media, Message, ToolCall, Usage, events
from tether_actors.formats import anthropic, gemini, openai_chat, openai_responses

U, A, R = Message.user, Message.assistant, Message.tool
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
USE = {"type": "tool_use", "id": "c1", "name": "f", "input": {}}
TEXT = {"type": "text", "text": "so"}
CALL = {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"}


def claude(*content, stop="end_turn"):
    return anthropic.parse_reply({"role": "assistant", "content": [*content], "stop_reason": stop})


def requests(*messages):
    return checked(log_of(*messages).snapshot())


def blocks(*messages):
    return [
        block for each in requests(*messages)[2]["messages"] for block in rules.blocks_of(each["content"])
    ]


def kinds(*messages):
    return [block["type"] for block in blocks(*messages)]


async def summarise(messages):
    return "summary"


def test_names_and_counts_that_a_model_made_up():
    calls = [
        ToolCall(f"c{n}", name, "{}") for n, name in enumerate(["depot.count crates", *["n" * 99] * 200])
    ]
    chat = requests(U("go"), A(*calls))[0]["messages"]
    assert chat[1]["tool_calls"][0]["function"]["name"] == "depot_count_crates"
    assert [len(message["tool_calls"]) for message in chat if message["role"] == "assistant"] == [128, 73]


def test_a_paused_search_is_resumed_or_dropped():
    paused = claude(TEXT, SEARCH, stop="pause_turn")
    assert paused.extra["stop"] == "paused"
    assert kinds(U("go"), paused) == ["text", "text", "server_tool_use"]
    assert kinds(U("go"), paused, U("never mind")) == ["text"] * 3


async def test_a_compaction_between_a_search_and_its_result_leaves_neither(session):
    await session.add(U("go"), claude(SEARCH, USE), R("c1", "done"), claude(FOUND, TEXT), U("more"))
    assert "web_search_tool_result" in kinds(*await session.messages())
    await session.compact(summarise, keep=2)
    assert kinds(*await session.messages()) == ["text"] * 3


def test_a_programs_output_goes_with_the_program():
    program = {"type": "program", "id": "p_1", "call_id": "p", "code": "", "fingerprint": "x"}
    output = {"type": "program_output", "id": "p_2", "call_id": "p", "result": "", "status": "completed"}
    unsealed = SEALED | {"encrypted_content": None}
    replies = [
        openai_responses.parse_reply({"id": f"r{len(o)}", "output": o})
        for o in ([unsealed, program], [output])
    ]
    assert requests(U("go"), *replies)[1]["input"] == [GO]


@pytest.mark.parametrize("stop", ["refusal", "max_tokens", "schema_enforcement_failed"])
def test_a_call_of_an_unfinished_reply_is_not_pending(stop):
    assert log_of(U("go"), claude(USE, stop=stop)).snapshot().pending_calls == ()
    assert kinds(U("go"), claude(USE, stop=stop)) == ["text"] * 3


def test_a_call_before_a_fallback_is_not_pending():
    reply = claude(
        USE, {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}, USE | {"id": "c2"}
    )
    assert [call.id for call in reply.tool_calls] == ["c2"]
    assert kinds(U("go"), reply) == ["text", "fallback", "tool_use", "tool_result"]


@pytest.mark.parametrize("results", [[], [R("c1", "done")]])
def test_a_result_repeats_what_its_call_demands(results):
    assert blocks(U("go"), claude(USE | {"toolset_name": "kit"}), *results)[-1]["toolset_name"] == "kit"
    reply = openai_responses.parse([CALL | {"caller": {"type": "direct"}}])
    assert requests(U("go"), *reply, *results)[1]["input"][-1]["caller"] == {"type": "direct"}


def test_a_mislabelled_picture_in_an_error_still_reaches_the_model():
    last = blocks(U("go"), claude(USE), R("c1", Media("image/jpeg", data="iVBORw0KGgo="), is_error=True))[-1]
    assert (last["type"], last["source"]["media_type"]) == ("image", "image/png")


def test_fields_that_pile_up_or_belong_to_outputs_are_left_out():
    marked = anthropic.parse(
        [{"role": "user", "content": [PICTURE | {"cache_control": {"type": "ephemeral"}}]}]
    )
    assert ["cache_control" in block for block in blocks(*marked * 6)] == [False] * 2 + [True] * 4
    items = openai_responses.parse([GO, SEALED | {"status": "completed"}, SAID | {"created_by": "me"}])
    assert requests(*items)[1]["input"] == [GO, SEALED, SAID]
    saved = {"role": "assistant", "content": "ok"}
    assert requests(*openai_chat.parse([GO, saved | {"finish_reason": "stop"}]))[0]["messages"] == [GO, saved]


def test_nothing_that_was_said_vanishes():
    def chat_reply(**fields):
        return openai_chat.parse_reply({"choices": [{"message": fields, "finish_reason": "stop"}]})

    spoken = chat_reply(audio={"id": "a1", "transcript": "aloud", "data": "aGk=", "expires_at": 1})
    assert requests(U("go"), spoken)[0]["messages"][1] == {"role": "assistant", "content": "aloud"}
    called = chat_reply(
        tool_calls=[{"id": "c", "function": {"name": "f", "arguments": {"a": 1}}}, "nonsense"]
    )
    assert called.tool_calls[0].arguments == '{"a":1}'
    assert "unreadable" in requests(U("go"), called)[0]["messages"][1]["content"]
    addition = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "f"}}
    system = {"role": "system", "content": [addition], "clear_at": "next_user_message"}
    assert requests(*anthropic.parse([GO, system]))[2]["messages"] == [GO, system]


def test_calls_that_may_stay_open_get_no_error_and_their_late_result():
    early = [U("go"), *openai_responses.parse([CALL | {"async": True}]), U("and?"), A("waiting")]
    before, after = (requests(*early, *late)[1]["input"] for late in ([], [R("c1", "done")]))
    assert after == [*before, {"type": "function_call_output", "call_id": "c1", "output": "done"}]

    def result(status):
        block = {"type": "tool_result", "tool_use_id": "c1", "content": status, "status": status}
        return anthropic.parse([{"role": "user", "content": [block]}])[0]

    sent = blocks(U("go"), claude(USE), result("running"), A("waiting"), result("completed"))
    assert [block["status"] for block in sent if block["type"] == "tool_result"] == ["running", "completed"]


def test_our_total_is_the_servers():
    passes = [{"input_tokens": 90_000, "output_tokens": 2_000}, {"input_tokens": 4_000, "output_tokens": 500}]
    assert anthropic.usage({"usage": passes[1] | {"iterations": passes}}).total_tokens == 96_500
    apart = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 45}
    apart["completion_tokens_details"] = {"reasoning_tokens": 30}
    assert openai_chat.usage({"usage": apart}) == Usage(10, 35, reasoning_tokens=30)
    counts = {"promptTokenCount": 10, "toolUsePromptTokenCount": 7, "thoughtsTokenCount": 3}
    assert gemini.usage({"usageMetadata": counts | {"candidatesTokenCount": 2}}).total_tokens == 22


def stream(*deltas):
    ends = [None] * (len(deltas) - 1) + ["stop"]
    return [
        {"id": "r", "choices": [{"delta": d, "finish_reason": e}]} for d, e in zip(deltas, ends, strict=True)
    ]


def piece(arguments, name=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


@pytest.mark.parametrize(
    "deltas",
    [
        [piece('{"a"', "f", id="1"), piece(":1}"), piece('{"b":2}', "g", id="2")],
        [piece('{"a":1}', "f", id="1", index=0), piece('{"b":2}', "g", id="2", index=0)],
        [piece({"a": 1}, "f", id="1"), piece({"b": 2}, "g", id="2")],
        [
            piece("{", "f", id="1", index=0),
            piece("{", "g", id="2", index=1),
            piece('"a":1}', index=0),
            piece('"b":2}', index=1),
        ],
    ],
    ids=["no index", "one index", "objects", "interleaved"],
)
def test_streamed_calls_are_joined_however_they_are_numbered(deltas):
    wanted = {"1": '{"a":1}', "2": '{"b":2}'}
    assert {call.id: call.arguments for call in openai_chat.parse_reply(stream(*deltas)).tool_calls} == wanted
    latest, streamed = {}, dict.fromkeys(wanted, "")
    for chunk in (chunk for event in stream(*deltas) for chunk in openai_chat.chunks(event)):
        latest[chunk.index] = chunk.call_id or latest[chunk.index]
        streamed[latest[chunk.index]] += chunk.text
    assert streamed == wanted


def test_streamed_reasoning_details_and_lists_of_parts():
    detail = {"type": "reasoning.text", "format": "v1", "index": 0}
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    deltas = [{"reasoning_details": [detail | {"text": letter}]} for letter in "abc"]
    received = stream(*deltas, {"content": [thinking]}, {"content": [TEXT]}, {"content": " be it"})
    reply = openai_chat.parse_reply(received)
    assert reply.text == "so be it"
    assert requests(U("go"), reply)[0]["messages"][1]["reasoning_details"] == [detail | {"text": "abc"}]
    assert "".join(chunk.text for event in received for chunk in openai_chat.chunks(event)) == "abchmso be it"


def test_a_stream_that_breaks_off_in_a_call_has_failed():
    reply = openai_chat.parse_reply(stream(piece('{"a"', "f", id="1"), {})[:1])
    assert (reply.extra["stop"], reply.tool_calls) == ("failed", ())


@pytest.mark.parametrize("status", ["queued", "in_progress"])
def test_a_response_that_has_not_ended_has_failed(status):
    reply = openai_responses.parse_reply({"status": status, "output": [CALL]})
    assert (reply.extra["stop"], reply.tool_calls) == ("failed", ())


def test_a_large_integer_in_arguments_that_come_as_an_object():
    arguments = {"function": {"arguments": {"n": 25000000000000000001}}}  # It only looks like a call.
    text = '{"function":{"arguments":{"n":25000000000000000001}}}'
    received = stream(piece(arguments, "f", id="1"))
    messages = [
        *anthropic.parse([{"role": "assistant", "content": [USE | {"input": arguments}]}]),
        *gemini.parse([{"role": "model", "parts": [{"functionCall": {"name": "f", "args": arguments}}]}]),
        *openai_chat.parse([{"role": "assistant", **piece(arguments, "f", id="1")}]),
        openai_chat.parse_reply(received),
        openai_responses.parse_reply({"output": [CALL | {"arguments": arguments}]}),
    ]
    assert [message.tool_calls[0].arguments for message in messages] == [text] * 5
    assert openai_chat.chunks(received[0])[0].text == text


async def test_a_message_that_lands_during_a_step_follows_the_reply(session):
    async with session.turn(U("one")) as turn, turn.step() as step:
        await session.add(U("two"))
        await step.reply(A("reply"))
    for request in checked(await session.snapshot()):
        assert [each["content"] for each in next(iter(request.values()))] == ["one", "reply", "two"]


def test_a_reply_that_the_first_release_stored_keeps_its_place():
    log = log_of(U("one"))
    log.append(events.TURN_START, events.TurnStart(1))
    log.append(events.STEP_START, events.StepBoundary(1, 1))
    log.add(U("two"))
    log.append(events.ASSISTANT_MESSAGE, events.AssistantMessage(A("reply"), turn=1, step=1))
    assert [each["content"] for each in checked(log.snapshot())[0]["messages"]] == ["one", "two", "reply"]


async def test_a_parked_call_does_not_block_compaction(session):
    async with session.turn(U("go")) as turn, turn.step() as step:
        await step.reply(claude(USE))
        await step.park("c1")
    await session.add(*[U("more"), A("yes")] * 50)
    for _ in range(2):
        await session.compact(summarise, keep=2)
    assert len(await session.messages()) == 5
    assert await session.compact(pytest.fail, keep=2) is None
    async with session.tool("c1") as tool:
        await tool.result("approved")
    assert "approved" in str(checked(await session.snapshot()))


def test_a_gemini_history_comes_back():
    call = {"function_call": {"name": "f", "args": {"camelCase": 1}}, "thought_signature": "c2ln"}
    contents = [
        {
            "role": "user",
            "parts": [{"text": "see"}, {"inline_data": {"mime_type": "image/png", "data": "aGk="}}],
        },
        {"role": "model", "parts": [call, {"function_call": {"name": "f", "args": {}}}]},
        {
            "role": "user",
            "parts": [{"function_response": {"name": "f", "response": {"n": n}}} for n in (1, 2)],
        },
    ]
    snapshot = log_of(Message.system("Be brief"), *gemini.parse(contents)).snapshot()
    request = gemini.render(snapshot)
    assert request["contents"] == contents
    assert request["config"]["system_instruction"] == {"parts": [{"text": "Be brief"}]}
    assert [each["content"] for each in checked(snapshot)[0]["messages"][-2:]] == ['{"n":1}', '{"n":2}']


WAV = {"type": "input_audio", "audio_url": "data:audio/wav;base64,aGk="}
RAW = {"type": "input_audio", "file_id": "file-1", "format": {"type": "audio/pcm", "sample_rate": 8000}}


@pytest.mark.parametrize(
    ("returned", "sent"),
    [
        (WAV | {"file_id": "file-1"}, WAV),
        (WAV | {"file_id": None, "format": {"type": "audio/wav", "sample_rate": None}}, WAV),
        (WAV | {"format": {"type": "audio/wav"}}, WAV | {"format": {"type": "audio/wav"}}),
        (RAW, RAW),
        ({"type": "input_audio"}, {"type": "input_text", "text": "[Content not included: input_audio]"}),
    ],
)
def test_returned_audio_goes_back_as_a_request_takes_it(returned, sent):
    result = {"type": "function_call_output", "call_id": "c1", "output": [returned]}
    assert requests(U("go"), *openai_responses.parse([CALL, result]))[1]["input"][-1]["output"] == [sent]


@pytest.mark.parametrize(
    ("call", "output", "is_sent"),
    [
        ({}, {"frames": [{"timestamp_seconds": 0, "image_url": "data:image/png;base64,aGk="}]}, True),
        ({}, "The video cannot be read.", True),
        ({"end_seconds": None}, "The video cannot be read.", False),
        ({"status": "incomplete"}, "The video cannot be read.", False),
        ({}, None, False),
        ({}, {"frames": [{"timestamp_seconds": 0}]}, False),
        ({}, {"audio": {"start_seconds": 0}}, False),
    ],
)
def test_a_video_read_goes_back_only_if_it_is_whole(call, output, is_sent):
    both = {"call_id": "v1", "status": "completed", "execution": "server"}
    span = {"start_seconds": 0, "end_seconds": 1, "modalities": ["frames"]}
    read = {"type": "video_read_call", "id": "vr_1", **both, **span, **call}
    result = {"type": "video_read_call_output", "id": "vo_1", **both, "output": output}
    reply = openai_responses.parse_reply({"output": [read, result]})
    assert requests(U("go"), reply)[1]["input"][1:] == ([read, result] if is_sent else [])
