"""Histories drawn from every type in the installed SDKs, judged by those SDKs and by Mistral's validator."""

import contextlib
import random

import pytest
from anthropic.types import ContentBlock, ContentBlockParam
from anthropic.types.beta import BetaContentBlock, BetaContentBlockParam, BetaMessageParam
from google.genai import types as google
from mistral_common.protocol.instruct import validator
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from openai.types.chat import ChatCompletionMessage, ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam, ResponseOutputItem

import tether_actors as ta
from tests.support import provider_rules as rules
from tests.support.provider_samples import checked
from tests.support.sdk_types import choices, conform, fields, kind_of, sample
from tether_actors import Log, Message, Replace, events
from tether_actors.formats import anthropic, gemini, openai_chat, openai_responses

ITEMS = [*choices(ResponseInputItemParam), *choices(ResponseOutputItem)]
REPLY_BLOCKS = [*choices(BetaContentBlock), *choices(ContentBlock)]
BLOCKS = [*choices(BetaContentBlockParam), *choices(ContentBlockParam)]
BLOCKS = [hint for hint in BLOCKS if fields(hint) and hint not in REPLY_BLOCKS]
SERVER_TOOLS = ["web_search", "web_fetch", "advisor", "mcp", "tool_search", "code_execution"]
SERVER_TOOLS += ["bash_code_execution", "text_editor_code_execution"]
PARTS = [
    {"text": "said"},
    {"text": " "},
    {"text": "", "thought_signature": "c2ln"},
    {"text": "hm", "thought": True, "thought_signature": "c2ln"},
    {"inline_data": {"mime_type": "image/png", "data": "iVBORw0K"}, "media_resolution": {"num_tokens": 9}},
    {"file_data": {"mime_type": "video/mp4", "file_uri": "gs://b/v"}, "video_metadata": {"fps": 1.0}},
    {"function_call": {"name": "c1", "args": {"camelCase": 1}}, "part_metadata": {"a": 1}},
    {"function_call": {"name": "two words", "id": "c2"}},
    {"function_response": {"name": "c1", "response": {"rows": [1]}}},
    {"executable_code": {"code": "1", "language": "PYTHON"}},
    {"code_execution_result": {"outcome": "OUTCOME_OK"}},
    {"audio_transcription": {"text": "aloud"}},
    {"thought_signature": "c2ln"},
    {"file_data": {"file_uri": "gs://b/f"}, "media_processing": "STATIC"}
    | {f"{kind}_metadata": {} for kind in ("audio", "spreadsheet", "speech", "document", "image")},
    {"tool_call": {"id": "t"}},
    {"tool_response": {"id": "t"}},
]


def test_somebody_has_decided_what_each_type_means():
    """If this fails, give the new type its rule in `provider_rules.py`, and see what the test below finds."""
    responses = {"message", "reasoning", *rules.RESPONSES_OTHERS, *rules.RESPONSES_PAIRS}
    assert set(map(kind_of, ITEMS)) <= responses | set(rules.RESPONSES_PAIRS.values())
    claude = {f"{tool}_tool_result" for tool in SERVER_TOOLS}.union(*rules.ANTHROPIC_BLOCKS.values())
    assert set(map(kind_of, BLOCKS + REPLY_BLOCKS)) <= claude
    assert len(choices(ChatCompletionMessageParam)) == 6
    assert set(google.Part.model_fields) <= {name for part in PARTS for name in part}


