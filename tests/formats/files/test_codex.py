"""Codex's rollouts: the public samples, and what they lack."""

import pytest
import zstandard

from tests.support import texts
from tests.support.outside import transcript
from tests.support.provider_samples import checked
from tests.support.transcripts import codex_event, codex_line, codex_said, codex_start, write_lines
from tether_actors import Usage, events
from tether_actors.formats import codex, dsh


def turn(question):
    return [codex_said("user", question), codex_said("assistant", question.upper())]


def read(tmp_path, *lines):
    (snapshot,) = codex.read(write_lines(tmp_path / "rollout.jsonl", [codex_start("s"), *lines]))
    checked(snapshot)
    return snapshot


def test_repeated_usage_is_counted_once():
    (snapshot,) = codex.read(transcript("codex/session.jsonl"))
    usage = snapshot.stats.usage
    assert usage.input_tokens + usage.cache_read_tokens + usage.output_tokens == 27_148
    assert (snapshot.stats.turns, snapshot.pending_calls) == (2, ())
    assert "ghost_snapshot" not in str(checked(snapshot))


def test_every_sample_renders():
    snapshots = list(codex.read(transcript("codex")))
    assert len(snapshots) == 4
    for snapshot in snapshots:
        checked(snapshot)


def test_a_rollback_hides_turns_and_injected_context_is_none(tmp_path):
    injected = codex_said("user", "<environment_context>x</environment_context>")
    rollback = codex_event("thread_rolled_back", num_turns=2)
    snapshot = read(tmp_path, *turn("a"), *turn("b"), injected, *turn("c"), rollback, *turn("d"))
    assert (texts(snapshot.messages()), len(snapshot.transcript())) == (["a", "A", "d", "D"], 9)


@pytest.mark.parametrize("has_history", [True, False])
def test_a_compaction_repeats_no_message(tmp_path, has_history):
    history = [codex_said("user", text)["payload"] for text in ("a", "b", "summary")]
    compacted = codex_line(
        "compacted", message="summary", replacement_history=history if has_history else None
    )
    snapshot = read(tmp_path, *turn("a"), *turn("b"), compacted, *turn("c"))
    assert texts(snapshot.messages()) == ["a", "b", "summary", "c", "C"]
    assert texts(message for _, message in snapshot.transcript()).count("a") == 1


def test_a_response_reported_in_two_ways_counts_once(tmp_path):
    tokens = {"input_tokens": 10, "cached_input_tokens": 4, "output_tokens": 3}
    record = codex_line("token_usage_record", response_id="r", usage=tokens)
    count = codex_event("token_count", info={"last_token_usage": tokens, "total_token_usage": tokens})
    assert read(tmp_path, *turn("a"), record, count, count, record).stats.usage == Usage(6, 3, 4)


def test_a_history_base_is_read_from_its_file_and_titles_from_the_index(tmp_path):
    day = tmp_path / "sessions/2026/01/01"
    parent = write_lines(day / "rollout-a.jsonl", [codex_start("a"), *turn("a"), *turn("b")])
    parent.with_suffix(".jsonl.zst").write_bytes(zstandard.compress(parent.read_bytes()))
    parent.unlink()
    base = {"thread_id": "a", "end_ordinal_exclusive": 3}
    path = write_lines(day / "rollout-b.jsonl", [codex_start("b", history_base=base), *turn("c")])
    write_lines(tmp_path / "session_index.jsonl", [{"id": "b", "thread_name": "Named"}])
    first, second = codex.read(tmp_path)
    assert (texts(second.messages()), second.header.parent_id) == (["a", "A", "c", "C"], first.header.id)
    assert second.latest(events.SESSION_TITLE).data["title"] == "Named"
    with pytest.warns(dsh.DataLossWarning, match="begins in another file"):
        assert [texts(each.messages()) for each in codex.read(path)] == [["c", "C"]]


def test_a_sub_agents_copied_lines_are_not_its_own(tmp_path):
    tokens = {"input_tokens": 10, "output_tokens": 3}
    shared = [*turn("a"), codex_line("token_usage_record", response_id="r", usage=tokens)]
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "a"}}}
    write_lines(tmp_path / "a.jsonl", [codex_start("a"), *shared])
    start = codex_start("b", source=source, subagent_history_start_ordinal=4)
    write_lines(tmp_path / "b.jsonl", [start, *shared, *turn("b")])
    parent, child = codex.read(tmp_path)
    assert (child.header.origin, texts(child.messages())) == ("spawn", ["a", "A", "b", "B"])
    assert (parent.own_stats.usage, child.own_stats.usage) == (Usage(10, 3), Usage())


def spent(request, total):
    info = {"last_token_usage": {"input_tokens": request}, "total_token_usage": {"input_tokens": total}}
    return codex_event("token_count", info=info)


@pytest.mark.parametrize("has_replay", [True, False])
@pytest.mark.parametrize("own_turn_id", [None, "t2"])
def test_a_replay_of_a_parent_without_turn_ids_is_counted_once(tmp_path, has_replay, own_turn_id):
    context = codex_said("user", "<environment_context>x</environment_context>")
    theirs = [codex_start("a"), context, *turn("a"), spent(1000, 1000)]
    write_lines(tmp_path / "a.jsonl", [*theirs, *turn("later")])
    replay = [each | {"timestamp": "2026-01-02T00:00:00Z"} for each in theirs] if has_replay else [context]
    own = [codex_line("turn_context", turn_id=own_turn_id), *turn("b"), spent(200, 1200)]
    write_lines(tmp_path / "b.jsonl", [codex_start("b", forked_from_id="a"), *replay, *own])
    parent, child = codex.read(tmp_path)
    assert (parent.own_stats.usage, child.own_stats.usage) == (Usage(1000), Usage(200))
    assert (child.header.is_seeded, child.own_stats.turns) == (has_replay, 1)


@pytest.mark.parametrize(
    "context",
    [
        ["<goal_context>x</goal_context>"],
        ['<codex_internal_context source="goal">\nx\n</codex_internal_context>\n'],
        ["<recommended_plugins>x</recommended_plugins>"],
        ["<external_browser>x</external_browser>"],
        ['<hook_prompt hook_run_id="1">x</hook_prompt>'],
        ["<permissions instructions>x</permissions instructions>"],
        ["Warning: The maximum number of unified exec processes you can keep open is 60"],
        ["A part of no known kind", "<ENVIRONMENT_CONTEXT>x</ENVIRONMENT_CONTEXT>"],
    ],
)
def test_a_rollback_passes_over_context(tmp_path, context):
    injected = codex_said("user", "")
    injected["payload"]["content"] = [{"type": "input_text", "text": text} for text in context]
    rollback = codex_event("thread_rolled_back", num_turns=1)
    snapshot = read(tmp_path, *turn("a"), *turn("b"), injected, rollback)
    assert (texts(snapshot.messages()), snapshot.stats.turns) == (["a", "A"], 2)


def test_a_prompt_that_only_begins_with_a_tag_is_a_prompt(tmp_path):
    rollback = codex_event("thread_rolled_back", num_turns=1)
    snapshot = read(tmp_path, *turn("a"), *turn("<external_api> is down"), rollback)
    assert texts(snapshot.messages()) == ["a", "A"]


def test_the_interfaces_copies_are_the_messages_only_of_a_file_that_has_no_others(tmp_path):
    copies = [codex_event("user_message", message="a"), codex_event("agent_message", message="A")]
    assert texts(read(tmp_path, *copies).messages()) == ["a", "A"]
    assert texts(read(tmp_path, *copies, *turn("a")).messages()) == ["a", "A"]
