"""A limit on what a tree of agents may spend."""

import attrs

from tether_actors.errors import ArgumentError
from tether_actors.log.values.json_values import is_count


@attrs.frozen(kw_only=True)
class Budget:
    """The tokens and the steps that a session and its sub-agents may use in all. None is no limit."""

    tokens: int | None = None
    steps: int | None = None

    def __attrs_post_init__(self) -> None:
        for limit in (self.tokens, self.steps):
            if limit is not None and not is_count(limit):
                raise ArgumentError(f"a budget's limit is an integer from 0 up, or None; got {limit!r:.40}")


@attrs.frozen
class Spent:
    tokens: int = 0
    steps: int = 0

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(self.tokens + other.tokens, self.steps + other.steps)

    def _uses_up(self, budget: Budget) -> bool:
        if budget.tokens is not None and self.tokens >= budget.tokens:
            return True
        return budget.steps is not None and self.steps >= budget.steps
