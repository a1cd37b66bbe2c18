"""OpenAI's Responses API."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

from tether_actors.errors import FormatError
from tether_actors.formats._providers import history, reading
from tether_actors.formats._providers import responses_items as _items
from tether_actors.formats._providers.history import Answer, Json, Reply, plain_text, present
from tether_actors.formats._providers.reading import field
from tether_actors.formats._providers.responses_items import ANSWERS, KEY
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.messages import Block, Message, Opaque, Reasoning, ToolCall, Usage
from tether_actors.log.values.vocabulary import Chunk

__all__ = ["Request", "chunks", "parse", "parse_opaque", "parse_reply", "render", "to_items", "usage"]

_CALL_ID = re.compile(r"\S{1,64}")
_MAX_OUTPUT = 10_485_760
_CUT = "\n[The rest is not included.]"
_ID_PREFIXES = {"reasoning": "rs", "message": "msg", "function_call": "fc", "custom_tool_call": "ctc"}
_ID_IS_OPTIONAL = ("function_call", "custom_tool_call", "shell_call", "apply_patch_call", "tool_search_call")
# An opaque item of a kind that we model is malformed, or is an output with no call.
_NEVER_OPAQUE = (*_ID_PREFIXES, "function_call_output", "custom_tool_call_output", "unknown")
# The Agents SDK adds this field to items, for other providers.
_NOT_FOR_OPENAI = "provider_data"


class Request(TypedDict):
    input: list[Any]


def render(
    snapshot: Snapshot, *, stored: bool = False, resolve_media: history.ResolveMedia | None = None
) -> Request:
    """The keyword arguments that give `responses.create` the history.

    Reasoning without `encrypted_content` is left out, unless `stored` says that the server still holds it.
    """
    writer = _Writer(snapshot, stored)
    for item in history.arrange(snapshot, _CALL_ID, resolve_media):
        if isinstance(item, Reply):
            writer.add_reply(item)
        elif text := plain_text(item.content):
            writer.items.append({"role": item.role, "content": text})
        else:
            writer.add_prompt(item)
    return {"input": writer.items or [{"role": "user", "content": history.OPENING}]}


class _Output(NamedTuple):
    """An item of a reply. `item` is None if it cannot be sent."""

    seq: int
    blocks: Sequence[Block]
    item: Json | None


class _Writer:
    def __init__(self, snapshot: Snapshot, stored: bool) -> None:
        self.items: list[Json] = []
        self._snapshot = snapshot
        self._stored = stored
        self._item_ids: set[str] = set()
        self._calls_are_open: dict[tuple[str, str], bool] = {}

    def add_prompt(self, message: Message) -> None:
        for blocks in _items.split(message.content):
            if type(first := blocks[0]) is Opaque and _items.is_item(first):
                if first.kind not in _NEVER_OPAQUE and first.kind not in ANSWERS.values():
                    self._add(present(history.mutable(first.data), _NOT_FOR_OPENAI))
            elif parts := history.parts_of(blocks, _input_part, "input_text"):
                is_text = len(parts) == 1 and parts[0].keys() == {"type", "text"}
                self.items.append({"role": message.role, "content": parts[0]["text"] if is_text else parts})

    def add_reply(self, reply: Reply) -> None:
        if len(reply.pieces) == 1 and (text := plain_text(reply.pieces[0][1].content)):
            self.items.append({"role": "assistant", "content": text})
            return
        answers = iter(reply.answers)
        reasoning: list[_Output] = []
        followers: list[_Output] = []
        for seq, piece in reply.pieces:
            for blocks in _items.split(piece.content):
                output = _Output(seq, blocks, self._output_item(blocks, answers))
                if type(blocks[0]) is not Reasoning:
                    followers.append(output)
                elif KEY in blocks[0].extra:
                    if followers:
                        self._add_group(reasoning, followers)
                        reasoning, followers = [], []
                    reasoning.append(output)
        self._add_group(reasoning, followers)
        self.items += map(_result, reply.answers)

    def _output_item(self, blocks: Sequence[Block], answers: Iterator[Answer]) -> Json | None:
        first = blocks[0]
        if type(first) is ToolCall:
            return _call(next(answers))
        if type(first) is Opaque and _items.is_item(first):
            if first.kind in _NEVER_OPAQUE or not self._is_answered(first):
                return None
        elif type(first) is not Reasoning and not history.spoken(blocks):
            return None
        item = present(_items.item_of(blocks, "assistant"), _NOT_FOR_OPENAI)
        if type(first) is Reasoning and not (self._stored or item.get("encrypted_content")):
            return None
        return {"summary": [], **item} if type(first) is Reasoning else item

    def _is_answered(self, block: Opaque) -> bool:
        """False for an opaque call that lacks its output, since we cannot write a placeholder for it."""
        if block.kind not in ANSWERS.values():
            return True
        link = _link(block.data)
        is_new = link not in self._calls_are_open and bool(_CALL_ID.fullmatch(link[1]))
        return is_new and self._last_answers.get(link, -1) > self._positions[id(block)]

    @functools.cached_property
    def _opaque_items(self) -> list[Opaque]:
        blocks = [block for message in self._snapshot.messages() for block in message.content]
        return [block for block in blocks if type(block) is Opaque and _items.is_item(block)]

    @functools.cached_property
    def _positions(self) -> dict[int, int]:
        return {id(block): position for position, block in enumerate(self._opaque_items)}

    @functools.cached_property
    def _last_answers(self) -> dict[tuple[str, str], int]:
        blocks = enumerate(self._opaque_items)
        return {_link(block.data): position for position, block in blocks if block.kind in ANSWERS}

    def _add_group(self, reasoning: list[_Output], followers: list[_Output]) -> None:
        """The server ties reasoning to the items after it by their ids, so all of those go, or none."""
        if reasoning and followers and self._is_whole([*reasoning, *followers]):
            for output in (*reasoning, *followers):
                self._add(output.item or {})
            return
        # A hosted tool's item cannot go without its id, so it is left out with its reasoning.
        for _, blocks, item in followers:
            if item is None:
                continue
            kind = item.get("type", "message")
            if type(blocks[0]) is not ToolCall and not _items.is_item(blocks[0]):
                phase = {"phase": item["phase"]} if "phase" in item else {}
                self.items.append({"role": "assistant", "content": history.spoken(blocks), **phase})
            elif kind in _ID_IS_OPTIONAL:
                item.pop("id", None)
                self._add(item)
            elif not reasoning or kind in ANSWERS or kind == "compaction":
                self._add(item)

    def _is_whole(self, group: list[_Output]) -> bool:
        ids = set()
        previous = group[0].seq
        for seq, _, item in group:
            if item is None or not 0 <= seq - previous <= 1:
                return False
            item_id, prefix = item.get("id"), _ID_PREFIXES.get(item.get("type", "message"), "")
            if type(item_id) is not str or not item_id.startswith(prefix) or item_id in self._item_ids:
                return False
            ids.add(item_id)
            previous = seq
        return len(ids) == len(group)

    def _add(self, item: Json) -> None:
        """Add the item, unless it repeats an id or answers a call that was not sent."""
        kind, item_id = item.get("type"), item.get("id")
        is_repeat = type(item_id) is str and item_id in self._item_ids
        if kind in ANSWERS:
            if not self._calls_are_open.get(link := _link(item)):
                return
            self._calls_are_open[link] = False
            if is_repeat:
                del item["id"]
        elif is_repeat:
            return
        elif kind in ANSWERS.values() and kind not in _ID_PREFIXES:
            if (link := _link(item)) in self._calls_are_open:
                return
            self._calls_are_open[link] = True
        if type(item_id) is str:
            self._item_ids.add(item_id)
        self.items.append(item)


def _link(item: Any) -> tuple[str, str]:
    """What an opaque call and its output have in common."""
    kind = str(item.get("type"))
    return ANSWERS.get(kind, kind), str(
        item.get("call_id") or item.get("approval_request_id") or item.get("id")
    )


def _input_part(block: Block) -> Json | None:
    part = _items.part_of(block)
    if part is not None and part.get("type") in ("output_text", "refusal"):
        return {"type": "input_text", "text": part.get("text") or part.get("refusal")}
    return part and present(part)


def _call(answer: Answer) -> Json:
    call = answer.call
    fields = present(_items.kept_fields(call, "item"), _NOT_FOR_OPENAI) if call.extra else {}
    item = {"type": "function_call", **fields, "call_id": answer.id, "name": history.tool_name(call)}
    if item["type"] == "custom_tool_call":
        item["input"] = call.arguments
    else:
        item["arguments"] = history.arguments_text(call.arguments)
    return item


def _result(answer: Answer) -> Json:
    result = answer.result
    output: str | list[Json]
    if text := plain_text(result.content):
        output = _within_limit(history.flagged(text, result))
    elif output := history.parts_of(result.content, _input_part, "input_text"):
        for part in output:
            if part.get("type") == "input_text":
                part["text"] = _within_limit(part.get("text", ""))
        if result.is_error:
            output.insert(0, {"type": "input_text", "text": "Error:"})
    else:
        output = history.flagged(history.NO_OUTPUT, result)
    is_custom = answer.call.extra and field(answer.call.extra, KEY, "item", "type") == "custom_tool_call"
    kind = "custom_tool_call_output" if is_custom else "function_call_output"
    item = {"type": kind, "call_id": answer.id, "output": output}
    return present(_items.kept_fields(result, "item"), "id", _NOT_FOR_OPENAI) | item if result.extra else item


def _within_limit(text: str) -> str:
    return text if len(text) <= _MAX_OUTPUT else text[: _MAX_OUTPUT - len(_CUT)] + _CUT


def parse(items: Iterable[object]) -> list[Message]:
    """One message for each item, given as a dict or an SDK object. `to_items` gives the item back."""
    return reading.read_each(items, _items.message_of, KEY)


def parse_opaque(items: Iterable[object]) -> list[Message]:
    """Like `parse`, but each item is one `Opaque` block, so a log takes it anywhere.

    This is for an output whose call is not pending, which a log refuses as a tool message.
    """
    return reading.read_each(items, _items.opaque_message, KEY)


def parse_reply(response: object) -> Message:
    """All the output items of a response, as one assistant message."""
    output = field(response, "output")
    if not isinstance(output, list):
        raise FormatError(f"{KEY}: expected a response with a list as its output")
    blocks = reading.read_each(map(reading.storable, output), _items.reply_blocks, KEY)
    return Message(
        "assistant", [block for item in blocks for block in item], extra=reading.reply_mark(response)
    )


def to_items(message: Message) -> list[Any]:
    """The items that a message was parsed from, equal to what went in. Any other message gives the nearest.

    Nothing is repaired here: use `render` for a request.
    """
    return _items.items_of(message)


def usage(response: object) -> Usage | None:
    """What a response cost. None if the server did not say."""
    return reading.openai_usage(response, "input_tokens", "output_tokens")


def chunks(event: object) -> list[Chunk]:
    """What a raw event, or one of the SDK's `stream` helper, adds to the reply."""
    match field(event, "type"):
        case "response.output_text.delta" | "response.refusal.delta":
            return reading.chunk_of("text", field(event, "delta"))
        case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
            return reading.chunk_of("reasoning", field(event, "delta"))
        case "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta":
            return reading.chunk_of("tool_call", field(event, "delta"))
        case "response.output_item.added" if field(event, "item", "type") in (
            "function_call",
            "custom_tool_call",
        ):
            return reading.chunk_of(
                "tool_call", "", field(event, "item", "call_id"), field(event, "item", "name")
            )
    return []
