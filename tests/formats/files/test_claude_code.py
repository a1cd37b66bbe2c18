"""Claude Code's files: the public samples, and trees that they lack."""

import json
import warnings

import pytest

import tether_actors as ta
from tests.support import texts
from tests.support.outside import transcript
from tests.support.provider_samples import checked
from tests.support.transcripts import claude_line as line
from tests.support.transcripts import write_lines
from tether_actors import events
from tether_actors.formats import claude_code, dsh


def total(usage):
    return usage.input_tokens + usage.output_tokens + usage.cache_read_tokens + usage.cache_write_tokens


def read(tmp_path, *lines):
    (snapshot,) = claude_code.read(write_lines(tmp_path / "p" / "s.jsonl", lines))
    checked(snapshot)
    return snapshot


def test_split_replies_are_joined_and_counted_once():
    (snapshot,) = claude_code.read(path := transcript("claude-code/split-messages.jsonl"))
    replies = [message for message in snapshot.messages() if message.role == "assistant"]
    assert (len(replies), total(snapshot.stats.usage), snapshot.pending_calls) == (6, 99_629, ())
    lines = list(map(json.loads, path.read_text().splitlines()))
    assert snapshot.header.cwd == next(each["cwd"] for each in lines if "cwd" in each)
    assert sum(event.is_a(events.SOURCE) and event.ignorable for event in snapshot.events) == len(lines)


def test_every_sample_renders_and_a_torn_line_is_a_warning():
    with pytest.warns(dsh.DataLossWarning, match="torn.jsonl, line 3: the last line is torn"):
        snapshots = list(claude_code.read(transcript("claude-code")))
    assert len(snapshots) == 7
    for snapshot in snapshots:
        checked(snapshot)


def test_a_sub_agent_is_linked_to_its_call():
    parent, child = claude_code.read(transcript("claude-code/demo.jsonl"))
    meta = json.loads(transcript("claude-code/demo/subagents/agent-a1000000000000001.meta.json").read_text())
    seq, index = child.header.parent_call
    assert dict(parent.transcript())[seq].tool_calls[index].id == meta["toolUseId"]
    assert (child.header.parent_id, child.header.origin) == (parent.header.id, "spawn")
    assert child.latest(events.SESSION_TITLE).data["title"] == meta["description"]


def test_a_compaction_keeps_the_messages_that_it_names():
    (snapshot,) = claude_code.read(path := transcript("claude-code/rewind-compact.jsonl"))
    lines = list(map(json.loads, path.read_text().splitlines()))
    summary = next(each["message"]["content"][0]["text"] for each in lines if each.get("isCompactSummary"))
    assert snapshot.messages()[0].text == summary
    assert 1 < len(snapshot.messages()) < len(snapshot.transcript())


def call(id):
    return [{"type": "tool_use", "id": id, "name": "f", "input": {}}]


def result(id):
    return [{"type": "tool_result", "tool_use_id": id, "content": id.upper()}]


def test_parallel_calls_on_several_lines_are_no_rewind(tmp_path):
    snapshot = read(
        tmp_path,
        line("1", None, "user", "go"),
        line("2", "1", "assistant", call("a"), reply="m", output=1),
        line("3", "2", "assistant", call("b"), reply="m", output=9),
        line("4", "2", "user", result("a")),
        line("5", "3", "user", result("b")),
        line("6", "4", "assistant", "done", reply="n"),
    )
    assert texts(snapshot.messages()) == ["go", "", "A", "B", "done"]
    assert (snapshot.stats.usage.output_tokens, snapshot.stats.turns, snapshot.stats.steps) == (10, 1, 2)
    assert [event.time % 10_000 for event in snapshot.events if event.is_a(events.TOOL_RESULT)] == [
        4000,
        5000,
    ]


def test_a_rewind_hides_its_branch_and_a_return_shows_it_again(tmp_path):
    start = [line("1", None, "user", "a"), line("2", "1", "assistant", "b"), line("3", "2", "user", "old")]
    rewound = [*start, line("4", "2", "user", "new")]
    assert texts(read(tmp_path, *rewound).messages()) == ["a", "b", "new"]
    returned = read(tmp_path, *rewound, line("5", "3", "assistant", "back"))
    assert texts(returned.messages()) == ["a", "b", "old", "back"]
    assert texts(message for _, message in returned.transcript()) == ["a", "b", "old", "new", "back"]


def test_a_persons_title_holds_against_later_made_up_ones(tmp_path):
    titles = [{"type": "custom-title", "customTitle": "Mine"}, {"type": "ai-title", "aiTitle": "Theirs"}]
    assert (
        read(tmp_path, line("1", None, "user", "a"), *titles).latest(events.SESSION_TITLE).data["title"]
        == "Mine"
    )


