"""An agent loop for `host.serve`, on trio or asyncio, built on the public API. Needs the `agents` extra."""

from tether_actors.extras import needs_extra

with needs_extra("agents"):
    from tether_actors.agents import models
    from tether_actors.agents._agent import Agent
    from tether_actors.agents._tools import Call, FunctionTool, tool

__all__ = ["Agent", "Call", "FunctionTool", "models", "tool"]
