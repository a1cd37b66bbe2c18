"""The context that follows from an ATIF export is the one that the model saw."""

import json

import pytest
import trio
from atif import Trajectory

import tether_actors as ta
from tests.support import texts
from tests.support.cli import cli
from tether_actors import Message, ToolCall, Usage, events


def contexts(steps):
    """By ATIF's rule: the context of each reply, and last the final one."""
    seen, context = [], []
    for step in steps:
        observed = [result["content"] for result in step.get("observation", {}).get("results", [])]
        if step["extra"].get("context_management", {}).get("boundary") == "replace":
            context = observed
            continue
        if step["source"] == "agent" and not step.get("is_copied_context"):
            seen.append(context)
        context = [*context, step["message"], *observed]
    return [*seen, context]


async def summarise(messages):
    return "summary"


EDITS = {
    "compact": lambda session, seqs: session.compact(summarise, keep=2),
    "shorten": lambda session, seqs: session.shorten(seqs["long result"], "short"),
    "rewind": lambda session, seqs: session.rewind(seqs["second"]),
    "reword": lambda session, seqs: session.rewind(seqs["first"], Message.user("reworded")),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("goes_on", [True, False])
def test_the_context_after_an_edit(tmp_path, edit, goes_on):
    seen = []

    async def main():
        async with ta.open_host(tmp_path / "agents.db") as host, await host.create() as session:

            async def reply(*content):
                seen.append(texts((await session.snapshot()).messages()))
                said = events.AssistantMessage(Message.assistant(*content), usage=Usage(10, 1))
                await session.append(events.ASSISTANT_MESSAGE, said)

            await session.add(Message.system("rules"), Message.user("first"))
            await reply("looking", ToolCall("c", "f", "{}"))
            await session.add(Message.tool("c", "long result"))
            await reply("one")
            await session.add(Message.user("second"))
            await reply("two")
            seqs = {message.text: seq for seq, message in (await session.snapshot()).entries()}
            await EDITS[edit](session, seqs)
            if goes_on:
                await session.add(Message.user("third"))
                await reply("three")
            return texts((await session.snapshot()).messages())

    final = trio.run(main)
    exported = cli("export", tmp_path / "agents.db", "--format", "atif").stdout
    Trajectory.model_validate_json(exported)
    steps = json.loads(exported)["steps"]
    assert contexts(steps) == [*seen, final]
    assert sum(step["metrics"]["prompt_tokens"] for step in steps if "metrics" in step) == 10 * len(seen)
