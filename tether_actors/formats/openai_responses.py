"""OpenAI's Responses API."""

from collections.abc import Iterable, Sequence
from typing import Any, TypedDict

from tether_actors.errors import FormatError
from tether_actors.formats._providers import history, reading, writing
from tether_actors.formats._providers import responses_items as _items
from tether_actors.formats._providers.history import Late, Reply
from tether_actors.formats._providers.reading import field
from tether_actors.formats._providers.responses_items import KEY
from tether_actors.formats._providers.responses_request import CALL_ID, Writer, stays_open
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.messages import Block, Message, Opaque, Text, ToolCall, Usage
from tether_actors.log.values.vocabulary import Chunk

__all__ = ["Request", "chunks", "parse", "parse_opaque", "parse_reply", "render", "to_items", "usage"]

_STOPS: dict[str, reading.Stop] = {"max_output_tokens": "length", "content_filter": "refused"}
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class Request(TypedDict):
    input: list[Any]


def render(
    snapshot: Snapshot, *, stored: bool = False, resolve_media: history.ResolveMedia | None = None
) -> Request:
    """The keyword arguments that give `responses.create` the history.

    Reasoning without `encrypted_content` is left out, unless `stored` says that the server still holds it.
    """
    writer = Writer(snapshot, stored)
    for item in history.arrange(snapshot, history.Ids(CALL_ID), resolve_media, stays_open):
        if isinstance(item, Reply):
            writer.add_reply(item)
        elif isinstance(item, Late):
            writer.add_late(item)
        elif text := writing.plain_text(item.content):
            writer.items.append({"role": item.role, "content": text})
        else:
            writer.add_prompt(item)
    return {"input": writer.finish()}


def parse(items: Iterable[object]) -> list[Message]:
    """One message for each item, given as a dict or an SDK object. `to_items` gives the item back."""
    return reading.read_each(items, _items.message_of, KEY)


def parse_opaque(items: Iterable[object]) -> list[Message]:
    """Like `parse`, but each item is one `Opaque` block, so a log takes it anywhere.

    This is for an output whose call is not pending, which a log refuses as a tool message.
    """
    return reading.read_each(items, _items.opaque_message, KEY)


def parse_reply(response: object) -> Message:
    """All the output items of a response, or of the list of a stream's events, as one assistant message."""
    if isinstance(response, list):
        events, response = response, _latest_response(response)
        if not any(field(event, "type") in _ENDINGS for event in events):
            return reading.finished(_streamed_so_far(events), "failed", **reading.reply_mark(response))
    output = field(response, "output")
    if not isinstance(output, list):
        raise FormatError(f"{KEY}: expected a response with a list as its output")
    blocks = [block for item in output for block in _reply_blocks(reading.storable(item))]
    return reading.finished(Message.assistant(*blocks), _stop(response), **reading.reply_mark(response))


def _stop(response: object) -> reading.Stop | None:
    status = field(response, "status")
    if status == "incomplete":
        return _STOPS.get(str(field(response, "incomplete_details", "reason")), "length")
    return None if status in ("completed", None) else "failed"


def _latest_response(events: list[object]) -> object:
    responses = (field(event, "response") for event in reversed(events))
    return next(filter(None, responses), None)


def _streamed_so_far(events: list[object]) -> Message:
    """The text and the calls. Reasoning is left out, as it can only go back with the item that follows it."""
    streamed = [chunk for event in events for chunk in chunks(event)]
    text = "".join(chunk.text for chunk in streamed if chunk.kind == "text")
    blocks: list[Block] = [Text(text)] if text else []
    pieces = [chunk for chunk in streamed if chunk.kind == "tool_call"]
    for start in pieces:
        if start.name:
            arguments = "".join(piece.text for piece in pieces if piece.index == start.index)
            blocks.append(ToolCall(start.call_id or "", start.name, arguments))
    return Message.assistant(*blocks)


def _reply_blocks(item: Any) -> Sequence[Block]:
    if type(item) is not dict:
        return [Opaque(writing.UNREADABLE, {"part": item})]
    if item.get("type") == "function_call":
        item |= {name: reading.as_text(item.get(name)) for name in ("call_id", "name", "arguments")}
    return _items.reply_blocks(item)


def to_items(message: Message) -> list[Any]:
    """The items that a message was parsed from, equal to what went in. Any other message gives the nearest.

    Nothing is repaired here: use `render` for a request.
    """
    return _items.items_of(message)


def usage(response: object) -> Usage | None:
    """What a response, or the list of a stream's events, cost. None if the server did not say."""
    if isinstance(response, list):
        response = _latest_response(response)
    return reading.openai_usage(response, "input_tokens", "output_tokens")


def chunks(event: object) -> list[Chunk]:
    """What a raw event, or one of the SDK's `stream` helper, adds to the reply."""
    match field(event, "type"):
        case "response.output_text.delta" | "response.refusal.delta":
            return reading.chunk_of("text", field(event, "delta"))
        case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
            return reading.chunk_of("reasoning", field(event, "delta"))
        case "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta":
            return reading.chunk_of("tool_call", field(event, "delta"), index=field(event, "output_index"))
        case "response.output_item.added" if field(event, "item", "type") in (
            "function_call",
            "custom_tool_call",
        ):
            return reading.chunk_of(
                "tool_call",
                "",
                field(event, "item", "call_id"),
                field(event, "item", "name"),
                field(event, "output_index"),
            )
    return []
