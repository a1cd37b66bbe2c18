"""Threads that move between `TetherSaver` and LangGraph's own savers."""

import dataclasses
import sqlite3
from contextlib import closing
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Command, interrupt

import tether_actors as ta
from tests.support import texts
from tests.support.cli import cli, cli_json
from tests.support.frameworks import answer, langgraph_agent
from tether_actors.adapters.langgraph import TetherSaver

THREAD = {"configurable": {"thread_id": "t"}}


@dataclasses.dataclass
class Order:
    amount: int


def shop(saver, is_delta=False):
    reducer = DeltaChannel(_messages_delta_reducer, snapshot_frequency=3) if is_delta else add_messages

    class State(TypedDict):
        messages: Annotated[list, reducer]
        order: Order

    def pay(state):
        said = interrupt(state["order"])
        return {"messages": [AIMessage(f"Paid: {said}", id=said)]}

    inner = StateGraph(State).add_node(pay).add_edge(START, "pay").compile()
    return StateGraph(State).add_node("inner", inner).add_edge(START, "inner").compile(saver)


def ask(text):
    return {"messages": [HumanMessage(text, id=text)]}


def fill(graph):
    """A finished run, another branch of it, and a run that waits."""
    graph.invoke(ask("one") | {"order": Order(1)}, THREAD)
    graph.invoke(Command(resume="yes"), THREAD)
    fork = graph.get_state(THREAD).config
    graph.invoke(ask("two") | {"order": Order(2)}, THREAD)
    graph.invoke(ask("three") | {"order": Order(3)}, fork)


def states(graph):
    return [(s.config, s.values, s.next, s.metadata, s.interrupts) for s in graph.get_state_history(THREAD)]


def resumed(graph):
    return [message.content for message in graph.invoke(Command(resume="sure"), THREAD)["messages"]]


class CountingSaver(SqliteSaver):
    get_next_version = BaseCheckpointSaver.get_next_version


@pytest.mark.parametrize("is_delta", [False, True])
@pytest.mark.parametrize("kind", [SqliteSaver, CountingSaver, InMemorySaver])
def test_threads_are_copied_from_any_saver(kind, is_delta):
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as db, ta.BackgroundHost() as place:
        source, saver = kind() if kind is InMemorySaver else kind(db), TetherSaver(place)
        fill(theirs := shop(source, is_delta))
        assert saver.copy_from(source, "other") == 0
        assert saver.copy_from(source) == len(list(source.list(None)))
        assert states(shop(saver, is_delta)) == states(theirs)
        assert resumed(shop(saver, is_delta)) == ["one", "Paid: yes", "three", "Paid: sure"]
        length = place.call(ta.Host.info, "langgraph/t").next_offset
        saver.copy_from(source)
        assert place.call(ta.Host.info, "langgraph/t").next_offset == length


@pytest.mark.parametrize("is_delta", [False, True])
def test_import_takes_the_file_of_sqlite_saver(is_delta, tmp_path):
    old, new = tmp_path / "old.db", tmp_path / "agents.db"
    with SqliteSaver.from_conn_string(str(old)) as source:
        fill(theirs := shop(source, is_delta))
        assert [cli_json("import", new, old)[0]["status"] for _ in range(2)] == ["imported", "present"]
        with ta.BackgroundHost(new) as place:
            ours = shop(TetherSaver(place), is_delta)
            assert states(ours) == states(theirs)
            assert len(list(TetherSaver(place).list(None))) == len(list(source.list(None)))
            assert resumed(ours) == resumed(theirs)
            assert texts(place.call(ta.Host.read, "langgraph/t").messages())[-1] == "Paid: sure"


@pytest.mark.parametrize(
    ("change", "cause"), [("type = 'msgpack+aes'", "copy_from"), ("checkpoint = x'c1'", "row")]
)
def test_a_thread_that_cannot_be_read_is_reported_and_the_rest_come(change, cause, tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "old.db")) as source:
        for id in ("bad", "good"):
            langgraph_agent(source).invoke(ask("Oslo"), {"configurable": {"thread_id": id}})
        with source.cursor() as cursor:
            cursor.execute(f"UPDATE checkpoints SET {change} WHERE thread_id = 'bad'")
    refusal = cli("import", tmp_path / "agents.db", tmp_path / "old.db", code=1).stderr
    assert "thread 'bad'" in refusal
    assert cause in refusal
    assert answer("Oslo") in cli("show", tmp_path / "agents.db", "langgraph/good").stdout


class ReleasedSaver(TetherSaver):
    """Its versions have ten digits, as in threads that are already stored."""

    def get_next_version(self, current, channel):
        return super().get_next_version(current, channel)[22:]


@pytest.mark.parametrize("kind", [TetherSaver, ReleasedSaver])
def test_a_thread_goes_on_here_and_when_it_is_copied_to_sqlite_saver(kind):
    with ta.BackgroundHost() as place, SqliteSaver.from_conn_string(":memory:") as theirs:
        langgraph_agent(kind(place)).invoke(ask("Oslo"), THREAD)
        for saved in reversed(list(TetherSaver(place).list(THREAD))):
            parent = saved.parent_config or {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
            theirs.put(parent, saved.checkpoint, saved.metadata, saved.checkpoint["channel_versions"])
        for saver in (theirs, TetherSaver(place)):
            messages = langgraph_agent(saver).invoke(ask("Lima"), THREAD)["messages"]
            assert [message.content for message in messages[3::4]] == [answer("Oslo"), answer("Lima")]
