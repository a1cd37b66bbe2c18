"""Pydantic AI's messages as JSON and back. Its own adapter changes some types, so those are noted."""

import base64
import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pydantic_ai.messages import BinaryContent, ModelMessage, ModelMessagesTypeAdapter

from tether_actors.log.values.sources import from_text, to_text

_NOTES = "tether_types"
_RESTORE: dict[str, Callable[[Any], object]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "bytes": base64.urlsafe_b64decode,
    "BinaryContent": lambda image: BinaryContent(
        image.data,
        media_type=image.media_type,
        identifier=image.identifier,
        vendor_metadata=image.vendor_metadata,
    ),
}


def _members(value: Any) -> dict[Any, Any]:
    if type(value) in (list, tuple, set, frozenset):
        return dict(enumerate(value))
    return value if type(value) is dict else vars(value) if dataclasses.is_dataclass(value) else {}


def _changed(given: Any, loaded: Any, path: list[Any]) -> Iterator[tuple[list[Any], str]]:
    """The innermost come first."""
    members = _members(given)
    for key, member in _members(loaded).items():
        if key in members:
            yield from _changed(members[key], member, [*path, key])
    if type(given) is not type(loaded) and type(given).__name__ in _RESTORE:
        yield path, type(given).__name__


def dump(message: ModelMessage) -> str:
    listed = ModelMessagesTypeAdapter.dump_json([message])
    text, (loaded,) = listed[1:-1].decode(), ModelMessagesTypeAdapter.validate_json(listed)
    notes = list(map(list, _changed(message, loaded, [])))
    return f'{text[:-1]},"{_NOTES}":{to_text(notes)}}}' if notes else text


def load(texts: Sequence[str]) -> list[ModelMessage]:
    messages = ModelMessagesTypeAdapter.validate_json(f"[{','.join(texts)}]")
    for message, text in zip(messages, texts, strict=True):
        for (*path, last), kind in from_text(text).get(_NOTES, ()) if text.endswith("]]}") else ():
            holder: Any = message
            # An erasure may have changed a key on the way, or the bytes.
            with contextlib.suppress(LookupError, ValueError, TypeError):
                for key in path:
                    holder = _members(holder)[key]
                holder = holder if type(holder) is list else _members(holder)
                holder[last] = _RESTORE[kind](holder[last])
    return messages
