"""A coordinator and three workers: streaming, tools, a cancellation, a fork and an observer that fails.

    python docs/examples/orchestrate.py [DSH_LOG] [--store agents.db] [--base-url URL --model NAME]

The model is scripted, unless --base-url and --model name an OpenAI-compatible server.
"""

import argparse
import json
import logging
import os
import shlex
import sys
from functools import partial

import trio

import tether_actors as ta
from tether_actors import Message, ToolCall, Usage, events
from tether_actors.formats import dsh, openai_chat

FORECASTS = {"Lisbon": "24 C and sunny", "Oslo": "9 C and raining", "Kyoto": "18 C and clear"}
WEATHER = {
    "name": "weather",
    "description": "Tomorrow's forecast for a city",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


async def scripted_model(step: ta.Step) -> Message:
    """Not a language model: it picks a canned reply by the last message, and streams it word by word."""
    history = step.snapshot.messages()
    last, calls = history[-1], []
    cities = [city for city in FORECASTS if city in last.text]
    if last.role == "tool":
        text = f"It will be {last.text}."
    elif last.text.startswith("Check"):
        text = f"Let me look up the forecast for {cities[0]}."
        calls = [ToolCall(f"call_{cities[0]}", "weather", json.dumps({"city": cities[0]}))]
    else:
        text = "Then take Oslo." if "rain" in last.text and not cities else "Lisbon is the warmest: go there."
    for word in text.split(" "):
        await trio.sleep(0.02)
        await step.stream(word + " ")
    reply = Message.assistant(text, *calls)
    usage = Usage(sum(len(message.text.split()) for message in history), len(text.split()))
    await step.reply(reply, usage=usage, model="scripted")
    return reply


async def served_model(client, name: str, step: ta.Step) -> Message:
    async with client.chat.completions.stream(
        model=name,
        tools=[{"type": "function", "function": WEATHER}],
        stream_options={"include_usage": True},
        max_tokens=300,
        **openai_chat.render(step.snapshot),
    ) as stream:
        async for event in stream:
            await step.stream(*openai_chat.chunks(event))
        completion = stream.current_completion_snapshot
    reply = openai_chat.parse_reply(completion)
    await step.reply(reply, usage=openai_chat.usage(completion), model=name)
    return reply


async def weather(call: ToolCall, stuck: trio.Event | None) -> str:
    if stuck is not None:  # Stands for a service that never answers.
        stuck.set()
        await trio.sleep_forever()
    await trio.sleep(0.1)
    return FORECASTS[json.loads(call.arguments)["city"]]


async def run_turn(session: ta.Session, model, prompt: str, stuck: trio.Event | None = None) -> str:
    """The whole agent loop. However it ends, the scopes leave a history that is valid to send."""
    async with session.turn(Message.user(prompt)) as turn:
        for _ in range(4):
            async with turn.step() as step:
                reply = await model(step)
                for call in reply.tool_calls:
                    async with step.tool(call) as tool:
                        await tool.result(await weather(call, stuck))
            if not reply.tool_calls:
                break
    return reply.text


async def ask_workers(coordinator: ta.Session, model) -> str:
    reports = dict.fromkeys(FORECASTS, "no answer")
    stuck, impatience = trio.Event(), trio.CancelScope()

    async def work(city: str, stuck: trio.Event | None = None) -> None:
        async with await coordinator.spawn(metadata={"label": f"worker for {city}"}) as worker:
            reports[city] = await run_turn(worker, model, f"Check the weather in {city}.", stuck)

    async def doomed_work(city: str) -> None:
        with impatience:
            await work(city, stuck)
        stuck.set()  # A real model may finish without calling the tool.

    async with trio.open_nursery() as nursery:
        nursery.start_soon(work, "Lisbon")
        nursery.start_soon(work, "Oslo")
        nursery.start_soon(doomed_work, "Kyoto")
        await stuck.wait()
        impatience.cancel()
    return " ".join(f"{city}: {report}" for city, report in reports.items())


def audit(session: ta.Session, event: ta.Event) -> None:
    if event.is_a(events.TURN_END) and event.read(events.TURN_END).reason == "cancelled":
        raise ConnectionError("the audit service is down")


def one_line(message: Message) -> str:
    calls = [f"{call.name}({call.arguments})" for call in message.tool_calls]
    text = " ".join(" ".join([message.text, *calls]).split())
    text = "".join(char if char.isprintable() else "?" for char in text)
    return f"{message.role:>9}: {text if len(text) <= 90 else text[:87] + '...'}"


async def print_tree(host: ta.Host, session_id: ta.SessionId, indent: str = "") -> None:
    snapshot = await host.read(session_id)
    header, end = snapshot.header, snapshot.latest(events.TURN_END)
    ending = end.read(events.TURN_END).reason if end else "no turn"
    print(f"\n{indent}{header.metadata['label']} ({header.origin or 'root'}, {ending}) {header.id}")
    for message in snapshot.messages():
        print(f"{indent}  {one_line(message)}")
    for child in reversed(await host.list_sessions(parent=session_id)):
        await print_tree(host, child.id, indent + "    ")


async def main(arguments: argparse.Namespace) -> None:
    if arguments.base_url:
        import openai

        client = openai.AsyncOpenAI(
            base_url=arguments.base_url, api_key=os.environ.get("OPENAI_API_KEY", "none")
        )
        model = partial(served_model, client, arguments.model)
        print(f"The model is {arguments.model}, at {arguments.base_url}.")
    else:
        model = scripted_model
        print("The model is scripted: its replies are canned, and nothing is sent anywhere.")
    seed = dsh.read(arguments.dsh_log).events if arguments.dsh_log else None

    async with ta.open_host(arguments.store) as host:
        host.observe(audit)
        async with await host.create(seed=seed, metadata={"label": "coordinator"}) as coordinator:
            await coordinator.repair()  # An imported conversation may end in the middle of a turn.
            if seed is None:
                await coordinator.add(Message.system("You plan trips. Be brief."))
            await coordinator.add(Message.user("Where should I go tomorrow?"))
            reports = await ask_workers(coordinator, model)
            await run_turn(coordinator, model, f"The workers report. {reports}")
            async with await coordinator.fork(metadata={"label": "what if"}) as fork:
                await run_turn(fork, model, "What if I like rain?")
        await print_tree(host, coordinator.id)
        tokens = (await host.roll_up(coordinator.id)).total.usage.total_tokens

    async for report in host.errors:
        print(
            f"\nThe host outlived a staged failure: {report.source} at seq {report.seq}: {report.exception}"
        )
    print(f"\n{tokens} tokens in all. To see the run as a page, with the cli extra:")
    print(f"  tether-actors view {shlex.quote(arguments.store)} {coordinator.id} -o run.html")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dsh_log", nargs="?", help="start from this DeepSeek Harness log")
    parser.add_argument("--store", default="agents.db", help="a SQLite file (default: %(default)s)")
    parser.add_argument("--base-url", help="an OpenAI-compatible server; needs the openai package")
    parser.add_argument("--model", help="the model's name on that server")
    arguments = parser.parse_args()
    if bool(arguments.base_url) != bool(arguments.model):
        parser.error("--base-url and --model go together")
    logging.getLogger("tether_actors").addHandler(logging.NullHandler())  # We print host.errors ourselves.
    try:
        trio.run(main, arguments)
    except ta.TetherError as error:
        sys.exit(f"error: {error}")
