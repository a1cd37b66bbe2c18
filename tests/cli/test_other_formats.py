"""Importing other programs' files, and exporting for them."""

import asyncio
import contextlib
import json
import shutil

import pytest
from agents import SQLiteSession
from atif import Trajectory

import tether_actors as ta
from tests.support import provider_rules, texts
from tests.support.cli import cli, cli_json, family, refusal, save, with_host
from tests.support.outside import transcript
from tests.support.provider_samples import checked
from tests.support.transcripts import claude_line, write_lines
from tether_actors.aio.openai_agents import TetherSession

HI = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def statuses(*arguments, code=0):
    return [each["status"] for each in cli_json("import", "agents.db", *arguments, code=code)]


def stored(store="agents.db"):
    async def read(host):
        return [await host.read(info.id) for info in await host.list_sessions(limit=None)]

    return with_host(store, read)


def test_a_folder_of_both_programs_is_known_by_its_content_and_imported_once():
    assert statuses(transcript("")) == ["imported"] * 11
    before = [list(each.events) for each in stored()]
    assert statuses(transcript("")) == ["present"] * 11
    assert [list(each.events) for each in stored()] == before
    assert len(cli_json("ls", "agents.db", "--label", "framework=codex")) == 4
    cli("verify", "agents.db")


@pytest.mark.parametrize(
    "sample",
    ["claude-code/split-messages", "claude-code/rewind-compact", "codex/session", "codex/tool-kinds"],
)
def test_a_file_imported_as_it_grows_ends_as_if_imported_at_once(sample, tmp_path):
    text, path = transcript(f"{sample}.jsonl").read_text(), tmp_path / "growing.jsonl"
    seen = []
    for size in [*range(len(text) // 3, len(text), len(text) // 11), len(text)]:
        path.write_text(text[:size])
        seen += statuses(path)
    assert (seen[0], seen[-1], seen.count("imported")) == ("imported", "extended", 1)
    cli("import", "at-once.db", path)
    (grown,), (whole,) = stored(), stored("at-once.db")
    assert "".join(texts(grown.messages())) == "".join(texts(whole.messages()))
    assert (grown.stats.usage, grown.pending_calls) == (whole.stats.usage, whole.pending_calls)
    checked(grown)


def test_a_file_that_was_rewritten_is_refused_with_its_line(tmp_path):
    path = shutil.copy(transcript("codex/tool-kinds.jsonl"), tmp_path / "rollout.jsonl")
    statuses(path)
    first, _, *rest = path.read_text().splitlines(keepends=True)
    path.write_text("".join([first, *rest]))
    assert "line 2: it differs" in refusal("import", "agents.db", path, code=1)


def test_a_line_whose_parent_is_missing_is_pointed_out_unless_it_is_the_first(tmp_path):
    lines = [claude_line("1", "elsewhere", "user", "Hi"), claude_line("2", "1", "assistant", "Hello")]
    path = write_lines(tmp_path / "chat.jsonl", lines)
    assert cli("import", "agents.db", path).stderr == ""
    write_lines(path, [*lines, claude_line("4", "3", "user", "And?")])
    assert "line 3: it follows a line that is missing" in cli("import", "agents.db", path).stderr
    assert texts(stored()[0].messages()) == ["Hi", "Hello", "And?"]


def test_an_export_that_has_grown_adds_its_new_part():
    save("source.db", *family())
    cli("export", "source.db", "-o", "all.jsonl")
    statuses("all.jsonl")

    async def go_on(host):
        await (await host.open("root")).add(ta.Message.user("more"))

    with_host("source.db", go_on)
    cli("export", "source.db", "-o", "all.jsonl")
    assert sorted(statuses("all.jsonl")) == ["extended", "present", "present"]
    assert cli("export", "agents.db").stdout == cli("export", "source.db").stdout


@pytest.mark.parametrize(
    ("format", "body", "said"),
    [
        ("openai-chat", {"model": "m", "messages": HI}, ["Hi", "Hello"]),
        ("anthropic", {"model": "m", "system": "Be kind", "messages": HI}, ["Be kind", "Hi", "Hello"]),
        (
            "anthropic",
            {"model": "m", "system": [{"type": "text", "text": "S"}], "messages": HI},
            ["S", "Hi", "Hello"],
        ),
        ("openai-responses", {"model": "m", "instructions": "I", "input": HI}, ["I", "Hi", "Hello"]),
        ("openai-responses", {"model": "m", "input": "Hi"}, ["Hi"]),
        ("gemini", {"model": "m", "contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}, ["Hi"]),
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_a_request_body_is_a_session(format, body, said, indent, tmp_path):
    (path := tmp_path / "body.json").write_text(json.dumps(body, indent=indent))
    assert "--format" in refusal("import", "agents.db", path, code=1)
    assert statuses(path, "--format", format) + statuses(path, "--format", format) == ["imported", "present"]
    assert [(texts(each.messages()), each.header.metadata) for each in stored()] == [(said, {"model": "m"})]


def test_a_fine_tuning_file_is_a_session_a_line_and_a_bad_line_stops_only_itself(tmp_path):
    bad = {"messages": [HI[0], {"content": "who?"}]}
    path = write_lines(
        tmp_path / "train.jsonl", [{"messages": HI}, bad, {"messages": HI}, {"messages": HI[:1]}]
    )
    result = cli("import", "agents.db", path, "--format", "openai-chat", code=1)
    assert "train.jsonl, line 2: openai_chat: $.messages[1].role" in result.stderr
    assert sorted(len(each.messages()) for each in stored()) == [1, 2, 2]
    write_lines(path, [{"messages": HI}, {"messages": HI}, {"messages": HI * 2}, {"messages": HI[1:]}])
    assert statuses(path, "--format", "openai-chat") == ["present", "present", "extended", "imported"]


def test_another_field_is_suggested_and_then_read(tmp_path):
    (path := tmp_path / "runs.json").write_text(
        json.dumps([{"task": 1, "traj": HI}, {"task": 2, "traj": HI}])
    )
    assert "--field traj" in refusal("import", "agents.db", path, "--format", "openai-chat", code=1)
    assert statuses(path, "--format", "openai-chat", "--field", "traj") == ["imported"] * 2
    assert sorted(each.header.metadata["task"] for each in stored()) == [1, 2]
    path.write_text('{"name": "x", "size": 3}')
    assert "an object with 'name', 'size'" in refusal("import", "agents.db", path, code=1)


def test_a_file_of_sqlite_sessions_moves_over():
    items = [*HI, {"type": "function_call_output", "call_id": "lost", "output": "x"}]

    async def add(id, items):
        with contextlib.closing(SQLiteSession(id, "theirs.db")) as session:
            await session.add_items(items)

    asyncio.run(add("a", items))
    asyncio.run(add("b\n", HI))
    assert statuses("theirs.db") == ["imported"] * 2
    asyncio.run(add("a", HI))
    assert statuses("theirs.db") == ["extended", "present"]
    with ta.BackgroundHost("agents.db") as background:
        assert [asyncio.run(TetherSession(background, id).get_items()) for id in ("a", "b\n")] == [
            items + HI,
            HI,
        ]


def test_openai_chat_is_a_valid_conversation_a_line_and_can_be_imported():
    save("source.db", *family())
    cli("export", "source.db", "--format", "openai-chat", "-o", "chat.jsonl")
    with open("chat.jsonl") as file:
        for line in file:
            provider_rules.check_chat(json.loads(line))
    assert statuses("chat.jsonl", "--format", "openai-chat") == ["imported"] * 3
    ours, theirs = (sorted(str(checked(each)[0]) for each in stored(db)) for db in ("agents.db", "source.db"))
    assert ours == theirs


def test_atif_passes_its_validator_with_sub_agents_at_their_calls():
    statuses(transcript(""))
    save("agents.db", *family())
    lines = cli("export", "agents.db", "--format", "atif").stdout.splitlines()
    assert len([Trajectory.model_validate_json(line) for line in lines]) == 12
    demo = json.loads(cli("export", "agents.db", "claude/claude-code/demo", "--format", "atif").stdout)
    results = [result for step in demo["steps"] for result in step.get("observation", {}).get("results", [])]
    refs = [ref["trajectory_id"] for result in results for ref in result.get("subagent_trajectory_ref", [])]
    assert refs == [child["trajectory_id"] for child in demo["subagent_trajectories"]] != []
    split = json.loads(
        cli("export", "agents.db", "claude/claude-code/split-messages", "--format", "atif").stdout
    )
    assert sum(split["final_metrics"][f"total_{kind}_tokens"] for kind in ("prompt", "completion")) == 99_629
