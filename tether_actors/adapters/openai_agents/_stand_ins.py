"""Copies of agents and tools that know what the log has, so that the user's own are never changed."""

import copy
import dataclasses
from collections.abc import AsyncIterator
from typing import Any

import agents
from agents import Agent, FunctionTool, Handoff, ModelResponse, ToolGuardrailFunctionOutput
from openai.types.responses import Response

from tether_actors.adapters._durable.run import Run
from tether_actors.adapters.openai_agents._finish_reasons import watched
from tether_actors.adapters.openai_agents._team import sub_agent_of
from tether_actors.log.values.sources import from_text


class StoredReply(agents.Model):
    """The runner can only start with a request. This answers that from the log."""

    def __init__(self, items: list[Any]) -> None:
        self._items = items

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        return ModelResponse(Response.construct(output=self._items).output, agents.Usage(), None)

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        raise NotImplementedError("a stored reply is not streamed again")


def stand_in_for(agent: Agent[Any], run: Run[Any]) -> Agent[Any]:
    async def get_all_tools(context: Any) -> list[agents.Tool]:
        tools = await agent.get_all_tools(context)
        return [_tool_for(tool, run) if isinstance(tool, FunctionTool) else tool for tool in tools]

    stand_in = copy.copy(agent)
    stand_in.get_all_tools = get_all_tools  # type: ignore[assignment, method-assign]
    stand_in.model = watched(agent.model, run)
    stand_in.handoffs = [_handoff_for(each, run) for each in agent.handoffs]
    is_forced = agent.model_settings.tool_choice is not None
    if is_forced and agent.reset_tool_choice and agent.name in run.state.get("have_called", ()):
        stand_in.model_settings = dataclasses.replace(agent.model_settings, tool_choice=None)
    if run.is_resuming and any(result.is_from_library for result in run.results.values()):
        stand_in.tool_use_behavior = "run_llm_again"  # "Its outcome is unknown" is no answer.
    return stand_in


def _handoff_for(given: Agent[Any] | Handoff[Any, Any], run: Run[Any]) -> Handoff[Any, Any]:
    original = given if isinstance(given, Handoff) else agents.handoff(given)

    async def invoke(context: Any, arguments: str) -> Agent[Any]:
        return stand_in_for(await original.on_invoke_handoff(context, arguments), run)

    handoff = copy.copy(original)
    handoff.on_invoke_handoff = invoke
    return handoff


def _tool_for(original: FunctionTool, run: Run[Any]) -> FunctionTool:
    """A call that is to wait, for a person or for a sub-agent, interrupts the runner as an approval does."""
    is_sub_agent = sub_agent_of(original) is not None
    if not (run.is_resuming or is_sub_agent):
        return original

    def give_stored_result(data: agents.ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        result = run.results.get(data.context.tool_call_id)
        if result is None:
            return ToolGuardrailFunctionOutput.allow()
        return ToolGuardrailFunctionOutput.reject_content(result.said.text)

    async def must_wait(context: Any, arguments: dict[str, Any], id: str) -> bool:
        if id in run.results:
            return False
        if is_sub_agent:  # The tool itself refuses bad arguments.
            return isinstance(from_text(run.calls[id].arguments).get("input"), str)
        if run.calls[id].state == "parked":
            return True
        if run.is_cleared(id) or run.calls[id].has_begun:
            return False
        rule = original.needs_approval
        return await rule(context, arguments, id) if callable(rule) else rule

    tool = copy.copy(original)
    tool.tool_input_guardrails = [
        agents.ToolInputGuardrail(give_stored_result),
        *(tool.tool_input_guardrails or ()),
    ]
    if is_sub_agent or original.needs_approval:
        tool.needs_approval = must_wait
    return tool
