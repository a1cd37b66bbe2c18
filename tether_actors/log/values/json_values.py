"""Lossless JSON: the walk that copies and checks a value, and read-only containers."""

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, Self, TypeAlias

from tether_actors.errors import PayloadError

JsonObject: TypeAlias = Mapping[str, Any]

MAX_DEPTH = 128
MAX_EVENT_BYTES = 32 * 2**20
MAX_SAFE_INTEGER = 2**53 - 1
INTEGERS = range(-(2**63), 2**64)
# Text without this has no integer outside 64 bits, which orjson would read as a float.
LONG_NUMBER = re.compile(r"[0-9]{19}")

_TOO_DEEP = f"nested deeper than {MAX_DEPTH} levels"


class Invalid(Exception):
    """A bad value. It collects its path while the walk unwinds, so that good values pay nothing for one."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.steps: list[tuple[str | int, object]] = []

    def within(self, step: str | int, container: object = None) -> Self:
        self.steps.append((step, container))
        return self

    def refusal(self, type_name: str, seq: int | None = None) -> PayloadError:
        path, reason, seen = "$", self.reason, set()
        for step, container in reversed(self.steps):
            if reason == _TOO_DEEP and id(container) in seen:
                reason = "a cycle: the value contains itself"
                break
            seen.add(id(container))
            path += f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{step!r:.80}]"
        return PayloadError(type_name, seq, reason, path)


def mismatch(expected: str, value: object) -> Invalid:
    return Invalid(f"expected {expected}, got {type(value).__name__}")


class Budget:
    """Counts a lower bound of the encoded size, so that a huge or much-shared value is refused early."""

    __slots__ = ("left", "limit")

    def __init__(self, limit: int) -> None:
        self.limit = self.left = limit

    def exceeded(self) -> Invalid:
        return Invalid(f"larger than the limit of {self.limit} bytes")

    def enter(self, size: int, depth: int) -> None:
        if depth >= MAX_DEPTH:
            raise Invalid(_TOO_DEEP)
        self.left -= 2 * size + 1
        if self.left < 0:
            raise self.exceeded()


Copier: TypeAlias = Callable[[Any, int, Budget], Any]


def copy_str(value: object, depth: int, budget: Budget) -> str:
    if type(value) is not str:
        raise mismatch("str", value)
    budget.left -= len(value)
    if budget.left < 0:
        raise budget.exceeded()
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise Invalid(f"a lone surrogate at index {error.start}; sanitize() replaces it") from None
    return value


def copy_int(value: object, depth: int, budget: Budget) -> int:
    if type(value) is not int:
        raise mismatch("int", value)
    if value not in INTEGERS:
        raise Invalid("an integer outside 64 bits")
    return value


def is_lossless(number: float) -> bool:
    return math.isfinite(number) and (number != 0 or math.copysign(1, number) > 0)


def copy_float(value: object, depth: int, budget: Budget) -> float:
    if type(value) is int:
        return copy_int(value, depth, budget)
    if type(value) is not float:
        raise mismatch("float", value)
    if not is_lossless(value):
        raise Invalid(f"{value} has no lossless JSON form")
    return value


def copy_items(items: Any, copier: Copier, depth: int, budget: Budget) -> list[Any]:
    budget.enter(len(items), depth)
    copy: list[Any] = []
    try:
        for item in items:
            copy.append(copier(item, depth + 1, budget))
    except Invalid as error:
        raise error.within(len(copy), items) from None
    return copy


def copy_members(
    members: object, copier_for: Callable[[str], Copier], depth: int, budget: Budget
) -> dict[str, Any]:
    if not isinstance(members, Mapping):
        raise mismatch("a mapping", members)
    budget.enter(len(members), depth)
    copy = {}
    for key, member in members.items():
        if type(key) is not str:
            raise Invalid(f"a key of type {type(key).__name__}; keys must be str")
        try:
            copy[copy_str(key, depth, budget)] = copier_for(key)(member, depth + 1, budget)
        except Invalid as error:
            raise error.within(key, members) from None
    return copy


def copy_json(value: object, depth: int, budget: Budget) -> Any:
    """A plain copy of any JSON value."""
    kind = type(value)
    if kind is str:
        return copy_str(value, depth, budget)
    if kind is int or kind is float:
        return copy_float(value, depth, budget)
    if value is None or kind is bool:
        return value
    if isinstance(value, list | tuple):
        return copy_items(value, copy_json, depth, budget)
    if isinstance(value, Mapping):
        return copy_members(value, lambda _: copy_json, depth, budget)
    if isinstance(value, Invalid):
        raise value
    raise Invalid(f"{kind.__name__} is not a JSON value; sanitize() converts it")


def _members_once(pairs: list[tuple[str, Any]]) -> object:
    members: dict[str, Any] = {}
    for key, value in pairs:
        # Left in place of the value, for the walk to raise with its path.
        members[key] = Invalid("a duplicate key") if key in members else value
    return members


def _integer(digits: str) -> object:
    if len(digits) > 21:
        return Invalid("an integer outside 64 bits")
    return -0.0 if digits == "-0" else int(digits)


def parse_foreign(text: str, *, outer_levels: int = 0) -> Any:
    """Parse JSON text that we did not write, refusing what would not survive. Raises `Invalid`.

    `outer_levels` is how many levels of envelope may lie around a payload of the greatest depth.
    """
    try:
        parsed = json.loads(text, object_pairs_hook=_members_once, parse_int=_integer)
    except RecursionError:
        raise Invalid(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise Invalid(f"not JSON: {error}") from error
    return copy_json(parsed, -outer_levels, Budget(MAX_SAFE_INTEGER))


def _read_only(self: object, *args: object, **kwargs: object) -> NoReturn:
    raise TypeError("this JSON value is read-only")


class FrozenDict(dict[str, Any]):
    """A dict subclass, so that it equals a plain one and every JSON library can write it."""

    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _read_only

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


class FrozenList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _read_only
    append = clear = extend = insert = pop = remove = reverse = sort = _read_only

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenList, (list(self),)


EMPTY: JsonObject = FrozenDict()


def freeze(value: Any) -> Any:
    """A read-only copy of plain, checked JSON."""
    if type(value) is dict:
        return FrozenDict({key: freeze(member) for key, member in value.items()})
    if type(value) is list:
        return FrozenList(map(freeze, value))
    return value


def frozen_object(value: JsonObject) -> JsonObject:
    """Check, copy and freeze a JSON object that becomes a field of an immutable value."""
    if type(value) is FrozenDict:
        return value or EMPTY
    try:
        copy = copy_members(value, lambda _: copy_json, 0, Budget(MAX_EVENT_BYTES))
    except Invalid as error:
        raise error.refusal("JSON object") from None
    return freeze(copy) or EMPTY


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value <= MAX_SAFE_INTEGER
