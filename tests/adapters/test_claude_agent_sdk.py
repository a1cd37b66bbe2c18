"""`TetherSessionStore` under the SDK's own suite, and with real transcripts."""

import asyncio
import contextlib
import json
import uuid

import pytest
import trio
from claude_agent_sdk import import_session_to_store
from claude_agent_sdk.testing import run_session_store_conformance

import tether_actors as ta
from tests.support import texts
from tests.support.cli import cli_json
from tests.support.frameworks import claude_entries
from tests.support.outside import transcript
from tests.support.provider_samples import checked
from tests.support.transcripts import claude_line, write_lines
from tether_actors.adapters.claude_agent_sdk import TetherSessionStore
from tether_actors.formats import claude_code

KEY = {"project_key": "p", "session_id": "s"}


@pytest.mark.parametrize("run", [trio.run, lambda main: asyncio.run(main())], ids=["trio", "asyncio"])
def test_the_conformance_suite(run):
    with contextlib.ExitStack() as hosts:

        async def main():
            await run_session_store_conformance(
                lambda: TetherSessionStore(hosts.enter_context(ta.BackgroundHost()))
            )

        run(main)


@pytest.mark.parametrize("batch", [1, 3, 1000])
@pytest.mark.parametrize(
    "name", ["split-messages", "demo", "rewind-compact", "record-kinds", "old-sidechain"]
)
async def test_samples_come_back_equal_and_mean_what_their_files_mean(name, batch, tmp_path):
    path = transcript(f"claude-code/{name}.jsonl")
    entries = list(map(json.loads, path.read_text().splitlines()))
    for start in range(0, len(entries), batch * 5):  # A new host must pick up the tree from the log.
        with ta.BackgroundHost(tmp_path / "agents.db") as background:
            for at in range(start, min(start + batch * 5, len(entries)), batch):
                await TetherSessionStore(background).append(KEY, entries[at : at + batch])
    with ta.BackgroundHost(tmp_path / "agents.db") as background:
        loaded = await TetherSessionStore(background).load(KEY)
        snapshot = await background.acall(ta.Host.read, "claude/p/s")
    assert loaded == [e for at, e in enumerate(entries) if "uuid" not in e or e not in entries[:at]]
    imported = next(claude_code.read(path))
    assert snapshot.stats.usage == imported.stats.usage
    assert "".join(texts(snapshot.messages())) == "".join(texts(imported.messages()))
    checked(snapshot)


async def test_a_batch_sent_again_is_stored_once_and_nothing_is_refused(background):
    store, turn = TetherSessionStore(background), claude_entries("half a pair: \ud83d", None)
    odd = [
        {"type": "user", "message": {"content": [3]}},
        {"type": "x", "n": 10**30},
        {"type": "tag"},
        {"type": "tag"},
    ]
    for batch in (turn[:2], turn, odd):
        await store.append(KEY, batch)
    assert await store.load(KEY) == turn + odd


async def test_a_sub_agent_is_a_child_and_goes_with_its_parent(background):
    store, child = TetherSessionStore(background), KEY | {"subpath": "subagents/agent-1"}
    await store.append(child, entries := claude_entries("Look", None))
    assert (await store.load(KEY), await store.list_sessions("p")) == (None, [])
    await store.append(KEY, claude_entries("Delegate", None))
    parent, spawned = [
        await background.acall(ta.Host.info, f"claude/p/s{n}") for n in ("", "/subagents/agent-1")
    ]
    assert (spawned.header.parent_id, await store.load(child)) == (parent.id, entries)
    await store.delete(KEY)
    assert await background.acall(ta.Host.list_sessions) == []


def test_an_imported_sub_agent_has_the_entries_that_the_sdks_own_import_makes(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    id, project = str(uuid.uuid4()), tmp_path / "projects" / "p"
    write_lines(project / f"{id}.jsonl", [claude_line("1", None, "user", "Delegate")])
    lines = [claude_line("2", None, "user", "Look"), claude_line("3", "2", "assistant", "Seen")]
    path = write_lines(project / id / "subagents" / "agent-a.jsonl", lines[:1])
    path.with_suffix(".meta.json").write_text('{"agentType": "Explore", "type": "stray"}')
    key = {"project_key": "p", "session_id": id, "subpath": "subagents/agent-a"}

    def imported(store):
        return [each["status"] for each in cli_json("import", tmp_path / store, project)]

    def entries(store):
        with ta.BackgroundHost(tmp_path / store) as background:
            return asyncio.run(TetherSessionStore(background).load(key))

    with ta.BackgroundHost(tmp_path / "theirs.db") as background:
        asyncio.run(import_session_to_store(id, TetherSessionStore(background)))
    assert imported("ours.db") + imported("ours.db") == ["imported", "imported", "present", "present"]
    metadata = {"agentType": "Explore", "type": "agent_metadata"}
    assert entries("ours.db") == entries("theirs.db") == [lines[0], metadata]
    write_lines(path, lines)
    for store in ("ours.db", "theirs.db"):
        assert imported(store) == ["present", "extended"]
        assert entries(store) == [lines[0], metadata, lines[1]]


def test_deleting_a_sub_agent_leaves_those_that_it_started(tmp_path):
    project, place = tmp_path / "p", tmp_path / "agents.db"
    write_lines(project / "s.jsonl", [claude_line("1", None, "user", "Delegate")])
    lines = {name: [claude_line(id, None, "user", "Look")] for name, id in (("a", "2"), ("b", "3"))}
    for name in "ab":
        path = write_lines(project / "s" / "subagents" / f"agent-{name}.jsonl", lines[name])
    path.with_suffix(".meta.json").write_text('{"parentAgentId": "a"}')
    cli_json("import", place, project)
    outer, inner = (KEY | {"subpath": f"subagents/agent-{name}"} for name in "ab")

    async def main(store):
        await store.delete(outer)
        assert (await store.load(outer), await store.list_subkeys(KEY)) == (None, [inner["subpath"]])
        assert (await store.load(inner))[:1] == lines["b"]
        await store.append(outer, lines["a"])

    with ta.BackgroundHost(place) as background:
        asyncio.run(main(TetherSessionStore(background)))
    with ta.BackgroundHost(place) as background:
        assert asyncio.run(TetherSessionStore(background).load(outer)) == lines["a"]
        asyncio.run(TetherSessionStore(background).delete(KEY))
        assert background.call(ta.Host.list_sessions) == []


async def test_an_entry_that_differs_only_in_a_type_is_no_retry_and_integers_are_exact():
    entries = [{"type": "x", "uuid": "1", "n": value} for value in (1, True, 2**70, 2**70 + 1)]
    with ta.BackgroundHost() as background:
        await TetherSessionStore(background).append(KEY, entries)
        assert repr(await TetherSessionStore(background).load(KEY)) == repr(entries)


async def test_a_calls_integer_of_over_64_bits_is_shown_as_it_is():
    entries = claude_entries("Count", None)
    entries[1]["message"]["content"][0]["input"] = {"n": 2**70 + 1}
    with ta.BackgroundHost() as background:
        await TetherSessionStore(background).append(KEY, entries)
        assert await TetherSessionStore(background).load(KEY) == entries
        shown = (await background.acall(ta.Host.read, "claude/p/s")).messages()
    assert json.loads(shown[1].tool_calls[0].arguments) == {"n": 2**70 + 1}