class Writer:
    """Few ids, so that halves meet; and wild ones, so that they must be mended."""

    def __init__(self, rng):
        self.rng = rng

    def text(self, name):
        if name in (
            "id",
            "tool_use_id",
            "call_id",
            "tool_call_id",
            "tool_id",
            "caller_id",
            "approval_request_id",
        ):
            ids = ["c1", "c1", "c2", "srvtoolu_1", "srvtoolu_2", "rs_1", "msg_1", "fc_1", "a b", "i" * 90]
            return self.rng.choice(ids)
        if name == "name":
            return self.rng.choice(["c1", "f", "depot.count crates", "", "n" * 200])
        if name in ("url", "image_url", "file_url"):
            return "https://example.com/a.png"
        if name == "file_data":
            return "data:application/pdf;base64,JVBERi0x"
        if name == "data":
            return self.rng.choice(["iVBORw0KGgoA", "/9j/4AAQSkZJ"])
        return self.rng.choice(['{"a": 1}', "{", "words"] if name == "arguments" else ["words", "日本語"])

    def some(self, hints, most=3):
        return [sample(self.rng, self.rng.choice(hints), self.text) for _ in range(self.rng.randint(1, most))]

    def messages(self, api):
        rng = self.rng
        if api is openai_responses:
            if rng.random() < 0.5:
                return api.parse(self.some(ITEMS))
            return [api.parse_reply({"output": self.some(choices(ResponseOutputItem), 5)})]
        if api is openai_chat:
            if rng.random() < 0.7:
                return api.parse(self.some(choices(ChatCompletionMessageParam)))
            choice = {"message": self.some([ChatCompletionMessage])[0], "finish_reason": "stop"}
            return [api.parse_reply({"id": "r", "choices": [choice]})]
        if api is gemini:
            return api.parse([{"role": rng.choice(["user", "model"]), "parts": rng.sample(PARTS, 2)}])
        if rng.random() < 0.5:
            role = rng.choice(["user", "user", "assistant", "system"])
            return api.parse([{"role": role, "content": self.some(BLOCKS)}])
        stop = rng.choice(["end_turn", "tool_use", "max_tokens", "refusal"])
        return [
            api.parse_reply({"role": "assistant", "content": self.some(REPLY_BLOCKS, 6), "stop_reason": stop})
        ]


def judge(snapshot):
    chat, responses, claude = checked(snapshot)
    conform(chat["messages"], list[ChatCompletionMessageParam])
    conform(responses["input"], list[ResponseInputItemParam])
    conform(claude["messages"], list[BetaMessageParam])
    request = gemini.render(snapshot)
    google.GenerateContentConfig.model_validate(request["config"])
    for content in request["contents"]:
        google.Content.model_validate(content)
    mistral = ChatCompletionRequest.from_openai(**openai_chat.render(snapshot, dialect="mistral"), model="m")
    for version in MISTRAL:
        version(mode=validator.ValidationMode.serving).validate_request(mistral)


MISTRAL = [each for name, each in vars(validator).items() if name.startswith("MistralRequestValidatorV")]
APIS = [openai_chat, openai_responses, anthropic, gemini]


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_any_history_of_them_passes_every_judge(seed):
    rng, log = random.Random(seed), Log.create()
    writer, apis = Writer(rng), rng.choice([APIS, [openai_responses], [anthropic]])
    for step in range(30):
        with contextlib.suppress(ta.FormatError, ta.ToolCallError):
            for message in writer.messages(rng.choice(apis)):
                log.add(message)
        nodes = list(log.snapshot().surface.nodes)
        if nodes and rng.random() < 0.15:
            hidden = nodes[rng.randrange(len(nodes)) :][: rng.randint(1, 3)]
            span = Replace(hidden[0], hidden[-1])
            log.append(events.USER_MESSAGE, Message.user("summary"), replace=span, sources=hidden)
        if rng.random() < 0.1:
            log = log.fork(rng.randint(0, log.snapshot().next_offset))
        if step % 3 == 2:
            judge(log.snapshot())


def test_the_judges_refuse():
    assert len(MISTRAL) >= 3
    with pytest.raises(rules.Rejected, match="created_by: unknown"):
        conform({"type": "compaction", "encrypted_content": "x", "created_by": "y"}, ResponseInputItemParam)
    orphan = [{"role": "user", "content": "go"}, {"role": "tool", "tool_call_id": "c1", "content": "x"}]
    with pytest.raises(Exception, match="role"):
        MISTRAL[0](mode=validator.ValidationMode.serving).validate_request(
            ChatCompletionRequest.from_openai(orphan, model="m")
        )
