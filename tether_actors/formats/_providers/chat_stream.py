"""The chunks of a Chat Completions stream as one completion, whichever server sent them."""

from collections.abc import Sequence
from typing import Any

from tether_actors.formats._providers import reading, writing
from tether_actors.formats._providers.reading import field
from tether_actors.formats._providers.writing import Json

# These arrive in pieces. Any other string, such as a role or a format, is sent whole, and often again.
_STREAMED = frozenset(
    {"content", "refusal", "reasoning", "reasoning_content", "reasoning_text", "arguments", "input"}
    | {"text", "summary", "data", "transcript", "thinking"}
)


def joined(events: Sequence[object]) -> Json:
    """`events` are raw chunks, or the events of the SDK's `stream` helper."""
    completion: Json = {}
    message: Json = {}
    calls: list[Json] = []
    finish_reason = None
    for event in events:
        chunk = field(event, "chunk") or event
        if field(chunk, "choices") is None:
            continue
        if field(chunk, "id"):
            completion["id"] = field(chunk, "id")
        for choice in field(chunk, "choices") or ():
            if field(choice, "index"):
                continue
            finish_reason = field(choice, "finish_reason") or finish_reason
            delta = reading.storable(field(choice, "delta"))
            if type(delta) is dict:
                for call in reading.listed(delta.pop("tool_calls", None)):
                    _add_call(calls, call if type(call) is dict else {})
                _merge(message, delta)
    if calls:
        message["tool_calls"] = calls
    if events and not (completion or message or finish_reason):  # They are no stream's events.
        return {}
    return completion | {"choices": [{"message": _whole(message), "finish_reason": finish_reason}]}


class _Pieces(list[str]):
    """A string that is still growing."""


def _whole(value: Any) -> Any:
    if type(value) is _Pieces:
        return "".join(value)
    if type(value) is dict:
        return {name: _whole(member) for name, member in value.items()}
    return list(map(_whole, value)) if type(value) is list else value


def _merge(into: Json, delta: Json) -> None:
    for name, value in delta.items():
        old = into.get(name)
        if name == "content" and value and list in (type(old), type(value)):
            into[name] = old = _as_parts(_whole(old) if type(old) is _Pieces else old)
            value = _as_parts(value)
        if type(value) is str and name in _STREAMED:
            if type(old) is _Pieces:
                old.append(value)
            elif value or old is None:
                into[name] = _Pieces([old, value] if type(old) is str else [value])
        elif type(value) is dict:
            _merge(old if type(old) is dict else _reset(into, name, {}), value)
        elif type(value) is list:
            _extend(old if type(old) is list else _reset(into, name, []), value)
        elif value not in (None, "") or name not in into:
            into[name] = value


def _reset(holder: Json, name: str, empty: Any) -> Any:
    holder[name] = empty
    return empty


def _as_parts(content: Any) -> list[Any]:
    return content if type(content) is list else [{"type": "text", "text": content}] if content else []


def _extend(items: list[Any], more: list[Any]) -> None:
    """An item that holds a piece of text continues the last one, if that is of its kind and index."""
    for item in more:
        last = items[-1] if items else None
        if (
            type(item) is dict
            and type(last) is dict
            and not item.keys().isdisjoint({"text", "summary", "thinking", "signature"})
            and all(item.get(name, last.get(name)) == last.get(name) for name in ("type", "index"))
        ):
            _merge(last, item)
        else:
            items.append(item)


def _is_complete(call: Json) -> bool:
    return writing.arguments_object(reading.as_text(_whole(field(call, "function", "arguments")))) is not None


def _add_call(calls: list[Json], delta: Json) -> None:
    """Some servers number every call 0, and some number none."""
    call_id, index, function = delta.get("id"), delta.get("index"), delta.get("function")
    if type(function) is dict and type(function.get("arguments")) in (dict, list):
        function["arguments"] = reading.as_text(function["arguments"])
    name = field(function, "name")
    numbered = [call for call in calls if index is None or call.get("index") == index]
    call = next((call for call in reversed(numbered) if not call_id or call.get("id") == call_id), None)
    if call is None and numbered and not name and not field(delta, "custom", "name"):
        call = numbered[-1]  # A server that makes up an id for each piece.
        delta.pop("id")
    if call is None or (name and _is_complete(call) and (field(function, "arguments") or not call_id)):
        call = {}
        calls.append(call)
    name_so_far = field(call, "function", "name")
    if name and name_so_far and name_so_far != name and type(function) is dict:
        function["name"] = f"{name_so_far}{name}"
    _merge(call, delta)
