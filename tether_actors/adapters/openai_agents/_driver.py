"""One call of the SDK's runner, with the hooks by which it reaches the log."""

import asyncio
import contextlib
import dataclasses
import inspect
import json
from typing import Any, NamedTuple

import agents
from agents import Agent, ItemHelpers, ModelResponse, RunConfig, RunContextWrapper, RunHooks, Runner, Usage
from agents.result import RunResult, RunResultStreaming
from agents.run import CallModelData, ModelInputData
from agents.tool_context import ToolContext

import tether_actors as ta
from tether_actors.adapters._durable.history import Then
from tether_actors.adapters._durable.run import NO_KEY, BrokenReplyError, Run, StartAgain, says
from tether_actors.adapters.openai_agents._finish_reasons import WatchedProvider, is_broken_stream, watched
from tether_actors.adapters.openai_agents._stand_ins import StoredReply, stand_in_for
from tether_actors.adapters.openai_agents._team import member_of, sub_agent_of
from tether_actors.formats import openai_responses
from tether_actors.log.values.sources import from_text

_COUNTS = "requests", "input_tokens", "output_tokens", "total_tokens"
# Where the context of one call holds that call's key.
_KEY = "_tether_call_key"


class Options(NamedTuple):
    first: Agent[Any]
    max_turns: int | None
    hooks: RunHooks[Any]
    config: RunConfig
    stream: bool
    is_sub_agent: bool = False


class _Pause(Exception):
    """The runner is about to ask the model, and the run cannot yet."""


def _results_in(items: list[Any]) -> list[ta.Message]:
    """Those that the items end with."""
    start = len(items)
    while start and items[start - 1].get("type") == "function_call_output":
        start -= 1
    return openai_responses.parse(ta.sanitize(items[start:]))


