"""A session with its descendants."""

from collections import defaultdict

from tether_actors.log.values.identity import SessionId
from tether_actors.runtime.common.context import Context
from tether_actors.stores.values import SessionInfo


async def tree_of(context: Context, root: SessionInfo, *, forks: bool = True) -> list[SessionInfo]:
    """The root, and then each session after its parent, siblings oldest first."""
    tree: list[SessionInfo] = []
    children: dict[SessionId | None, list[SessionInfo]] = defaultdict(list)
    found = await context.ask(context.store.tree, root.token, forks)
    for info in sorted(found, key=lambda info: (info.header.created_at, info.id)):
        if info.token == root.token:  # Restored headers can form a ring, so it may be somebody's child.
            tree.append(info)
        else:
            children[info.header.parent_id].append(info)
    for info in tree:
        tree += children[info.id]
    return tree
