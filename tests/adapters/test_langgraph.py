"""`TetherSaver` under LangGraph's own suite, and beside `InMemorySaver` under real graphs."""

import asyncio
import dataclasses
import datetime
import ipaddress
import json
import operator
import subprocess
import sys
import types
import uuid
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES, _messages_delta_reducer
from langgraph.types import Command, Send, interrupt

import tether_actors as ta
from tests.support import texts
from tests.support.frameworks import answer, langgraph_agent
from tests.support.provider_samples import checked
from tether_actors.adapters.langgraph import TetherSaver

THREAD = {"configurable": {"thread_id": "t"}}
REDUCERS = {
    "add_messages": lambda: add_messages,
    "delta": lambda: DeltaChannel(_messages_delta_reducer, snapshot_frequency=3),
}


def test_the_conformance_suite(background):
    @checkpointer_test(name="TetherSaver")
    async def saver():
        yield TetherSaver(background)

    report = asyncio.run(validate(saver))
    assert report.passed_all_base(), [result.failures for result in report.results.values()]
    assert sum(result.tests_passed for result in report.results.values()) >= 58


def ask(text):
    return {"messages": [HumanMessage(text, id=text)]}


@pytest.fixture(params=["invoke", "ainvoke"])
def compare(request, tmp_path):
    """Runs a story on both savers. Gives our log, once a new host has read the same states from it."""

    def run(graph, value, config=THREAD):
        result = (
            graph.invoke(value, config)
            if request.param == "invoke"
            else asyncio.run(graph.ainvoke(value, config))
        )
        return result | {"__interrupt__": [each.value for each in result.get("__interrupt__", [])]}

    def states(graph):
        return [
            (
                state.values,
                state.next,
                state.metadata["step"],
                [(task.name, task.result) for task in state.tasks],
            )
            for state in graph.get_state_history(THREAD)
        ]

    def compare(build, story):
        expected = story(theirs := build(InMemorySaver()), run), states(theirs)
        with ta.BackgroundHost(tmp_path / "agents.db") as background:
            assert (story(ours := build(TetherSaver(background)), run), states(ours)) == expected
        with ta.BackgroundHost(tmp_path / "agents.db") as background:
            assert states(build(TetherSaver(background))) == expected[1]
            snapshot = background.call(ta.Host.read, "langgraph/t")
        checked(snapshot)
        return snapshot, expected[1][0][0]

    return compare


def contents(state):
    return [message.content for message in state["messages"]]


@pytest.mark.parametrize("reducer", REDUCERS)
def test_turns_and_time_travel(compare, reducer):
    def story(graph, run):
        results = [run(graph, ask(city)) for city in ("Oslo", "Lima", "Kyiv")]
        earlier = next(
            s for s in graph.get_state_history(THREAD) if not s.next and len(s.values["messages"]) == 4
        )
        return [*results, run(graph, ask("Pune"), earlier.config), run(graph, ask("Doha"))]

    snapshot, state = compare(lambda saver: langgraph_agent(saver, REDUCERS[reducer]()), story)
    assert texts(snapshot.messages()) == contents(state)
    said = texts(message for _, message in snapshot.transcript())
    assert [said.count(answer(city)) for city in ("Oslo", "Lima", "Kyiv", "Pune", "Doha")] == [1] * 5
    assert snapshot.stats.usage.output_tokens == 50


@pytest.mark.parametrize(
    "update",
    [
        [AIMessage("edited", id="after-rcall-Oslo")],
        [RemoveMessage(id=id) for id in ("Oslo", "after-Oslo", "rcall-Oslo", "after-rcall-Oslo")],
        [
            RemoveMessage(id=REMOVE_ALL_MESSAGES),
            SystemMessage("a summary", id="s"),
            HumanMessage("Lima", id="Lima"),
        ],
    ],
    ids=["replace", "trim", "summarise"],
)
def test_edits_reach_the_surface(compare, update):
    def story(graph, run):
        run(graph, ask("Oslo"))
        run(graph, ask("Lima"))
        graph.update_state(THREAD, {"messages": update}, as_node="tools")
        return run(graph, ask("Kyiv"))

    snapshot, state = compare(langgraph_agent, story)
    assert texts(snapshot.messages()) == contents(state)


