"""Typed values to JSON: one walk that copies a value and holds it to its declared type."""

import dataclasses
import enum
import types
import typing
from collections import abc
from typing import Any, Literal, get_args, get_origin

import attrs

from tether_actors.errors import CatalogError, warn
from tether_actors.log.values.json_values import (
    Budget,
    Copier,
    Invalid,
    copy_float,
    copy_int,
    copy_items,
    copy_json,
    copy_members,
    copy_str,
    mismatch,
)
from tether_actors.log.values.messages import (
    Block,
    Media,
    Opaque,
    Reasoning,
    Sparse,
    Text,
    ToolCall,
    ToolResult,
)

BLOCK_TAGS: dict[type, str] = {
    Text: "text",
    Reasoning: "reasoning",
    Media: "media",
    ToolCall: "tool_call",
    ToolResult: "tool_result",
    Opaque: "opaque",
}
SEQUENCES = (list, tuple, abc.Sequence)
MAPPINGS = (dict, abc.Mapping)
_ALWAYS_WRITTEN = object()


def origin_of(declared: Any) -> Any:
    return get_origin(declared) or declared


def is_union(declared: Any) -> bool:
    return get_origin(declared) in (typing.Union, types.UnionType)


def is_record(declared: Any) -> bool:
    return isinstance(declared, type) and (attrs.has(declared) or dataclasses.is_dataclass(declared))


def _copy_block(block: Any, depth: int, budget: Budget) -> Any:
    kind = type(block)
    if kind is Text and not block.extra:
        return copy_str(block.text, depth, budget)
    if kind not in BLOCK_TAGS:
        raise mismatch("a block", block)
    return {"type": BLOCK_TAGS[kind], **encoder_for(kind)(block, depth, budget)}


def _one_of(options: abc.Sequence[Any], expected: str) -> Copier:
    for option in options:
        stored = option.value if isinstance(option, enum.Enum) else option
        if type(stored) not in (str, int, bool, type(None)):
            raise CatalogError(f"{option!r} cannot be part of a payload: it is not a str, int or bool")
    strings = {option for option in options if type(option) is str}

    def copy(value: Any, depth: int, budget: Budget) -> Any:
        if type(value) is str and value in strings:
            return value
        for option in options:
            if type(value) is type(option) and value == option:
                return value.value if isinstance(value, enum.Enum) else value
        raise Invalid(
            f"expected {expected}, got {value!r:.40}" if type(value) is str else f"expected {expected}"
        )

    return copy


_ENCODERS: dict[Any, Copier] = {
    Any: copy_json,
    object: copy_json,
    str: copy_str,
    int: copy_int,
    float: copy_float,
    bool: _one_of((False, True), "bool"),
    None: _one_of((None,), "None"),
    type(None): _one_of((None,), "None"),
    Block: _copy_block,
}


def encoder_for(declared: Any) -> Copier:
    """The walk for a declared type. Raises `CatalogError` if the type has no lossless JSON form."""
    if declared not in _ENCODERS:
        # Stands in while the type is compiled, in case it mentions itself.
        _ENCODERS[declared] = lambda value, depth, budget: encoder_for(declared)(value, depth, budget)
        try:
            _ENCODERS[declared] = _compile(declared)
        except BaseException:
            del _ENCODERS[declared]
            raise
    return _ENCODERS[declared]


def _compile(declared: Any) -> Copier:
    origin, arguments = origin_of(declared), get_args(declared)
    if origin is Literal:
        return _one_of(arguments, " or ".join(map(repr, arguments)))
    if origin is typing.Annotated:
        return encoder_for(arguments[0])
    if isinstance(declared, typing.NewType):
        return encoder_for(declared.__supertype__)
    if is_union(declared):
        return _union(arguments)
    if isinstance(declared, enum.EnumType):
        return _one_of(list(declared), declared.__name__)
    if origin in SEQUENCES:
        return _sequence(origin, arguments)
    if origin in MAPPINGS and (not arguments or arguments[0] is str):
        member = encoder_for(arguments[1] if arguments else Any)
        return lambda value, depth, budget: copy_members(value, lambda _: member, depth, budget)
    if isinstance(declared, type) and hasattr(declared, "__required_keys__"):
        return _typed_dict(declared)
    if is_record(declared):
        return _record(declared)
    raise CatalogError(
        f"{declared!r} cannot be part of a payload: use attrs classes, dataclasses, TypedDicts, enums,"
        " sequences, mappings with str keys, unions and JSON scalars"
    )


