"""A tool call that waits for approval, across a restart. Run it twice. The model is scripted."""

import trio

import tether_actors as ta
from tether_actors import Message, ToolCall


async def ask(session: ta.Session) -> None:
    async with session.turn(Message.user("Refund order 7.")) as turn, turn.step() as step:
        call = ToolCall(f"call_{turn.number}", "refund", '{"order": 7}')
        await step.reply(Message.assistant("That needs approval.", call))
        await step.park(call)
    print(f"Parked {call.name}({call.arguments}). Run this again to approve it.")


async def approve(session: ta.Session, pending: ta.PendingCall) -> None:
    async with session.tool(pending) as tool:
        await tool.result("Refunded 20 euros.")
    async with session.turn() as turn, turn.step() as step:
        await step.reply(Message.assistant(f"Done. {step.snapshot.messages()[-1].text}"))
    print((await session.messages())[-1].text)


async def main() -> None:
    async with ta.open_host("approval.db") as host, await host.open("refund", create=True) as session:
        parked = [call for call in (await session.snapshot()).pending_calls if call.state == "parked"]
        await (approve(session, parked[0]) if parked else ask(session))


if __name__ == "__main__":
    trio.run(main)
