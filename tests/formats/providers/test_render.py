"""Awkward histories, and the requests that they become."""

import json

import attrs
import pytest

from tests.support import provider_rules as rules
from tests.support.outside import dsh_folders, dsh_log
from tests.support.provider_samples import (
    GO,
    PNG,
    REASONING,
    SAID,
    SEALED,
    SHELL,
    SHELL_OUTPUT,
    checked,
    log_of,
    thinking,
)
from tether_actors import Log, Media, Message, Opaque, Reasoning, Replace, Text, ToolCall, events
from tether_actors.formats import anthropic, dsh, openai_chat, openai_responses

U, A, R = Message.user, Message.assistant, Message.tool


def rendered(*messages):
    chat, responses, claude = checked(log_of(*messages).snapshot())
    return chat["messages"], responses["input"], claude["messages"]


def call(id="c1", arguments="{}"):
    return ToolCall(id, "look", arguments)


def thoughts(log):
    messages = checked(log.snapshot())[2]["messages"]
    return [b["thinking"] for m in messages for b in rules.blocks_of(m["content"]) if b["type"] == "thinking"]


def summarise(log, first, last):
    nodes = list(log.snapshot().surface.nodes)
    hidden = nodes[nodes.index(first) : nodes.index(last) + 1]
    log.append(events.USER_MESSAGE, U("summary"), replace=Replace(first, last), sources=hidden)