def test_a_copied_reply_is_counted_in_one_session(tmp_path):
    lines = [line("1", None, "user", "a"), line("2", "1", "assistant", "b", reply="m", output=7)]
    write_lines(tmp_path / "p" / "a.jsonl", lines)
    write_lines(tmp_path / "p" / "b.jsonl", [*lines, line("3", "2", "assistant", "c", reply="n")])
    assert [each.stats.usage.output_tokens for each in claude_code.read(tmp_path)] == [7, 1]


def test_a_bad_file_is_named_with_its_line_and_stops_only_itself(tmp_path):
    good = [line("1", None, "user", "a"), line("2", "1", "assistant", "b")]
    bad = write_lines(tmp_path / "p" / "bad.jsonl", good)
    bad.write_text(bad.read_text().replace("\n", "\n{oops\n", 1))
    write_lines(tmp_path / "p" / "good.jsonl", good)
    errors = []
    with warnings.catch_warnings(action="error"):
        assert [each.header.name for each in claude_code.read(tmp_path, on_error=errors.append)] == [
            "claude/p/good"
        ]
    assert ["bad.jsonl, line 2: not JSON" in str(error) for error in errors] == [True]
    with pytest.raises(ta.FormatError, match="line 2"):
        list(claude_code.read(bad))


def title(snapshot):
    event = snapshot.latest(events.SESSION_TITLE)
    return event and event.data["title"]


@pytest.mark.parametrize(("leaf", "expected"), [("elsewhere", None), ("2", "Summary")])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_summary_is_the_title_only_of_the_file_that_has_its_leaf(tmp_path, leaf, expected, is_first):
    summary = {"type": "summary", "summary": "Summary", "leafUuid": leaf}
    said = [line("1", None, "user", "a"), line("2", "1", "assistant", "b")]
    lines = [summary, *said] if is_first else [*said, summary]
    assert title(read(tmp_path, *lines)) == expected


@pytest.mark.parametrize("tag", ["ide_opened_file", "ide_selection", "system-reminder"])
def test_context_before_a_prompt_is_neither_its_title_nor_a_turn(tmp_path, tag):
    context = {"type": "text", "text": f"<{tag}>a.py\nis open</{tag}>"}
    snapshot = read(
        tmp_path,
        line("1", None, "user", [context, {"type": "text", "text": "Fix the bug"}]),
        line("2", "1", "assistant", "b"),
        line("3", "2", "user", [context]),
    )
    assert (title(snapshot), snapshot.stats.turns, len(snapshot.messages())) == ("Fix the bug", 1, 3)


def test_an_old_sub_agent_is_linked_by_the_agent_id_beside_its_result(tmp_path):
    parent_lines = [
        line("1", None, "user", "go"),
        line("2", "1", "assistant", call("a") + call("b")),
        line("3", "2", "user", result("a")) | {"toolUseResult": {"agentId": "other"}},
        line("4", "2", "user", result("b")) | {"toolUseResult": {"agentId": "x1"}},
    ]
    write_lines(tmp_path / "p" / "s.jsonl", parent_lines)
    task = line("5", None, "user", "task") | {"isSidechain": True, "agentId": "x1", "sessionId": "s"}
    write_lines(tmp_path / "p" / "agent-x1.jsonl", [task])
    parent, child = claude_code.read(tmp_path)
    seq, index = child.header.parent_call
    assert dict(parent.transcript())[seq].tool_calls[index].id == "b"


def test_a_repeated_line_counts_once_but_other_words_under_its_uuid_are_kept(tmp_path):
    first, reply = line("1", None, "user", "a"), line("2", "1", "assistant", "b")
    again = [line("3", "2", "user", "c"), line("3", "2", "user", "d"), line("4", "3", "assistant", "e")]
    snapshot = read(tmp_path, first, reply, reply, first, *again)
    assert texts(message for _, message in snapshot.transcript()) == ["a", "b", "c", "d", "e"]
    assert texts(snapshot.messages()) == ["a", "b", "d", "e"]


def test_a_reply_of_very_many_lines_is_whole_and_counted_once(tmp_path):
    pieces = [line(str(n), str(n - 1), "assistant", f"{n} ", reply="m", output=n) for n in range(2, 200)]
    snapshot = read(tmp_path, line("1", None, "user", "1 "), *pieces)
    assert "".join(texts(snapshot.messages())).split() == [str(n) for n in range(1, 200)]
    assert snapshot.stats.usage == ta.Usage(3, 199)