def _union(members: tuple[Any, ...]) -> Copier:
    optional = type(None) in members
    copiers = [encoder_for(member) for member in members if member is not type(None)]

    def copy(value: Any, depth: int, budget: Budget) -> Any:
        if value is None and optional:
            return None
        errors, left = [], budget.left
        for copier in copiers:
            try:
                return copier(value, depth, budget)
            except Invalid as error:
                errors.append(error)
                budget.left = left
        raise max(errors, key=lambda error: len(error.steps))

    return copy


def _sequence(origin: Any, arguments: tuple[Any, ...]) -> Copier:
    fixed = origin is tuple and bool(arguments) and arguments[-1] is not ...
    copiers = [encoder_for(argument) for argument in (arguments if fixed else arguments[:1] or [Any])]

    def copy(value: Any, depth: int, budget: Budget) -> Any:
        if not isinstance(value, (list, tuple)):
            raise mismatch("a list or tuple", value)
        if not fixed:
            return copy_items(value, copiers[0], depth, budget)
        if len(value) != len(arguments):
            raise Invalid(f"expected {len(arguments)} items, got {len(value)}")
        in_turn = iter(copiers)
        return copy_items(value, lambda *item: next(in_turn)(*item), depth, budget)

    return copy


def hints_of(cls: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(cls)
    except NameError as error:
        raise CatalogError(f"the annotations of {cls.__name__} cannot be resolved: {error}") from error


def _typed_dict(cls: Any) -> Copier:
    copiers = {name: encoder_for(hint) for name, hint in hints_of(cls).items()}

    def copier_for(key: str) -> Copier:
        if key not in copiers:
            raise Invalid(f"{cls.__name__} declares no such key")
        return copiers[key]

    def copy(value: Any, depth: int, budget: Budget) -> Any:
        members = copy_members(value, copier_for, depth, budget)
        if missing := cls.__required_keys__ - members.keys():
            raise Invalid("a required field is missing").within(min(missing))
        return members

    return copy


def fields_of(cls: type) -> Any:
    return attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls)


def _record(cls: type) -> Copier:
    hints, sparse = hints_of(cls), issubclass(cls, Sparse)
    fields = [
        (field.name, field.default if sparse else _ALWAYS_WRITTEN, encoder_for(hints.get(field.name, Any)))
        for field in fields_of(cls)
        if field.init
    ]
    set_later = [field.name for field in fields_of(cls) if not field.init]

    def copy(value: Any, depth: int, budget: Budget) -> Any:
        # A subclass would lose its own fields without a word.
        if type(value) is not cls:
            raise mismatch(cls.__name__, value)
        budget.enter(0, depth)
        members = {}
        for name, default, copier in fields:
            member = getattr(value, name)
            # Pickling or copying a default gives an equal value that is not the same object.
            if member is not default and (type(member) is not type(default) or member != default):
                try:
                    members[name] = copier(member, depth + 1, budget)
                except Invalid as error:
                    raise error.within(name, value) from None
        for name in set_later:
            try:
                if hasattr(value, name):
                    members[name] = encoder_for(hints.get(name, Any))(getattr(value, name), depth + 1, budget)
            except (Invalid, CatalogError) as error:
                if budget.left < 0:
                    raise
                # Not refused: such a field is often a cache or a lock, which no reader needs.
                warn(f"the field {cls.__name__}.{name} is not stored: {error}")
        return members

    return copy
