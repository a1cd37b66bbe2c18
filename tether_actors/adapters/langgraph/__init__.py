"""A LangGraph checkpointer. Needs the `langgraph` extra."""

from tether_actors.extras import needs_extra

with needs_extra("langgraph"):
    from tether_actors.adapters.langgraph._saver import TetherSaver

__all__ = ["TetherSaver"]
