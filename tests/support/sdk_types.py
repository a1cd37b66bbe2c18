"""The SDKs' own types, as judges of a request and as a source of samples."""

import collections.abc
import functools
import re
import types
import typing
from typing import Annotated, Any, Literal, Required, get_args, get_origin

import pydantic
from typing_extensions import TypeAliasType, get_type_hints, is_typeddict

from tests.support.provider_rules import Rejected, demand


@functools.cache
def choices(hint):
    if isinstance(hint, TypeAliasType):
        return choices(hint.__value__)
    if get_origin(hint) in (Annotated, Required, typing.NotRequired):
        return choices(get_args(hint)[0])
    if get_origin(hint) in (typing.Union, types.UnionType):
        return [choice for member in get_args(hint) for choice in choices(member)]
    return [hint]


@functools.cache
def fields(hint):
    """Each field's type and whether it is required; None for a type that is no object."""
    if is_typeddict(hint):
        hints = get_type_hints(hint, include_extras=True)
        return {name: (each, get_origin(each) is Required) for name, each in hints.items()}
    if isinstance(hint, type) and get_origin(hint) is None and issubclass(hint, pydantic.BaseModel):
        hint.model_rebuild()
        return {f.alias or name: (f.annotation, f.is_required()) for name, f in hint.model_fields.items()}
    return None


def kind_of(hint):
    return next(iter(get_args(choices(fields(hint)["type"][0])[0])), None)


def is_list(hint):
    origin = get_origin(hint)
    return isinstance(origin, type) and issubclass(origin, collections.abc.Iterable) and not is_map(hint)


def is_map(hint):
    return get_origin(hint) in (dict, collections.abc.Mapping)


def conform(value, hint, path="$"):
    """Raises `Rejected` for a value that the type does not describe, as for a field that it lacks."""
    complaints = []
    tag = value.get("type") if type(value) is dict else None
    tagged = [
        each
        for each in choices(hint)
        if is_typeddict(each) and "type" in fields(each) and kind_of(each) == tag
    ]
    for choice in tagged or choices(hint):
        try:
            return _conform(value, choice, path)
        except Rejected as error:
            complaints.append(str(error))
    raise Rejected(" | ".join(complaints))


def _conform(value, hint, path):
    if hint in (object, Any):
        return
    if get_origin(hint) is Literal:
        demand(value in get_args(hint), f"{path}: expected one of {get_args(hint)}")
    elif is_list(hint):
        demand(type(value) is list, f"{path}: expected a list")
        for index, item in enumerate(value):
            conform(item, get_args(hint)[0], f"{path}[{index}]")
    elif is_map(hint):
        demand(type(value) is dict, f"{path}: expected an object")
    elif is_typeddict(hint):
        known = fields(hint)
        demand(type(value) is dict, f"{path}: expected an object")
        for name in sorted(value, key=lambda name: name not in ("type", "role")):
            demand(name in known, f"{path}.{name}: unknown to {hint.__name__}")
            conform(value[name], known[name][0], f"{path}.{name}")
        missing = [name for name, (_, required) in known.items() if required and name not in value]
        demand(not missing, f"{path}: {hint.__name__} needs {missing}")
    else:
        demand(type(value) is hint or (type(value), hint) == (int, float), f"{path}: expected {hint}")


def sample(rng, hint, text, name="", depth=0, not_null=False):
    """A random value of the type. `text(name)` gives a string for a field."""
    usable = [
        each for each in choices(hint) if not re.search(r"PathLike|IO\[" + "|NoneType" * not_null, str(each))
    ]
    hint = rng.choice(
        [each for each in usable if is_typeddict(each)]
        if len(usable) > 9 and any(map(is_typeddict, usable))
        else usable
    )
    if get_origin(hint) is Literal:
        return rng.choice(get_args(hint))
    if is_list(hint):
        count = rng.randint(1, 2) if depth < 6 else 0
        return [sample(rng, get_args(hint)[0], text, name, depth + 1) for _ in range(count)]
    if (known := fields(hint)) is not None:
        # A reply's class does not say whether a field is left out or null, so inner ones have every field.
        is_full = depth > 0 and not is_typeddict(hint)
        return {
            field: sample(rng, each, text, field, depth + 1, is_full)
            for field, (each, required) in known.items()
            if required or is_full or field == "type" or (depth < 5 and rng.random() < 0.4)
        }
    if hint is str:
        return text(name)
    return {int: 1, float: 0.5, bool: rng.random() < 0.5, type(None): None}.get(hint, {})
