"""Session ids, names and keys."""

import hashlib
import time
import uuid
from collections.abc import Mapping
from typing import Any, Self, TypeAlias

from tether_actors.errors import ArgumentError

MAX_LABEL_BYTES = 512
MAX_LABELS = 32


class SessionId(uuid.UUID):
    """A version 7 UUID."""

    __slots__ = ()

    def __init__(self, value: str | uuid.UUID) -> None:
        try:
            super().__init__(str(value))
        except ValueError:
            raise ArgumentError(f"{value!r:.80} is not a session id: it is not a UUID") from None
        if self.version != 7:
            raise ArgumentError(f"{value} is not a session id: it is not a version 7 UUID")

    @classmethod
    def create(cls) -> Self:
        import uuid6  # It is slow to import, and a program that only reads never needs it.

        return cls(uuid6.uuid7())

    def __reduce__(self) -> tuple[Any, ...]:
        return SessionId, (str(self),)


SessionRef: TypeAlias = SessionId | str
Labels: TypeAlias = Mapping[str, str]
# None takes a label away.
LabelChanges: TypeAlias = Mapping[str, str | None]


def derived_id(time: int, seed: str) -> SessionId:
    """An id whose random bits are a hash. Stores hold these ids, so the recipe can never change."""
    bits = bytearray((time % 2**48).to_bytes(6) + hashlib.sha256(seed.encode()).digest()[:10])
    bits[6] = 0x70 | bits[6] & 0x0F
    bits[8] = 0x80 | bits[8] & 0x3F
    return SessionId(uuid.UUID(bytes=bytes(bits)))


def check_label(what: str, label: object) -> None:
    """Refuse a name or key that some store could not hold."""
    if type(label) is not str or not label:
        raise ArgumentError(f"a {what} must be a non-empty str, got {label!r:.80}")
    try:
        size = len(label.encode())
    except UnicodeEncodeError:
        raise ArgumentError(f"the {what} {label!r:.80} has a lone surrogate") from None
    if "\0" in label or size > MAX_LABEL_BYTES:
        raise ArgumentError(f"the {what} {label!r:.80} must have no NUL and at most {MAX_LABEL_BYTES} bytes")


def name_of_parts(*parts: str) -> str:
    """A name, or a label's value, that no other parts have. Stores hold these, so it can never change."""
    name = "/".join([part.replace("%", "%25").replace("/", "%2F") for part in parts])
    try:
        check_label("name", name)
    except ArgumentError:
        return "%#" + hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
    return name


def checked_changes(labels: LabelChanges | None) -> dict[str, str | None]:
    if not isinstance(labels, Mapping | None) or len(labels or ()) > 2 * MAX_LABELS:
        raise ArgumentError(f"labels must be a mapping of at most {MAX_LABELS} strings to strings")
    for name, value in (labels or {}).items():
        check_label("label's name", name)
        if value is not None:
            check_label("label's value", value)
    merged_labels({}, labels or {})
    return dict(labels or {})


def checked_labels(labels: Labels | None) -> dict[str, str]:
    for value in checked_changes(labels).values():
        check_label("label's value", value)
    return dict(labels or {})


def merged_labels(labels: Labels, changes: LabelChanges) -> dict[str, str]:
    merged = {name: value for name, value in sorted({**labels, **changes}.items()) if value is not None}
    if len(merged) > MAX_LABELS:
        raise ArgumentError(
            f"a session has at most {MAX_LABELS} labels, and this would give it {len(merged)}"
        )
    return merged


def id_and_name(ref: SessionRef) -> tuple[SessionId | None, str | None]:
    """What a reference can mean. The id is to be tried first."""
    if isinstance(ref, uuid.UUID):
        return SessionId(ref), None
    if not isinstance(ref, str):
        raise ArgumentError(f"a session is named by its id or its name, not by a {type(ref).__name__}")
    check_label("name", ref)
    try:
        return SessionId(ref), ref
    except ArgumentError:
        return None, ref


def now_ms() -> int:
    return time.time_ns() // 1_000_000
