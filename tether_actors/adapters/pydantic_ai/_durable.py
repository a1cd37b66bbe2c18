"""Running an agent of Pydantic AI's node by node, from where its session's log ends."""

from collections.abc import Collection
from typing import Any

from pydantic_ai import Agent, AgentRun, CallToolsNode, ModelRequestNode
from pydantic_ai import messages as theirs
from pydantic_ai.capabilities import ReinjectSystemPrompt
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.models import Model
from pydantic_ai.models.function import FunctionModel

import tether_actors as ta
from tether_actors.adapters._durable.history import Then
from tether_actors.adapters._durable.run import BrokenReplyError, ForSession, Served, served
from tether_actors.adapters.pydantic_ai import _hooks as hooks
from tether_actors.adapters.pydantic_ai._dialect import PydanticDialect, answers_in, content_of, said_by
from tether_actors.adapters.pydantic_ai._finish_reasons import FinishReasons, is_broken_stream, models_in
from tether_actors.runtime.serving.failures import ending_for

_OPTIONS = (
    "capabilities",
    "instructions",
    "metadata",
    "model",
    "model_settings",
    "output_type",
    "retries",
    "toolsets",
    "usage_limits",
)


def durable(
    agent: Agent[Any, Any],
    *,
    deps: ForSession | None = None,
    resumable: Collection[str] = (),
    stream: bool = True,
    **options: Any,
) -> Served:
    """A function for `serve` that runs the agent, and after a crash goes on from the log.

    `deps(session)`, plain or async, makes the dependencies. A tool that is named in `resumable` is run again
    if a crash cuts it short. `options` go to `agent.run`.
    """
    if not isinstance(agent, Agent):
        raise ta.ArgumentError(f"durable takes a pydantic_ai.Agent, not a {type(agent).__name__}")
    for name in options.keys() - _OPTIONS:
        raise ta.ArgumentError(
            f"{name} is for one run in one process; under durable, the options are {', '.join(_OPTIONS)}"
        )
    given = list(options.pop("capabilities", None) or ())
    own: list[object] = []
    agent.root_capability.apply(own.append)
    for capability in own + given:
        if isinstance(capability, BaseDurabilityCapability):
            raise ta.ArgumentError(
                f"the agent has {type(capability).__name__}, and only one engine can run it"
            )
    if not any(isinstance(capability, ReinjectSystemPrompt) for capability in own + given):
        given.append(ReinjectSystemPrompt())

    async def drive(run: hooks.PydanticRun, dependencies: Any) -> None:
        capabilities = [*given, hooks.Tools(run, run.state.get("retries", {})), hooks.Parking(run)]
        capabilities.append(FinishReasons(run))
        if stream and all(map(_can_stream, models_in(options.get("model") or agent.model))):
            capabilities.append(hooks.Streaming(run))
        history, prompt = _history_and_prompt(run)
        async with agent.iter(
            prompt,
            message_history=history,
            conversation_id=str(run.session.id),
            deps=dependencies,
            usage=hooks.USAGE.validate_python(run.state.get("usage", {})),
            capabilities=capabilities,
            infer_name=False,
            **options,
        ) as running:
            await _take_nodes(run, running)
        if running.result is not None:
            messages = running.result.all_messages()
            await run.answer(running.result.output, answers_in(_after_reply(messages)), messages)

    return served(PydanticDialect(), drive, deps, resumable)


def _can_stream(model: object) -> bool:
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return not isinstance(model, Model) or type(model).request_stream is not Model.request_stream


def _history_and_prompt(run: hooks.PydanticRun) -> tuple[list[theirs.ModelMessage], Any]:
    request = [] if run.is_resuming else run.history.request()
    match request:
        case [theirs.ModelRequest(parts=[theirs.UserPromptPart(content=prompt)])]:
            return list(run.history.items), prompt
    return run.history.items + request, None


def _after_reply(messages: list[theirs.ModelMessage]) -> list[theirs.ModelMessage]:
    start = len(messages)
    while start and messages[start - 1].kind == "request":
        start -= 1
    return messages[start:]


async def _take_nodes(run: hooks.PydanticRun, running: AgentRun[Any, Any]) -> None:
    _restore_counters(run, running)
    node: Any = running.next_node
    node = await running.next(node)
    for message in reversed(await run.session.messages()):
        if message.role == "user" and "is_feedback" not in message.extra:
            running.ctx.deps.prompt = content_of(message.content)
            break
    if run.is_resuming:  # By itself, an agent that has instructions would ask the model again.
        reply = run.history.items[-1]
        assert isinstance(reply, theirs.ModelResponse)
        node = node if isinstance(node, CallToolsNode) else CallToolsNode(reply)
    while running.result is None:
        is_request = isinstance(node, ModelRequestNode)
        if is_request:
            await run.before_request()
        last = running.ctx.state.message_history[-1:]
        try:
            node = await running.next(node)
        except Exception as error:
            if is_request and is_broken_stream(error) and ending_for(error).kind != "passing":
                raise BrokenReplyError from error
            raise
        _save_counters(run, running)
        history = running.ctx.state.message_history
        following = [node.request] if isinstance(node, ModelRequestNode) else []
        if is_request and history[-1].kind == "response" and history[-1:] != last:
            await _store_reply(run, history, following)
        elif (
            following and not is_request and not await run.settle(answers_in(following), history + following)
        ):
            return


async def _store_reply(
    run: hooks.PydanticRun, history: list[theirs.ModelMessage], rejection: list[theirs.ModelRequest]
) -> None:
    (said,) = said_by(history[-1])
    # If a hook has asked for another reply, the calls of this one must never run.
    message = ta.Message.assistant(said.message.text) if rejection else said.message
    then: Then = "ask" if rejection else "act"
    await run.reply(message, history[-1:], [*history, *rejection], then, usage=said.usage, model=said.model)


def _save_counters(run: hooks.PydanticRun, running: AgentRun[Any, Any]) -> None:
    state, tools = running.ctx.state, running.ctx.deps.tool_manager
    earlier = {} if tools.ctx is None else tools.ctx.retries
    retries = {name: count for name, count in earlier.items() if name not in tools.succeeded_tools}
    run.state = hooks.progress_of(state.usage, state.pending_messages) | {
        "tool_calls": state.usage.tool_calls,
        "step": state.run_step,
        "output_retries": state.output_retries_used,
        "retries": retries | {name: earlier.get(name, 0) + 1 for name in tools.failed_tools},
    }


def _restore_counters(run: hooks.PydanticRun, running: AgentRun[Any, Any]) -> None:
    state = running.ctx.state
    state.usage.tool_calls = run.state.get("tool_calls", 0)
    state.run_step = run.state.get("step", 0)
    state.output_retries_used = run.state.get("output_retries", 0)
    running.pending_messages.extend(hooks.QUEUE.validate_python(run.state.get("queue", [])))
