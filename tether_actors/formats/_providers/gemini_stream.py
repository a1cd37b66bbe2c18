"""The parts of a Gemini stream, joined into those of one reply."""

import itertools
import json
import re
from collections.abc import Iterable
from typing import Any

from tether_actors.formats._providers import reading
from tether_actors.formats._providers.gemini_request import SIGNATURE
from tether_actors.formats._providers.writing import Json
from tether_actors.log.values.json_values import MAX_DEPTH, MAX_SAFE_INTEGER

# One step of a JSON path: .name, [0], ['name'] or ["name"].
_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\['((?:[^'\\]|\\.)*)'\]|\["((?:[^"\\]|\\.)*)"\]""")


def with_text_joined(parts: Iterable[Any]) -> list[Any]:
    """Each run of streamed text as one part. A signed part must go back as it came, so it joins nothing."""
    runs: list[list[Any]] = []
    for part in parts:
        previous = runs[-1][-1] if runs else None
        if _is_unsigned_text(part) and not part["text"]:
            continue
        are_text = _is_unsigned_text(part) and _is_unsigned_text(previous)
        if are_text and _is_thought(part) == _is_thought(previous):
            runs[-1].append(part)
        else:
            runs.append([part])
    return [run[0] if len(run) == 1 else run[-1] | {"text": "".join(p["text"] for p in run)} for run in runs]


def _is_unsigned_text(part: Any) -> bool:
    return type(reading.field(part, "text")) is str and not part.get(SIGNATURE)


def _is_thought(part: Any) -> bool:
    return bool(part.get("thought"))


def with_calls_joined(parts: Iterable[Any]) -> tuple[list[Any], bool]:
    """Each call that was streamed in pieces as one part, and whether every call is whole."""
    joined: list[Any] = []
    open_part: Json | None = None
    are_whole = True
    for part in parts:
        piece = reading.field(part, "function_call")
        if type(piece) is not dict:
            joined.append(part)
            continue
        beside_call = {name: value for name, value in part.items() if name != "function_call"}
        if open_part is not None and _is_another_call(piece, open_part["function_call"]):
            open_part, are_whole = None, False
        if open_part is None and not piece:  # An end mark, after a call that has ended.
            joined.append({"text": "", **beside_call})
            continue
        if open_part is None:
            open_part = {"function_call": {}}
            joined.append(open_part)
        open_part.update(beside_call)
        try:
            _add_piece(open_part["function_call"], piece)
        except ValueError:
            are_whole = False
        if not piece.get("will_continue"):
            open_part = None
    return joined, are_whole and open_part is None


def _is_another_call(piece: Json, call: Json) -> bool:
    return any(piece.get(key) and call.get(key) and piece[key] != call[key] for key in ("id", "name"))


def _add_piece(call: Json, piece: Json) -> None:
    call.update({key: piece[key] for key in ("id", "name") if piece.get(key)})
    if piece.get("args"):
        if call.get("args"):
            raise ValueError("the arguments come twice")
        call["args"] = piece["args"]
    if "name" not in call:
        raise ValueError("the start of the call is missing")
    for partial in reading.listed(piece.get("partial_args")):
        _add_argument(call.setdefault("args", {}), partial)


def _add_argument(arguments: Any, partial: Any) -> None:
    steps = _steps(reading.as_text(reading.field(partial, "json_path")))
    holder = arguments
    for step, following in itertools.pairwise(steps):
        holder = _member(holder, step, [] if type(following) is int else {})
    earlier, value = _member(holder, steps[-1], None), _value(partial)
    if earlier is None:
        holder[steps[-1]] = value
    elif type(earlier) is str and isinstance(value, str | None):
        holder[steps[-1]] = earlier + (value or "")
    else:
        raise ValueError("an argument has two values")


def _member(holder: Any, step: str | int, default: Any) -> Any:
    if type(holder) is dict and type(step) is str:
        return holder.setdefault(step, default)
    if type(holder) is list and type(step) is int and step <= len(holder):
        if step == len(holder):
            holder.append(default)
        return holder[step]
    raise ValueError("the path does not fit the arguments so far")


def _steps(path: str) -> list[str | int]:
    found = list(_STEP.finditer(path))
    if not 0 < len(found) < MAX_DEPTH or "$" + "".join(step[0] for step in found) != path:
        raise ValueError("not the path of one argument")
    steps: list[str | int] = []
    for name, index, single_quoted, double_quoted in (step.groups() for step in found):
        if index is not None:
            steps.append(int(index))
        elif single_quoted is not None:
            steps.append(_unescaped(single_quoted.replace("\\'", "'").replace('"', '\\"')))
        else:
            steps.append(name or _unescaped(double_quoted))
    return steps


def _unescaped(name: str) -> str:
    return str(reading.storable(json.loads(f'"{name}"')))


def _value(partial: Json) -> Any:
    number = partial.get("number_value")
    # The SDK makes a float of every number here, where the arguments of a whole call have integers.
    if type(number) is float and number.is_integer() and abs(number) <= MAX_SAFE_INTEGER:
        return int(number)
    return partial.get("string_value", partial.get("bool_value", number))
