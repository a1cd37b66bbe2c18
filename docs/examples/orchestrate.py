"""A coordinator and three sub-agents. Their process is killed in mid-run, and another goes on with them.

    python docs/examples/orchestrate.py [DSH_LOG] [--store agents.db] [--base-url URL --model NAME]

The model is scripted, unless --base-url and --model name an OpenAI-compatible server.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
from functools import partial

import trio

import tether_actors as ta
from tether_actors import Message, ToolCall, Usage, events
from tether_actors.formats import dsh, openai_chat

FORECASTS = {"Lisbon": "24 C and sunny", "Oslo": "9 C and raining", "Kyoto": "18 C and clear"}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


async def scripted_model(step: ta.Step, tool: str) -> Message:
    """Not a language model: it picks a canned reply by the last message, and streams it word by word."""
    history = step.snapshot.messages()
    text = "Lisbon is the warmest: go there." if tool == "ask" else f"It will be {history[-1].text}."
    cities = [city for city in FORECASTS if tool == "ask" or city in history[-1].text]
    calls = [
        ToolCall(city, tool, json.dumps({"city": city})) for city in cities if history[-1].role == "user"
    ]
    for word in (text := "Let me find out." if calls else text).split():
        await trio.sleep(0.02)
        await step.stream(f"{word} ")
    reply = Message.assistant(text, *calls)
    await step.reply(reply, usage=Usage(step.snapshot.context_tokens, len(text.split())), model="scripted")
    return reply


async def served_model(step: ta.Step, tool: str) -> Message:
    import openai

    client = openai.AsyncOpenAI(base_url=options.base_url, api_key=os.environ.get("OPENAI_API_KEY", "none"))
    function = {"name": tool, "description": "Tomorrow's forecast for a city", "parameters": CITY}
    settings = {"model": options.model, "tools": [{"type": "function", "function": function}]}
    async with client:
        completion = await client.chat.completions.create(**settings, **openai_chat.render(step.snapshot))
    reply = openai_chat.parse_reply(completion)
    await step.reply(reply, usage=openai_chat.usage(completion), model=options.model)
    return reply


async def run_tool(host: ta.Host, session: ta.Session, scope: ta.Tool) -> None:
    async with scope as tool:
        city = json.loads(tool.call.arguments)["city"]
        if session.header.parent_id is None:
            label = {"label": f"worker for {city}"}
            async with await session.spawn(call=tool.call, metadata=label) as child:
                await child.enqueue(Message.user(f"Check the weather in {city}."), key="task")
            await tool.result((await host.wait(child.id)).messages()[-1].text)
        else:
            await trio.sleep(0.3 if city == "Kyoto" else 0.05)
            if city == "Kyoto" and options.doomed:
                os.kill(os.getpid(), signal.SIGTERM)  # Nothing handles it, so the process dies on the spot.
            await tool.result(FORECASTS[city])


async def run_tools(host: ta.Host, session: ta.Session, owner: ta.Session | ta.Step, calls) -> None:
    async with trio.open_nursery() as nursery:
        for call in calls:  # Both tools are harmless to go on with after a crash.
            nursery.start_soon(run_tool, host, session, owner.tool(call, resumable=True))


async def agent(host: ta.Host, session: ta.Session) -> None:
    """The whole loop, for one turn. After a crash it begins with the calls that were running."""
    model = served_model if options.base_url else scripted_model
    async with session.turn() as turn:
        await run_tools(host, session, session, (await session.snapshot()).pending_calls)
        for _ in range(4):
            async with turn.step() as step:
                reply = await model(step, "weather" if session.header.parent_id else "ask")
                await run_tools(host, session, step, reply.tool_calls)
            if not reply.tool_calls:
                break


async def print_tree(host: ta.Host, session_id: ta.SessionId, indent: str = "") -> None:
    snapshot = await host.read(session_id)
    ends = [event.read(events.TURN_END).reason for event in snapshot.events if event.is_a(events.TURN_END)]
    print(f"\n{indent}{snapshot.header.metadata['label']} ({', then '.join(ends[-2:])})")
    for message in snapshot.messages():
        text = " ".join([message.text, *[f"{call.name}({call.arguments})" for call in message.tool_calls]])
        print(f"{indent}  {message.role:>9}: {''.join(c if c.isprintable() else ' ' for c in text)[:90]}")
    for child in reversed(await host.list_sessions(parent=session_id)):
        await print_tree(host, child.id, indent + "    ")


def quote(word: str) -> str:
    return subprocess.list2cmdline([word]) if sys.platform == "win32" else shlex.quote(word)


async def main() -> None:
    async with ta.open_host(options.store) as host:
        id = options.doomed
        if id is None:
            print(f"The model is {options.model or 'scripted: its replies are canned, and nothing is sent'}.")
            seed = dsh.read(options.dsh_log).events if options.dsh_log else None
            async with await host.create(seed=seed, metadata={"label": "coordinator"}) as coordinator:
                await coordinator.repair()  # An imported conversation may end in the middle of a turn.
                await coordinator.enqueue(Message.user("Should I go to Lisbon, Oslo or Kyoto tomorrow?"))
            id = coordinator.id
            first = await trio.run_process([sys.executable, *sys.argv, f"--doomed={id}"], check=False)
            print("A worker was killed in mid-tool. This one goes on." if first.returncode else "It is done.")
        async with host.serve(partial(agent, host)):
            await host.wait(id)
        if options.doomed is None:
            await print_tree(host, id)
            print(f"\n{(await host.roll_up(id)).total.usage.total_tokens} tokens in all. With the cli extra:")
            print(f"  tether-actors view {quote(options.store)} {id} -o run.html")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dsh_log", nargs="?", help="start from this DeepSeek Harness log")
    parser.add_argument("--store", default="agents.db", help="a SQLite file (default: %(default)s)")
    parser.add_argument("--base-url", help="an OpenAI-compatible server; needs the openai package")
    parser.add_argument("--model", help="the model's name on that server")
    parser.add_argument("--doomed", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if bool(options.base_url) != bool(options.model):
        parser.error("--base-url and --model go together")
    sys.stdout.reconfigure(errors="replace")  # On Windows a pipe lacks most characters.
    try:
        trio.run(main)
    except ta.TetherError as error:
        sys.exit(f"error: {error}")