class Driver(RunHooks[Any]):
    def __init__(self, run: Run[Any], team: dict[str, Agent[Any]], options: Options) -> None:
        self._run = run
        self._team = team
        self._options = options
        self._speaker = member_of(team, run.state["speaker"]) if run.state else options.first
        # A new run starts at the first agent, and sees what the last one's handoffs had filtered out.
        self._input = (run.history.items if run.state else run.history.unfiltered) + run.history.request()
        self._usage = Usage(**run.state.get("usage", {}))
        self._has_asked = False
        self._has_logged_chunks = asyncio.Event()
        self._handoff_result: str | None = None
        self._unchecked: list[int] = []
        # An answer is not stored until the output guardrails have passed it.
        self._held: ModelResponse | None = None

    async def drive(self, context: Any) -> None:
        run, options = self._run, self._options
        first = stand_in_for(self._speaker, run)
        first.input_guardrails = []
        config = dataclasses.replace(
            options.config, input_guardrails=None, call_model_input_filter=self._before_request
        )
        config.model = watched(config.model, run)
        config.model_provider = WatchedProvider(config.model_provider, run)
        turns = None if options.max_turns is None else options.max_turns - run.state.get("turns", 0)
        if run.is_resuming:
            reply = run.history.last_reply
            self._input = run.history.items[: len(run.history.items) - len(reply)]
            config.model, turns = StoredReply(reply), None
        arguments: dict[str, Any] = {
            "context": context,
            "max_turns": turns,
            "hooks": self,
            "run_config": config,
        }
        result: RunResult | RunResultStreaming
        try:
            if options.stream and not run.is_resuming:
                result = await self._streamed(first, arguments)
            else:
                result = await Runner.run(first, list(self._input), **arguments)
        except _Pause:
            return
        except agents.ModelBehaviorError as error:
            if is_broken_stream(error):
                raise BrokenReplyError from error
            raise
        except agents.OutputGuardrailTripwireTriggered:
            if self._held is not None:
                usage = ta.events.ModelUsage(_usage_of(self._held), purpose="a blocked answer")
                run.last_words.append(ta.Draft(ta.events.MODEL_USAGE, usage))
            raise
        await self._end(result)

    async def _streamed(self, first: Agent[Any], arguments: dict[str, Any]) -> RunResultStreaming:
        result = Runner.run_streamed(first, list(self._input), **arguments)
        try:
            async for event in result.stream_events():
                if event.type != "raw_response_event":
                    continue
                if not self._has_output_guardrails():
                    await self._run.stream(*openai_responses.chunks(event.data))
                if event.data.type in ("response.completed", "response.incomplete"):
                    self._has_logged_chunks.set()
        finally:
            loop = result.run_loop_task
            if loop is not None and not loop.done():
                result.cancel()
                await asyncio.wait([loop])
        return result

    async def _end(self, result: RunResult | RunResultStreaming) -> None:
        run, items = self._run, result.to_input_list(mode="normalized")
        for asking in result.interruptions:
            await self._set_aside(asking.call_id, asking.tool_name)
        # A parent's model is given what the SDK would give it.
        output = str(result.final_output) if self._options.is_sub_agent else result.final_output
        if self._held is not None:  # Unless an output message is to follow, nothing need be checked again.
            says_it = says(openai_responses.parse_reply({"output": self._held.to_input_items()}), output)
            await self._store_held("end" if says_it else "act")
        await run.answer(output, _results_in(items), items)

    async def _set_aside(self, id: str | None, name: str | None) -> None:
        run = self._run
        if id not in run.calls:
            raise ta.GiveUp(f"{name!r} needs approval inside another tool, where the log cannot wait for it")
        tool: Any = next((each for each in self._speaker.tools if each.name == name), None)
        sub = sub_agent_of(tool)
        if sub is None or (tool.needs_approval and not run.is_cleared(id)):
            await run.ask_for_approval(id)
        else:
            task = from_text(run.calls[id].arguments)["input"]
            await run.delegate(id, task, {"sub_agent": sub.agent.name, "max_turns": sub.max_turns})

    def _has_output_guardrails(self) -> bool:
        return bool(self._speaker.output_guardrails or self._options.config.output_guardrails)

    async def _before_request(self, data: CallModelData[Any]) -> ModelInputData:
        run = self._run
        if run.is_resuming and not self._has_asked:
            return data.model_data
        self._input = list(data.model_data.input)
        if self._has_asked:
            await self._store_held("act")
            if not await run.settle(self._results(), self._input):
                raise _Pause
            if run.is_resuming:  # This runner has no model but the stored reply.
                raise StartAgain
        self._unchecked = _input_since_the_last_reply(await run.before_request())
        own_filter = self._options.config.call_model_input_filter
        filtered = data.model_data if own_filter is None else own_filter(data)
        return await filtered if inspect.isawaitable(filtered) else filtered

    def _results(self) -> list[ta.Message]:
        """A handoff's filter may have taken them out of the input, and the log needs one for each call."""
        results, handed_over = _results_in(self._input), self._handoff_result
        self._handoff_result = None
        if handed_over is None:
            return results
        shown = {result.tool_result.call_id for result in results if result.tool_result}
        return results + [ta.Message.tool(id, handed_over) for id in self._run.calls if id not in shown]

    async def _check_input(self, context: RunContextWrapper[Any]) -> None:
        """The runner checks only the input that it starts with, and not before the model has it."""
        first = self._options.first
        given: Any = list(self._input)
        if len(given) == 1 and isinstance(given[0].get("content"), str):
            given = given[0]["content"]
        for guardrail in [*first.input_guardrails, *(self._options.config.input_guardrails or ())]:
            verdict = await guardrail.run(first, given, context)
            if verdict.output.tripwire_triggered:
                self._run.blocked = self._unchecked
                raise agents.InputGuardrailTripwireTriggered(verdict)

    async def _store(self, response: ModelResponse, then: Then) -> None:
        items = response.to_input_items()
        message = openai_responses.parse_reply({"output": items})
        model = self._options.config.model or self._speaker.model
        name = model if isinstance(model, str) else getattr(model, "model", None)
        await self._run.reply(
            message, items, self._input + items, then, usage=_usage_of(response), model=name
        )

    async def _store_held(self, then: Then) -> None:
        held, self._held = self._held, None
        if held is not None:
            await self._store(held, then)

    async def on_agent_start(self, context: Any, agent: Agent[Any]) -> None:
        if not self._has_asked:
            context.usage.add(self._usage)
        await self._options.hooks.on_agent_start(context, agent)

    async def on_agent_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        await self._options.hooks.on_agent_end(context, agent, output)

    async def on_llm_start(self, context: Any, agent: Agent[Any], *request: Any) -> None:
        if self._unchecked:
            await self._check_input(context)
        if not self._run.is_resuming:
            await self._options.hooks.on_llm_start(context, agent, *request)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        run, self._has_asked = self._run, True
        if run.is_resuming:
            return
        if self._options.stream:  # The runner is a task of its own, and may be ahead of its events.
            await self._has_logged_chunks.wait()
            self._has_logged_chunks.clear()
        has_calls = any(item.type == "function_call" for item in response.output)
        run.state = {
            "speaker": agent.name,
            "turns": run.state.get("turns", 0) + 1,
            "have_called": sorted({*run.state.get("have_called", ()), *([agent.name] if has_calls else [])}),
            "usage": {name: getattr(context.usage, name) for name in _COUNTS},
        }
        if self._has_output_guardrails() and not has_calls:
            self._held = response
        else:
            await self._store(response, "act")
        await self._options.hooks.on_llm_end(context, agent, response)

    async def on_handoff(self, context: Any, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        self._speaker = self._team[to_agent.name]
        self._run.state["speaker"] = to_agent.name
        self._handoff_result = json.dumps({"assistant": to_agent.name})
        await self._options.hooks.on_handoff(context, from_agent, to_agent)

    async def on_tool_start(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        context.run_config = self._options.config  # An agent that runs inside the tool inherits this.
        vars(context)[_KEY] = (await self._run.begin(context.tool_call_id)).key
        await self._options.hooks.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Agent[Any], tool: Any, result: object) -> None:
        await self._run.finish(_results_in([_output_item(context, tool, result)])[0])
        await self._options.hooks.on_tool_end(context, agent, tool, result)


def call_key(context: RunContextWrapper[Any]) -> str:
    """Names the call that a tool is running, and no other. Give it to a service as an idempotency key."""
    key: str | None = vars(context).get(_KEY)
    if key is None:
        raise ta.ArgumentError(NO_KEY)
    return key


def _output_item(context: ToolContext[Any], tool: agents.FunctionTool, result: object) -> Any:
    assert context.tool_call is not None
    with contextlib.suppress(agents.UserError):  # An error's text need not fit the tool's schema.
        schema = tool.output_json_schema
        return ItemHelpers.tool_call_output_item(context.tool_call, result, output_json_schema=schema)
    return ItemHelpers.tool_call_output_item(context.tool_call, result)


def _usage_of(response: ModelResponse) -> ta.Usage:
    return openai_responses.usage({"usage": response.usage}) or ta.Usage()


def _input_since_the_last_reply(snapshot: ta.Snapshot) -> list[int]:
    found = []
    for entry in reversed(snapshot.entries()):
        if entry.message.role == "assistant":
            break
        if entry.message.role == "user":
            found.append(entry.seq)
    return found
