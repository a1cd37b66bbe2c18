"""The agents that a run can reach, and which of them can be made durable."""

import inspect
from typing import Any, NamedTuple

import agents
from agents import Agent, FunctionTool, Handoff, HostedMCPTool

import tether_actors as ta

_RUN_BY_THE_PROVIDER = (
    agents.CodeInterpreterTool,
    agents.FileSearchTool,
    agents.ImageGenerationTool,
    agents.ToolSearchTool,
    agents.WebSearchTool,
)
# With any of these options, `as_tool` does more than give an agent a text and take its output.
_CUSTOM_OPTIONS = (
    "conversation_id",
    "custom_output_extractor",
    "hooks",
    "on_stream",
    "previous_response_id",
    "run_config",
    "session",
    "should_capture_tool_input",
)


class SubAgent(NamedTuple):
    agent: Agent[Any]
    max_turns: int | None


def sub_agent_of(tool: object) -> SubAgent | None:
    """The agent behind a plain `as_tool`. The SDK has no public way to it; without one, it is any tool."""
    if not isinstance(tool, FunctionTool) or not hasattr(tool.on_invoke_tool, "_invoke_tool_impl"):
        return None
    agent = getattr(tool, "_agent_instance", None)
    if agent is None or callable(tool.needs_approval) or tool.timeout_seconds:
        return None
    options = inspect.getclosurevars(tool.on_invoke_tool._invoke_tool_impl).nonlocals  # noqa: SLF001
    is_custom = any(options.get(name, True) not in (None, False) for name in _CUSTOM_OPTIONS)
    if is_custom or tool.tool_input_guardrails or tool.tool_output_guardrails:
        return None
    return SubAgent(agent, options.get("max_turns"))


def team_of(first: Agent[Any]) -> dict[str, Agent[Any]]:
    """By name, which is how the log says who speaks."""
    team: dict[str, Agent[Any]] = {}
    unvisited = [first]
    while unvisited:
        agent = unvisited.pop()
        if agent.name not in team:
            _check(agent)
            team[agent.name] = agent
            unvisited += map(_target_of, agent.handoffs)
            unvisited += [sub.agent for sub in map(sub_agent_of, agent.tools) if sub is not None]
        elif team[agent.name] is not agent:
            raise ta.ArgumentError(
                f"two agents have the name {agent.name!r}, so a log cannot say which speaks"
            )
    return team


def member_of(team: dict[str, Agent[Any]], name: str) -> Agent[Any]:
    if name not in team:
        raise ta.GiveUp(f"this run was with the agent {name!r}, which has been renamed or removed")
    return team[name]


def _target_of(handoff: Agent[Any] | Handoff[Any, Any]) -> Agent[Any]:
    if isinstance(handoff, Agent):
        return handoff
    reference = getattr(handoff, "_agent_ref", None)
    target = None if reference is None else reference()
    if not isinstance(target, Agent):
        raise ta.ArgumentError(
            f"the agent behind {handoff.tool_name!r} could not be found after a crash: make it with handoff()"
        )
    return target


def _check(agent: Agent[Any]) -> None:
    for tool in agent.tools:
        asks_nobody = isinstance(tool, HostedMCPTool) and tool.tool_config.get("require_approval") == "never"
        if not (asks_nobody or isinstance(tool, (FunctionTool, *_RUN_BY_THE_PROVIDER))):
            raise ta.ArgumentError(
                f"{agent.name!r} has a {type(tool).__name__}, whose calls or approvals are not function"
                " calls, so a log cannot keep them from being repeated"
            )
    stops_at_a_tool = agent.tool_use_behavior != "run_llm_again"
    if callable(agent.tool_use_behavior) or (stops_at_a_tool and agent.output_type not in (None, str)):
        raise ta.ArgumentError(
            f"the tool_use_behavior of {agent.name!r} needs the object that a tool returned, and a log has"
            " only its text"
        )
