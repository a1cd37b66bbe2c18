"""A tool call that waits for approval, across a restart. Run it twice. The model is scripted."""

import trio

import tether_actors as ta
from tether_actors import Message, ToolCall


async def scripted_model(step: ta.Step) -> Message:
    last = step.snapshot.messages()[-1]
    if last.role == "user":
        return Message.assistant("That needs approval.", ToolCall("call_1", "refund", '{"order": 7}'))
    return Message.assistant(f"Done. {last.text}")


async def run_call(scope: ta.Session | ta.Step, call: ToolCall | ta.PendingCall) -> None:
    if await scope.park(call):
        return
    async with scope.tool(call) as tool:
        await tool.result("Refunded 20 euros.")


async def agent(session: ta.Session) -> None:
    async with session.turn() as turn:
        for pending in turn.calls:
            await run_call(session, pending)
        while await turn.needs_step():
            async with turn.step() as step:
                reply = await scripted_model(step)
                await step.reply(reply)
                for call in reply.tool_calls:
                    await run_call(step, call)


async def main() -> None:
    async with ta.open_host("approval.db") as host, host.serve(agent):
        await (await host.open("refund", create=True, on_busy="wait")).aclose()
        await host.wait("refund")
        parked = await host.parked_calls("refund")
        if parked:
            await host.approve(parked[0].key)
            print((await host.wait("refund")).answer().text)
        else:
            await host.enqueue("refund", Message.user("Refund order 7."))
            (call,) = (await host.wait("refund")).pending_calls
            print(f"Parked {call.name}({call.arguments}). Run this again to approve it.")


if __name__ == "__main__":
    trio.run(main)
