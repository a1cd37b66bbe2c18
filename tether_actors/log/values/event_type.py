"""Descriptors: what an event's name means."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import attrs
import orjson

from tether_actors.errors import ArgumentError, CatalogError, ReentrantAppendError
from tether_actors.log.values.decoding import decoder_for, first_problem
from tether_actors.log.values.encoding import encoder_for
from tether_actors.log.values.identity import check_label
from tether_actors.log.values.json_values import Budget, Copier, Invalid, freeze
from tether_actors.log.values.messages import Message, Sparse

T = TypeVar("T")


@attrs.frozen(eq=False, repr=False)
class EventType(Generic[T]):
    """A stable name, the class of its payload, and the rules for both. The callbacks must be pure."""

    name: str
    cls: type[T]
    validate: Callable[[T], object] | None = attrs.field(default=None, kw_only=True)
    project_message: Callable[[T], Message | None] | None = attrs.field(default=None, kw_only=True)
    allows_replacement: Callable[[T, T], bool] | None = attrs.field(default=None, kw_only=True)
    validate_json: Callable[[Any], object] | None = attrs.field(default=None, kw_only=True)
    required_on_read: bool = attrs.field(default=True, kw_only=True)
    requires_message_projection: bool = attrs.field(default=False, kw_only=True)
    _encode: Copier = attrs.field(init=False)
    _decode: Callable[[Any, Any], T] = attrs.field(init=False)
    _is_immutable: bool = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        check_label("type name", self.name)
        if not self.required_on_read and (self.surface_eligible or self.requires_message_projection):
            raise CatalogError(f"{self.name!r} changes what a model sees, so a reader cannot skip it")
        if self.surface_eligible and self.requires_message_projection:
            raise CatalogError(
                f"{self.name!r} is a surface type; only log-only types take a message projection"
            )
        if self.allows_replacement is not None and not self.surface_eligible:
            raise CatalogError(f"{self.name!r} is log-only, so it cannot replace anything")
        object.__setattr__(self, "_encode", encoder_for(self.cls))
        object.__setattr__(self, "_decode", decoder_for(self.cls))
        object.__setattr__(self, "_is_immutable", getattr(self.cls, "__base__", None) is Sparse)

    @property
    def surface_eligible(self) -> bool:
        return self.project_message is not None

    def __repr__(self) -> str:
        return f"EventType({self.name!r})"


@attrs.frozen(eq=False)
class MessageProjection(Generic[T]):
    """Lets events of a log-only type change visible messages.

    `project(payload, visible)` is given the visible messages by seq. It returns those that change, or
    raises to refuse the event.
    """

    type: EventType[T]
    project: Callable[[T, Mapping[int, Message]], Mapping[int, Message]]


def name_of(type: EventType[Any]) -> str:
    if not isinstance(type, EventType):
        raise ArgumentError(f"expected an EventType, such as events.USER_MESSAGE, got {type!r:.60}")
    return type.name


def encode_payload(type_name: str, encode: Copier, value: object, max_bytes: int) -> tuple[Any, bytes]:
    """A checked copy of the value, as plain JSON and as its text."""
    budget = Budget(max_bytes)
    try:
        data = encode(value, 0, budget)
    except Invalid as error:
        raise error.refusal(type_name) from None
    text = orjson.dumps(data)
    if len(text) > max_bytes:
        raise budget.exceeded().refusal(type_name)
    return data, text


def decode_payload(type: EventType[T], data: Any, seq: int | None, value: Any = None) -> T:
    """The typed value of plain JSON, unless that is given, once it has passed all its type's checks."""
    try:
        if type.validate_json is not None:
            type.validate_json(freeze(data))
        if value is None:
            value = type._decode(data, type.cls)
        if type.validate is not None:
            type.validate(value)
    except ReentrantAppendError:
        raise
    except Exception as error:
        raise first_problem(error).refusal(type.name, seq) from error
    return value  # type: ignore[no-any-return]
