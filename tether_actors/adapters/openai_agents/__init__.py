"""Durable runs and a session store for the OpenAI Agents SDK. Needs the `openai-agents` extra."""

from tether_actors.extras import needs_extra

with needs_extra("openai-agents"):
    from tether_actors.adapters.openai_agents._driver import call_key
    from tether_actors.adapters.openai_agents._durable import durable
    from tether_actors.adapters.openai_agents._session import TetherSession

__all__ = ["TetherSession", "call_key", "durable"]
