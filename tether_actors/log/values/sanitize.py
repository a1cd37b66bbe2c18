"""The explicit, lossy way to turn anything into a value that can be stored."""

import dataclasses
import enum
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, TypeVar, overload

import attrs
import orjson

from tether_actors.log.values.json_values import INTEGERS, MAX_DEPTH, Budget, Invalid, is_lossless
from tether_actors.log.values.messages import Block, Message

_Part = TypeVar("_Part", bound=Message | Block)

_SURROGATE = re.compile("[\ud800-\udfff]")
# Leaves room for the payload that the value is put into.
_DEPTH = MAX_DEPTH - 16
# No store takes a larger record.
_LARGEST = 2**30
_PLAIN = {str, int, float, bool, type(None), list, tuple, dict}
_WORTH_REMEMBERING = 1000


@overload
def sanitize(value: str) -> str: ...
@overload
def sanitize(value: _Part) -> _Part: ...
@overload
def sanitize(value: object) -> Any: ...
def sanitize(value: object) -> Any:
    """Return `value` as lossless JSON, or as a storable message or block if it is one.

    Lone surrogates become U+FFFD, and whatever JSON cannot hold becomes text.
    """
    if isinstance(value, Message | Block):
        return _part(value)
    try:
        return _Cleaner(Budget(_LARGEST)).clean(value)
    except Invalid:
        return "<too large>"


def as_content(outputs: Iterable[object], max_bytes: int) -> Iterator[Block | str]:
    """A tool's outputs as blocks and text. Raises `Invalid` if one is sure to be larger than the limit."""
    for output in outputs:
        if isinstance(output, Block | str):
            yield sanitize(output)
        elif isinstance(output, list | tuple) and _are_blocks(output):
            yield from map(sanitize, output)
        elif (text := _plain_json(output, Budget(max_bytes))) is not None:
            yield text
        else:
            clean = _Cleaner(Budget(max_bytes)).clean(output)
            yield clean if type(clean) is str else orjson.dumps(clean).decode()


def _are_blocks(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether it has blocks, and otherwise only text."""
    if not items or not isinstance(items[0], Block | str):
        return False
    kinds = set(map(type, items)) - {str}
    return bool(kinds) and all(issubclass(kind, Block) for kind in kinds)


def _plain_json(value: object, budget: Budget) -> str | None:
    """The text of a value that needs no cleaning, or None.

    It is weighed a level at a time, in loops that Python does not run itself, since a tool may give millions
    of rows. The writer has no limit, so it cannot go first.
    """
    level: list[Any] = [value]
    above: set[int] = set()
    parents: list[Any] = []
    for depth in range(_DEPTH):
        kinds = set(map(type, level))
        if not kinds <= _PLAIN:
            return None
        floats = _of_type(level, kinds, float)
        if not all(map(math.isfinite, floats)):
            return None
        if not all(map(is_lossless, itertools.filterfalse(None, floats))):
            return None
        budget.left -= sum(map(len, _of_type(level, kinds, str)))
        arrays = _of_type(level, kinds, list, tuple)
        objects = _of_type(level, kinds, dict)
        if arrays or objects:
            above.update(map(id, parents))
            parents = arrays + objects
            # It may be a cycle, or double with each level.
            if not above.isdisjoint(map(id, parents)) or (depth > 8 and _is_mostly_shared(parents)):
                return None
        budget.enter(sum(map(len, arrays)) + 2 * sum(map(len, objects)), depth)
        if not (arrays or objects):
            try:
                return orjson.dumps(value).decode()
            except orjson.JSONEncodeError:
                return None
        keys = list(_flatten(objects))
        budget.left -= sum(map(len, _of_type(keys, set(map(type, keys)), str)))
        budget.enter(0, depth)
        level = [*_flatten(arrays), *_flatten(map(dict.values, objects))]
    return None


def _is_mostly_shared(values: list[Any]) -> bool:
    return len(values) > 4 * len(set(map(id, values)))


_flatten = itertools.chain.from_iterable


def _of_type(values: list[Any], kinds: set[type], *wanted: type) -> list[Any]:
    if kinds.isdisjoint(wanted):
        return []
    if kinds.issubset(wanted):
        return values
    return list(itertools.compress(values, map(set(wanted).__contains__, map(type, values))))


def _text(text: str) -> str:
    text = str.__str__(text)
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _part(part: Any) -> Any:
    changes: dict[str, object] = {}
    for name, field in attrs.asdict(part, recurse=False).items():
        if isinstance(field, str):
            changes[name] = _text(field)
        elif name == "content":
            changes[name] = [_part(block) if isinstance(block, Block) else block for block in field]
    return attrs.evolve(part, **changes)


class _Cleaner:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._ancestors: set[int] = set()
        # Large parts by id and depth, with their weight, so that a much-shared one is cleaned once.
        self._cleaned: dict[tuple[int, int], tuple[object, Any, int]] = {}

    def _charge(self, size: int) -> None:
        self._budget.left -= size
        if self._budget.left < 0:
            raise self._budget.exceeded()

    def clean(self, value: object) -> Any:
        kind = type(value)
        if value is None or kind is bool or (kind is int and value in INTEGERS):
            return value
        if kind is list or kind is dict:
            return self._nested(value)
        if isinstance(value, enum.Enum):
            return self.clean(value.value)
        if isinstance(value, str | bytes | bytearray):
            self._charge(len(value))
            return _text(value) if isinstance(value, str) else value.decode(errors="replace")
        if isinstance(value, int):
            if int(value) in INTEGERS:
                return int(value)
            # Python refuses to write very long integers in decimal.
            return str(value) if value.bit_length() < 2000 else hex(value)
        if isinstance(value, float):
            return float(value) + 0.0 if is_lossless(value + 0.0) else str(float(value))
        return self._nested(value)

    def _nested(self, value: object) -> Any:
        if id(value) in self._ancestors:
            return "<cycle>"
        if len(self._ancestors) >= _DEPTH:
            return "<too deep>"
        place, left = (id(value), len(self._ancestors)), self._budget.left
        if place in self._cleaned:
            _, clean, weight = self._cleaned[place]
            self._charge(weight)
            return clean
        self._ancestors.add(id(value))
        try:
            clean = self._composite(value)
        except Exception:  # A foreign object's own methods can raise anything.
            self._charge(0)
            return f"<{type(value).__name__}>"
        finally:
            self._ancestors.remove(id(value))
        weight = left - self._budget.left
        if weight > _WORTH_REMEMBERING:
            self._cleaned[place] = value, clean, weight
        return clean

    def _composite(self, value: Any) -> Any:
        if isinstance(value, (list, tuple, Set)):
            self._charge(2 * len(value))
            return list(map(self.clean, value))
        if isinstance(value, Mapping):
            self._charge(2 * len(value))
            members: dict[str, Any] = {}
            for key, member in value.items():
                name = str(self.clean(key))
                while name in members:
                    name += "_"
                members[name] = self.clean(member)
            return members
        if isinstance(value, BaseException):
            return _text(f"{type(value).__name__}: {value}".removesuffix(": "))
        if attrs.has(type(value)):
            return self.clean(attrs.asdict(value, recurse=False))
        if dataclasses.is_dataclass(value):
            return self.clean({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
        if hasattr(value, "model_dump"):
            return self.clean(value.model_dump())
        return self.clean(str(value))
