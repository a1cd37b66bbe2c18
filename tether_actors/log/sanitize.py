"""The explicit, lossy way to turn anything into a value that can be stored."""

import dataclasses
import enum
import re
from collections.abc import Mapping, Set
from typing import Any, TypeVar, overload

import attrs

from tether_actors.log.json_values import INTEGERS, MAX_DEPTH, MAX_EVENT_BYTES, is_lossless
from tether_actors.log.messages import Block, Message

_Part = TypeVar("_Part", bound=Message | Block)

_SURROGATE = re.compile("[\ud800-\udfff]")
# Leaves room for the payload that the value is put into.
_DEPTH = MAX_DEPTH - 16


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
    return _Cleaner().clean(value)


def _text(text: str) -> str:
    return _SURROGATE.sub("\ufffd", str.__str__(text))


def _part(part: Any) -> Any:
    changes: dict[str, object] = {}
    for name, field in attrs.asdict(part, recurse=False).items():
        if isinstance(field, str):
            changes[name] = _text(field)
        elif name == "content":
            changes[name] = [_part(block) if isinstance(block, Block) else block for block in field]
    return attrs.evolve(part, **changes)


class _Cleaner:
    def __init__(self) -> None:
        self._ancestors: set[int] = set()
        self._values_left = MAX_EVENT_BYTES // 16

    def clean(self, value: object) -> Any:
        self._values_left -= 1
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, enum.Enum):
            return self.clean(value.value)
        if isinstance(value, str):
            return _text(value)
        if isinstance(value, int):
            if int(value) in INTEGERS:
                return int(value)
            # Python refuses to write very long integers in decimal.
            return str(value) if value.bit_length() < 2000 else hex(value)
        if isinstance(value, float):
            return float(value) + 0.0 if is_lossless(value + 0.0) else str(float(value))
        if isinstance(value, bytes | bytearray):
            return value.decode(errors="replace")
        if id(value) in self._ancestors:
            return "<cycle>"
        if len(self._ancestors) >= _DEPTH or self._values_left < 0:
            return "<too deep>" if self._values_left >= 0 else "<too large>"
        self._ancestors.add(id(value))
        try:
            return self._composite(value)
        except Exception:  # A foreign object's own methods can raise anything.
            return f"<{type(value).__name__}>"
        finally:
            self._ancestors.remove(id(value))

    def _composite(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            members: dict[str, Any] = {}
            for key, member in value.items():
                name = str(self.clean(key))
                while name in members:
                    name += "_"
                members[name] = self.clean(member)
            return members
        if isinstance(value, list | tuple | Set):
            return [self.clean(item) for item in value]
        if isinstance(value, BaseException):
            return _text(f"{type(value).__name__}: {value}".removesuffix(": "))
        if attrs.has(type(value)):
            return self.clean(attrs.asdict(value, recurse=False))
        if dataclasses.is_dataclass(value):
            return self.clean({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
        if hasattr(value, "model_dump"):
            return self.clean(value.model_dump())
        return _text(str(value))
