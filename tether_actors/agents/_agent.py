"""The loop. It keeps no state: all that it goes on from is in the log."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import tether_actors as ta
from tether_actors import events
from tether_actors.agents import _window
from tether_actors.agents._calls import AnyTool, run_calls
from tether_actors.agents._tools import Call, FunctionTool
from tether_actors.agents.models import Model

# In a sub-agent's metadata: the name of the agent that serves it.
_AGENT = "tether/agent"
# The rest of the window is for the reply, and for the error of our estimate.
_SHARE_OF_WINDOW = 0.75


class Agent:
    """A function for `host.serve`. It also serves its sub-agents' sessions.

    After `max_steps` replies with no input from outside, the run is paused. The history is edited so that
    requests stay within `context_window` tokens.
    """

    def __init__(
        self,
        model: Model,
        *,
        name: str = "agent",
        instructions: str = "",
        tools: Iterable[AnyTool] = (),
        max_steps: int = 200,
        context_window: int = 128_000,
    ) -> None:
        if not all(isinstance(count, int) and count > 0 for count in (max_steps, context_window)):
            raise ta.ArgumentError("max_steps and context_window must be integers from 1 up")
        self.model = model
        self.name = name
        self.instructions = instructions
        self.max_steps = max_steps
        self.context_window = context_window
        self.tools = _by_name(tools)
        self._sub_agents: dict[str, Agent] = {}
        for agent in self._descendants():
            if self._sub_agents.setdefault(agent.name, agent) is not agent:
                raise ta.ArgumentError(f"two sub-agents are named {agent.name!r}; give each its own name")
        self._definitions = [tool.definition for tool in self.tools.values()]
        self._preamble = _window.tokens_in(instructions + json.dumps(self._definitions))
        config = {"agent": name, **getattr(model, "settings", {}), "instructions": instructions}
        self._header = events.RequestHeader(
            {key: value for key, value in config.items() if value != ""},
            tuple({"type": "function", "function": each} for each in self._definitions),
        )

    def as_tool(self, description: str, *, background: bool = False) -> AnyTool:
        """A tool with this agent's name, which gives it a task in a session of its own.

        Its answer is the call's result. In the `background` the caller goes on, and gets it as a message.
        """
        return _SubAgent(self, description, background)

    def _descendants(self) -> Iterator["Agent"]:
        for tool in self.tools.values():
            if isinstance(tool, _SubAgent):
                yield tool.agent
                yield from tool.agent._sub_agents.values()  # noqa: SLF001

    async def __call__(self, session: ta.Session) -> None:
        name = session.header.metadata.get(_AGENT)
        agent = self if name is None else self._sub_agents.get(str(name))
        if agent is None:
            raise ta.GiveUp(f"there is no longer a sub-agent named {name!r}")
        await agent._run(session)  # noqa: SLF001

    async def _run(self, session: ta.Session) -> None:
        async with session.turn() as turn:
            await run_calls(session, session, self.tools, turn.calls)
            steps_left = 0
            while await turn.needs_step():
                snapshot = await session.snapshot()
                if steps_left <= 0:
                    steps_left = self.max_steps - _steps_since_outside_input(snapshot)
                if steps_left > 0:
                    await self._prepare(session, snapshot)
                    await self._step(session, turn)
                    steps_left -= 1
                elif session.header.parent_call is not None:
                    raise ta.GiveUp(f"it had not finished after {self.max_steps} steps")
                else:
                    turn.reason = "paused"
                    return

    async def _prepare(self, session: ta.Session, snapshot: ta.Snapshot) -> None:
        """Before the step opens, since a request is rendered from the log as it is then."""
        logged = snapshot.latest(events.REQUEST_HEADER)
        if logged is None or logged.read(events.REQUEST_HEADER) != self._header:
            await session.append(events.REQUEST_HEADER, self._header)
        if await _window.limit_media(session, snapshot):
            snapshot = await session.snapshot()
        limit = int(self.context_window * _SHARE_OF_WINDOW)
        if _window.size_of(snapshot, self._preamble) > limit:
            await _window.shrink(session, self.model, limit, self._preamble)

    async def _step(self, session: ta.Session, turn: ta.Turn) -> None:
        while True:
            reply = None
            try:
                async with turn.step() as step:
                    reply = await self.model(step, self.instructions, self._definitions)
                    await run_calls(session, step, self.tools, reply.tool_calls)
                _check_that_no_call_was_lost(reply)
                return
            except Exception as error:
                if reply is not None or not _window.is_too_long(error):
                    raise
                limit = _window.size_of(await session.snapshot(), self._preamble) // 2
                if not await _window.shrink(session, self.model, limit, self._preamble):
                    raise


class _SubAgent(FunctionTool[..., Any]):
    def __init__(self, agent: Agent, description: str, background: bool) -> None:
        async def delegate(call: Call, task: str) -> str:
            metadata = {_AGENT: agent.name, "label": agent.name}
            child = await call.scope.delegate(ta.Message.user(task), metadata=metadata, background=background)
            return f"The sub-agent {child} has started. Its answer will come in a later message."

        super().__init__(agent.name, None, delegate, description=description, resumable=True)
        self.agent = agent


def _check_that_no_call_was_lost(reply: ta.Message) -> None:
    """The same request would most likely end the same way, so it is not made again."""
    stop = reply.extra.get("stop")
    meant_to_call = any(type(block) is ta.Opaque and block.kind == "withheld_call" for block in reply.content)
    if meant_to_call and stop in ("length", "refused"):
        cause = "ran out of tokens" if stop == "length" else "was stopped by a filter"
        raise ta.GiveUp(f"the model {cause} while it made tool calls, so none of them was run")


def _by_name(tools: Iterable[AnyTool]) -> dict[str, AnyTool]:
    found: dict[str, AnyTool] = {}
    for tool in tools:
        if not isinstance(tool, FunctionTool):
            raise ta.ArgumentError(f"{tool!r:.80} is no tool; use @tool, or an agent's as_tool")
        if found.setdefault(tool.name, tool) is not tool:
            raise ta.ArgumentError(f"two tools are named {tool.name!r}")
    return found


def _steps_since_outside_input(snapshot: ta.Snapshot) -> int:
    """Only steps with a whole reply count, so that an outage uses up none."""
    steps, is_in_turn = 0, True
    for event in reversed(snapshot.own_events()):
        if event.is_a(events.ASSISTANT_MESSAGE):
            steps += not event.read(events.ASSISTANT_MESSAGE).interrupted
        elif event.is_a(events.TURN_START) or event.is_a(events.TURN_END):
            is_in_turn = event.is_a(events.TURN_END)
        elif event.is_a(events.ENQUEUE) or event.is_a(events.TICK):
            queued = snapshot.events[event.read(events.TICK).seq] if event.is_a(events.TICK) else event
            if queued.read(events.ENQUEUE).sender is None:
                break
        elif event.is_a(events.USER_MESSAGE) and not is_in_turn:  # It was added by hand.
            break
    return steps
