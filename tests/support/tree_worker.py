"""A worker for the chaos test: `python -m tests.support.tree_worker STORE FILE ATTEMPTS`.

Its scripted model gives each session above the leaves a foreground sub-agent, a background one and a payment.
It notes in the file each payment, and each request that a provider would refuse.
"""

import logging
import os
import random
import signal
import sys

import trio

import tether_actors as ta
from tests.support.provider_samples import checked
from tether_actors import Message, ToolCall

DEPTH = 2


def note(*words):
    with open(sys.argv[2], "a") as file:
        file.write(" ".join(map(str, words)) + "\n")


def scripted_model(snapshot):
    """Asks again for whatever was not started."""
    calls = {call.id: call.name for message in snapshot.messages() for call in message.tool_calls}
    results = [message.tool_result for message in snapshot.messages() if message.role == "tool"]
    done = {calls[result.call_id] for result in results if "not started" not in result.text}
    wanted = {"pay"} | ({"foreground", "background"} if snapshot.header.delegation_depth < DEPTH else set())
    made = [ToolCall(f"c{snapshot.next_offset}{name}", name, "{}") for name in sorted(wanted - done)]
    return Message.assistant("working" if made else "finished", *made)


async def run_tool(host, session, scope):
    async with scope as tool:
        await trio.sleep(random.random() / 20)
        if tool.call.name == "pay":
            note("paid", session.id, tool.call.id)
            return await tool.result("paid")
        async with await session.spawn(call=tool.call, metadata={"kind": tool.call.name}) as child:
            await child.enqueue(Message.user(f"task for {child.id}"), key="task")
        await tool.result((await host.wait(child.id)).status if tool.call.name == "foreground" else "started")
    return None


async def run_tools(host, session, scopes):
    async with trio.open_nursery() as nursery:
        for scope in scopes:
            nursery.start_soon(run_tool, host, session, scope)


async def agent(host, session):
    async with session.turn() as turn:
        if session.header.name == "poison":
            await trio.sleep(0.2)
            os.kill(os.getpid(), signal.SIGKILL)
        pending = [call for call in (await session.snapshot()).pending_calls if call.resumable]
        await run_tools(
            host, session, [session.tool(call, resumable=True, propagate=True) for call in pending]
        )
        while True:
            async with turn.step(keep_partial=False) as step:
                try:
                    checked(step.snapshot)
                except Exception as error:
                    note("invalid", session.id, repr(error))
                for word in ("one ", "two "):
                    await trio.sleep(random.random() / 20)
                    await step.stream(word)
                reply = scripted_model(step.snapshot)
                await step.reply(reply)
                scopes = [step.tool(c, resumable=c.name != "pay", propagate=True) for c in reply.tool_calls]
                await run_tools(host, session, scopes)
            if not reply.tool_calls:
                break
        if session.header.metadata.get("kind") == "background":
            await host.enqueue(
                session.header.parent_id, Message.user(f"report of {session.id}"), key=str(session.id)
            )


async def main(store, _, attempts):
    logging.disable()
    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        async with (
            ta.open_host(store) as host,
            host.serve(lambda session: agent(host, session), attempts=int(attempts)),
        ):
            print(flush=True)
            await anext(signals)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
