"""The envelope: an event, its stored record, and what comes before it has a seq."""

import functools
from collections.abc import Iterable, Mapping
from sys import intern
from typing import Any, Generic, TypeVar

import attrs
import orjson

from tether_actors.errors import CorruptSessionError, EventError, SurfaceError
from tether_actors.log.values import blobs
from tether_actors.log.values.decoding import first_problem
from tether_actors.log.values.event_type import EventType, encode_payload, name_of
from tether_actors.log.values.identity import check_label
from tether_actors.log.values.json_values import (
    MAX_EVENT_BYTES,
    MAX_SAFE_INTEGER,
    Budget,
    Copier,
    copy_json,
    freeze,
    is_count,
)
from tether_actors.log.values.records import ChecksumError, decode_record, encode_record, payload_of

T = TypeVar("T")

# What `erase_text` leaves in place of a text.
ERASED = "⟦erased⟧"


@attrs.frozen
class Replace:
    """The visible nodes from seq `first` to seq `last`, inclusive, by position on the surface."""

    first: int
    last: int


@attrs.frozen
class Draft(Generic[T]):
    """An event to be appended. Its payload is copied by the call that it is given to."""

    type: EventType[T]
    data: T
    replace: Replace | None = attrs.field(default=None, kw_only=True)
    sources: Iterable[int] = attrs.field(default=(), kw_only=True)


@attrs.frozen(weakref_slot=False)
class Options:
    """The parts of an envelope that most events do without."""

    replace: Replace | None = None
    sources: tuple[int, ...] = ()
    ignorable: bool = False
    key: str | None = None
    # The digests that stand for data in the payload.
    blobs: tuple[str, ...] = attrs.field(default=(), eq=False)

    def to_json(self) -> dict[str, Any]:
        span = self.replace and [self.replace.first, self.replace.last]
        fields = {"replace": span, "sources": self.sources, "ignorable": self.ignorable, "key": self.key}
        return {name: value for name, value in (fields | {"blobs": self.blobs}).items() if value}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Options":
        span = data.get("replace")
        sources = tuple(data.get("sources", ()))
        digests = tuple(data.get("blobs", ()))
        return cls(span and Replace(*span), sources, data.get("ignorable", False), data.get("key"), digests)


PLAIN = Options()


def checked_options(
    type_name: str, replace: Replace | None, sources: Iterable[int], ignorable: bool, key: str | None
) -> Options:
    if replace is not None and not (
        type(replace) is Replace and is_count(replace.first) and is_count(replace.last)
    ):
        raise SurfaceError(type_name, None, "replace must be a Replace of two seqs")
    cited = tuple(sources) if isinstance(sources, Iterable) else (None,)
    if not all(map(is_count, cited)) or len(set(cited)) != len(cited):
        raise SurfaceError(type_name, None, "sources must be distinct seqs")
    if key is not None:
        check_label("key", key)
    options = Options(replace, cited, bool(ignorable), key)
    return PLAIN if options == PLAIN else options


@attrs.frozen
class Copied:
    """Stands for the payload class of a copied event, which is checked by the type that has its name."""


