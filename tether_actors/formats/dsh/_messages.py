"""dsh's messages as ours. What we do not model goes to `extra["dsh"]`."""

from tether_actors.formats._fields import Fields
from tether_actors.formats._files.completeness import check_complete
from tether_actors.log.values.json_values import EMPTY, Invalid, JsonObject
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

# dsh records no media type for a file.
FILE_MEDIA_TYPE = "application/octet-stream"


def _extra(fields: Fields) -> JsonObject:
    return {"dsh": rest} if (rest := fields.rest()) else EMPTY


def _block(block: Fields) -> Block:
    match kind := block.take("type", str):
        case "text":
            return Text(block.take("text", str), extra=_extra(block))
        case "reasoning":
            return Reasoning(block.take("text", str), extra=_extra(block))
        case "tool-call":
            id, name, arguments = (block.take(field, str) for field in ("id", "name", "arguments"))
            return ToolCall(id, name, arguments, extra=_extra(block))
        case "image" | "file":
            attachment = block.open("attachment")
            return Media(
                attachment.take("mediaType", str) if kind == "image" else FILE_MEDIA_TYPE,
                ref=attachment.take("attachmentId", str),
                name=attachment.optional("name", str),
                offloaded=block.optional("offloaded", bool) or False,
                extra=_extra(block),
            )
    return Opaque(kind, {"type": kind, **block.rest()})


def _content(holder: Fields) -> list[Block]:
    return [_block(block) for block in holder.take_objects("content")]


def message_of(role: Role, message: Fields) -> Message:
    if (found := message.optional("role", str)) not in (role, None):
        raise Invalid(f"{message.path}.role: expected {role!r}, got {found!r:.40}")
    record = message.rest()
    read = Message(role, _content(message), extra=_extra(message))
    check_complete(record, [read], message.path)
    return read


def flat_result(holder: Fields, id_field: str) -> ToolResult:
    return ToolResult(holder.take(id_field, str), _content(holder), holder.optional("isError", bool) or False)


def tool_message_of(message: Fields) -> Message:
    """Before v4, a result is a user message that holds one `tool-result` block."""
    if message.take("role", str) == "tool":
        return Message("tool", [flat_result(message, "toolCallId")], extra=_extra(message))
    blocks = message.take_objects("content")
    if len(blocks) != 1 or blocks[0].take("type", str) != "tool-result":
        raise Invalid(f"{message.path}: expected the role 'tool', or one tool-result block")
    result = flat_result(blocks[0], "toolCallId")
    result = ToolResult(result.call_id, result.content, result.is_error, extra=_extra(blocks[0]))
    return Message("tool", [result], extra=_extra(message))
