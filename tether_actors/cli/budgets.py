"""Finding the budget that keeps a session from going on."""

from contextlib import suppress

import tether_actors as ta


def has_spent_its_budget(info: ta.SessionInfo) -> bool:
    budget, spent = info.budget or ta.Budget(), info.spent or ta.Spent()
    pairs = (spent.tokens, budget.tokens), (spent.steps, budget.steps)
    return any(limit is not None and used >= limit for used, limit in pairs)


async def out_of_budget(host: ta.Host, info: ta.SessionInfo) -> ta.SessionInfo | None:
    """The session whose budget is used up, of this one and those that it is a sub-agent of."""
    if has_spent_its_budget(info):
        return info
    if info.header.origin == "spawn" and info.header.parent_id is not None:
        with suppress(ta.SessionNotFoundError):
            return await out_of_budget(host, await host.info(info.header.parent_id))
    return None
