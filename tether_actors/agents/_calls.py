"""Running a model's calls: together, each at most once unless it is resumable, and with approval."""

import inspect
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import anyio.from_thread
import anyio.lowlevel
import anyio.to_thread
import pydantic_core

import tether_actors as ta
from tether_actors import events
from tether_actors.agents._tools import Call, FunctionTool

AnyTool: TypeAlias = FunctionTool[..., Any]
AnyCall: TypeAlias = ta.ToolCall | ta.PendingCall

_UNKNOWN = "Its outcome is unknown: it may have taken effect. Check before you repeat it."


async def run_calls(
    session: ta.Session, owner: ta.Session | ta.Step, tools: Mapping[str, AnyTool], calls: Iterable[AnyCall]
) -> None:
    """An error waits for the other calls, since one that is cancelled may have no way to be resumed."""
    errors: list[Exception] = []

    async def run(call: AnyCall) -> None:
        try:
            await _run_call(session, owner, tools.get(call.name), call)
        except Exception as error:
            errors.append(error)

    async with anyio.create_task_group() as group:
        for call in calls:
            group.start_soon(run, call)
    if errors:
        raise errors[0] if len(errors) == 1 else ExceptionGroup("several calls raised", errors)


async def _run_call(
    session: ta.Session, owner: ta.Session | ta.Step, tool: AnyTool | None, call: AnyCall
) -> None:
    has_begun = isinstance(call, ta.PendingCall) and call.has_begun
    try:
        if tool is None:
            raise LookupError(f"there is no tool named {call.name!r}")
        if has_begun and not tool.resumable:
            raise LookupError(f"{call.name} can no longer be resumed")
        arguments = tool.parse(call.arguments)
        needs_approval = await _awaited(
            tool.approval(**arguments) if callable(tool.approval) else tool.approval
        )
    except (ta.GiveUp, ta.RetryLater):
        raise
    except Exception as error:
        problem = f"The call was interrupted, and {error}. {_UNKNOWN}" if has_begun else error
        async with owner.tool(call, resumable=has_begun) as scope:
            await scope.result(problem, is_error=True)
        return
    if needs_approval and await owner.park(call, expires=tool.expires):
        return
    async with owner.tool(call, resumable=tool.resumable) as scope:
        await _run_function(tool, Call(session, scope), arguments)


async def _run_function(tool: AnyTool, call: Call, arguments: dict[str, Any]) -> None:
    function = partial(tool.function, **arguments | dict.fromkeys(tool.call_parameters, call))
    with anyio.move_on_after(tool.timeout) as limit:
        is_async = inspect.iscoroutinefunction(tool.function)
        output = await _awaited(function() if is_async else await _on_a_thread(function, call))
    if limit.cancelled_caught:
        await call.scope.result(f"The call timed out after {tool.timeout:g} s. {_UNKNOWN}", is_error=True)
    elif isinstance(output, ta.ToolResult):
        await call.scope.result(*output.content, is_error=output.is_error)
    else:
        await call.scope.result(output)


async def _awaited(value: object) -> object:
    return await value if inspect.isawaitable(value) else value


async def _on_a_thread(function: Callable[[], object], call: Call) -> object:
    """A thread cannot be cancelled, so it is left running, and what it gives is logged as a late result."""
    outcome: Future[object] = Future()
    loop = anyio.lowlevel.current_token()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(error)

    def outlast() -> None:
        error = outcome.exception()
        with suppress(anyio.RunFinishedError):
            anyio.from_thread.run(_log_late_result, call, error or outcome.result(), token=loop)

    try:
        await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
    except anyio.get_cancelled_exc_class():
        if not outcome.cancel():
            threading.Thread(target=outlast, daemon=True).start()
        raise
    return outcome.result()


async def _log_late_result(call: Call, output: object) -> None:
    clean = ta.sanitize(output)
    text = clean if isinstance(clean, str) else pydantic_core.to_json(clean, serialize_unknown=True).decode()
    result = ta.Message.tool(call.scope.call.id, text, is_error=isinstance(output, BaseException))
    with suppress(ta.HostClosedError, ta.SessionNotFoundError, ta.SessionBusyError):
        await call.host.post(call.session.id, events.LATE_RESULT, events.ToolMessage(result))
        # A post reaches the log through the session's owner, and by now there may be none.
        session = await call.host.open(call.session.id)
        await session.aclose()
