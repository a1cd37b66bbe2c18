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

pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)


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
