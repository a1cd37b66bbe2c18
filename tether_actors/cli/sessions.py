"""Finding sessions, naming them, and putting them in the order of their lineage."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

import tether_actors as ta
from tether_actors.log.values.gist import MAX_TITLE

_CANDIDATES_NAMED = 5


def short_id(id: ta.SessionId) -> str:
    """The last group, which is random. The first groups are the time, which siblings share."""
    return f"{id.int & (2**48 - 1):012x}"


def label(header: ta.Header) -> str:
    """The name, or else what the metadata calls the session."""
    dsh = header.metadata.get("dsh")
    given = header.name, header.metadata.get("label"), dsh.get("id") if isinstance(dsh, Mapping) else None
    return next((text for text in given if isinstance(text, str)), "")


def describe(header: ta.Header) -> str:
    return f"{short_id(header.id)} {label(header)}".rstrip()


def info_json(info: ta.SessionInfo) -> dict[str, Any]:
    absent = dict.fromkeys(("id", "name", "cwd", "parent_id", "origin"))
    state = {"events": info.next_offset, "status": info.status, "inbox_size": info.inbox_size}
    about = {
        "updated_at": info.updated_at,
        "title": info.title,
        "preview": info.preview,
        "labels": info.labels,
    }
    return absent | info.header.to_json() | state | {"wake_at": info.wake_at} | about | budget_json(info)


def budget_json(info: ta.SessionInfo) -> dict[str, Any]:
    return {
        "budget": info.budget and attrs.asdict(info.budget),
        "spent": info.spent and attrs.asdict(info.spent),
    }


def labels_text(info: ta.SessionInfo) -> str:
    return " ".join(f"{name}={value}" for name, value in sorted(info.labels.items()))


def notes_of(info: ta.SessionInfo, log: Sequence[ta.Event]) -> dict[str, Any]:
    """What an export carries beside the log: the labels, and a title that is not the log's."""
    titles = (event.data.get("title") for event in reversed(log) if event.is_a(ta.events.SESSION_TITLE))
    logged = str(next(titles, ""))[:MAX_TITLE].replace("\0", "\ufffd")
    notes = {"labels": dict(info.labels), "title": None if info.title == logged else info.title}
    return {name: value for name, value in notes.items() if value}


def stats_json(stats: ta.Stats) -> dict[str, Any]:
    usage = attrs.asdict(stats.usage) | {"total_tokens": stats.usage.total_tokens}
    return attrs.asdict(stats) | {"tool_calls": stats.tool_calls, "usage": usage}


async def find(host: ta.Host, ref: str, *, whole: bool = False) -> ta.SessionInfo:
    """The session that `ref` means. With `whole`, it must be all of a name, a label, an id or a short id."""
    with contextlib.suppress(ta.SessionNotFoundError, ta.CorruptSessionError):
        return await host.info(ref)
    everything = await host.list_sessions(limit=None)
    folded = ref.casefold()
    found = [info for info in everything if short_id(info.id) == folded]
    found = found or [info for info in everything if label(info.header) == ref]
    if whole and not found:
        raise ta.SessionNotFoundError(f"no session has the name or the id {ref!r}; a part is not enough here")
    found = found or [
        info for info in everything if folded in str(info.id) or folded in label(info.header).casefold()
    ]
    if not found:
        raise ta.SessionNotFoundError(f"there is no session {ref!r}")
    if len(found) > 1:
        named = ", ".join(describe(info.header) for info in found[:_CANDIDATES_NAMED])
        more = ", ..." if len(found) > _CANDIDATES_NAMED else ""
        raise ta.SessionNotFoundError(f"{ref!r} could mean {len(found):,} sessions: {named}{more}")
    return found[0]


async def ancestors(host: ta.Host, info: ta.SessionInfo) -> list[ta.SessionInfo]:
    """Those that the store has: an imported session may lack its parent."""
    found = {info.id: info}
    with contextlib.suppress(ta.SessionNotFoundError):
        while (parent := info.header.parent_id) is not None and parent not in found:
            info = found[parent] = await host.info(parent)
    return list(found.values())[1:]


class Node(NamedTuple):
    info: ta.SessionInfo
    depth: int
    branches: str


def outline(infos: Iterable[ta.SessionInfo]) -> list[Node]:
    """Each session after its parent, oldest first, with the lines that draw the tree."""
    by_id = {info.id: info for info in sorted(infos, key=lambda info: (info.header.created_at, info.id))}
    children: dict[ta.SessionId | None, list[ta.SessionInfo]] = defaultdict(list)
    for info in by_id.values():
        children[info.header.parent_id].append(info)
    nodes: dict[ta.SessionId, Node] = {}
    # Those with a parent come last, and are still unplaced only if separate imports have made a loop.
    for root in sorted(by_id.values(), key=lambda info: info.header.parent_id in by_id):
        stack = [(Node(root, 0, ""), "")]
        while stack:
            node, stem = stack.pop()
            if node.info.id in nodes:
                continue
            nodes[node.info.id] = node
            siblings = children[node.info.id]
            for child in reversed(siblings):
                branch, below = ("└─ ", "   ") if child is siblings[-1] else ("├─ ", "│  ")
                stack.append((Node(child, node.depth + 1, stem + branch), stem + below))
    return list(nodes.values())


async def read_events(host: ta.Host, id: ta.SessionId, advance: Callable[[int], object]) -> list[ta.Event]:
    """Read a log, whatever its types."""
    log = []
    async with host.follow(id, live=False) as feed:
        async for event in feed:
            log.append(event)
            advance(1)
    return log