def test_an_ordinary_exchange():
    log = log_of(Message.system("Be brief"), U("hi"), A("ok", call(arguments='{"a": 1}')), R("c1", "seen"))
    chat, responses, claude = checked(log.snapshot())
    opening = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "hi"}]
    function = {"name": "look", "arguments": '{"a": 1}'}
    assert chat["messages"] == [
        *opening,
        {
            "role": "assistant",
            "content": "ok",
            "tool_calls": [{"id": "c1", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "c1", "content": "seen"},
    ]
    assert responses["input"] == [
        *opening,
        {"role": "assistant", "content": "ok"},
        {"type": "function_call", "call_id": "c1", **function},
        {"type": "function_call_output", "call_id": "c1", "output": "seen"},
    ]
    use = {"type": "tool_use", "id": "c1", "name": "look", "input": {"a": 1}}
    assert claude == {
        "system": "Be brief",
        "messages": [
            opening[1],
            {"role": "assistant", "content": [{"type": "text", "text": "ok"}, use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "seen"}]},
        ],
    }


def test_a_message_typed_during_a_tool_follows_its_result():
    for items in rendered(U("go"), A(call()), U("typed"), R("c1", "seen")):
        assert "seen" in str(items[-2]) and items[-1] == {"role": "user", "content": "typed"}


def test_a_result_that_comes_after_a_later_reply_changes_no_earlier_request():
    before = [U("go"), A(call()), U("well?")]
    for old, new in zip(rendered(*before), rendered(*before, A("waiting"), R("c1", "approved")), strict=True):
        assert new[: len(old)] == old
        assert new[-1]["role"] == "user" and "approved" in str(new[-1])


def test_a_result_whose_call_is_hidden_is_still_told():
    log = log_of(U("go"), A(call()), R("c1", "seen", PNG))
    summarise(log, 0, 1)
    for request in checked(log.snapshot()):
        assert "seen" in str(request) and "aGk=" in str(request)


def test_reused_and_odd_ids_keep_their_results():
    ids = ["c", "c", "", "x" * 70, "functions.look:0", "call_1_1"]
    calls = [call(id, json.dumps({"n": n})) for n, id in enumerate(ids)]
    results = [R(id, str(n)) for n, id in enumerate(ids)]
    chat, _, _ = rendered(
        U("go"), A(*calls), *results[2:], *results[:2], A(call("c", '{"n": 6}')), R("c", "6")
    )
    asked = {
        c["id"]: json.loads(c["function"]["arguments"])["n"] for m in chat for c in m.get("tool_calls", ())
    }
    assert asked == {m["tool_call_id"]: int(m["content"]) for m in chat if m["role"] == "tool"}
    assert len(asked) == 7 and asked["functions.look:0"] == 4


@pytest.mark.parametrize(
    "raw", ['{"a": "x', "[1]", '{"a": NaN}', '{"a": "\\ud83d"}', '{"a":' * 600 + "1" + "}" * 600], ids=len
)
def test_arguments_that_are_no_object_are_wrapped_in_one(raw):
    chat, responses, claude = rendered(U("go"), A(call(arguments=raw)))
    assert json.loads(chat[1]["tool_calls"][0]["function"]["arguments"]) == {"raw_arguments": raw}
    assert json.loads(responses[1]["arguments"]) == claude[1]["content"][0]["input"] == {"raw_arguments": raw}
    assert claude[2]["content"][0]["is_error"] and chat[2]["content"].startswith("Error: ")


@pytest.mark.parametrize("blank", ["", " ", "\u200b"])
def test_blank_text_is_left_out_and_a_silent_result_is_not(blank):
    history = [
        Message.system(blank),
        U("go"),
        A(blank),
        U(blank),
        A(blank, call()),
        R("c1", blank, is_error=True),
    ]
    assert [len(items) for items in rendered(*history)] == [3, 3, 3]


def test_media_of_a_result_reach_each_provider():
    chat, responses, claude = rendered(U("go"), A(call(), call("c2")), R("c1", PNG), R("c2", "two"))
    assert [m["role"] for m in chat] == ["user", "assistant", "tool", "tool", "user"]
    assert chat[-1]["content"][-1] == {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64,aGk="},
    }
    assert responses[-2]["output"][0]["image_url"] == "data:image/png;base64,aGk="
    assert claude[-1]["content"][0]["content"][0]["source"]["data"] == "aGk="


def test_media_that_cannot_be_sent_leave_a_note():
    linked = Media("image/png", url="https://example.com/a.png")
    log = log_of(
        U(PNG, linked, Media("image/png", ref="sha256:1"), Media("video/mp4", data="aGk=", name="clip"))
    )
    log.append(events.MEDIA_OFFLOAD, events.MediaOffload((events.OffloadTarget(0, (0, 1)),)))
    for request in checked(log.snapshot()):
        assert str(request).count("Media not included") == 4 and "aGk=" not in str(request)


def test_a_huge_result_is_cut_only_where_the_provider_demands():
    chat, responses, _ = rendered(U("go"), A(call()), R("c1", "x" * 11_000_000))
    assert len(chat[-1]["content"]) == 11_000_000 and len(responses[-1]["output"]) == 10_485_760


def test_reasoning_and_opaque_blocks_go_only_to_their_provider():
    (deepseek,) = openai_chat.parse([{"role": "assistant", "content": "a", "reasoning_content": "mark-0"}])
    item = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "mark-1"}
    search = {"type": "web_search_call", "id": "ws_1", "status": "mark-1"}
    block = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "mark-2"}}
    claude = anthropic.parse([{"role": "assistant", "content": [block]}])
    unowned = A(Reasoning("mark-3"), Opaque("x", {"y": "mark-3"}), thinking("mark-2"), "c")
    history = [U("1"), deepseek, U("2"), *openai_responses.parse([item, search]), U("3"), unowned, *claude]
    for own, items in enumerate(rendered(*history)):
        assert [n for n in range(4) if f"mark-{n}" in str(items)] == [own]


def test_a_history_may_start_and_end_with_the_assistant_and_hold_system_messages():
    chat, _, claude = rendered(A("hello "), Message.system("new rule"), A("bye "))
    assert [m["role"] for m in chat] == ["assistant", "system", "assistant"]
    assert [m["role"] for m in claude] == ["user", "assistant"] * 2 + ["user"]
    assert "new rule" in str(claude[2])
    assert [len(items) for items in rendered()] == [1, 1, 1]


def test_a_turn_that_anthropic_paused_stays_last():
    paused = anthropic.parse_reply({"role": "assistant", "content": "Searching", "stop_reason": "pause_turn"})
    assert anthropic.render(log_of(U("go"), paused).snapshot())["messages"][-1]["role"] == "assistant"