class Prepared:
    """A draft's checked copy: everything but the seq. With no `time`, it gets that of its admission."""

    __slots__ = ("data", "options", "text", "time", "type", "value")

    def __init__(
        self,
        type: EventType[Any],
        value: object,
        replace: Replace | None = None,
        sources: Iterable[int] = (),
        key: str | None = None,
        max_bytes: int = MAX_EVENT_BYTES,
        encode: Copier | None = None,
    ) -> None:
        self.type = type
        self.data, self.text = encode_payload(name_of(type), encode or type._encode, value, max_bytes)
        # Our own payloads cannot change, so one that has passed the check equals what its copy decodes to.
        self.value = value if encode is None and type._is_immutable else None
        self.time: int | None = None
        if replace is None and key is None and sources == () and type.required_on_read:
            self.options = PLAIN
        else:
            self.options = checked_options(type.name, replace, sources, not type.required_on_read, key)

    @classmethod
    def copy_of(cls, event: "Event") -> "Prepared":
        """To append an event of another log as it is, time and all, whether or not its type is known."""
        new = cls.__new__(cls)
        new.type = _stand_in(event._type_name)
        new.data = data_of(event)
        new.text = orjson.dumps(new.data)
        new.value = None
        new.options = event._options
        new.time = event._time
        return new

    def matches(self, event: "Event", *, whatever_payload: bool = False) -> bool:
        """Whether the event has this content, whatever the order of its keys and the defaults spelled out."""
        if (self.type.name, self.options) != (event._type_name, event._options):
            return False
        if whatever_payload:
            return True
        stored = data_of(event)
        given = _with_digests_of(stored, self.type.name, self.data)
        if event._options.blobs:
            given, _ = blobs.split(self.type.name, given)
        return _canonical(given) == _canonical(stored) or self._respelled(given) == self._respelled(stored)

    def completing(self, event: "Event") -> "Event":
        """An event that this repeats, with the data of its media."""
        if not event._options.blobs:
            return event
        _, taken = blobs.split(self.type.name, self.data)
        return with_blobs(event, {digest: blob.text for digest, blob in taken.items()})

    def _respelled(self, data: Any) -> object:
        try:
            value = self.type._decode(data, self.type.cls)
            return _canonical(self.type._encode(value, 0, Budget(MAX_SAFE_INTEGER)))
        except Exception:  # What the type cannot read equals nothing.
            return object()


@functools.lru_cache(maxsize=64)
def _stand_in(name: str) -> EventType[Any]:
    return EventType(name, Copied)


def _with_digests_of(stored: Any, type_name: str, given: Any) -> Any:
    """A repeat loses the digests of offloaded media that the first lost."""
    return blobs.offloaded_within(type_name, given, blobs.named_in(type_name, stored, offloaded=True))


def _canonical(data: Any) -> bytes:
    return orjson.dumps(data, option=orjson.OPT_SORT_KEYS)


def prepare_all(drafts: Iterable[Draft[Any]], key: str | None, max_bytes: int) -> list[Prepared]:
    return [
        Prepared(draft.type, draft.data, draft.replace, draft.sources, key, max_bytes) for draft in drafts
    ]


class Event:
    """One immutable entry of a log. Build one yourself only to seed a log."""

    # The payload is held once, as the bytes that are stored, and is decoded for whoever asks.
    __slots__ = ("_options", "_record", "_seq", "_time", "_type_name")
    _options: Options
    _record: bytes
    _seq: int
    _time: int
    _type_name: str

    def __init__(
        self,
        type_name: str,
        seq: int,
        time: int,
        data: object,
        *,
        replace: Replace | None = None,
        sources: Iterable[int] = (),
        ignorable: bool = False,
        key: str | None = None,
        max_bytes: int = MAX_EVENT_BYTES,
    ) -> None:
        check_label("type name", type_name)
        if not is_count(seq) or type(time) is not int or not is_count(abs(time)):
            raise EventError(type_name, None, "seq and time must be integers of at most 2**53-1")
        _, text = encode_payload(type_name, copy_json, data, max_bytes)
        seal(self, type_name, seq, time, text, checked_options(type_name, replace, sources, ignorable, key))

    @property
    def type_name(self) -> str:
        return self._type_name

    @property
    def seq(self) -> int:
        return self._seq

    @property
    def time(self) -> int:
        """Unix time in milliseconds. It need not rise with `seq`."""
        return self._time

    @property
    def data(self) -> Any:
        """The payload as read-only JSON, unknown fields included. It is decoded at each access."""
        return freeze(data_of(self))

    @property
    def replace(self) -> Replace | None:
        return self._options.replace

    @property
    def sources(self) -> tuple[int, ...]:
        return self._options.sources

    @property
    def ignorable(self) -> bool:
        return self._options.ignorable

    @property
    def key(self) -> str | None:
        return self._options.key

    def is_a(self, type: EventType[Any]) -> bool:
        return self._type_name == name_of(type)

    def read(self, type: EventType[T]) -> T:
        """A new, typed copy of the payload."""
        if self._type_name != name_of(type):
            raise TypeError(f"the event at seq {self._seq} is a {self._type_name!r}, not a {type.name!r}")
        try:
            return type._decode(data_of(self), type.cls)
        except Exception as error:
            raise first_problem(error).refusal(type.name, self._seq) from error

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Event) or self._seq != other._seq:
            return False
        if self._options.blobs != other._options.blobs:
            return without_blobs(self)[0]._record == without_blobs(other)[0]._record
        return self._record == other._record

    def __hash__(self) -> int:
        return hash((self._seq, self._time, self._type_name))

    def __repr__(self) -> str:
        return f"<Event {self._seq} {self._type_name!r}>"


