"""Ordering sessions so that each follows its parent."""

from collections.abc import Mapping

from tether_actors.log.values.identity import SessionId


def parents_first(parents: Mapping[SessionId, SessionId | None]) -> tuple[list[SessionId], list[SessionId]]:
    """The ids, in their own order as far as possible, and apart from them those whose ancestry is a loop."""
    placed: dict[SessionId, None] = {}
    looped: dict[SessionId, None] = {}
    for start in parents:
        chain: dict[SessionId, None] = {}
        id: SessionId | None = start
        while id is not None and id in parents and not (id in placed or id in looped or id in chain):
            chain[id] = None
            id = parents[id]
        (looped if id in chain or id in looped else placed).update(dict.fromkeys(reversed(chain)))
    return list(placed), list(looped)
