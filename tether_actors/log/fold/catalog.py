"""Which event types and message projections a reader knows."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeAlias

import attrs

from tether_actors.errors import CatalogError
from tether_actors.log.fold.media import OFFLOAD_PROJECTION
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event_type import EventType, MessageProjection

_Definition: TypeAlias = EventType[Any] | MessageProjection[Any]


@attrs.frozen(eq=False)
class Definitions:
    """A catalog at one moment. Each change makes a new one, so a log notices changes by identity."""

    types: Mapping[str, EventType[Any]]
    projections: Mapping[str, MessageProjection[Any]]

    def meaning(self, name: str) -> tuple[object, object]:
        return self.types.get(name), self.projections.get(name)


CORE = Definitions(
    {type.name: type for type in vocabulary.ALL}, {OFFLOAD_PROJECTION.type.name: OFFLOAD_PROJECTION}
)


class Registration:
    """Something that lasts until `close()`, or the end of its `with` block."""

    def __init__(self, undo: Callable[[], None]) -> None:
        self._undo: Callable[[], None] | None = undo

    def close(self) -> None:
        undo, self._undo = self._undo, None
        if undo is not None:
            undo()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class Catalog:
    """The core types, and whatever else is registered."""

    def __init__(self, definitions: Iterable[_Definition] = ()) -> None:
        self._definitions = CORE
        for definition in definitions:
            self.register(definition)

    @property
    def types(self) -> tuple[EventType[Any], ...]:
        return tuple(self._definitions.types.values())

    def register(self, definition: _Definition) -> Registration:
        if isinstance(definition, EventType):
            table, name = "types", definition.name
        elif isinstance(definition, MessageProjection):
            table, name = "projections", definition.type.name
            if definition.type.surface_eligible or not definition.type.required_on_read:
                raise CatalogError(
                    f"{name!r} cannot have a message projection: it must be log-only and required"
                )
            if not definition.type.requires_message_projection:
                raise CatalogError(
                    f"define {name!r} with requires_message_projection=True, or a reader that lacks"
                    " the projection would show the messages unchanged"
                )
        else:
            raise CatalogError(
                f"expected an EventType or a MessageProjection, got {type(definition).__name__}"
            )
        if name in getattr(self._definitions, table):
            raise CatalogError(f"{name!r} is already among the catalog's {table}")
        self._set(table, name, definition)
        return Registration(lambda: self._set(table, name, None))

    def _set(self, table: str, name: str, definition: _Definition | None) -> None:
        entries: Any = {**getattr(self._definitions, table), name: definition}
        if definition is None:
            del entries[name]
        self._definitions = attrs.evolve(self._definitions, **{table: entries})


def catalog_or_core(catalog: Catalog | None) -> Catalog:
    if not isinstance(catalog, Catalog | None):
        raise CatalogError(f"expected a Catalog, such as Catalog([MY_TYPE]), got {type(catalog).__name__}")
    return catalog or Catalog()
