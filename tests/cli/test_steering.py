"""Seeing what runs wait for, and deciding it."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

import tether_actors as ta
from tests.support.cli import cli, cli_json, refusal, with_host
from tests.support.waiting import agent, start
from tether_actors import Message, ToolCall
from tether_actors.agents import Agent
from tether_actors.agents.models import call, scripted
from tether_actors.cli import forgetting


@pytest.fixture
def db(tmp_path):
    return tmp_path / "agents.db"


def serve(db, budget=None, **chats):
    """Start these chats, and serve until all are at rest."""

    async def run(host):
        async with host.serve(agent):
            for name, words in chats.items():
                await start(host, words, name, budget=budget, labels={"words": words})
            for info in await host.list_sessions():
                await host.wait(info.id)

    with_host(db, run)


def named(db, status):
    return {each["name"] for each in cli_json("ls", db, "--status", status)}


def test_the_keys_that_show_gives_decide_the_calls(db):
    serve(db, chat="pay job ask_pay")
    shown = cli("show", db, "chat").stdout
    assert re.search(r'pay waits for approval until \d{4}.*\n  key \S+\n    {"n":1}', shown)
    assert "job waits for an answer\n" in shown
    assert "pay waits for approval in the sub-agent" in shown
    assert re.search(r'tool/park .*"expires_at":"\d{4}-', cli("tail", db, "chat", "-n", 99).stdout)
    pay, job, _, childs = re.findall(r"key (\S+)", shown)
    assert "not waiting for approval" in refusal("approve", db, job, code=1)
    assert "not waiting for an answer" in refusal("answer", db, pay, "paid", code=1)
    assert "not a call's key" in refusal("approve", db, "chat", code=2)
    cli("deny", db, pay, "Too dear")
    refusal("approve", db, pay, code=1)
    cli("answer", db, job, "It broke", "--error")
    cli("approve", db, childs)
    serve(db)
    shown = cli("show", db, "chat").stdout
    assert "The reason: Too dear" in shown
    assert "(job) [error]\n    It broke" in shown
    assert shown.endswith("assistant\n    Done\n")


def test_stop_and_retry(db):
    serve(db, first="broken", second="broken", parked="ask_pay")
    assert named(db, "failed") == {"first", "second"}
    shown = cli("show", db, "first").stdout
    assert re.search(r"failure \S*GiveUp: the password is wrong\n    Traceback", shown)
    assert "Traceback" not in cli("show", db, "first", "--events").stdout
    refusal("retry", db, code=2)
    refusal("retry", db, "parked", code=1)
    refusal("stop", db, "park", code=3)
    cli("retry", db, "first")
    cli("retry", db, "--failed", "-l", "words=other")
    assert named(db, "due") == {"first"}
    cli("retry", db, "--failed")
    cli("stop", db, "parked")
    assert (named(db, "due"), named(db, "stopped")) == ({"first", "second"}, {"parked", None})


def test_a_budget_is_shown_and_raised(db):
    serve(db, chat="look", budget=ta.Budget(steps=1))
    assert cli("show", db, "chat").stdout.endswith("It has used 1 of 1 steps.\nThe session is paused.\n")
    said = cli("retry", db, "chat").stderr
    assert ("Woke" in said, "its budget is used up" in said, "tether-actors budget" in said) == (
        False,
        True,
        True,
    )
    assert cli_json("budget", db, "chat", "--tokens", 9000)["budget"] == {"tokens": 9000, "steps": 1}
    assert cli_json("budget", db, "chat", "--steps", 5, "--clear")["budget"] == {"tokens": None, "steps": 5}
    serve(db)
    assert (named(db, "idle"), cli("budget", db, "chat").stdout) == ({"chat"}, "It has used 2 of 5 steps.\n")


def test_retry_names_the_budget_that_holds_a_sub_agent_back(db):
    async def pause_a_child(host):
        helper = Agent(scripted("Done."), name="helper")
        lead = Agent(scripted(call("helper", task="Look")), tools=[helper.as_tool("Helps")])
        async with host.serve(lead):
            await start(host, "Go", "lead", budget=ta.Budget(steps=1))
            await host.wait("lead")
            (child,) = [info for info in await host.list_sessions() if info.name is None]
            assert (await host.wait(child.id)).status == "paused"
        return child

    child = with_host(db, pause_a_child)
    said = cli("retry", db, child.id).stderr
    assert re.fullmatch(
        f".* the budget of .*lead.* is used up.*\n.*budget .*{child.header.parent_id}\n", said
    )


def test_no_command_makes_a_store_that_is_missing(db):
    for words in (["stop", db, "a"], ["retry", db, "--failed"], ["budget", db, "a", "--steps", 1]):
        refusal(*words, code=1)
    assert not db.exists()


def test_prune_leaves_a_timer_and_input_that_comes_while_it_asks(db, monkeypatch):
    serve(db, timed="look", written="look", old="look")
    day = timedelta(days=1)
    later = {"at": datetime.now(UTC) + day, "every": day, "key": "daily"}
    with_host(db, lambda host: host.enqueue("timed", Message.user("Report"), **later))
    assert "every 1 day, 0:00:00 (daily)\n    Report" in cli("show", db, "timed").stdout

    def write_and_agree(question):
        with ta.BackgroundHost(db) as background:
            background.call(ta.Host.enqueue, "written", Message.user("Still here"))
        return True

    monkeypatch.setattr(forgetting, "_confirm", write_and_agree)
    said = cli("prune", db, "--older-than", "0s").stderr
    assert ("timed" in said, "written is left" in said) == (False, True)
    assert {each["name"] for each in cli_json("ls", db)} == {"timed", "written"}


def test_a_trajectory_keeps_an_integer_over_64_bits(db):
    async def ask(host):
        async with await host.create(name="chat") as session:
            await session.add(
                Message.user("Go"), Message.assistant(ToolCall("c", "f", f'{{"n":{2**70 + 1}}}'))
            )

    with_host(db, ask)
    trajectory = json.loads(cli("export", db, "chat", "--format", "atif").stdout)
    assert trajectory["steps"][-1]["tool_calls"][0]["arguments"] == {"n": 2**70 + 1}
