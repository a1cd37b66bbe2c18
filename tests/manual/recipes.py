"""The agents of the manual and its examples, with a model that is slow and fails once in each session."""

import ast
import itertools
import os
import re
import sys

import trio

import tether_actors as ta
from tests.support.outside import ROOT
from tether_actors import Message

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def definitions(file, blocks):
    """What the first blocks of a page define, without the part of each that opens a host."""
    text = (ROOT / "docs" / file).read_text()
    names = {"__name__": "recipe"}
    for source in BLOCK.findall(text)[:blocks] or [text]:
        tree = ast.parse(source)
        tree.body = list(itertools.takewhile(lambda each: not isinstance(each, ast.AsyncWith), tree.body))
        exec(compile(tree, file, "exec"), names)
    return names


def troubled_agent(file, blocks):
    names = definitions(file, blocks)
    model, has_failed = names["scripted_model"], set()

    async def troubled_model(step):
        await step.stream("Half a ")
        await trio.sleep(0.01)
        if step.snapshot.header.id not in has_failed:
            has_failed.add(step.snapshot.header.id)
            raise ta.RetryLater(0.01)
        return await model(step)

    names["scripted_model"] = troubled_model
    return names["agent"]


async def converse(path, file, blocks, question, die_at=None):
    """Ask, agree to all that waits, and give the ending. `die_at` is an event's type or number."""
    seen = []

    def die(session, event):
        seen.append(event)
        if die_at in (event.type_name, str(len(seen))):
            os._exit(9)

    async with ta.open_host(path) as host, host.serve(troubled_agent(file, int(blocks))):
        host.observe(die)
        await host.enqueue("chat", Message.user(question), create=True, key="question")
        while (await host.wait("chat")).status == "parked":
            for call in await host.parked_calls("chat"):
                if call.waits_for == "approval":
                    await host.approve(call.key)
                else:
                    await host.answer(call.key, "film.mp4")
        for child in await host.list_sessions(parent="chat"):
            await host.wait(child.id)
        return await host.wait("chat")


if __name__ == "__main__":
    trio.run(converse, *sys.argv[1:])
