"""A run with secrets in it, and ways to see what telemetry made of it."""

import pytest

from tests.support import ANY, reports
from tether_actors import Message, ToolCall, Usage, events
from tether_actors.telemetry import TelemetryStatistics

SECRET = "hunter2"


def counts(pending=0, exported=0, overflowed=0, withheld=0, failed=0):
    return TelemetryStatistics(pending, exported, overflowed, withheld, failed)


def diagnostics(host):
    return [str(report.exception) for report in reports(host)]


async def run_with_secrets_everywhere(host):
    """Gives how many events it appended."""
    seen = []
    with host.observe(lambda session, event: seen.append(event)):
        session = await host.create(name=SECRET, metadata={SECRET: SECRET}, cwd=SECRET)
        await session.append(ANY, {"model": SECRET, "turn": SECRET}, key=SECRET)
        await session.append(events.SESSION_TITLE, events.Title(SECRET))
        await session.append(events.REQUEST_HEADER, events.RequestHeader({SECRET: SECRET}, reason=SECRET))
        await session.append(events.MODEL_USAGE, events.ModelUsage(Usage(1), purpose=SECRET))
        calls = [ToolCall(f"{SECRET}{number}", SECRET, SECRET) for number in range(3)]
        async with session.turn(Message.user(SECRET), key=SECRET * 2) as turn, turn.step() as step:
            turn.reason = SECRET
            await step.stream(SECRET)
            await step.reply(Message.assistant(SECRET, *calls, extra={SECRET: SECRET}))
            async with step.tool(calls[0]) as tool:
                await tool.result(SECRET, meta={SECRET: SECRET})
            async with step.tool(calls[1]):
                raise ValueError(SECRET)
            await step.park(calls[2])
        await session.append(
            events.TOOL_RESULT, events.ToolMessage(Message.tool(calls[2].id, is_error=True), code=SECRET)
        )
        child = await session.spawn(name=SECRET * 2, metadata={SECRET: SECRET})
        with pytest.raises(ValueError, match=SECRET):
            async with child.turn(Message.user(SECRET)):
                raise ValueError(SECRET)
    return len(seen)


def raising(header, event):
    try:
        raise KeyError(event.data)
    except KeyError as error:
        raise ValueError(SECRET) from error
