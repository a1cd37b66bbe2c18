"""A Responses item as a message, and back again exactly.

What a block does not model is in its `extra`: under "item" if the block begins an item, and under "part"
if it is one of a list of parts. So one message can hold several items.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from tether_actors.formats._providers import reading, writing
from tether_actors.formats._providers.writing import Json, mutable, plain_text
from tether_actors.log.values.messages import (
    Block,
    Media,
    Message,
    Opaque,
    Reasoning,
    Role,
    Text,
    ToolCall,
    ToolResult,
)

KEY = "openai_responses"

# Items that the caller writes in answer to an earlier one, and the type of that one.
ANSWERS = {
    "function_call_output": "function_call",
    "custom_tool_call_output": "custom_tool_call",
    "computer_call_output": "computer_call",
    "shell_call_output": "shell_call",
    "local_shell_call_output": "local_shell_call",
    "apply_patch_call_output": "apply_patch_call",
    "mcp_approval_response": "mcp_approval_request",
}
# Pairs whose second half may be the server's. They stand in an assistant message, whoever wrote them.
HOSTED_ANSWERS = {
    "program_output": "program",
    "tool_search_output": "tool_search_call",
    "clock_call_output": "clock_call",
    "video_metadata_call_output": "video_metadata_call",
    "video_read_call_output": "video_read_call",
}
_ROLES = ("system", "developer", "user", "assistant")
_TEXT_FIELDS = {"input_text": "text", "output_text": "text", "refusal": "refusal"}


def message_of(item: Json) -> Message:
    role: Any = item.get("role")
    match item:
        case {"content": str(text)} if len(item) == 2 and role in _ROLES:
            return Message(role, text)
        case {"content": str(text)} if role in _ROLES and item.get("type", "message") == "message":
            return Message(role, [Text(text, extra={KEY: {"item": _without(item, "content")}})])
        case {"content": [first, *rest]} if role in _ROLES and item.get("type", "message") == "message":
            if all(type(part) is dict for part in item["content"]):
                head = _block_of(first, {"item": _without(item, "content")})
                return Message(role, [head, *[_block_of(part, {}) for part in rest]])
        case {"type": "reasoning"}:
            return Message.assistant(Reasoning(_reasoning_text(item), extra={KEY: {"item": item}}))
        case {"type": "function_call", "call_id": str(id), "name": str(name), "arguments": str(text)}:
            fields = _without(item, "type", "call_id", "name", "arguments")
            return Message.assistant(ToolCall(id, name, text, extra={KEY: {"item": fields}}))
        case {"type": "custom_tool_call", "call_id": str(id), "name": str(name), "input": str(text)}:
            fields = _without(item, "call_id", "name", "input")
            return Message.assistant(ToolCall(id, name, text, extra={KEY: {"item": fields}}))
        case {
            "type": "function_call_output" | "custom_tool_call_output",
            "call_id": str(id),
            "output": output,
        }:
            extra = {KEY: {"item": _without(item, "call_id", "output")}}
            if type(output) is str:
                return Message("tool", [ToolResult(id, output, extra=extra)])
            if type(output) is list and all(type(part) is dict for part in output):
                return Message(
                    "tool", [ToolResult(id, [_block_of(part, {}) for part in output], extra=extra)]
                )
    return opaque_message(item)


def opaque_message(item: Json) -> Message:
    kind = item.get("type")
    if type(kind) is not str:
        kind = "item_reference" if kind is None and item.keys() - {"type"} == {"id"} else "unknown"
    from_caller = kind in ANSWERS or item.get("role") in _ROLES[:3]
    role: Role = "user" if from_caller else "assistant"
    return Message(role, [Opaque(kind, item, extra={KEY: {"item": {}}})])


def reply_blocks(item: Json) -> Sequence[Block]:
    """The item as blocks of an assistant message that holds other items too."""
    message = message_of(item)
    if message.role != "assistant":
        return opaque_message(item).content
    if message.content[0].extra:
        return message.content
    # A bare message has nothing put aside, and needs a mark where it begins.
    return [Text(message.text, extra={KEY: {"item": {}}})]


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def _reasoning_text(item: Json) -> str:
    parts = item.get("content") or item.get("summary")
    texts = [reading.field(part, "text") for part in parts] if type(parts) is list else []
    return "\n\n".join([text for text in texts if type(text) is str])


def _block_of(part: Json, head: Json) -> Block:
    def extra(*taken: str) -> Json:
        return {KEY: {**head, "part": _without(part, *taken)}}

    name = part["filename"] if type(part.get("filename")) is str else None
    match part:
        case {"type": "input_text" | "output_text", "text": str(text)}:
            return Text(text, extra=extra("text"))
        case {"type": "refusal", "refusal": str(text)}:
            return Text(text, extra=extra("refusal"))
        case {"type": "input_image", "image_url": str(url)} if url:
            return reading.media_at(url, "image/*", None, extra("image_url"))
        case {"type": "input_file", "file_data": str(url)} if url.startswith("data:"):
            media = reading.media_at(url, writing.PDF, name, extra("file_data"))
            if media.data:
                return media
        case {"type": "input_file", "file_url": str(url)} if url:
            return Media(writing.PDF, url=url, name=name, extra=extra("file_url"))
        case {"type": "input_image" | "input_file" as kind, "file_id": str(ref)} if ref:
            media_type = "image/*" if kind == "input_image" else "application/octet-stream"
            return Media(media_type, ref=ref, name=name, extra=extra("file_id"))
    return Opaque(str(part.get("type")), part, extra={KEY: {**head, "part": {}}})


def kept_fields(block: Block, level: str) -> Json | None:
    """A copy of the fields that were put aside for the block's "item" or "part", if it came from one."""
    own = block.extra.get(KEY)
    fields = own.get(level) if isinstance(own, dict) else None
    return mutable(fields) if isinstance(fields, dict) else None


