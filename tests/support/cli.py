"""Running the command line, and logs for it to work on."""

import json
import sys

import trio
from click.testing import CliRunner

import tether_actors as ta
from tether_actors import Message, ToolCall, Usage, events
from tether_actors.cli.app import app

PROGRAM = [sys.executable, "-m", "tether_actors.cli"]
START = 1_800_000_000_000


def cli(*arguments, code=0, input=None):
    result = CliRunner().invoke(
        app, list(map(str, arguments)), input=input, catch_exceptions=False, prog_name="tether-actors"
    )
    assert result.exit_code == code, result.output
    return result


def cli_json(*arguments, code=0):
    return json.loads(cli(*arguments, "--json", code=code).stdout)


def refusal(*arguments, code):
    """The one line of error of a command that prints nothing else."""
    result = cli(*arguments, code=code)
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    assert result.stdout == ""
    return line


def with_host(store, function, **options):
    async def main():
        async with ta.open_host(store, **options) as host:
            return await function(host)

    return trio.run(main)


def timed(log, tick=100):
    """A log's header and events, each event `tick` ms after the one before."""
    snapshot = log.snapshot()
    return snapshot.header, [
        ta.Event(
            e.type_name,
            e.seq,
            START + tick * e.seq,
            e.data,
            replace=e.replace,
            sources=e.sources,
            ignorable=e.ignorable,
            key=e.key,
        )
        for e in snapshot.events
    ]


def save(store, *logs, tick=100, catalog=None):
    async def restore(host):
        for log in logs:
            await (await host.restore(*timed(log, tick))).aclose()

    with_host(store, restore, catalog=catalog)
    return store


def new_log(name, *, parent=None, catalog=None):
    lineage = {"parent_id": parent.header.id, "origin": "spawn", "delegation_depth": 1} if parent else {}
    return ta.Log.create(header=ta.Header(name=name, **lineage), catalog=catalog)


def add_turn(log, turn, question, answer, *, is_error=False, reason="completed"):
    """Nine events and three messages: a question, a reply that calls a tool, and the tool's result."""
    where = {"turn": turn, "step": 1}
    reply = Message.assistant("Looking.", ToolCall("c1", "search", json.dumps({"q": question})))
    log.append(events.TURN_START, events.TurnStart(turn))
    log.add(Message.user(question))
    log.append(events.STEP_START, events.StepBoundary(turn, 1))
    log.append(events.ASSISTANT_CHUNK, events.Chunk("Looking.", **where))
    log.append(
        events.ASSISTANT_MESSAGE, events.AssistantMessage(reply, model="m", usage=Usage(10, 5), **where)
    )
    log.append(events.TOOL_CALL, events.CallMark("c1", "search", **where))
    log.append(events.TOOL_RESULT, events.ToolMessage(Message.tool("c1", answer, is_error=is_error), **where))
    log.append(events.STEP_END, events.StepBoundary(turn, 1))
    log.append(events.TURN_END, events.TurnEnd(turn, reason))


def family():
    """A root that was compacted, a worker whose tool failed, and a fork from before the compaction."""
    root = new_log("root")
    add_turn(root, 1, "first question", "first answer")
    add_turn(root, 2, "second question", "second answer")
    root.append(events.USER_MESSAGE, Message.user("a summary"), replace=ta.Replace(1, 6), sources=[1, 4, 6])
    worker = new_log("worker-1", parent=root)
    add_turn(worker, 1, "a task", "it broke", is_error=True, reason="cancelled")
    fork = root.fork(9, name="what-if")
    add_turn(fork, 2, "other question", "other answer")
    return root, worker, fork
