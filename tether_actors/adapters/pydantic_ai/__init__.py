"""Durable runs and a conversation store for Pydantic AI. Needs the `pydantic-ai` extra."""

from tether_actors.extras import needs_extra

with needs_extra("pydantic-ai"):
    from tether_actors.adapters.pydantic_ai._durable import durable
    from tether_actors.adapters.pydantic_ai._hooks import call_key
    from tether_actors.adapters.pydantic_ai._store import TetherConversationStore

__all__ = ["TetherConversationStore", "call_key", "durable"]
