"""Logs that dsh wrote give dsh's own answers."""

import json
import shutil

import pytest

import tether_actors as ta
from tests.support.outside import DSH_LOGS, dsh_folders, dsh_log
from tether_actors import events
from tether_actors.formats import dsh, jsonl

pytestmark = pytest.mark.filterwarnings("error")

STATS = {
    "turns": "turns",
    "steps": "steps",
    "llmMs": "llm_ms",
    "toolMs": "tool_ms",
    "ttftMs": "ttft_ms",
    "ttftSteps": "ttft_steps",
    "decodeMs": "decode_ms",
    "decodeTokens": "decode_tokens",
}


@pytest.fixture(scope="module", params=sorted(path.name for path in DSH_LOGS.glob("v*")) or ["absent"])
def case(request):
    [folder] = [folder for folder in dsh_folders() if folder.name == request.param]
    return dsh.read(dsh_log(folder)), json.loads((folder / "expected.json").read_bytes())


def dsh_block(block):
    rest = dict(block.extra.get("dsh", {}))
    match block:
        case ta.Text() | ta.Reasoning():
            return {"type": type(block).__name__.lower(), "text": block.text, **rest}
        case ta.ToolCall(id, name, arguments):
            return {"type": "tool-call", "id": id, "name": name, "arguments": arguments, **rest}
        case ta.Media():
            attachment = {"attachmentId": block.ref, "mediaType": block.media_type, **rest["attachment"]}
            return {"type": "image", "attachment": attachment} | (
                {"offloaded": True} if block.offloaded else {}
            )
    return block.data


def dsh_message(message, version):
    """Back in dsh's shape, which shows that nothing was lost."""
    rest, result = message.extra["dsh"], message.tool_result
    if result is None:
        return {"role": message.role, "content": [dsh_block(block) for block in message.content], **rest}
    content = [dsh_block(block) for block in result.content]
    fields = {"toolCallId": result.call_id, "content": content, "isError": result.is_error}
    if version == 4:
        return {"role": "tool", **fields, **rest}
    return {"role": "user", "content": [{"type": "tool-result", **fields}], **rest}


def test_the_surface(case):
    snapshot, expected = case
    assert snapshot.next_offset == expected["eventCount"]
    assert list(snapshot.surface.nodes) == expected["nodes"]
    assert sorted(snapshot.surface.projected) == expected.get("projectedSeqs", [])
    assert snapshot.header.inherited_event_count == expected["inheritedEventCount"]


def test_the_messages(case):
    snapshot, expected = case
    assert [dsh_message(m, expected["formatVersion"]) for m in snapshot.messages()] == expected["messages"]


def test_the_repair(case):
    snapshot, expected = case

    def ours(draft):
        if draft.type is not events.TOOL_RESULT:
            return (draft.type.name,)
        return draft.type.name, draft.data.message.tool_result.call_id, f"TOOL_{draft.data.code.upper()}"

    def theirs(event):
        if event["type"] != "tool/result":
            return (event["type"],)
        return event["type"], event["data"]["message"]["source"]["callId"], event["data"]["error"]["code"]

    assert list(map(ours, ta.plan_repair(snapshot))) == list(map(theirs, expected["repair"]))


def test_the_stats(case):
    snapshot, expected = case
    assert {theirs: getattr(snapshot.stats, ours) for theirs, ours in STATS.items()} == expected["stats"]
    assert all(model.startswith("deepseek") for model in snapshot.stats.usage_by_model)


def test_an_export_comes_back_equal(case, tmp_path):
    snapshot, _ = case
    jsonl.write(tmp_path / "out.jsonl", [(snapshot.header, snapshot.events)])
    [(header, restored)] = jsonl.read(tmp_path / "out.jsonl")
    assert (header, list(restored)) == (snapshot.header, list(snapshot.events))


def test_real_children_are_linked_and_a_fork_holds_its_parents_events(tmp_path):
    for folder in dsh_folders():
        if folder.name in ("v3-spawn-child", "v3-subagents", "v4-fork-mid-tool", "v4-tools"):
            (tmp_path / folder.name).mkdir()
            shutil.copy(dsh_log(folder), tmp_path / folder.name)
    source, fork, coordinator, worker = dsh.read_folder(tmp_path)
    assert (fork.header.parent_id, fork.header.origin) == (source.header.id, "fork")
    assert (worker.header.parent_id, worker.header.origin) == (coordinator.header.id, "spawn")
    assert list(fork.events[:15]) == list(source.events[:15])


def test_a_child_is_not_linked_to_another_recordings_parent_with_the_same_id():
    dsh_folders()
    sessions = {each.header.id: each for each in dsh.read_folder(DSH_LOGS, on_error=lambda error: None)}
    children = [each for each in sessions.values() if "parentSession" in each.header.metadata["dsh"]]
    linked = [(each, sessions[each.header.parent_id]) for each in children if each.header.parent_id]
    assert (len(children), [child.header.origin for child, _ in linked]) == (6, ["fork", "spawn"])
    for child, parent in linked:
        count = child.header.inherited_event_count
        assert list(child.events[:count]) == list(parent.events[:count])
        assert parent.header.metadata["dsh"]["version"] == child.header.metadata["dsh"]["version"]
