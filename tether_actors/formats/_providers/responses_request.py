"""A history as the input items of a request to OpenAI's Responses API."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import orjson

from tether_actors.formats._providers import responses_items as _items
from tether_actors.formats._providers import writing
from tether_actors.formats._providers.history import Answer, Late, Reply
from tether_actors.formats._providers.placeholders import is_placeholder
from tether_actors.formats._providers.reading import field
from tether_actors.formats._providers.responses_items import ANSWERS, HOSTED_ANSWERS, KEY
from tether_actors.formats._providers.writing import Json, plain_text, present
from tether_actors.log.fold.calls import is_async
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.messages import Block, Media, Message, Opaque, Reasoning, ToolCall, ToolResult

CALL_ID = re.compile(r"\S{1,64}")
_MAX_OUTPUT = 10_485_760
_MAX_ARGUMENTS = 1_048_576
_MAX_NAME = 128
_MAX_ID = 64
_ID_PREFIXES = {"reasoning": "rs", "message": "msg", "function_call": "fc", "custom_tool_call": "ctc"}
_ID_IS_OPTIONAL = ("function_call", "custom_tool_call", "shell_call", "apply_patch_call", "tool_search_call")
_LINKED = frozenset({*HOSTED_ANSWERS, *HOSTED_ANSWERS.values(), "compaction_trigger"})
# An opaque item of a kind that we model is malformed, or is an output with no call.
_NEVER_OPAQUE = (*_ID_PREFIXES, "function_call_output", "custom_tool_call_output", "unknown")
# These are required even when they are null.
_NULLABLE = {
    "image_generation_call": ("result",),
    "code_interpreter_call": ("code", "outputs"),
}
_VIDEO_READ_FIELDS = ("start_seconds", "end_seconds", "execution", "modalities")
_MEDIA_PARTS = ("input_image", "input_file", "input_audio")
_SOURCES = ("image_url", "audio_url", "file_id", "file_data", "file_url")
# The Agents SDK adds the first, for other providers. The second is only in outputs.
_NOT_FOR_OPENAI = "provider_data", "created_by"


class _Output(NamedTuple):
    """An item of a reply. `item` is None if it cannot be sent."""

    seq: int
    blocks: Sequence[Block]
    item: Json | None


class Writer:
    def __init__(self, snapshot: Snapshot, stored: bool) -> None:
        self.items: list[Json] = []
        self._snapshot = snapshot
        self._stored = stored
        self._item_ids: set[str] = set()
        self._calls_are_open: dict[tuple[str, str], bool] = {}
        self._callers: dict[tuple[str, str], object] = {}
        self._has_links = False

    def add_late(self, late: Late) -> None:
        self.items.append(_result(late.answer, late.result))

    def finish(self) -> list[Json]:
        items = _paired(self.items) if self._has_links else self.items
        return items or [{"role": "user", "content": writing.OPENING}]

    def add_prompt(self, message: Message) -> None:
        for blocks in _items.split(message.content):
            first = blocks[0]
            if type(first) is Opaque and _items.is_item(first):
                if first.kind not in _NEVER_OPAQUE and first.kind not in ANSWERS.values():
                    self._add(present(writing.mutable(first.data), *_NOT_FOR_OPENAI))
            elif parts := _input_parts(blocks):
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
        for answer in reply.answers:
            if not stays_open(answer.call, answer.result):
                self.items.append(_result(answer, answer.result))

    def _output_item(self, blocks: Sequence[Block], answers: Iterator[Answer]) -> Json | None:
        first = blocks[0]
        if type(first) is ToolCall:
            return _call(next(answers))
        if type(first) is Opaque and _items.is_item(first):
            if first.kind in _NEVER_OPAQUE or not self._is_answered(first):
                return None
        elif type(first) is not Reasoning and not writing.spoken(blocks):
            return None
        item = present(_items.item_of(blocks, "assistant"), *_NOT_FOR_OPENAI)
        if type(first) is not Reasoning:
            return item
        can_be_resolved = self._stored or item.get("encrypted_content")
        return {"summary": [], **present(item, "status")} if can_be_resolved else None

    def _is_answered(self, block: Opaque) -> bool:
        """False for an opaque call that lacks its output, since we cannot write a placeholder for it."""
        if block.kind not in ANSWERS.values():
            return True
        pair = _pair_key(block.data)
        is_new = pair not in self._calls_are_open and bool(CALL_ID.fullmatch(pair[1]))
        return is_new and self._last_answers.get(pair, -1) > self._positions[id(block)]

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
        return {_pair_key(block.data): position for position, block in blocks if block.kind in ANSWERS}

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
                self.items.append({"role": "assistant", "content": writing.spoken(blocks), **phase})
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
            if len(item_id) > _MAX_ID:
                return False
            ids.add(item_id)
            previous = seq
        return len(ids) == len(group)

    def _add(self, item: Json) -> None:
        """Add the item, unless it repeats an id or answers a call that was not sent."""
        kind, item_id = item.get("type"), item.get("id")
        is_repeat = type(item_id) is str and (item_id in self._item_ids or len(item_id) > _MAX_ID)
        for name in _NULLABLE.get(str(kind), ()):
            item.setdefault(name, None)
        if kind == "additional_tools":  # An output may have any role, and an input only this one.
            item["role"] = "developer"
        self._has_links |= kind in _LINKED or "caller" in item
        for piece in item["output"] if type(item.get("output")) is list else ():
            if type(piece) is dict:
                piece.pop("created_by", None)
        if kind in ANSWERS:
            pair = _pair_key(item)
            if not self._calls_are_open.get(pair):
                return
            self._calls_are_open[pair] = False
            if caller := self._callers.get(pair):
                item["caller"] = writing.mutable(caller)
            if is_repeat and kind != "local_shell_call_output":  # That goes by its call's id.
                del item["id"]
        elif is_repeat:
            return
        elif kind in ANSWERS.values() and kind not in _ID_PREFIXES:
            pair = _pair_key(item)
            if pair in self._calls_are_open:
                return
            self._calls_are_open[pair] = True
            self._callers[pair] = item.get("caller")
        if type(item_id) is str:
            self._item_ids.add(item_id)
        self.items.append(item)


def _pair_key(item: Any) -> tuple[str, str]:
    """What an opaque call and its output have in common."""
    kind = str(item.get("type"))
    call_id = item.get("call_id") or item.get("approval_request_id") or item.get("id")
    return ANSWERS.get(kind, kind), str(call_id)


def _paired(items: list[Json]) -> list[Json]:
    """Without the halves of hosted pairs that lack the other, and without what is tied to those."""
    while lone := _lone_halves(items):
        for start, stop in _groups(items):
            if not lone.isdisjoint(range(start, stop)):
                lone.update(index for index in range(start, stop) if not _untie(items[index]))
        items = [item for index, item in enumerate(items) if index not in lone]
    programs = set()
    for item in items:
        if item.get("type") == "program":
            programs.add(str(item.get("call_id")))
        elif (
            field(item, "caller", "type") == "program"
            and str(item["caller"].get("caller_id")) not in programs
        ):
            del item["caller"]
    return items


def _lone_halves(items: list[Json]) -> set[int]:
    lone: set[int] = set()
    awaited: dict[tuple[str, str], int] = {}
    busy: set[str] = set()
    for index, item in enumerate(items):
        kind, call_id = str(item.get("type")), str(item.get("call_id"))
        if kind in HOSTED_ANSWERS:
            if awaited.pop((HOSTED_ANSWERS[kind], call_id), None) is None:
                lone.add(index)
        elif kind in HOSTED_ANSWERS.values():
            if awaited.setdefault((kind, call_id), index) != index:
                lone.add(index)
        elif kind == "compaction_trigger" and index < len(items) - 1:
            lone.add(index)
        if kind.startswith("video_read_call") and not _is_whole_video_read(item):
            lone.add(index)
        caller = str(field(item, "caller", "caller_id"))
        if ("program", caller) in awaited:
            busy.add(caller)
    # A program goes on once the calls that it has made are answered.
    return lone | {
        index for (kind, call_id), index in awaited.items() if kind != "program" or call_id not in busy
    }


def _is_whole_video_read(item: Json) -> bool:
    """A reply may leave out fields that a request must have."""
    if item.get("status", "completed") != "completed":
        return False
    if item["type"] == "video_read_call":
        return all(name in item for name in _VIDEO_READ_FIELDS)
    frames, audio = field(item, "output", "frames"), field(item, "output", "audio")
    urls = [field(frame, "image_url") for frame in frames] if type(frames) is list else []
    return "output" in item and all(urls) and (not audio or bool(field(audio, "audio_url")))


def _groups(items: list[Json]) -> Iterator[tuple[int, int]]:
    """Each run of reasoning items, with the items that follow it under their ids."""
    start = None
    for index, item in enumerate([*items, {}]):
        is_reasoning = item.get("type") == "reasoning"
        if start is not None and (
            "id" not in item or (is_reasoning and items[index - 1].get("type") != "reasoning")
        ):
            yield start, index
            start = None
        if is_reasoning and start is None:
            start = index


def _untie(item: Json) -> bool:
    """Make an item fit to go without its reasoning, if it can be."""
    kind = item.get("type", "message")
    if kind == "message":
        text = item["content"]
        if not isinstance(text, str):
            text = "".join(part.get("text") or part.get("refusal") or "" for part in text)
        plain = {"role": item["role"], "content": text}
        if "phase" in item:
            plain["phase"] = item["phase"]
        item.clear()
        item.update(plain)
        return bool(text)
    if kind in _ID_IS_OPTIONAL:
        del item["id"]
        return True
    return kind in ANSWERS or kind in ANSWERS.values() or kind == "compaction"


def _input_parts(blocks: Sequence[Block]) -> list[Json]:
    parts = writing.parts_of(map(writing.relabelled, blocks), _input_part, "input_text")
    for part in parts:
        if part.get("type") == "input_text":
            part["text"] = writing.cut(str(part.get("text", "")), _MAX_OUTPUT)
    return parts


def _input_part(block: Block) -> Json | None:
    part = _items.part_of(block)
    if part is not None and type(block) is Media and block.data:
        is_image = block.media_type in writing.IMAGE_TYPES
        if is_image != (part.get("type") == "input_image"):
            part = _items.part_of(attrs.evolve(block, extra={})) if "image_url" in part else part
    if part is not None and part.get("type") in ("output_text", "refusal"):
        return {"type": "input_text", "text": part.get("text") or part.get("refusal")}
    if part is not None and part.get("type") in _MEDIA_PARTS and not any(map(part.get, _SOURCES)):
        return None
    if part is not None and part.get("type") == "input_audio":
        _mend_audio(part)
    return part and present(part)


def _mend_audio(part: Json) -> None:
    """A request takes just one source, and a sample rate only for raw audio. A container needs no format."""
    if part.get("audio_url"):
        part.pop("file_id", None)
    encoding = part.get("format")
    if isinstance(encoding, dict) and encoding.get("type") != "audio/pcm" and "sample_rate" in encoding:
        del part["format"]


def stays_open(call: ToolCall, last: ToolResult) -> bool:
    return is_placeholder(last) and is_async(call)


def _call(answer: Answer) -> Json:
    call = answer.call
    fields = present(_items.kept_fields(call, "item"), *_NOT_FOR_OPENAI) if call.extra else {}
    name = writing.valid_name(call.name, _MAX_NAME)
    item = {"type": "function_call", **fields, "call_id": answer.id, "name": name}
    if "namespace" in item:
        item["namespace"] = writing.valid_name(str(item["namespace"]), _MAX_ID)
    if item["type"] == "custom_tool_call":
        item["input"] = writing.cut(call.arguments, _MAX_ARGUMENTS)
        return item
    item["arguments"] = writing.arguments_text(call.arguments)
    if len(item["arguments"]) > _MAX_ARGUMENTS:
        beginning = writing.cut(
            call.arguments, _MAX_ARGUMENTS // 8
        )  # JSON takes up to six characters for one.
        item["arguments"] = orjson.dumps(writing.wrapped(beginning)).decode()
    return item


def _result(answer: Answer, result: ToolResult) -> Json:
    output: str | list[Json]
    if text := plain_text(result.content):
        output = writing.cut(writing.flagged(text, result), _MAX_OUTPUT)
    elif output := _input_parts(result.content):
        if result.is_error:
            output.insert(0, {"type": "input_text", "text": "Error:"})
    else:
        output = writing.flagged(writing.NO_OUTPUT, result)
    item: Json = {"type": "function_call_output", "call_id": answer.id, "output": output}
    if result.extra:
        item = present(_items.kept_fields(result, "item"), "id", "caller", *_NOT_FOR_OPENAI) | item
        for name, limit in (("name", _MAX_NAME), ("namespace", _MAX_ID)):
            if name in item:
                item[name] = writing.valid_name(str(item[name]), limit)
    if answer.call.extra and (call := _items.kept_fields(answer.call, "item")):
        if call.get("type") == "custom_tool_call":
            item = present(item, "status", "name", "namespace") | {"type": "custom_tool_call_output"}
        if call.get("caller"):
            item["caller"] = call["caller"]
    return item
