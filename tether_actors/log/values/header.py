"""What is fixed when a session is created."""

import uuid
from typing import Any, Literal, Self, TypeAlias

import attrs
import orjson

from tether_actors.errors import ArgumentError, SeedError, UnsupportedFormatError
from tether_actors.log.values.identity import SessionId, check_label, now_ms
from tether_actors.log.values.json_values import EMPTY, JsonObject, frozen_object, is_count
from tether_actors.log.values.messages import CallPlace, as_place

FORMAT_VERSION = 1

Origin: TypeAlias = Literal["fork", "spawn"]


class _NotGiven(int):
    """A 0 that can be told from one that the caller gave."""


def _id_or_new(value: uuid.UUID | str | None) -> SessionId:
    return SessionId.create() if value is None else SessionId(value)


def _id_or_none(value: uuid.UUID | str | None) -> SessionId | None:
    return None if value is None else SessionId(value)


def _metadata(value: JsonObject | None) -> JsonObject:
    return EMPTY if value is None else frozen_object(value)


@attrs.frozen(kw_only=True)
class Header:
    format_version: int = FORMAT_VERSION
    id: SessionId = attrs.field(default=None, converter=_id_or_new)
    name: str | None = None
    created_at: int = attrs.field(factory=now_ms)
    cwd: str | None = None
    parent_id: SessionId | None = attrs.field(default=None, converter=_id_or_none)
    origin: Origin | None = None
    is_seeded: bool = False
    inherited_event_count: int = _NotGiven()
    delegation_depth: int = 0
    metadata: JsonObject = attrs.field(default=EMPTY, converter=_metadata)
    # The place, in the parent's log, of the tool call that a spawned child serves.
    parent_call: CallPlace | None = attrs.field(default=None, converter=as_place)

    def __attrs_post_init__(self) -> None:
        if type(self.inherited_event_count) is _NotGiven:
            object.__setattr__(self, "inherited_event_count", 0)
            if self.is_seeded is True:
                raise SeedError("a seeded header needs an inherited_event_count; give 0 to inherit nothing")
        for field in ("format_version", "created_at", "inherited_event_count", "delegation_depth"):
            if not is_count(getattr(self, field)):
                raise ArgumentError(f"the header's {field} must be an integer from 0 to 2**53-1")
        if self.format_version > FORMAT_VERSION:
            raise UnsupportedFormatError(
                f"session {self.id} has format {self.format_version}; we read up to {FORMAT_VERSION}"
            )
        if self.name is not None:
            check_label("name", self.name)
        if self.cwd is not None and type(self.cwd) is not str:
            raise ArgumentError("the header's cwd must be a str")
        frozen_object({"cwd": self.cwd})
        if self.origin not in (None, "fork", "spawn") or type(self.is_seeded) is not bool:
            raise ArgumentError("the header's origin must be 'fork', 'spawn' or None, and is_seeded a bool")
        place = self.parent_call
        if place is not None and not (type(place) is tuple and len(place) == 2 and all(map(is_count, place))):
            raise ArgumentError("the header's parent_call must be a seq and an index")
        if self.parent_id == self.id:
            raise ArgumentError(f"session {self.id} cannot be its own parent")
        if self.inherited_event_count and not self.is_seeded:
            raise SeedError("an unseeded header must have an inherited_event_count of 0")

    def to_json(self) -> dict[str, Any]:
        """The header as plain JSON, without the fields that are None."""
        fields = attrs.asdict(self, recurse=False, filter=lambda _, value: value is not None)
        return dict(orjson.loads(orjson.dumps(fields, default=str)))

    @classmethod
    def from_json(cls, data: JsonObject) -> Self:
        """The inverse of `to_json`. Unknown fields are ignored."""
        for required in ("format_version", "id", "created_at"):
            if data.get(required) is None:
                raise ArgumentError(f"the header has no {required}")
        fields = {field.name: data[field.name] for field in attrs.fields(cls) if field.name in data}
        fields.setdefault("inherited_event_count", 0)
        return cls(**fields)


def child_header(
    parent: Header,
    origin: Origin,
    inherited: int | None,
    id: SessionId | str | None,
    name: str | None,
    metadata: JsonObject | None,
) -> Header:
    """The header of a fork or a spawned child. `inherited` is None for one that starts empty."""
    return Header(
        id=id,
        name=name,
        cwd=parent.cwd,
        parent_id=parent.id,
        origin=origin,
        is_seeded=inherited is not None,
        inherited_event_count=inherited or 0,
        delegation_depth=parent.delegation_depth + (origin == "spawn"),
        metadata=metadata,
    )
