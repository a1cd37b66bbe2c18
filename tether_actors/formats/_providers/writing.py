"""What the providers' renderers share: blocks, names and arguments in forms that all of them accept."""

import base64
import binascii
import functools
import json
import re
import zlib
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import attrs
import orjson

from tether_actors.log.fold.replies import WITHHELD
from tether_actors.log.values.json_values import LONG_NUMBER
from tether_actors.log.values.messages import (
    Block,
    Media,
    Message,
    Opaque,
    Text,
    ToolCall,
    ToolResult,
    is_blank,
)

Json: TypeAlias = dict[str, Any]

REPLY_ID = "reply_id"
IMAGE_TYPES = frozenset({"image/jpeg", "image/png", "image/gif", "image/webp", "image/*"})
PDF = "application/pdf"
# The kind of block that `parse_reply` leaves in place of nonsense.
UNREADABLE = "unreadable"
# Rewording any of these changes the requests of stored sessions, which voids their caches and thinking.
OPENING = "[The conversation begins.]"
NO_OUTPUT = "[No output.]"
_CUT = "\n[The rest is not included.]"
CONTINUE = "[Continue.]"
SEE_ATTACHMENT = "[See the attachment that follows.]"

_BEGINNINGS = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF....WEBP",
    "image/bmp": rb"BM....\0\0\0\0",
    "image/tiff": rb"II\*\0|MM\0\*",
    "image/heic": rb"....ftyphei",
    "image/avif": rb"....ftypavi",
    "image/svg+xml": rb"<svg|<\?xml",
    PDF: rb"%PDF",
}
_BEGINNING = re.compile(b"|".join(b"(%s)" % pattern for pattern in _BEGINNINGS.values()), re.DOTALL)


def has_text(text: str) -> bool:
    return text[:1].isalnum() or not is_blank(text)


def plain_text(content: tuple[Block, ...]) -> str | None:
    """The text of content that is one text block and nothing more, unless it is blank."""
    if len(content) != 1:
        return None
    block = content[0]
    return block.text if type(block) is Text and not block.extra and has_text(block.text) else None


def mutable(value: Any) -> Any:
    """A plain, deep copy of checked JSON."""
    return orjson.loads(orjson.dumps(value))


def own_fields(holder: Block | Message, provider: str) -> Json | None:
    """A copy of what the provider's `parse` put aside, or None if something else wrote the holder."""
    fields = holder.extra.get(provider)
    return mutable(fields) if isinstance(fields, dict) else None


def present(fields: Json | None, *unwanted: str) -> Json:
    """The fields without nulls, which replies are full of and requests often may not have."""
    if not fields:
        return {}
    return {name: value for name, value in fields.items() if value is not None and name not in unwanted}


def note(block: Block) -> str:
    """What a model reads in place of a block that it cannot be sent. Reasoning leaves no trace."""
    if type(block) is Media:
        link = block.url if block.url and not block.url.startswith("data:") else None
        known = ", ".join(filter(None, (block.media_type, block.name, link, block.ref)))
        return f"[Media not included: {known}]"
    if type(block) is not Opaque:
        return ""
    if block.kind == WITHHELD:
        return f"[The reply stopped early, so its call of {str(block.data.get('name'))[:128]} was not run.]"
    return f"[Content not included: {block.kind}]"


def is_noted(block: Block) -> bool:
    """Whether the block leaves a note in any provider's reply. What only its own provider reads does not."""
    return type(block) is Media or (
        type(block) is Opaque and block.kind in (WITHHELD, UNREADABLE) and not block.extra
    )


def labelled(role: str, parts: list[Json]) -> list[Json]:
    """For a system or developer message where only a user's may stand."""
    return [{"type": "text", "text": f"[A {role} message:]"}, *parts]


def attachment(call_id: str, part: Json) -> list[Json]:
    """For a part of a result that must follow the results."""
    return [{"type": "text", "text": f"[Attached by the tool call {call_id}:]"}, part]


def parts_of(
    content: Iterable[Block], part_of: Callable[[Block], Json | None], text_type: str = "text"
) -> list[Json]:
    """Each block as the provider's part, or as a note where `part_of` has none. Blank text is left out."""
    parts = []
    for block in content:
        if type(block) is not Text or has_text(block.text):
            if part := part_of(block):
                parts.append(part)
            elif text := note(block):
                parts.append({"type": text_type, "text": text})
    return parts


def spoken(content: Iterable[Block]) -> str:
    """The text of an assistant message, or nothing if it is blank."""
    text = ""
    for block in content:
        if type(block) is Text:
            text += block.text
        elif type(block) is not ToolCall and is_noted(block):
            text += note(block)
    return text if text and has_text(text) else ""


def flagged(text: str, result: ToolResult) -> str:
    """For an API whose results have no error flag."""
    return f"Error: {text}" if result.is_error and text[:5].lower() != "error" else text


def media_type_of(media: Media) -> str:
    """Tools often mislabel a picture or a PDF, and a provider goes by its bytes."""
    if not media.data or (media.media_type not in IMAGE_TYPES and media.media_type != PDF):
        return media.media_type
    try:
        found = _BEGINNING.match(base64.b64decode(media.data[:16]))
    except (binascii.Error, ValueError):
        found = None
    return list(_BEGINNINGS)[found.lastindex - 1] if found and found.lastindex else media.media_type


def media_url(media: Media) -> str | None:
    return f"data:{media.media_type};base64,{media.data}" if media.data else media.url


def relabelled(block: Block) -> Block:
    if type(block) is Media and (actual := media_type_of(block)) != block.media_type:
        return attrs.evolve(block, media_type=actual)
    return block


@functools.lru_cache(1024)
def valid_name(name: str, limit: int, refused: str = r"[^a-zA-Z0-9_-]") -> str:
    """A name that a provider takes. Long ones that differ stay different."""
    valid = re.sub(refused, "_", name) or "unnamed"
    return valid if len(valid) <= limit else f"{valid[: limit - 9]}_{zlib.crc32(name.encode()):08x}"


def arguments_object(arguments: str) -> Json | None:
    """The object in a call's arguments, if they are one that any JSON writer can write again."""
    try:
        value = orjson.loads(arguments)
        if len(arguments) > 500:
            orjson.dumps(value)  # It reads deeper nesting than it, or an SDK, can write.
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None
    if type(value) is not dict:
        return None
    return dict(json.loads(arguments)) if LONG_NUMBER.search(arguments) else value


def wrapped(arguments: str) -> Json:
    """An object that shows a model the arguments that were not one."""
    return {"raw_arguments": arguments} if has_text(arguments) else {}


def arguments_text(arguments: str) -> str:
    return arguments if arguments_object(arguments) is not None else orjson.dumps(wrapped(arguments)).decode()


def arguments_dict(arguments: str) -> Json:
    value = arguments_object(arguments)
    return wrapped(arguments) if value is None else value


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - len(_CUT)] + _CUT
