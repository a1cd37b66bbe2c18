"""What the fixtures hold. `python story.py STORE`, run by a release, stores it and then dies in mid-tool.

Beside the store it leaves `answers.json`: what that release read back, and what it rendered.
"""

import json
import os
import pickle
import sys
from pathlib import Path

import attrs
import trio

import tether_actors as ta
from tether_actors import Media, Message, ToolCall, Usage, events
from tether_actors.formats import anthropic, jsonl, openai_chat, openai_responses

NAMES = ["root", "fork", "child", "crashed"]
QUESTION = Message.user("Look at this: 会话", Media("image/png", data="iVBORw0KGgo="))
REPLY = Message.assistant(
    ta.Reasoning("hm", extra={"anthropic": {"type": "thinking", "signature": "s"}}),
    "Looking.",
    ToolCall("look", "look", '{"at": 1}'),
    ToolCall("pay", "pay", "{}"),
)


async def summarise(messages):
    return f"A summary of {len(messages)} messages."


async def tell(host):
    root = await host.create(name="root", cwd="/project", metadata={"team": ["a", 1]})
    await root.add(Message.system("prompt"), key="prompt")
    await root.add(pickle.loads(pickle.dumps(Message.user("pickled"))), key="pickled")
    for number in range(3):
        async with root.turn(Message.user(f"question {number}")) as turn, turn.step() as step:
            await step.stream(*[f"{word} " for word in range(400)])
            await step.reply(Message.assistant(f"answer {number}"), usage=Usage(10, 400, 2), model="m")
    await root.compact(summarise, keep=4)
    (mistake,) = await root.add(Message.user("a mistake"))
    await root.rewind(mistake.seq)
    async with root.turn(QUESTION, key="request") as turn, turn.step() as step:
        await step.reply(REPLY, usage=Usage(11, 22, 3, 4, 5), model="m")
        async with step.tool("look") as tool:
            async with await root.spawn(name="child") as child:
                await child.add(Message.user("a task"), Message.assistant("a report"))
            result = await tool.result("a long result")
        await step.park("pay")
    await root.shorten(result.seq, "short")
    await root.offload_media()
    await root.append(events.SESSION_TITLE, events.Title("A title"))
    async with await root.fork(name="fork") as fork:
        await fork.add(Message.user("the fork's own"))
    await root.aclose()
    await host.post("root", events.USER_MESSAGE, Message.user("posted"), key="post")
    await host.roll_up("root")

    crashed = await host.create(name="crashed")
    step = await (await crashed.turn(Message.user("go")).__aenter__()).step().__aenter__()
    await step.reply(Message.assistant(ToolCall("a", "run", "{}"), ToolCall("b", "run", "{}")))
    await step.tool("a").__aenter__()


def answers_of(snapshot):
    stats = attrs.asdict(snapshot.stats)
    return {
        "header": snapshot.header.to_json(),
        "length": snapshot.next_offset,
        "nodes": list(snapshot.surface.nodes),
        "transcript": [[seq, message.text] for seq, message in snapshot.transcript()],
        "pending": [[call.id, call.state] for call in snapshot.pending_calls],
        "stats": stats,
        "requests": [api.render(snapshot) for api in (openai_chat, openai_responses, anthropic)],
    }


async def main(place):
    async with ta.open_host(place) as host:
        await tell(host)
        snapshots = [await host.read(name) for name in NAMES]
        jsonl.write("export.jsonl", [(each.header, each.events) for each in snapshots])
        Path("answers.json").write_text(json.dumps([answers_of(each) for each in snapshots]))
        Path("messages.pickle").write_bytes(pickle.dumps([QUESTION, REPLY]))
        os._exit(0)


if __name__ == "__main__":
    trio.run(main, sys.argv[1])
