"""A scripted agent whose runs wait. Each word of the first message names a call, or a trouble."""

import tether_actors as ta
from tether_actors import Message, ToolCall


async def _run(scope, call):
    name, _, task = call.name.partition("_")
    if name == "pay" and await scope.park(call, expires=3600):
        return
    async with scope.tool(call) as tool:
        if name == "job":
            await tool.park()
        elif name in ("ask", "start"):
            await tool.delegate(Message.user(task), background=name == "start")
        await tool.result(f"{name} done")


async def agent(session):
    async with session.turn() as turn:
        for call in turn.calls:
            await _run(session, call)
        while await turn.needs_step():
            async with turn.step() as step:
                words = step.snapshot.messages()[0].text.split()
                if words == ["broken"]:
                    raise ta.GiveUp("the password is wrong")
                if words == ["flaky"] and turn.number == 1:
                    await step.stream("Hal")
                    raise ta.RetryLater(30)
                is_first = not any(message.tool_calls for message in step.snapshot.messages())
                calls = [ToolCall(word, word, '{"n":1}') for word in words if is_first and word != "flaky"]
                await step.reply(Message.assistant(*calls or ["Done"]))
                for call in calls:
                    await _run(step, call)


async def start(host, words, name="chat", **options):
    await host.enqueue(name, Message.user(words), create=True, **options)
    return await host.wait(name)
