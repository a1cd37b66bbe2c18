"""`TetherSession`, beside the asyncio host that it can take."""

from tether_actors.adapters.openai_agents import TetherSession

__all__ = ["TetherSession"]
