"""Providers' messages that several tests use."""

from tests.support import provider_rules as rules
from tether_actors import Log, Media, Reasoning
from tether_actors.formats import anthropic, gemini, openai_chat, openai_responses

PNG = Media("image/png", data="aGk=")


def checked(snapshot, issued=None):
    """OpenAI's two requests and Anthropic's, once every provider's has passed its rules."""
    requests = [api.render(snapshot) for api in (openai_chat, openai_responses, anthropic)]
    rules.check_chat(requests[0])
    rules.check_responses(requests[1] | {"store": False}, issued)
    rules.check_anthropic(requests[2])
    rules.check_gemini(gemini.render(snapshot))
    rules.check_chat(openai_chat.render(snapshot, dialect="mistral"))
    return requests


def log_of(*messages):
    log = Log.create()
    log.add(*messages)
    return log


def thinking(text):
    return Reasoning(text, extra={"anthropic": {"signature": f"sig-{text}"}})


REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
SEALED = REASONING | {"encrypted_content": "x"}
SAID = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "status": "completed",
    "phase": "final_answer",
    "content": [{"type": "output_text", "text": "ok", "annotations": []}],
}
SHELL = {"type": "shell_call", "call_id": "s1", "action": {"commands": ["ls"]}}
SHELL_OUTPUT = {"type": "shell_call_output", "call_id": "s1", "output": []}
GO = {"role": "user", "content": "go"}

IMAGE_URL, PDF_URL = "data:image/png;base64,aGk=", "data:application/pdf;base64,aGk="
PARTS = [
    {"type": "input_text", "text": "see"},
    {"type": "input_image", "image_url": IMAGE_URL, "detail": "low", "file_id": None},
    {"type": "input_image", "image_url": "https://example.com/a.png"},
    {"type": "input_image", "file_id": "file_1", "image_url": None},
    {"type": "input_file", "file_data": PDF_URL, "filename": "a.pdf"},
    {"type": "input_file", "file_data": "aGk="},
    {"type": "input_file", "file_url": "https://example.com/a.pdf"},
    {"type": "input_file", "file_id": "file_2"},
]
FUNCTION_CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "f", "arguments": "{"}
ITEMS = [
    GO,
    SAID,
    SEALED,
    SHELL,
    SHELL_OUTPUT,
    FUNCTION_CALL,
    {"role": "system", "content": ""},
    {"role": "assistant", "content": []},
    {"role": "developer", "type": "message", "content": "rule"},
    {"role": "user", "content": PARTS},
    {"role": "user", "content": PARTS[:1]},
    SAID | {"id": "msg_2", "content": [{"type": "refusal", "refusal": "no"}, *SAID["content"]]},
    {"type": "reasoning", "id": "rs_2", "summary": [{"type": "summary_text", "text": t} for t in "ab"]},
    {"type": "function_call_output", "call_id": "c1", "output": ""},
    {"type": "function_call_output", "call_id": "c1", "output": []},
    {"type": "function_call_output", "call_id": "c1", "output": PARTS, "status": None},
    {"type": "function_call_output", "call_id": "c1", "output": PARTS[:1]},
    {"type": "custom_tool_call", "call_id": "c2", "name": "sql", "input": "select 1"},
    {"type": "custom_tool_call_output", "call_id": "c2", "output": "1"},
    {"type": "web_search_call", "id": "ws_1", "status": "completed"},
    {"type": "compaction", "id": "cmp_1", "encrypted_content": "x"},
    {"id": "msg_0"},
    {"id": "msg_00", "type": None},
    {},
]
CHAT = [
    {"role": "developer", "content": "rule", "name": "ops"},
    {
        "role": "user",
        "content": [
            {"type": "text", "text": "see", "prompt_cache_breakpoint": {"mode": "explicit"}},
            {"type": "image_url", "image_url": {"url": IMAGE_URL, "detail": "low"}},
            {"type": "input_audio", "input_audio": {"data": "aGk=", "format": "mp3"}},
            {"type": "file", "file": {"file_data": PDF_URL, "filename": "a.pdf"}},
            {"type": "file", "file": {"file_id": "file_1"}},
            {"type": "file", "file": {"file_data": "aGk="}},
        ],
    },
    {
        "role": "assistant",
        "content": None,
        "reasoning_content": "",
        "tool_calls": [
            {
                "id": "c1",
                "type": "function",
                "function": {"name": "f", "arguments": "{ }"},
                "extra_content": {"google": {"thought_signature": "s"}},
            },
            {"id": "c2", "type": "custom", "custom": {"name": "sql", "input": "select 1"}},
        ],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "one"},
    {"role": "tool", "tool_call_id": "c2", "content": "two"},
]
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}
ANTHROPIC = [
    {
        "role": "user",
        "content": [
            PICTURE | {"cache_control": {"type": "ephemeral"}},
            {"type": "image", "source": {"type": "file", "file_id": "file_1"}},
            {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}, "title": "A"},
            {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "words"}},
        ],
    },
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "first", "signature": "s1", "novel": [1]},
            {"type": "redacted_thinking", "data": "xyz"},
            {"type": "text", "text": "cited", "citations": [{"type": "char_location"}]},
            {"type": "thinking", "thinking": "", "signature": "s2"},
            {
                "type": "tool_use",
                "id": "c1",
                "name": "f",
                "input": {"a": [1.5]},
                "caller": {"type": "direct"},
            },
        ],
    },
    {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [PICTURE]}],
    },
]
