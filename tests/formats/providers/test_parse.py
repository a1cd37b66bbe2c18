"""Providers' messages in, and out again."""

import copy
import random

import pytest
from anthropic.types import TextBlock
from openai.types.responses import ResponseFunctionToolCall

from tests.support.provider_samples import (
    ANTHROPIC,
    CHAT,
    FUNCTION_CALL,
    GO,
    ITEMS,
    PICTURE,
    SAID,
    SEALED,
    SHELL,
    SHELL_OUTPUT,
    checked,
    log_of,
)
from tether_actors import FormatError, Log, Media, Message, Reasoning, ToolCall, ToolCallError, Usage
from tether_actors.formats import anthropic, openai_chat, openai_responses


def reopened(log):
    return Log.restore(log.header, log.snapshot().events).snapshot()


def stored_one_by_one(items):
    log = Log.create()
    for item in items:
        try:
            log.add(*openai_responses.parse([item]))
        except ToolCallError:
            log.add(*openai_responses.parse_opaque([item]))
    return reopened(log)


def items_in(snapshot):
    return [item for message in snapshot.messages() for item in openai_responses.to_items(message)]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.slow
def test_responses_items_in_any_order_come_back_equal_and_render(seed):
    rng = random.Random(seed)
    for _ in range(20):
        items = rng.choices(ITEMS, k=15)
        snapshot = stored_one_by_one(items)
        assert items_in(snapshot) == items
        checked(snapshot)


def damaged(rng, value):
    """The value with some members dropped, or changed to another kind."""
    if rng.random() < 0.08:
        return rng.choice([None, 1, "", "x", [], ["x"], {}, [{}], {"type": []}])
    if isinstance(value, dict):
        return {name: damaged(rng, member) for name, member in value.items() if rng.random() > 0.08}
    return [damaged(rng, item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("seed", range(10))
def test_malformed_responses_items_come_back_equal_too(seed):
    rng = random.Random(seed)
    items = [item for whole in ITEMS * 10 if isinstance(item := damaged(rng, whole), dict)]
    snapshot = stored_one_by_one(items)
    assert items_in(snapshot) == items
    for api in (openai_chat, openai_responses, anthropic):
        assert api.render(snapshot)


def test_a_whole_response_is_one_message_that_gives_its_items_back():
    bare = {"role": "assistant", "content": "more"}
    output = [SEALED, SAID, bare, SAID, SHELL, SHELL_OUTPUT, FUNCTION_CALL]
    message = openai_responses.parse_reply({"id": "resp_1", "output": output})
    assert (message.text, [call.id for call in message.tool_calls]) == ("okmoreok", ["c1"])
    assert items_in(reopened(log_of(message))) == output


def test_other_messages_give_the_nearest_items():
    assert openai_responses.to_items(
        Message.assistant(Reasoning("hm"), "a", "b", ToolCall("c", "f", "{}"))
    ) == [
        {"role": "assistant", "content": "ab"},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
    ]


@pytest.mark.parametrize(("api", "messages"), [(openai_chat, CHAT), (anthropic, ANTHROPIC)])
def test_a_history_comes_back_after_a_reopen_and_a_fork(api, messages):
    given = copy.deepcopy(messages)
    log = log_of(*api.parse(given))
    assert given == messages
    for snapshot in (reopened(log), log.fork().snapshot()):
        assert api.render(snapshot)["messages"] == messages
        checked(snapshot)


@pytest.mark.parametrize(("api", "messages"), [(openai_chat, CHAT), (anthropic, ANTHROPIC)])
def test_a_malformed_history_is_a_format_error_or_renders(api, messages):
    rng, outcomes = random.Random(0), set()
    for _ in range(500):
        try:
            snapshot = log_of(*api.parse(damaged(rng, messages))).snapshot()
        except (FormatError, ToolCallError):
            outcomes.add("refused")
        else:
            outcomes.update(
                type(other.render(snapshot)) for other in (openai_chat, openai_responses, anthropic)
            )
    assert outcomes == {"refused", dict}


def test_media_are_understood_across_providers():
    (message,) = openai_chat.parse(CHAT[1:2])
    assert [b.media_type for b in message.content if isinstance(b, Media)][:3] == [
        "image/png",
        "audio/mpeg",
        "application/pdf",
    ]
    assert PICTURE in anthropic.render(log_of(message).snapshot())["messages"][0]["content"]


def test_sdk_objects_are_read_at_any_depth():
    (message,) = anthropic.parse([{"role": "assistant", "content": [TextBlock(type="text", text="hi")]}])
    assert message == Message.assistant("hi")
    (message,) = openai_responses.parse([ResponseFunctionToolCall(**FUNCTION_CALL)])
    assert openai_responses.to_items(message) == [FUNCTION_CALL]


@pytest.mark.parametrize(
    ("api", "items", "complaint"),
    [
        (openai_chat, GO, "expected a list of items, got dict"),
        (openai_chat, [GO, {"role": "tool", "content": "x"}], r"\$\[1\].tool_call_id: a required field"),
        (openai_chat, [{"role": "robot"}], "'robot' is not supported"),
        (
            anthropic,
            [{"role": "user", "content": [{"type": "text", "text": 1}]}],
            r"content\[0\].text: expected",
        ),
        (anthropic, [{"role": "user", "content": ANTHROPIC[1]["content"]}], "ToolCall cannot stand here"),
        (openai_responses, [{"role": "user", "content": "x\ud83d"}], r"\$\[0\].content: a lone surrogate"),
        (openai_responses, ["hi"], r"\$\[0\]: expected an object, got str"),
    ],
)
def test_bad_input_is_named(api, items, complaint):
    with pytest.raises(FormatError, match=complaint):
        api.parse(items)


def test_a_finished_reply_is_never_lost_to_a_value_that_a_log_refuses():
    part = {"type": "output_text", "text": "x\ud83d", "logprobs": [{"logprob": -0.0}]}
    replies = [
        openai_chat.parse_reply({"choices": [{"message": {"content": "x\ud83d"}}]}),
        openai_responses.parse_reply({"output": [SAID | {"content": [part]}]}),
        anthropic.parse_reply({"role": "assistant", "content": [{"type": "text", "text": "x\ud83d"}]}),
    ]
    assert [message.text for message in log_of(*replies).snapshot().messages()] == ["x\ufffd"] * 3
    item = SAID | {"content": [part | {"text": "x"}]}
    assert items_in(stored_one_by_one([item])) == [item]


def test_input_tokens_exclude_the_cache():
    details = {"cached_tokens": 30, "cache_write_tokens": 10}
    chat = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": details}
    responses = {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": details}
    claude = {
        "input_tokens": 60,
        "output_tokens": 7,
        "cache_read_input_tokens": 30,
        "cache_creation_input_tokens": 10,
    }
    for api, usage in [(openai_chat, chat), (openai_responses, responses), (anthropic, claude)]:
        assert api.usage({"usage": usage}) == Usage(60, 7, 30, 10)
        assert api.usage({"usage": None}) is None
    with pytest.raises(FormatError, match=r"usage\.input_tokens"):
        anthropic.usage({"usage": {"input_tokens": "many"}})
