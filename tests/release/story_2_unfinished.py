"""Work that format 2 left unfinished. Run with that release, `python FILE STORE` stores it and then dies."""

import os
import sys

import trio

import tether_actors as ta
from tether_actors import Message, ToolCall, events

STOPPED_PAYMENTS = "stopped, then served", "stopped, then approved", "stopped, then written to"


class Agent:
    """The loop of that release's manual. Its scripted model calls the tool that the first message names."""

    def __init__(self, host, *, hangs):
        self.host = host
        self.hangs = hangs
        self.looks = 0

    async def __call__(self, session):
        async with session.turn() as turn:
            for call in (await session.snapshot()).pending_calls:
                if call.resumable:
                    await self.use_tool(session, call)
            while await self.take_step(session, turn):
                pass

    async def take_step(self, session, turn):
        """Gives whether another is needed."""
        async with turn.step() as step:
            *earlier, last = step.snapshot.messages()
            if last.text == "fail":
                raise RuntimeError("no such model")
            if earlier:
                await step.reply(Message.assistant(f"saw({last.text})"))
                return False
            await step.reply(Message.assistant(call := ToolCall("c", last.text, "{}")))
            await (step.park(call) if call.name == "pay" else self.use_tool(session, call))
            return call.name != "pay"

    async def use_tool(self, session, call):
        async with session.tool(call, resumable=True) as tool:
            if tool.call.name == "look":
                self.looks += 1
                if self.hangs:
                    await trio.sleep_forever()
                await tool.result("seen")
                return
            async with await session.spawn(call=call) as child:
                await child.enqueue(Message.user(tool.call.name.removeprefix("delegate ")), key="task")
            await tool.result((await self.host.wait(child.id)).messages()[-1].text)


async def tell(host):
    agent, served = Agent(host, hangs=True), {"served": "yes"}

    async def ask(name, text):
        await host.enqueue(name, Message.user(text), create=True, labels=served)

    async def hang(name):
        looks = agent.looks
        await ask(name, "delegate delegate look")
        while agent.looks == looks:  # noqa: ASYNC110
            await trio.sleep(0.01)

    async with host.serve(agent, labels=served, attempts=1):
        for name in ("parked", "paid", "with a Stop on its way", *STOPPED_PAYMENTS, "failed"):
            await ask(name, "fail" if name == "failed" else "pay")
            await host.wait(name)
        for name in STOPPED_PAYMENTS:
            await host.cancel(name)
        await hang("stopped tree")
        await host.cancel("stopped tree")
    async with ta.open_host() as elsewhere, await elsewhere.create(name="imported") as session:
        async with session.turn(Message.user("pay")) as turn, turn.step() as step:
            await step.reply(Message.assistant(ToolCall("c", "pay", "{}")))
            await step.park("c")
        log = await session.snapshot()
    await (await host.restore(log.header, log.events)).aclose()
    async with await host.open("paid", on_busy="wait") as session, session.tool("c") as tool:
        await tool.result("paid")
    await host.post("with a Stop on its way", events.REST, events.Rest("stopped"))
    await host.enqueue("queued", Message.user("delegate look"), create=True)
    served = {"served": "last"}
    async with host.serve(agent, labels=served):
        await hang("crashed tree")
        await trio.sleep(1)
        os._exit(0)


async def main(place):
    async with ta.open_host(place) as host:
        await tell(host)


if __name__ == "__main__":
    trio.run(main, sys.argv[1])
