"""Large media, whose data is kept beside the log as a blob. The payload has its digest in that place."""

import base64
from collections.abc import Callable, Container, Mapping
from hashlib import sha256
from typing import Any, NamedTuple

# In characters of base64.
LARGE = 64 * 1024
# A payload's JSON that lacks this names no blob.
DIGEST_FIELD = b'"digest":'
LACKS_DATA = (
    "it has media whose data is kept beside a log; fetch that with host.load(media),"
    " or read the session with host.read(ref, media_from=0)"
)

# A user's own type keeps its media inline, since its callbacks may read the data at any replay.
_TYPES = frozenset(
    {
        "system/message",
        "developer/message",
        "user/message",
        "assistant/message",
        "tool/result",
        "tether/enqueue",
        "tether/decision",
        "tether/child",
    }
)
_FIELDS_WITH_BLOCKS = frozenset({"message", "messages", "output", "content"})


class Blob(NamedTuple):
    content: bytes
    text: str


def digest_of(content: bytes) -> str:
    return sha256(content).hexdigest()


def as_text(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _mapped(value: Any, change: Callable[[dict[str, Any]], dict[str, Any]], offloaded: bool = False) -> Any:
    """A copy of a payload with its media changed: those that are not offloaded, or else those that are."""
    if type(value) is list:
        return [_mapped(item, change, offloaded) for item in value]
    if type(value) is not dict:
        return value
    if value.get("type") == "media":
        return change(value) if bool(value.get("offloaded")) == offloaded else value
    return {
        name: _mapped(member, change, offloaded) if name in _FIELDS_WITH_BLOCKS else member
        for name, member in value.items()
    }


def _swapped(media: dict[str, Any], old: str, new: str, value: str) -> dict[str, Any]:
    """The new field takes the old one's place, so that swapping back gives the same bytes."""
    return dict((new, value) if field[0] == old else field for field in media.items())


def _digest_in(media: dict[str, Any]) -> str | None:
    digest = media.get("digest")
    return digest if type(digest) is str and "data" not in media else None


def _without_digest(media: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in media.items() if name != "digest"}


def named_in(type_name: str, data: Any, *, offloaded: bool = False) -> tuple[str, ...]:
    """The digests that stand for data in a payload, or else those of its offloaded media."""
    digests: dict[str, None] = {}

    def note(media: dict[str, Any]) -> dict[str, Any]:
        digest = _digest_in(media)
        if digest is not None:
            digests[digest] = None
        return media

    if type_name in _TYPES:
        _mapped(data, note, offloaded)
    return tuple(digests)


def split(type_name: str, data: Any) -> tuple[Any, dict[str, Blob]]:
    """The payload without its large data, and that by digest."""
    blobs: dict[str, Blob] = {}

    def take(media: dict[str, Any]) -> dict[str, Any]:
        text = media.get("data")
        if type(text) is not str or len(text) <= LARGE or "digest" in media:
            return media
        try:
            content = base64.b64decode(text)
        except ValueError:
            return media
        if as_text(content) != text:  # Another spelling would not come back as it was given.
            return media
        digest = digest_of(content)
        blobs[digest] = Blob(content, text)
        return _swapped(media, "data", "digest", digest)

    return _mapped(data, take) if type_name in _TYPES else data, blobs


def joined(data: Any, texts: Mapping[str, str]) -> Any:
    """The payload with the data that `split` took. `texts` must have all of it."""

    def put(media: dict[str, Any]) -> dict[str, Any]:
        digest = _digest_in(media)
        return media if digest is None else _swapped(media, "digest", "data", texts[digest])

    return _mapped(data, put)


def unnamed(data: Any) -> Any:
    """The payload without the digests that stand for data, so that those media plainly have none."""
    return _mapped(data, _without_digest)


def offloaded_within(type_name: str, data: Any, known: Container[str]) -> Any:
    """The payload, in which offloaded media keep only the digests that are `known`."""

    def check(media: dict[str, Any]) -> dict[str, Any]:
        digest = _digest_in(media)
        return media if digest is None or digest in known else _without_digest(media)

    return _mapped(data, check, offloaded=True) if type_name in _TYPES else data