class FollowedErasure(Event):
    """An erasure as a feed gives it: with the changed events, of which its reader may hold old copies."""

    __slots__ = ("rewritten",)

    def __init__(self, erasure: Event, rewritten: Mapping[int, Event]) -> None:
        for slot in Event.__slots__:
            setattr(self, slot, getattr(erasure, slot))
        self.rewritten = rewritten


def data_of(event: Event) -> Any:
    return payload_of(event._record)


def options_of(event: Event) -> Options:
    return event._options


def record_of(event: Event) -> bytes:
    return event._record


def blobs_of(event: Event) -> tuple[str, ...]:
    return event._options.blobs


def lacks_data(event: Event) -> bool:
    return blobs.DIGEST_FIELD in event._record and bool(blobs.named_in(event._type_name, data_of(event)))


def with_payload(event: Event, data: Any) -> Event:
    """It lists the blobs that this payload names."""
    options = attrs.evolve(event._options, blobs=blobs.named_in(event._type_name, data))
    if options == PLAIN and not options.blobs:
        options = PLAIN
    return seal(Event.__new__(Event), event._type_name, event._seq, event._time, orjson.dumps(data), options)


def without_blobs(event: Event) -> tuple[Event, dict[str, blobs.Blob]]:
    """The event as it is stored, and what is stored beside it."""
    data, taken = blobs.split(event._type_name, data_of(event))
    return with_payload(event, data) if taken else event, taken


def with_blobs(event: Event, texts: Mapping[str, str]) -> Event:
    """The event as it was appended, if `texts` has all that it lacks."""
    digests = event._options.blobs
    if not digests or not all(digest in texts for digest in digests):
        return event
    return with_payload(event, blobs.joined(data_of(event), texts))


def is_stored_as(type: EventType[T], given: T, stored: T) -> bool:
    """Whether two payloads are equal, but for the blobs and digests that a log has taken from the second."""
    if given == stored:
        return True
    new, old = (Prepared(type, each, max_bytes=MAX_SAFE_INTEGER).data for each in (given, stored))
    inline = _with_digests_of(old, type.name, new)
    beside, _ = blobs.split(type.name, inline)
    return any(type._decode(data, type.cls) == stored for data in (inline, beside))


def seal(event: Event, type_name: str, seq: int, time: int, text: bytes, options: Options) -> Event:
    """Fill in an event, and make its record. `text` is the payload's JSON."""
    event._record = encode_record(seq, type_name, time, text, None if options is PLAIN else options.to_json())
    event._type_name = type_name
    event._seq = seq
    event._time = time
    event._options = options
    return event


def opened(record: bytes, seq: int, is_trusted: bool = True) -> tuple[Event, Any]:
    """The event in a record, and its payload as plain JSON. A trusted record's checksum is not checked."""
    type_name, time, data, options = decode_record(record, None if is_trusted else seq)
    event = Event.__new__(Event)
    event._type_name = intern(type_name)
    event._time = time
    event._options = PLAIN if options is None else Options.from_json(options)
    event._record = record
    event._seq = seq
    return event, data


def unseal(record: bytes, seq: int, session_id: object) -> tuple[Event, Any]:
    """`opened`, for a record as a store gave it."""
    try:
        return opened(record, seq, is_trusted=False)
    except ChecksumError:
        raise CorruptSessionError(session_id, seq, "the record does not match its checksum") from None
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise CorruptSessionError(session_id, seq, "the record is not an event") from error