def test_an_interrupt_in_a_subgraph_is_resumed(compare):
    def build(saver):
        def propose(state):
            return {"messages": [AIMessage("Shall I pay?", id="proposal")]}

        def approve(state):
            return {"messages": [AIMessage(f"You said {interrupt({'amount': 5})}", id="paid")]}

        inner = (
            StateGraph(MessagesState).add_sequence([propose, approve]).add_edge(START, "propose").compile()
        )
        return StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner").compile(saver)

    def story(graph, run):
        paused = run(graph, ask("Pay"))
        inner = graph.get_state(THREAD, subgraphs=True).tasks[0].state.values
        return paused, inner, run(graph, Command(resume="yes"))

    snapshot, _ = compare(build, story)
    assert texts(m for _, m in snapshot.transcript()) == ["Pay", "Shall I pay?", "You said yes"]
    assert texts(snapshot.messages()) == ["Pay", "Shall I pay?", "You said yes"]


@dataclasses.dataclass
class Point:
    x: int


def test_a_state_with_no_messages(compare):
    odd = [
        b"\xff",
        {1: 2},
        {"$messages": 1},
        {3},
        datetime.date(2020, 1, 2),
        Point(1),
        2**62,
        float("inf"),
        None,
    ]

    def build(saver):
        graph = StateGraph(TypedDict("State", {"found": Annotated[list, operator.add], "given": object}))
        graph.add_node("work", lambda value: {"found": [value]})
        graph.add_conditional_edges(START, lambda state: [Send("work", each) for each in state["given"]])
        return graph.compile(saver)

    snapshot, state = compare(build, lambda graph, run: run(graph, {"given": odd[:-1]}))
    assert (state["found"], snapshot.transcript()) == (odd[:-1], [])


