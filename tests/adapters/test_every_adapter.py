"""What holds for all the frameworks alike."""

import asyncio
import subprocess
import sys

import pytest

import tether_actors as ta
from tests.support import texts
from tests.support.cli import cli, cli_json
from tests.support.frameworks import ANSWERED, ASKED, FRAMEWORKS, answer, forecast
from tests.support.outside import ROOT
from tests.support.provider_samples import checked
from tether_actors.adapters.claude_agent_sdk import TetherSessionStore
from tether_actors.adapters.langgraph import TetherSaver
from tether_actors.adapters.openai_agents import TetherSession
from tether_actors.adapters.pydantic_ai import TetherConversationStore
from tether_actors.stores import MemoryStore

pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)
READERS = {
    "langgraph": lambda place: TetherSaver(place).aget_tuple({"configurable": {"thread_id": "chat"}}),
    "pydantic_ai": lambda place: TetherConversationStore(place).load("chat"),
    "claude": lambda place: TetherSessionStore(place).load({"project_key": "p", "session_id": "chat"}),
    "openai_agents": lambda place: TetherSession(place, "chat").get_items(),
}


def converse(framework, place, *questions):
    with ta.BackgroundHost(place) as background:
        return [asyncio.run(FRAMEWORKS[framework][0](background, "chat", each)) for each in questions][-1]


def start(*arguments):
    command = [sys.executable, "-m", "tests.support.frameworks", *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def test_the_log_has_the_real_conversation_once(framework, tmp_path):
    place, name = tmp_path / "agents.db", FRAMEWORKS[framework][1]
    converse(framework, place, "Oslo")
    assert converse(framework, place, "Lima", "Kyiv") == ["Oslo", "Lima", "Kyiv"]
    with ta.BackgroundHost(place) as background:
        snapshot = background.call(ta.Host.read, name)
    said = [text for city in ("Oslo", "Lima", "Kyiv") for text in (city, "", forecast(city), answer(city))]
    assert texts(snapshot.messages()) == texts(m for _, m in snapshot.transcript()) == said
    checked(snapshot)
    assert cli("show", place, name).stdout.count(answer("Lima")) == 1
    assert len(cli_json("search", place, "hat Lima")) == 1
    assert cli("export", place).stdout.count(forecast("Lima")) == 1
    if framework != "openai_agents":  # Its sessions are not told the usage.
        assert snapshot.stats.usage_by_model == {"scripted": ta.Usage(6 * ASKED, 6 * ANSWERED)}
        assert "scripted" in cli("stats", place, name).stdout


def test_erased_text_is_gone_for_the_framework_too(framework, tmp_path):
    place, name = tmp_path / "agents.db", FRAMEWORKS[framework][1]
    converse(framework, place, "my key is sk-leaked", "Lima")
    cli("erase-text", place, name, input="sk-leaked\n")
    assert converse(framework, place, "Kyiv") == ["my key is ⟦erased⟧", "Lima", "Kyiv"]
    assert "sk-leaked" not in cli("export", place).stdout


def test_a_kill_loses_nothing_saved_and_another_process_goes_on(framework, tmp_path):
    place = tmp_path / "agents.db"
    with (
        start(framework, place, "chat", "q", 10_000) as killed,
        start(framework, place, "other", "o", 20) as other,
    ):
        saved = [killed.stdout.readline().strip() for _ in range(10)]
        # While the other still runs, this process reads what it has written.
        assert saved[0] in cli("show", place, FRAMEWORKS[framework][1]).stdout
        killed.kill()
        saved += killed.stdout.read().split()
        assert (len(other.stdout.read().split()), other.wait()) == (20, 0)
    asked = converse(framework, place, "last")
    assert (asked[: len(saved)], asked[-1]) == (saved, "last")
    assert len(asked) <= len(saved) + 2
    cli("verify", place)


def test_two_hosts_take_turns_at_one_conversation(framework, store):
    with ta.BackgroundHost(store) as one, ta.BackgroundHost(store) as two:
        for number, host in enumerate([one, two, one]):
            asked = asyncio.run(FRAMEWORKS[framework][0](host, "chat", str(number)))
    assert asked == ["0", "1", "2"]


def test_erasing_a_text_that_bookkeeping_has_by_chance_breaks_nothing(framework, tmp_path):
    place, name = tmp_path / "agents.db", FRAMEWORKS[framework][1]
    converse(framework, place, "a\nice day", "nice chat")
    for text in ("nice", "20", "0", "1f", "chat", "user", "sage", "ass", "-", ":"):
        cli("erase-text", place, name, input=text + "\n")
    assert converse(framework, place, "Kyiv") == ["a\nice day", "⟦erased⟧ ⟦erased⟧", "Kyiv"]


def test_a_read_does_not_wait_for_a_write_that_waits_for_the_claim(framework):
    turn, name = FRAMEWORKS[framework]
    store = MemoryStore()

    async def main(ours, other):
        await turn(other, "chat", "first")
        owner = await other.acall(lambda host: host.open(name, repair=False))
        writing = asyncio.create_task(turn(ours, "chat", "second"))
        while not (await other.acall(ta.Host.info, name)).knocks:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        assert await asyncio.wait_for(READERS[framework](ours), 30)
        await other.acall(lambda host: owner.aclose())
        assert await writing == ["first", "second"]

    with ta.BackgroundHost(store) as ours, ta.BackgroundHost(store) as other:
        asyncio.run(main(ours, other))
