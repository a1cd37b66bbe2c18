"""Budgets: counters that the steps of a whole tree move."""

from collections.abc import Mapping

from tether_actors.log.values.budget import Budget, Spent
from tether_actors.stores.protocol import budget_spent, gone
from tether_actors.stores.sql import mail
from tether_actors.stores.sql.database import Database, listed
from tether_actors.stores.sql.trees import lock_tree
from tether_actors.stores.values import Letter

_COVERING = """
WITH RECURSIVE line (token, parent_id, origin) AS (
    SELECT token, parent_id, origin FROM sessions_3 WHERE token = ?
    UNION
    SELECT s.token, s.parent_id, s.origin FROM sessions_3 s JOIN line l ON s.id = l.parent_id
    WHERE l.origin = 'spawn'
) SELECT session FROM budgets_3 WHERE session IN (SELECT token FROM line)
"""
_IS_USED_UP = "(spent_tokens >= tokens OR spent_steps >= steps)"


def set_limits(db: Database, token: int, budget: Budget) -> None:
    db.run(
        "INSERT INTO budgets_3 (session, tokens, steps) VALUES (?, ?, ?)"
        " ON CONFLICT (session) DO UPDATE SET tokens = excluded.tokens, steps = excluded.steps",
        *(token, budget.tokens, budget.steps),
    )


def set_budget(db: Database, token: int, budget: Budget, notice: bytes) -> None:
    with db.transaction():
        tree = lock_tree(db, token, forks=False)
        if not tree:
            raise gone()
        set_limits(db, token, budget)
        in_tree = f"token IN ({listed(tree)})"
        db.query(f"UPDATE sessions_3 SET is_budgeted = 1 WHERE {in_tree} AND is_budgeted = 0")
        told = f"SELECT token, status FROM sessions_3 WHERE {in_tree} AND (owner > 0 OR status = 'paused')"
        for member, status in db.query(told):
            may_pause = status in ("paused", "running")  # The write that pauses it may pass this post.
            mail.add_posts(db, [Letter(member, notice, 0 if may_pause else None)], [[member]])


def is_spent(db: Database, token: int) -> bool:
    return bool(db.query(f"{_COVERING} AND {_IS_USED_UP}", token))


def charge(db: Database, charges: Mapping[int, Spent]) -> None:
    if not charges:
        return
    covering = {token: [budget for (budget,) in db.query(_COVERING, token)] for token in charges}
    if db.for_update:  # In one order, or hosts would deadlock.
        every = listed({budget for budgets in covering.values() for budget in budgets})
        db.query(f"SELECT 1 FROM budgets_3 WHERE session IN ({every}) ORDER BY session{db.for_update}")
    for token, spent in charges.items():
        those = f"session IN ({listed(covering[token])})"
        if spent.steps and db.query(f"SELECT 1 FROM budgets_3 WHERE {those} AND {_IS_USED_UP}"):
            raise budget_spent()
        adding = "UPDATE budgets_3 SET spent_tokens = spent_tokens + ?, spent_steps = spent_steps + ?"
        db.run(f"{adding} WHERE {those}", spent.tokens, spent.steps)
