"""A coordinator and three sub-agents live through a kill and an outage, and wait for an approval.

    python docs/examples/orchestrate.py [DSH_LOG] [--store agents.db] [--model NAME [--base-url URL]]

The model is scripted, unless --model names a real one: OpenAI's, given OPENAI_API_KEY, or at --base-url.
"""

import argparse
import logging
import os
import sys

import trio

import tether_actors as ta
from tether_actors.agents import Agent, Call, models, tool
from tether_actors.formats import dsh

FORECASTS = {"Lisbon": "24 C and sunny", "Oslo": "9 C and raining", "Kyoto": "18 C and clear"}
outages = [ta.RetryLater(0.5)]


@tool(resumable=True)
async def weather(city: str) -> str:
    """Tomorrow's forecast."""
    await trio.sleep(0.3 if city == "Kyoto" else 0.05)
    if city == "Kyoto" and options.doomed:
        os._exit(1)  # The process dies on the spot, with no cleanup.
    if city == "Kyoto" and outages:
        print("The weather service is down. The run waits in the log, and tries again.")
        raise outages.pop()
    return FORECASTS[city]


@tool(approval=True)
async def book(call: Call, city: str) -> str:
    """Book a flight."""
    return f"Booked a flight to {city}."  # An airline would get call.key, as an idempotency key.


def lead(history: list[ta.Message]) -> list[ta.ToolCall] | str:
    """The coordinator's script."""
    if history[-1].role == "user":
        return [models.call(f"{city}_scout", task=f"Check the weather in {city}") for city in FORECASTS]
    if history[-1].text.startswith("Booked"):
        return "Lisbon is the warmest, and your flight is booked."
    return [models.call("book", city="Lisbon")]


def make_coordinator() -> Agent:
    leading = models.scripted(lead)
    scouting = models.scripted(
        lambda history: models.call("weather", city=history[0].text.split()[-1]),
        lambda history: f"It will be {history[-1].text}.",
    )
    if options.model:
        from openai import AsyncOpenAI

        client = AsyncOpenAI(base_url=options.base_url, api_key=os.environ.get("OPENAI_API_KEY", "none"))
        leading = scouting = models.openai_chat(client, options.model)
    scouts = [Agent(scouting, name=f"{city}_scout", tools=[weather], max_steps=5) for city in FORECASTS]
    return Agent(
        leading, tools=[book, *[each.as_tool("Checks the weather.") for each in scouts]], max_steps=9
    )


async def main() -> None:
    coordinator = make_coordinator()
    async with ta.open_host(options.store) as host:
        if options.doomed:
            async with host.serve(coordinator, patience=20):
                await host.wait(options.doomed)
            return
        print(f"The model is {options.model or 'scripted: its replies are canned, and nothing is sent'}.")
        seed = dsh.read(options.dsh_log).events if options.dsh_log else None
        async with await host.create(seed=seed, metadata={"label": "coordinator"}) as trip:
            await trip.repair()  # An imported conversation may end in the middle of a turn.
            await trip.enqueue(ta.Message.user("Book me the warmest of Lisbon, Oslo and Kyoto tomorrow."))
        worker = await trio.run_process([sys.executable, *sys.argv, f"--doomed={trip.id}"], check=False)
        print("A worker was killed in mid-tool. This one goes on." if worker.returncode else "Nobody died.")
        async with host.serve(coordinator, patience=20):
            while (ending := await host.wait(trip.id)).status == "parked":
                for call in await host.parked_calls(trip.id):
                    print(f"Approving {call.name}({call.arguments!r}), as a person could next week.")
                    await host.approve(call.key)
        for info in await host.tree(trip.id):
            print(f"\n{info.header.metadata['label']}")
            for message in (await host.read(info.id)).messages():
                text = " ".join([message.text, *[call.name for call in message.tool_calls]]).strip()
                print(f"{message.role:>11}: {text!r:.90}")
        print(f"\nThe answer: {ending.answer().text!r}")
        print(f"With the cli extra, `tether-actors web STORE` shows the run. Its id is {trip.id}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dsh_log", nargs="?", help="start from this DeepSeek Harness log")
    parser.add_argument("--store", default="agents.db", help="a SQLite file (default: %(default)s)")
    parser.add_argument("--model", help="a real model's name; needs the openai package")
    parser.add_argument("--base-url", help="an OpenAI-compatible server")
    parser.add_argument("--doomed", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.base_url and not options.model:
        parser.error("--base-url needs --model")
    if options.model and not (options.base_url or "OPENAI_API_KEY" in os.environ):
        parser.error("--model needs --base-url, or a key in OPENAI_API_KEY")
    logging.disable()  # It would print the outage's traceback. A run that fails says why in `answer()`.
    sys.stdout.reconfigure(errors="replace")  # On Windows a pipe lacks most characters.
    try:
        trio.run(main)
    except ta.TetherError as error:
        sys.exit(f"error: {error}")
