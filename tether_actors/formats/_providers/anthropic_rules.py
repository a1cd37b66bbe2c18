"""The rules of Anthropic's that span a whole request: server tools' pairs, and the marks for its cache."""

import re
from collections.abc import Iterator

from tether_actors.formats._providers.writing import Json

THINKING = ("thinking", "redacted_thinking")

_SERVER_CALL_IDS = {
    "server_tool_use": re.compile(r"srvtoolu_[a-zA-Z0-9_]+"),
    "mcp_tool_use": re.compile(r"[a-zA-Z0-9_-]+"),
}
_MAX_MARKS = 4


def is_server_half(part: Json) -> bool:
    kind = part.get("type")
    return type(kind) is str and (kind in _SERVER_CALL_IDS or kind.endswith("_tool_result"))


def _parts(message: Json) -> list[Json]:
    return [] if isinstance(message["content"], str) else message["content"]


def _turns(messages: list[Json]) -> Iterator[list[Json]]:
    """Runs of replies with only results between them. The last may be empty, and alone is still going on."""
    turn: list[Json] = []
    for message in messages:
        if message["role"] == "assistant":
            turn.append(message)
        elif {part.get("type") for part in _parts(message)} != {"tool_result"}:
            yield turn
            turn = []
    yield turn


def pair_server_tools(messages: list[Json]) -> list[Json]:
    """Without the calls of server tools that lack their result, and the results that lack their call."""
    turns = list(_turns(messages))
    seen = {part["id"] for message in messages for part in _parts(message) if part.get("type") == "tool_use"}
    for turn in turns:
        if lone := _lone_halves(turn, seen, may_go_on=turn is turns[-1]):
            _drop(turn, lone)
    return [message for message in messages if message["content"] or message["role"] == "system"]


def _lone_halves(turn: list[Json], seen: set[str], *, may_go_on: bool) -> set[int]:
    lone: set[int] = set()
    awaited: dict[str, Json] = {}
    for part in (part for message in turn for part in _parts(message)):
        if part.get("type") == "fallback":  # The model that took over will not finish them.
            lone.update(map(id, awaited.values()))
            awaited.clear()
        elif is_server_half(part):
            valid_id, call_id = _SERVER_CALL_IDS.get(part["type"]), str(part.get("id"))
            if valid_id is None:  # It is a result.
                if awaited.pop(str(part.get("tool_use_id")), None) is None:
                    lone.add(id(part))
            elif call_id in seen or not valid_id.fullmatch(call_id):
                lone.add(id(part))
            else:
                seen.add(call_id)
                awaited[call_id] = part
    return lone if may_go_on else lone.union(map(id, awaited.values()))


def _drop(turn: list[Json], lone: set[int]) -> None:
    """Also drop what leans on the lone halves: later thinking, citations, and calls' links to a caller."""
    has_changed = False
    for message in filter(_parts, turn):
        kept = []
        for part in message["content"]:
            if id(part) in lone:
                has_changed = True
            elif part.get("type") == "fallback":  # Thinking after it began afresh.
                has_changed = False
                kept.append(part)
            elif not (has_changed and part.get("type") in THINKING):
                kept.append(part)
                if has_changed:
                    part.pop("citations", None)
        while kept and kept[-1].get("type") in THINKING:
            kept.pop()
        message["content"] = kept


def forget_lost_callers(messages: list[Json]) -> None:
    """A call made from code names the server's call that ran the code, which must then be there."""
    sent = set()
    for part in (part for message in messages for part in _parts(message)):
        caller = part.get("caller", {})
        if not isinstance(caller, dict) or ("tool_id" in caller and str(caller["tool_id"]) not in sent):
            del part["caller"]
        if part.get("type") in _SERVER_CALL_IDS:
            sent.add(part["id"])


def limit_cache_marks(system: list[Json], messages: list[Json]) -> None:
    """Keep the last four marks. One that lasts an hour may not follow a shorter one."""
    marked: list[Json] = []
    for content in (system, *(message["content"] for message in messages)):
        if type(content) is list:
            _find_marks(content, marked)
    kept, needs_an_hour = 0, False
    for part in reversed(marked):
        mark = part["cache_control"]
        lasts_an_hour = isinstance(mark, dict) and mark.get("ttl") == "1h"
        if kept == _MAX_MARKS or part.get("type") in THINKING or (needs_an_hour and not lasts_an_hour):
            del part["cache_control"]
        else:
            kept, needs_an_hour = kept + 1, lasts_an_hour


def _find_marks(parts: list[Json], marked: list[Json]) -> None:
    for part in parts:
        if type(part) is dict:
            inner, source = part.get("content"), part.get("source")
            if type(inner) is list:
                _find_marks(inner, marked)
            elif type(source) is dict and type(source.get("content")) is list:
                _find_marks(source["content"], marked)
            if part.get("cache_control"):
                marked.append(part)
