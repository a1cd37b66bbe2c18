"""Serves a store until it is killed. It hangs in a stream, or in a resumable tool, and says when it does."""

import sys

import trio

import tether_actors as ta
from tether_actors import Message, ToolCall


async def hang():
    print("hanging", flush=True)
    await trio.sleep_forever()


async def agent(session):
    async with session.turn() as turn:
        for call in turn.calls:
            async with session.tool(call, resumable=True) as tool:
                await tool.result("built")
        while await turn.needs_step():
            async with turn.step() as step:
                last = step.snapshot.messages()[-1]
                if last.text == "stream":
                    await step.stream("I was about to")
                    await hang()
                calls = [ToolCall("c", "build", "{}")] if last.role == "user" else []
                await step.reply(Message.assistant("On it.", *calls))
                for call in calls:
                    async with step.tool(call, resumable=True):
                        await hang()


async def main(store):
    async with ta.open_host(store) as host, host.serve(agent):
        await trio.sleep_forever()


if __name__ == "__main__":
    trio.run(main, sys.argv[1])
