"""What a file says reaches the session, or the file is refused with the line and the cause."""

import contextlib
import json
import re
import sqlite3
from typing import get_args

import pytest
from openai.types.responses import ResponseInputItem

from tests.support.cli import cli, cli_json, refusal
from tests.support.transcripts import claude_line, codex_line, codex_said, codex_start, write_lines

FORMATS = "openai-chat", "openai-responses", "anthropic", "gemini"
TEXT = [{"type": "text", "text": "Hi"}]
ASKED = claude_line("1", None, "user", "a")
DSH = {"type": "session", "version": 4, "id": "s", "createdAt": 1, "isSeeded": False}
PI = [
    {"type": "session", "version": 3, "id": "s", "timestamp": "2026-01-01T00:00:00Z", "cwd": "/p"},
    {"type": "message", "id": "1", "parentId": None, "message": {"role": "user", "content": TEXT}},
]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def item(**payload):
    return codex_line("response_item") | {"payload": payload}


def dsh_said(**data):
    return {"type": "user/message", "seq": 0, "time": 0, "surfaceOp": "append", "data": data}


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (ASKED, {"type": "user", "message": {"role": "user", "parts": TEXT}}, "$.message.parts[0].text"),
        (ASKED, {"type": "assistant", "message": {"parts": [{"functionCall": {}}]}}, "the fields parts"),
        (ASKED, {"type": "tool_result", "message": {"role": "user", "content": TEXT}}, "the text 'Hi'"),
        (ASKED, {"type": "user", "content": "Hi"}, "$.content"),
        (ASKED, {"type": "user", "message": "Hi"}, "$.message"),
        (ASKED, {"type": "user", "message": {"role": "assistant", "content": "Hi"}}, "the role 'assistant'"),
        (ASKED, {"type": "assistant", "message": {"content": "Hi", "tool_calls": [{}]}}, "these calls"),
        (codex_start("s"), item(type="utterance", role="user", content=TEXT), "the text 'Hi'"),
        (codex_start("s"), item(type="message", role="human", content=TEXT), "the role 'human'"),
        (codex_start("s"), {"role": "user", "content": "Hi"}, "the text 'Hi'"),
        (
            codex_start("s"),
            codex_line("compacted", replacement_history=[{"role": "user", "content": "Hi"}]),
            "replacement_history[0].content",
        ),
        (
            ASKED,
            {"type": "assistant", "message": {"content": "Hi", "usage": {"input_tokens": "5"}}},
            "got '5'",
        ),
        (codex_start("s"), codex_line("token_usage_record", usage={"input_tokens": 1.5}), "got 1.5"),
        (DSH, dsh_said(role="user", content=[], parts=TEXT), "$.data.parts[0].text"),
    ],
)
def test_a_line_that_a_reader_would_lose_is_refused(tmp_path, first, second, cause):
    error = refusal("import", "agents.db", write_lines(tmp_path / "s.jsonl", [first, second]), code=1)
    assert "s.jsonl, line 2: " in error
    assert cause in error


def test_a_qwen_code_session_is_refused(tmp_path):
    qwen = ASKED | {"sessionId": "s", "message": {"role": "user", "parts": [{"text": "Hi"}]}}
    error = refusal("import", "agents.db", write_lines(tmp_path / "s.jsonl", [qwen]), code=1)
    assert "line 1: $.message.parts[0].text: the text 'Hi'" in error


@pytest.mark.parametrize("damage", [lambda line: line * 2, lambda line: line[:-1] + ",}"])
def test_a_last_line_that_is_whole_but_wrong_is_no_tear(tmp_path, damage):
    path = write_lines(tmp_path / "s.jsonl", [codex_start("s")])
    path.write_text(path.read_text() + damage(json.dumps(codex_said("user", "a"))))
    assert "line 2: not JSON" in refusal("import", "agents.db", path, code=1)


@pytest.mark.parametrize("format", [None, *FORMATS])
@pytest.mark.parametrize(
    "lines",
    [
        PI,
        [{"role": "user", "message": {"content": TEXT}}],
        [{"role": "user", "body": "Hi"}],
        [{"role": "human", "content": "Hi"}],
        [{"type": "human", "text": "Hi"}],
        [{"type": "user/message", "data": {"content": "Hi"}}],
        [{"author": "model", "parts": [{"text": "Hi"}]}],
        [{"messages": [{"role": "user", "text": "Hi"}]}],
    ],
)
def test_a_file_of_no_known_kind_is_refused_whatever_the_format(tmp_path, lines, format):
    options = ["--format", format] if format else []
    error = refusal("import", "agents.db", write_lines(tmp_path / "s.jsonl", lines), *options, code=1)
    assert re.search(r"s.jsonl, line \d: ", error)
    assert "give --" not in error
    assert format or "no known kind" in error


CALLS = {
    "openai-chat": {
        "role": "assistant",
        "content": "Hi",
        "tool_calls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
    },
    "openai-responses": {"role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]},
    "anthropic": {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}],
    },
    "gemini": {"role": "model", "parts": [{"text": "Hi"}]},
}


@pytest.mark.parametrize("format", FORMATS)
def test_only_the_format_that_reads_a_file_is_advised_or_accepted(tmp_path, format):
    path = write_lines(tmp_path / "s.jsonl", [CALLS[format]])
    assert refusal("import", "agents.db", path, code=1).endswith(f"give --format ({format})")
    for each in FORMATS:
        cli("import", "agents.db", path, "--format", each, code=0 if each == format else 1)


def test_every_type_of_item_that_openais_client_knows_is_accepted(tmp_path):
    classes = get_args(get_args(ResponseInputItem)[0])
    kinds = {kind for each in classes for kind in get_args(each.model_fields["type"].annotation)}
    modelled = {"message", "function_call"}
    items = [{"type": kind, "id": "i"} for kind in kinds - modelled if isinstance(kind, str)]
    assert len(items) > 15
    items.append({"type": "additional_tools", "role": "developer", "tools": []})
    cli("import", "agents.db", write_lines(tmp_path / "s.jsonl", items), "--format", "openai-responses")


def test_geminis_system_instruction_is_the_first_message(tmp_path):
    body = {"systemInstruction": {"parts": [{"text": "Be kind"}]}, "contents": [{"parts": [{"text": "Hi"}]}]}
    cli("import", "agents.db", write_lines(tmp_path / "s.json", [body]), "--format", "gemini", "--name", "s")
    assert [message["role"] for message in cli_json("show", "agents.db", "s")] == ["system", "user"]


def test_no_row_of_a_sqlite_session_is_left_out():
    with contextlib.closing(sqlite3.connect("theirs.db")) as db, db:
        db.execute("CREATE TABLE agent_sessions (session_id, created_at)")
        db.execute("CREATE TABLE agent_messages (id, session_id, message_data, created_at)")
        db.execute("INSERT INTO agent_sessions VALUES ('damaged', NULL)")
        rows = [(1, "damaged", "{"), (2, "unlisted", '{"role": "user", "content": "Hi"}')]
        db.executemany("INSERT INTO agent_messages VALUES (?, ?, ?, NULL)", rows)
    assert "session 'damaged', row 1: not JSON" in cli("import", "agents.db", "theirs.db", code=1).stderr
    assert [each["name"] for each in cli_json("ls", "agents.db")] == ["unlisted"]
