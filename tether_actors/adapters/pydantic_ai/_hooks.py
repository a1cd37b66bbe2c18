"""The capabilities by which a run of Pydantic AI reaches the log between its nodes."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import pydantic
from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolDefinition,
    ToolDenied,
    exceptions,
)
from pydantic_ai import messages as theirs
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.run import PendingMessage  # type: ignore[attr-defined, unused-ignore]
from pydantic_ai.usage import RunUsage

import tether_actors as ta
from tether_actors.adapters._durable.history import WAITING, Result
from tether_actors.adapters._durable.run import NO_KEY, Run
from tether_actors.adapters.pydantic_ai._dialect import parts_of, said_by

PydanticRun: TypeAlias = Run[theirs.ModelMessage]

USAGE = pydantic.TypeAdapter(RunUsage)
QUEUE = pydantic.TypeAdapter(
    list[PendingMessage], config=pydantic.ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
)


def progress_of(usage: RunUsage, queue: Any) -> dict[str, Any]:
    """The counters that a tool can change: by running another agent, or with `ctx.enqueue`."""
    return {
        "usage": USAGE.dump_python(usage, mode="json", exclude={"tool_calls"}, exclude_defaults=True),
        "queue": QUEUE.dump_python(list(queue), mode="json"),
    }


def _parts_for(call: theirs.ToolCallPart, value: object) -> list[theirs.ModelRequestPart]:
    name, id = call.tool_name, call.tool_call_id
    if isinstance(value, ToolDenied):
        return [theirs.ToolReturnPart(name, value.message, id, outcome="denied")]
    given: Any = value if isinstance(value, theirs.ToolReturn) else theirs.ToolReturn(value)
    parts: list[theirs.ModelRequestPart] = [
        theirs.ToolReturnPart(name, given.return_value, id, metadata=given.metadata)
    ]
    if given.tools:
        parts.append(theirs.ToolAvailabilityDeltaPart(tools_added=list(given.tools), tool_call_id=id))
    if given.content:
        parts.append(theirs.UserPromptPart(given.content))
    return parts


def _as_if_run(ctx: RunContext[Any], result: Result[theirs.ModelMessage]) -> theirs.ToolReturn:
    """Return or raise what the tool did, and count it as the framework did."""
    part, *others = parts_of(result)
    if part.outcome == "retried" and ctx.tool_manager is not None:
        ctx.tool_manager.failed_tools.add(part.tool_name)
        raise exceptions.ToolRetryError(part)
    if part.outcome != "success":
        raise exceptions.ToolFailedError(part)
    ctx.usage.tool_calls += 1
    returned: theirs.ToolReturn = theirs.ToolReturn(part.content, metadata=part.metadata)
    for other in others:
        if isinstance(other, theirs.UserPromptPart):
            returned.content = other.content
        else:
            returned.tools = other.tools_added
    return returned


@dataclasses.dataclass
class Tools(AbstractCapability[Any]):
    """It is outermost, so a stored result is what the agent's own hooks made of it."""

    run: PydanticRun
    retries: dict[str, int]

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def prepare_tools(
        self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        ctx.retries.update(self.retries)  # The first step's counts are carried on by the framework.
        self.retries = {}
        return tool_defs

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: theirs.ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        run, id = self.run, call.tool_call_id
        if id in run.results:
            return _as_if_run(ctx, run.results[id])
        pending = run.calls.get(id)
        if pending is None:  # A tool has called another, which is part of its own run.
            return await handler(args)
        if pending.waits_for == "answer":
            return self._deferred(ctx, exceptions.CallDeferred())
        if (pending.is_approved or pending.state == "parked") and not ctx.tool_call_approved:
            raise exceptions.ApprovalRequired
        await run.begin(id)
        try:
            value = await handler(args)
        except exceptions.ApprovalRequired:
            await run.set_aside(id, lambda tool: tool.park(approval=True))
            raise
        except exceptions.CallDeferred as deferral:
            await run.set_aside(id, lambda tool: tool.park())
            return self._deferred(ctx, deferral)
        except exceptions.SkipToolExecution as skip:
            await self._finish(ctx, _parts_for(call, skip.result))
            raise
        except exceptions.ToolRetryError as retry:
            await self._finish(ctx, [retry.tool_retry])
            raise
        except exceptions.ToolFailedError as failure:
            await self._finish(ctx, [failure.tool_failed])
            raise
        await self._finish(ctx, _parts_for(call, value))
        return value

    def _deferred(self, ctx: RunContext[Any], deferral: exceptions.CallDeferred) -> str:
        if not ctx.tool_call_approved:
            raise deferral
        self.run.is_waiting = True  # The framework offers a call to its handlers only once.
        return WAITING

    async def _finish(self, ctx: RunContext[Any], parts: list[Any]) -> None:
        request, part = theirs.ModelRequest(parts), parts[0]
        result, *others = [said.message for said in said_by(request)]
        assert result.tool_result is not None
        content = [*result.tool_result.content, *[block for other in others for block in other.content]]
        is_plain = part.outcome == "success" and part.metadata is None and part.content == result.text
        progress = progress_of(ctx.usage, ctx.pending_messages or [])
        await self.run.finish(
            ta.Message.tool(part.tool_call_id, *content, is_error=part.outcome != "success"),
            None if is_plain and not others else [request],
            {name: value for name, value in progress.items() if value != self.run.state.get(name)},
        )


def call_key(ctx: RunContext[Any]) -> str:
    """Names the call that a tool is running, and no other. Give it to a service as an idempotency key."""
    for capability in ctx.capabilities.values():
        if isinstance(capability, Tools) and ctx.tool_call_id in capability.run.calls:
            return capability.run.calls[ctx.tool_call_id].key
    raise ta.ArgumentError(NO_KEY)


@dataclasses.dataclass
class Parking(AbstractCapability[Any]):
    """It comes last, so it gets the deferred calls that the agent's own handlers have left."""

    run: PydanticRun

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        run, decided = self.run, DeferredToolResults()
        for id in [call.tool_call_id for call in requests.approvals]:
            if run.is_cleared(id):
                decided.approvals[id] = True
            else:
                await run.ask_for_approval(id)
                decided.approvals[id] = ToolDenied(WAITING)
        for id in [call.tool_call_id for call in requests.calls]:
            if id in run.results:
                part = parts_of(run.results[id])[0]
                is_error = run.results[id].said.is_error
                decided.calls[id] = exceptions.ToolFailed(part.content) if is_error else part.content
            else:
                await run.wait_for_answer(id)
                decided.calls[id] = WAITING
        return decided


@dataclasses.dataclass
class Streaming(AbstractCapability[Any]):
    run: PydanticRun

    async def on_event(self, ctx: RunContext[Any], *, event: theirs.AgentStreamEvent) -> None:
        if isinstance(event, theirs.PartStartEvent):
            await self.run.stream(*_chunks(event.part, event.index))
        elif isinstance(event, theirs.PartDeltaEvent):
            await self.run.stream(*_chunks(event.delta, event.index))


def _chunks(piece: object, index: int) -> list[ta.events.Chunk]:
    match piece:
        case theirs.TextPart(content=text) | theirs.TextPartDelta(content_delta=text) if text:
            return [ta.events.Chunk(ta.sanitize(text))]
        case theirs.ThinkingPart(content=str(text)) | theirs.ThinkingPartDelta(content_delta=str(text)) if (
            text
        ):
            return [ta.events.Chunk(ta.sanitize(text), "reasoning")]
        case theirs.ToolCallPart(tool_name=name, tool_call_id=id):
            text = piece.args_as_json_str() if isinstance(piece.args, dict) else piece.args or ""
            return [ta.events.Chunk(ta.sanitize(text), "tool_call", call_id=id, name=name, index=index)]
        case theirs.ToolCallPartDelta(args_delta=str(text)):
            return [ta.events.Chunk(ta.sanitize(text), "tool_call", index=index)]
    return []