def _has(block: Block, level: str) -> bool:
    own = block.extra.get(KEY)
    return isinstance(own, dict) and level in own


def is_item(block: Block) -> bool:
    """Whether the block is a whole item, and no part of a message."""
    kind = type(block)
    if kind is Opaque:
        return _has(block, "item") and not _has(block, "part")
    return kind is not Text and kind is not Media


def split(content: Sequence[Block]) -> Iterator[Sequence[Block]]:
    """The blocks of each item."""
    start = 0
    for index in range(1, len(content)):
        if is_item(content[index]) or is_item(content[index - 1]) or _has(content[index], "item"):
            yield content[start:index]
            start = index
    if content:
        yield content[start:]


def part_of(block: Block) -> Json | None:
    """The block as the part that it came from, or else as an input part, if there is one for it."""
    fields = kept_fields(block, "part") if block.extra else None
    if type(block) is Text:
        fields = fields or {"type": "input_text"}
        return {**fields, _TEXT_FIELDS.get(fields.get("type", ""), "text"): block.text}
    if type(block) is Opaque and fields is not None:
        return dict(mutable(block.data))
    if type(block) is not Media or block.offloaded:
        return None
    if fields is None:
        if not block.data and not block.url:
            return None
        if block.media_type in writing.IMAGE_TYPES:
            fields = {"type": "input_image", "detail": "auto"}
        elif block.media_type == writing.PDF:
            fields = {"type": "input_file", **({"filename": block.name or "file.pdf"} if block.data else {})}
        else:
            return None
    if block.ref and not block.data and not block.url:
        return {**fields, "file_id": block.ref}
    file_source = "file_data" if block.data else "file_url"
    source = "image_url" if fields.get("type") == "input_image" else file_source
    return {**fields, source: writing.media_url(block)}


def _content(blocks: Sequence[Block], role: str) -> str | list[Json]:
    if len(blocks) == 1 and type(blocks[0]) is Text and not _has(blocks[0], "part"):
        return blocks[0].text
    if role == "assistant" and not all(_has(block, "part") for block in blocks):
        return writing.spoken(blocks)
    return list(map(_part_or_note, blocks))


def _part_or_note(block: Block) -> Json:
    part = part_of(block)
    return {"type": "input_text", "text": writing.note(block)} if part is None else part


def item_of(blocks: Sequence[Block], role: str) -> Json | None:
    """The item that the blocks came from, or the nearest one. None for another provider's reasoning."""
    first = blocks[0]
    fields = kept_fields(first, "item") if first.extra else None
    if type(first) is ToolCall:
        fields = fields or {}
        text = "input" if fields.get("type") == "custom_tool_call" else "arguments"
        return {
            "type": "function_call",
            **fields,
            "call_id": first.id,
            "name": first.name,
            text: first.arguments,
        }
    if type(first) is ToolResult:
        output = _content(first.content, role) if first.content or fields else ""
        return {"type": "function_call_output", **(fields or {}), "call_id": first.call_id, "output": output}
    if type(first) is Reasoning:
        return fields
    if type(first) is Opaque and is_item(first):
        return dict(mutable(first.data))
    return {"role": role, **(fields or {}), "content": _content(blocks, role)}


def items_of(message: Message) -> list[Json]:
    if text := plain_text(message.content):
        return [{"role": message.role, "content": text}]
    items = [item_of(blocks, message.role) for blocks in split(message.content)]
    return [item for item in items if item is not None]