def test_a_compaction_block_is_sent_only_at_the_start():
    block = {"type": "compaction", "content": "so far", "signature": "s"}
    (summary,) = anthropic.parse([{"role": "assistant", "content": [block]}])
    claude = rendered(Message.system("s"), summary, U("on"), summary, U("and on"))[2]
    assert [m["content"] for m in claude] == [[block], "on", "and on"]


def test_a_reply_in_pieces_renders_like_a_whole_one():
    blocks, results = [thinking("t"), Text("ok"), call(), call("c2")], [R("c2", "2"), R("c1", "1")]
    assert rendered(U("go"), *map(A, blocks), *results) == rendered(U("go"), A(*blocks), *results)


def test_thinking_after_a_summary_is_left_out_for_good():
    log = log_of(U("1"), A(thinking("T1"), "a"), U("2"), A(thinking("T2"), "b"))
    assert thoughts(log) == ["T1", "T2"]
    summarise(log, 0, 1)
    log.add(U("3"), A(thinking("T3"), "c"))
    assert thoughts(log) == thoughts(Log.restore(log.header, log.snapshot().events)) == ["T3"]


def test_thinking_before_an_edit_stays():
    log = log_of(U("1"), A(thinking("T1"), "a"), U(PNG), A(thinking("T2"), "b"))
    log.append(events.MEDIA_OFFLOAD, events.MediaOffload((events.OffloadTarget(2, (0,)),)))
    assert thoughts(log) == ["T1"]


def test_a_change_of_tools_voids_thinking_and_their_order_does_not():
    log, tools = Log.create(), [{"name": "a"}, {"name": "b"}]
    for name, header in [("T1", tools[:1]), ("T2", tools), ("T3", tools[::-1])]:
        log.append(events.REQUEST_HEADER, events.RequestHeader(tools=header))
        log.add(U("go"), A(thinking(name), "ok"))
    assert thoughts(log) == ["T2", "T3"]


SAID_PLAINLY = {"role": "assistant", "content": "ok", "phase": "final_answer"}


@pytest.mark.parametrize(
    ("stored", "sent"),
    [
        ([SEALED, SAID], [SEALED, SAID]),
        ([REASONING, SAID], [SAID_PLAINLY]),
        ([SEALED, GO], [GO]),
        ([SAID], [SAID_PLAINLY]),
        ([SEALED, SAID, GO, SEALED, SAID], [SEALED, SAID, GO, SAID_PLAINLY]),
        ([SEALED, SAID | {"id": "__fake_id__", "provider_data": {"model": "m"}}], [SAID_PLAINLY]),
        ([SHELL, SHELL_OUTPUT, SHELL_OUTPUT], [SHELL, SHELL_OUTPUT]),
        ([SHELL_OUTPUT, SEALED, SHELL | {"id": "sh_1"}], []),
    ],
)
def test_responses_items_that_depend_on_each_other_go_together(stored, sent):
    assert rendered(*openai_responses.parse([GO, *stored]))[1] == [GO, *sent]


def test_reasoning_that_the_server_holds_can_be_sent():
    snapshot = log_of(*openai_responses.parse([GO, REASONING, SAID])).snapshot()
    assert openai_responses.render(snapshot, stored=True)["input"] == [GO, REASONING, SAID]


@pytest.mark.slow
def test_every_dsh_log_renders_at_every_length():
    for folder in dsh_folders():
        snapshot = dsh.read(dsh_log(folder))
        checked(snapshot)
        for seq in snapshot.surface.nodes:
            checked(Log.restore(Log.create().header, snapshot.events_between(0, seq + 1)).snapshot())


@pytest.mark.parametrize("api", [openai_chat, openai_responses, anthropic])
def test_media_known_by_a_ref_are_resolved_as_if_they_had_been_stored_whole(api):
    def history(picture):
        asking = Message.assistant(ToolCall("c", "look", "{}"))
        unknown = Media("image/png", ref="unknown")
        return log_of(Message.user(picture, unknown), asking, Message.tool("c", picture)).snapshot()

    def resolve(media):
        return attrs.evolve(media, data=PNG.data) if media.ref == "shot" else None

    assert api.render(history(Media("image/png", ref="shot")), resolve_media=resolve) == api.render(
        history(PNG)
    )
