"""The story, with what format 2 added. `python -m tests.release.story_2 STORE` stores it and then dies.

In the current folder it leaves `answers.json` and `export.jsonl`.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import trio

import tether_actors as ta
from tests.release import story
from tests.support.cli import cli
from tests.support.frameworks import FRAMEWORKS
from tether_actors import Message, ToolCall
from tether_actors.formats import gemini

NAMES = [*story.NAMES, "served", "helper"]


async def agent(session):
    async with session.turn() as turn, turn.step() as step:
        await step.reply(Message.assistant("The key is sk-leaked.", ToolCall("c", "ask", "{}")))
        async with step.tool("c", resumable=True) as tool:
            await (await session.spawn(name="helper", call=tool.call)).aclose()
            await tool.result("asked")


async def tell(host):
    async with host.serve(agent):
        await host.enqueue("served", Message.user("first"), create=True, labels={"user": "ada"}, key="one")
        first = await host.wait("served")
    async with await host.open("served") as session:
        await session.rewind(first.entries()[0].seq, Message.user("regretted"))
        await session.checkout(first.next_offset)
        await session.enqueue(Message.user("in the inbox"), when="turn")
    await host.erase_text("served", "sk-leaked")
    await host.update("served", title="Given")
    await host.enqueue("served", Message.user("on its way"))
    await story.tell(host)
    await host.search("question")
    await trio.sleep(1)  # Until the long log is packed.


def gemini_history(snapshot):
    """The request, without the setting that is the same for every log."""
    request = gemini.render(snapshot)
    del request["config"]["automatic_function_calling"]
    return request


async def answers_of(host):
    snapshots = [await host.read(name) for name in NAMES]
    return [
        story.answers_of(each)
        | {"gemini": gemini_history(each), "inbox": [entry.message.text for entry in each.inbox]}
        for each in snapshots
    ]


async def main(place):
    async with ta.open_host(place) as host:
        await tell(host)
        Path("answers.json").write_text(json.dumps(await answers_of(host)))
        await trio.to_thread.run_sync(cli, "export", place, "-o", "export.jsonl")
        os._exit(0)


if __name__ == "__main__":
    with ta.BackgroundHost(sys.argv[1]) as background:
        for take_turn, _ in FRAMEWORKS.values():
            asyncio.run(take_turn(background, "chat", "Oslo"))
    trio.run(main, sys.argv[1])
