"""Running an agent of the OpenAI Agents SDK from where its session's log ends."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

from agents import Agent, ModelSettings, RunConfig, RunHooks
from agents.run import DEFAULT_MAX_TURNS

import tether_actors as ta
from tether_actors.adapters._durable.history import Result
from tether_actors.adapters._durable.run import ForSession, Run, Served, served
from tether_actors.adapters.openai_agents._driver import Driver, Options
from tether_actors.adapters.openai_agents._team import member_of, team_of
from tether_actors.formats.openai_responses import to_items


class _Dialect:
    key = "durable_openai_agents"

    def reply(self, message: ta.Message) -> list[Any]:
        return to_items(message) if message.content else []

    def request(self, results: list[Result[Any]], inputs: list[ta.Message]) -> list[Any]:
        outputs = [item for result in results for item in to_items(ta.Message("tool", [result.said]))]
        # In the SDK's order of fields, since a handoff can show a model the history as JSON text.
        outputs = [dict(sorted(item.items())) for item in outputs]
        return outputs + [item for message in inputs for item in to_items(message)]

    def dump(self, items: Sequence[Any]) -> list[Any]:
        return list(items)

    def load(self, values: list[Any]) -> list[Any]:
        return values


def durable(
    agent: Agent[Any],
    *,
    context: ForSession | None = None,
    resumable: Collection[str] = (),
    stream: bool = True,
    max_turns: int | None = DEFAULT_MAX_TURNS,
    hooks: RunHooks[Any] | None = None,
    run_config: RunConfig | None = None,
) -> Served:
    """A function for `serve` that runs the agent, and after a crash goes on from the log.

    `context(session)`, plain or async, makes the context. A tool that is named in `resumable` is run again if
    a crash cuts it short. The last three options are `Runner.run`'s.
    """
    if not isinstance(agent, Agent):
        raise ta.ArgumentError(f"durable takes an agents.Agent, not a {type(agent).__name__}")
    config = RunConfig(**run_config) if isinstance(run_config, dict) else run_config or RunConfig()
    if config.sandbox is not None or config.input_queue is not None:
        raise ta.ArgumentError(
            "a run_config's sandbox and input_queue live in one process, and not in the log"
        )
    team_of(agent)

    async def drive(run: Run[Any], made: Any) -> None:
        header, team = run.session.header, team_of(agent)
        # The SDK makes its key for the provider's prompt cache from the group.
        for_session = dataclasses.replace(config, group_id=config.group_id or str(header.id))
        if stream and all(each.model_settings.include_usage is None for each in team.values()):
            # Unless it is asked, a chat server leaves usage out of a stream, and a budget counts nothing.
            for_session.model_settings = ModelSettings(include_usage=True).resolve(config.model_settings)
        options = Options(agent, max_turns, hooks or RunHooks(), for_session, stream)
        if header.parent_call is not None and "sub_agent" in header.metadata:
            turns: Any = header.metadata["max_turns"] or DEFAULT_MAX_TURNS
            first = member_of(team, str(header.metadata["sub_agent"]))
            options = options._replace(first=first, max_turns=turns, hooks=RunHooks(), is_sub_agent=True)
        await Driver(run, team, options).drive(made)

    return served(_Dialect(), drive, context, resumable)