def test_messages_come_back_equal_whatever_they_hold(compare):
    messages = [
        HumanMessage(
            [{"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}, "and"], id="1"
        ),
        AIMessage(
            "\0 nul",
            id="2",
            additional_kwargs={"raw": b"\x00"},
            invalid_tool_calls=[{"name": None, "args": "{", "id": None, "error": "x"}],
        ),
        HumanMessage("again", id="3", name="ada", custom=1),
    ]

    def build(saver):
        return StateGraph(MessagesState).add_node("n", lambda state: {}).add_edge(START, "n").compile(saver)

    _, state = compare(build, lambda graph, run: run(graph, {"messages": messages}))
    assert state["messages"] == messages


def test_messages_with_no_id_are_shown_once(tmp_path):
    graph = (
        StateGraph(MessagesState)
        .add_node("n", lambda state: {"messages": [("ai", "Hello")]})
        .add_edge(START, "n")
    )
    with ta.BackgroundHost() as background:
        for _ in range(2):
            graph.compile(TetherSaver(background)).invoke({"messages": "Hi"}, THREAD)
        said = background.call(ta.Host.read, "langgraph/t").transcript()
    assert texts(message for _, message in said) == ["Hi", "Hello"] * 2


def test_a_serializer_that_encrypts_is_refused():
    with pytest.raises(ta.ArgumentError, match="EncryptedSerializer"):
        TetherSaver(":memory:", serde=EncryptedSerializer(cipher=None))


@pytest.mark.parametrize("reducer", REDUCERS)
def test_a_run_that_is_saved_at_its_exit_is_shown_in_order(background, reducer):
    graph = langgraph_agent(TetherSaver(background), REDUCERS[reducer]())
    for city in ("Oslo", "Lima", "Kyiv", "Pune"):
        state = asyncio.run(graph.ainvoke(ask(city), THREAD, durability="exit"))
        snapshot = background.call(ta.Host.read, "langgraph/t")
        assert texts(snapshot.messages()) == texts(m for _, m in snapshot.transcript()) == contents(state)


AT_IMPORT = """
import dataclasses, typing
from langgraph.graph import START, StateGraph
from tether_actors.adapters.langgraph import TetherSaver

@dataclasses.dataclass
class Note:
    text: str

graph = StateGraph(typing.TypedDict("State", {"note": Note})).add_node("keep", lambda state: {})
graph = graph.add_edge(START, "keep").compile(checkpointer=TetherSaver("agents.db"))
graph.invoke({"note": Note("kept")}, thread := {"configurable": {"thread_id": "t"}})
print(graph.get_state(thread).values["note"].text, len(list(graph.get_state_history(thread))))
"""


def test_a_graph_may_run_while_the_module_of_its_state_is_imported(tmp_path):
    (tmp_path / "app.py").write_text(AT_IMPORT)
    assert (
        subprocess.check_output([sys.executable, "-c", "import app"], cwd=tmp_path, timeout=60) == b"kept 3\n"
    )


def test_a_state_is_saved_as_it_was_when_it_was_put(background):
    async def main():
        saver, live = TetherSaver(background), {str(number): number for number in range(20_000)}
        checkpoint = empty_checkpoint() | {"channel_values": {"a": live}, "channel_versions": {"a": "1"}}
        putting = asyncio.create_task(saver.aput(THREAD, checkpoint, {}, {"a": "1"}))
        await asyncio.sleep(0)
        live.clear()
        assert len((await saver.aget_tuple(await putting)).checkpoint["channel_values"]["a"]) == 20_000

    asyncio.run(main())


def test_a_thread_that_is_deleted_during_a_run_is_left_whole(background):
    saver = TetherSaver(background)
    graph = StateGraph(TypedDict("State", {"early": int, "late": int}))
    graph.add_node("delete", lambda state: saver.delete_thread("t") or {"late": 2}).add_edge(START, "delete")
    graph = graph.compile(checkpointer=saver)
    graph.invoke({"early": 1}, THREAD, durability="sync")
    assert graph.get_state(THREAD).values == {"early": 1, "late": 2}


def test_a_fields_name_is_not_erased(tmp_path):
    with ta.BackgroundHost(tmp_path / "agents.db") as background:
        langgraph_agent(TetherSaver(background)).invoke(ask("Oslo"), THREAD)
    with (
        ta.BackgroundHost(tmp_path / "agents.db") as background,
        pytest.raises(ta.ArgumentError, match="field"),
    ):
        background.call(ta.Host.erase_text, "langgraph/t", "content")


@pytest.mark.timeout(60)
def test_writes_do_not_wait_for_a_checkpoint_that_an_earlier_host_stored(tmp_path, monkeypatch):
    monkeypatch.setattr("tether_actors.adapters.langgraph._saver._OVERTAKING_SECONDS", 3600)
    thread = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
    with ta.BackgroundHost(tmp_path / "agents.db") as place:
        saved = TetherSaver(place).put(thread, empty_checkpoint(), {}, {})
    with ta.BackgroundHost(tmp_path / "agents.db") as place:
        TetherSaver(place).put_writes(saved, [("messages", "Hello")], "task")
        assert TetherSaver(place).get_tuple(saved).pending_writes == [("task", "messages", "Hello")]


def idle(saver):
    return StateGraph(MessagesState).add_node("n", lambda state: {}).add_edge(START, "n").compile(saver)


def test_an_argument_comes_back_with_its_type_and_its_size(tmp_path):
    for value in (1, True, 1.0, 2**70 + 1):
        call = AIMessage("", id="m", tool_calls=[{"id": "c", "name": "f", "args": {"n": value}}])
        with ta.BackgroundHost(tmp_path / "agents.db") as background:
            graph = idle(TetherSaver(background))
            graph.update_state(THREAD, {"messages": [call]}, as_node="n")
            assert repr(graph.get_state(THREAD).values["messages"][0].tool_calls[0]["args"]["n"]) == repr(
                value
            )
            (shown,) = background.call(ta.Host.read, "langgraph/t").messages()
        assert repr(json.loads(shown.tool_calls[0].arguments)["n"]) == repr(value)


def test_a_filter_reaches_nested_fields():
    with ta.BackgroundHost() as background:
        saver = TetherSaver(background)
        for metadata in ({"user": {"id": 7}}, {"user": {"id": 8}}, {"user": 7}):
            saver.put(THREAD, empty_checkpoint(), metadata, {})
        assert [each.metadata for each in saver.list(THREAD, filter={"user.id": 7})] == [{"user": {"id": 7}}]


def test_a_ring_of_restored_sessions_is_deleted():
    one, other = ta.SessionId.create(), ta.SessionId.create()

    async def restore(host):
        for id, parent, name in ((one, other, "langgraph/t"), (other, one, "b")):
            await (
                await host.restore(ta.Header(id=id, name=name, parent_id=parent, origin="spawn"), [])
            ).aclose()

    with ta.BackgroundHost() as background:
        background.call(restore)
        TetherSaver(background).delete_thread("t")
        assert background.call(ta.Host.list_sessions) == []


@dataclasses.dataclass
class Note:
    text: object


def interrupted_with(payload, place, **options):
    builder = StateGraph(TypedDict("State", {"usage": object, "status": object}))
    builder.add_node("ask", lambda state: interrupt(payload)).add_edge(START, "ask")
    with ta.BackgroundHost(place) as background:
        state = {"usage": payload, "status": payload}
        builder.compile(TetherSaver(background, **options)).invoke(state, THREAD)
    return builder


@pytest.mark.parametrize(
    "holding",
    [
        lambda text: text,
        lambda text: {"question": f"Send {text}?", "on": datetime.date(2020, 1, 2), 5: {text}},
        lambda text: Note([Note(text.encode()), uuid.UUID(int=20), AIMessage(text)]),
        lambda text: text.encode(),
    ],
    ids=["text", "dict", "objects", "bytes"],
)
def test_erased_text_is_gone_from_every_value(holding, tmp_path):
    builder = interrupted_with(holding("leaked"), tmp_path / "agents.db")
    with ta.BackgroundHost(tmp_path / "agents.db") as background:
        for text in ("leaked", "20", "ote", "graph"):
            background.call(ta.Host.erase_text, "langgraph/t", text)
        graph = builder.compile(saver := TetherSaver(background))
        assert "leaked" not in repr(list(saver.list(THREAD)))
        state, erased = graph.get_state(THREAD), holding("⟦erased⟧")
        assert (state.interrupts[0].value, state.values) == (erased, {"usage": erased, "status": erased})
        assert "__interrupt__" not in graph.invoke(Command(resume={state.interrupts[0].id: {}}), THREAD)


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (types.SimpleNamespace(text="10.1.2.3"), "pickled"),
        (b"\xff10.1.2.3", "binary"),
        (ipaddress.IPv4Address("10.1.2.3"), "IPv4Address"),
    ],
)
def test_an_erasure_that_cannot_change_a_value_says_so(payload, cause, tmp_path):
    interrupted_with(payload, tmp_path / "agents.db", serde=JsonPlusSerializer(pickle_fallback=True))
    with ta.BackgroundHost(tmp_path / "agents.db") as background:
        assert background.call(ta.Host.erase_text, "langgraph/t", "absent") == 0
        with pytest.raises(ta.ArgumentError, match=cause):
            background.call(ta.Host.erase_text, "langgraph/t", "10.1.2.3")
