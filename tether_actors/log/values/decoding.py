"""JSON to typed values, with cattrs made strict: nothing is coerced."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

import attrs
import cattrs
from cattrs.disambiguators import create_default_dis_func
from cattrs.errors import AttributeValidationNote, BaseValidationError, IterableValidationNote
from cattrs.gen import make_dict_structure_fn, override, typeddicts

from tether_actors.errors import CatalogError
from tether_actors.log.values import plain_text
from tether_actors.log.values.encoding import (
    BLOCK_TAGS,
    MAPPINGS,
    SEQUENCES,
    fields_of,
    hints_of,
    is_record,
    is_union,
    origin_of,
)
from tether_actors.log.values.json_values import EMPTY, Invalid, JsonObject, freeze, mismatch
from tether_actors.log.values.messages import Block, Message, Opaque, Sparse, Text

_Hook: TypeAlias = Callable[[Any, Any], Any]

_BLOCK_CLASSES = {tag: cls for cls, tag in BLOCK_TAGS.items()}


class _StrictConverter(cattrs.Converter):
    """cattrs reads any iterable as a list and any container as an object; this checks the kind first."""

    def __init__(self) -> None:
        super().__init__()
        self.register_structure_hook_func(lambda declared: declared is object, lambda value, _: value)
        for scalar, kinds in ((str, (str,)), (int, (int,)), (bool, (bool,)), (float, (float, int))):
            self.register_structure_hook(scalar, _scalar(scalar.__name__, kinds))
        self.register_structure_hook_func(
            lambda declared: declared in (None, type(None)), _scalar("None", (type(None),))
        )
        self.register_structure_hook_factory(lambda declared: origin_of(declared) is Literal, _literal)
        self.register_structure_hook_factory(is_union, self._union)
        self.register_structure_hook_factory(
            lambda declared: origin_of(declared) in SEQUENCES, self._sequence
        )
        self.register_structure_hook_factory(
            lambda declared: origin_of(declared) in MAPPINGS,
            lambda declared: _object(self.gen_structure_mapping(declared)),
        )
        self.register_structure_hook_factory(is_record, self._record)
        self.register_structure_hook_factory(
            lambda declared: hasattr(declared, "__required_keys__"),
            lambda declared: _object(
                typeddicts.make_dict_structure_fn(declared, self, **self._resolved(declared))
            ),
        )
        # Not registered by class, which would catch its subclasses too.
        self.register_structure_hook_func(
            lambda declared: declared is Message, plain_text.decoded_or(self.get_structure_hook(Message))
        )

    def _late(self, declared: Any) -> _Hook:
        """The hook for a type, looked up at its first use, since the type may contain itself."""
        hook = None

        def structure(value: Any, _: Any) -> Any:
            nonlocal hook
            hook = hook or self.get_structure_hook(declared)
            return hook(value, declared)

        return self._block if declared == Block else structure

    def _resolved(self, cls: type) -> dict[str, Any]:
        """Overrides for fields with a quoted name in their annotation, which cattrs does not look into."""
        written = inspect.get_annotations(cls)
        quoted = {name: hint for name, hint in hints_of(cls).items() if written.get(name) != hint}
        return {name: override(struct_hook=self._late(hint)) for name, hint in quoted.items()}

    def _record(self, cls: type) -> _Hook:
        if cls.__base__ is Sparse:
            return self._our_record(cls)
        hook, hints = _object(make_dict_structure_fn(cls, self, **self._resolved(cls))), hints_of(cls)
        set_later = {f.name: self._late(hints.get(f.name, Any)) for f in fields_of(cls) if not f.init}

        def structure(value: Any, declared: Any) -> Any:
            record = hook(value, declared)
            for name in set_later.keys() & value.keys():
                try:
                    object.__setattr__(record, name, set_later[name](value[name], None))
                except Exception as error:
                    raise first_problem(error).within(name) from None
            return record

        return structure if set_later else hook

    def _our_record(self, cls: Any) -> _Hook:
        """Fills the slots directly. That is quicker, and a stored value is spared the checks of a new one."""
        hints = hints_of(cls)
        fields = [
            (
                field.name,
                vars(cls)[field.name].__set__,
                _frozen if hints[field.name] == JsonObject else self._late(hints[field.name]),
                field.converter,
                field.default,
            )
            for field in attrs.fields(cls)
        ]

        def structure(value: Any, _: Any) -> Any:
            if type(value) is not dict:
                raise mismatch("an object", value)
            record = object.__new__(cls)
            try:
                for name, put, hook, convert, default in fields:
                    if name in value:
                        member = hook(value[name], None)
                        put(record, member if convert is None else convert(member))
                    elif default is attrs.NOTHING:
                        raise Invalid("a required field is missing")
                    else:
                        put(record, default)
            except Exception as error:
                raise first_problem(error).within(name) from None
            return record

        return structure

    def _sequence(self, declared: Any) -> _Hook:
        origin, arguments = origin_of(declared), get_args(declared)
        build = list if origin is list else tuple
        fixed = origin is tuple and bool(arguments) and arguments[-1] is not ...
        hooks = [self._late(argument) for argument in (arguments if fixed else arguments[:1] or [Any])]

        def structure(value: Any, _: Any) -> Any:
            if type(value) is not list:
                raise mismatch("an array", value)
            if fixed and len(value) != len(arguments):
                raise Invalid(f"expected {len(arguments)} items, got {len(value)}")
            items: list[Any] = []
            try:
                for item in value:
                    items.append(hooks[len(items) if fixed else 0](item, None))
            except Exception as error:
                raise first_problem(error).within(len(items)) from None
            return build(items)

        return structure

    def _union(self, declared: Any) -> _Hook:
        if declared == Block:
            return self._block
        members = [member for member in get_args(declared) if member is not type(None)]
        optional = len(members) < len(get_args(declared))
        records = [member for member in members if is_record(member)]
        choose = None
        if len(records) > 1:
            members = [member for member in members if member not in records]
            choose = _disambiguator(self, records)
        hooks = [self._late(member) for member in members]

        def structure(value: Any, _: Any) -> Any:
            if value is None and optional:
                return None
            if choose is not None and type(value) is dict:
                return self.structure(value, choose(value))
            errors = []
            for hook in hooks:
                try:
                    return hook(value, None)
                except Exception as error:
                    errors.append(first_problem(error))
            raise max(errors, key=lambda error: len(error.steps), default=mismatch("an object", value))

        return structure

    def _block(self, value: Any, _: Any) -> Any:
        if type(value) is str:
            return Text(value)
        if type(value) is not dict or type(value.get("type")) is not str:
            raise Invalid("expected a string or an object with a type")
        cls = _BLOCK_CLASSES.get(value["type"])
        return Opaque(value["type"], value) if cls is None else self.structure(value, cls)


def _disambiguator(converter: cattrs.Converter, records: list[type]) -> Callable[[Any], Any]:
    try:
        return create_default_dis_func(converter, *records)
    except TypeError as error:
        union = functools.reduce(operator.or_, records)
        raise CatalogError(f"the members of {union} need a Literal field to tell them apart") from error


def _scalar(name: str, kinds: tuple[type, ...]) -> _Hook:
    def structure(value: Any, _: Any) -> Any:
        if type(value) not in kinds:
            raise mismatch(name, value)
        return value

    return structure


def _literal(declared: Any) -> _Hook:
    options = [(getattr(option, "value", option), option) for option in get_args(declared)]

    def structure(value: Any, _: Any) -> Any:
        for stored, option in options:
            if type(value) is type(stored) and value == stored:
                return option
        raise Invalid(f"expected {' or '.join(repr(stored) for stored, _ in options)}, got {value!r:.40}")

    return structure


def _frozen(value: Any, _: Any) -> Any:
    if type(value) is not dict:
        raise mismatch("an object", value)
    return freeze(value) or EMPTY


def _object(hook: _Hook) -> _Hook:
    def structure(value: Any, declared: Any) -> Any:
        if type(value) is not dict:
            raise mismatch("an object", value)
        return hook(value, declared)

    return structure


def first_problem(error: BaseException) -> Invalid:
    """The first thing that decoding found wrong, with its path."""
    if isinstance(error, Invalid):
        return error
    if not isinstance(error, BaseValidationError):
        return Invalid("a required field is missing" if isinstance(error, KeyError) else str(error))
    inner = error.exceptions[0]
    problem = first_problem(inner)
    for note in getattr(inner, "__notes__", ())[-1:]:
        if isinstance(note, AttributeValidationNote):
            problem.within(note.name)
        elif isinstance(note, IterableValidationNote):
            problem.within(note.index)
    return problem


_CONVERTER = _StrictConverter()


def decoder_for(declared: Any) -> _Hook:
    """The function `(json, declared) -> value`. Pass what it raises to `first_problem`."""
    return _CONVERTER.get_structure_hook(declared)
