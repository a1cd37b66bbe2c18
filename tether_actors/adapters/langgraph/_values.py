"""A graph's values as JSON, in which each message is only its number among the thread's messages.

What JSON lacks is an object with one key, which begins with `$`.
"""

import base64
import marshal
from collections.abc import Callable, Iterable
from typing import Any

from langchain_core import messages as lc
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Overwrite, Send

from tether_actors.log.values.sources import to_text

_SCALARS = {str, int, float, bool, type(None)}
MESSAGE_CLASSES: dict[str, type[BaseMessage]] = {
    cls.__name__: cls
    for cls in (
        lc.HumanMessage,
        lc.AIMessage,
        lc.ToolMessage,
        lc.SystemMessage,
        lc.ChatMessage,
        lc.RemoveMessage,
    )
}
_FIELDS = {cls: frozenset(cls.model_fields) for cls in MESSAGE_CLASSES.values()}


def _as_ranges(numbers: Iterable[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] == number:
            ranges[-1][1] += 1
        else:
            ranges.append([number, number + 1])
    return ranges


def numbers_in(encoded: Any) -> list[int] | None:
    """Those of a list of messages. None for another value."""
    match encoded:
        case {"$snapshot": inner}:
            return numbers_in(inner)
        case {"$messages": ranges}:
            return [number for start, stop in ranges for number in range(start, stop)]
    return [] if encoded == [] else None


class Unnumbered:
    """Stands in an encoded value for messages, until the thread has given them numbers."""

    def __init__(self, messages: Iterable[BaseMessage], *, is_list: bool) -> None:
        self.messages, self.is_list = list(messages), is_list


def numbered(encoded: Any, number: Callable[[list[BaseMessage]], list[int]]) -> Any:
    if type(encoded) is dict:
        return {name: numbered(member, number) for name, member in encoded.items()}
    if type(encoded) is list:
        return [numbered(item, number) for item in encoded]
    if type(encoded) is Unnumbered:
        numbers = number(encoded.messages)
        return {"$messages": _as_ranges(numbers)} if encoded.is_list else {"$message": numbers[0]}
    return encoded


class Codec:
    """One that is `within_message`, as for a message's own fields, leaves messages to `serde`."""

    def __init__(
        self,
        serde: SerializerProtocol,
        message: Callable[[int], BaseMessage] | None = None,
        *,
        within_message: bool = False,
    ) -> None:
        self.serde = serde
        self._message = message
        self._finds_messages = not within_message

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        # LangGraph's own serializer gives a tuple back as a list.
        if kind is list or (kind is tuple and type(self.serde) is JsonPlusSerializer):
            if (
                value
                and self._finds_messages
                and all(issubclass(c, BaseMessage) for c in set(map(type, value)))
            ):
                return Unnumbered(value, is_list=True)
            return list(map(self.encode, value))
        if kind is dict and set(map(type, value)) <= {str}:
            members = {key: self.encode(member) for key, member in value.copy().items()}
            return {"$dict": members} if len(value) == 1 and next(iter(value)).startswith("$") else members
        if self._finds_messages and isinstance(value, BaseMessage):
            return Unnumbered([value], is_list=False)
        if kind is Overwrite and value == Overwrite(value.value):
            return {"$overwrite": self.encode(value.value)}
        if kind is _DeltaSnapshot:
            return {"$snapshot": self.encode(value.value)}
        if kind is Send and value == Send(value.node, value.arg):
            return {"$send": {"kind": value.node, "arg": self.encode(value.arg)}}
        name, data = self.serde.dumps_typed(value)
        return {"$serde": [name, base64.b64encode(data).decode()]}

    def decode(self, value: Any) -> Any:
        if type(value) is list:
            return list(map(self.decode, value))
        if type(value) is not dict:
            return value
        match value if len(value) == 1 else None:
            case {"$messages": _} if self._message:
                return list(map(self._message, numbers_in(value) or ()))
            case {"$message": number} if self._message:
                return self._message(number)
            case {"$snapshot": inner}:
                return _DeltaSnapshot(self.decode(inner))
            case {"$overwrite": inner}:
                return Overwrite(self.decode(inner))
            case {"$send": {"kind": node, "arg": argument}}:
                return Send(node, self.decode(argument))
            case {"$serde": [name, data]}:
                return self.serde.loads_typed((name, base64.b64decode(data)))
            case {"$dict": members}:
                value = members
        return {key: self.decode(member) for key, member in value.items()}


def record_of(message: BaseMessage, serde: SerializerProtocol) -> dict[str, Any]:
    if type(message) not in _FIELDS:
        return {"id": message.id, "object": Codec(serde, within_message=True).encode(message)}
    fields = Codec(serde, within_message=True).encode(vars(message) | (message.model_extra or {}))
    return {"id": message.id, "class": type(message).__name__, "fields": fields}


def _frozen(fields: dict[str, Any]) -> bytes | None:
    """Bytes that are equal only for the same values of the same types, whereas 1 == 1.0 == True."""
    try:
        return marshal.dumps(fields, 2)  # Later versions also tell which objects are shared.
    except ValueError:
        return None


class Stored:
    """One version of a message. A plain one has only JSON in its usual fields, and is quick to copy."""

    __slots__ = ("_cls", "_plain", "id", "record")

    def __init__(self, record: dict[str, Any]) -> None:
        self.record = record
        self.id: str | None = record["id"]
        self._cls = MESSAGE_CLASSES.get(record.get("class", ""))
        self._plain: bytes | None = None
        if self._cls is not None and record["fields"].keys() == _FIELDS[self._cls]:
            frozen = _frozen(record["fields"])
            # Most have no `$` at all, and need no closer look.
            is_tagged = frozen is not None and b"$" in frozen and '{"$' in to_text(record["fields"])
            self._plain = None if is_tagged else frozen

    @property
    def is_removal(self) -> bool:
        return self._cls is lc.RemoveMessage

    def is_version(self, message: BaseMessage, serde: SerializerProtocol) -> bool:
        is_usual = type(message) is self._cls and not message.__pydantic_extra__
        if self._plain is not None and is_usual and _frozen(message.__dict__) == self._plain:
            return True
        return to_text(self.record) == to_text(record_of(message, serde))

    def copy(self, serde: SerializerProtocol) -> BaseMessage:
        cls = self._cls
        if cls is None:
            message: BaseMessage = Codec(serde).decode(self.record["object"])
            return message
        if self._plain is None:
            return cls(**Codec(serde).decode(self.record["fields"]))
        # As unpickling does. These fields were validated when the message was first made.
        message, fields = cls.__new__(cls), marshal.loads(self._plain)
        state: Any = {
            "__pydantic_extra__": {},
            "__pydantic_fields_set__": set(fields),
            "__pydantic_private__": None,
        }
        message.__setstate__({"__dict__": fields, **state})
        return message
