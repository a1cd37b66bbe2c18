"""Taking a text out of records, however it was spelled or cut up."""

import base64
import contextlib
import re
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

import orjson

from tether_actors.errors import ArgumentError
from tether_actors.log.plans.erasing_sources import ForeignFields, erased_from_record
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import ERASED, Event, data_of, options_of, seal

MAX_TEXT = 16_384

_EVENTS_BETWEEN_PAUSES = 512
_OUR_TYPES = frozenset(type.name for type in vocabulary.ALL)
# In our own payloads: fields that hold one of our words, and fields that hold a user's JSON.
_STRUCTURAL_FIELDS = frozenset({"role", "type", "kind", "when", "code", "media_type", "format", "digest"})
# The same, at the top of a payload of one type.
_STRUCTURAL_FIELDS_OF = {
    vocabulary.TOOL_PARK.name: ("waits_for",),
    vocabulary.ENQUEUE.name: ("zone", "sender"),
    vocabulary.ATTEMPT_END.name: ("outcome",),
    vocabulary.DECISION.name: ("origin", "verdict"),
    vocabulary.DELEGATE.name: ("origin", "child"),
    vocabulary.CHILD.name: ("child", "state"),
    vocabulary.REPORT.name: ("state",),
    vocabulary.DEQUEUE.name: ("key",),
}
_USER_JSON_FIELDS = frozenset({"meta", "config", "tools"})
_TYPES_WITHOUT_TEXT = frozenset({vocabulary.REST.name, vocabulary.ERASURE.name})
_NOT_SENT = frozenset(
    type.name
    for type in vocabulary.ALL
    if not type.surface_eligible and type is not vocabulary.REQUEST_HEADER
)
_STREAM_ENDS = frozenset(
    type.name for type in (vocabulary.STEP_START, vocabulary.ASSISTANT_MESSAGE, vocabulary.SESSION_END_SEED)
)
# What is left of an escape in JSON when a text began inside it, as "nice" does in "\\nice".
_CUT_ESCAPE = re.compile(rf"(?<!\\)((?:\\\\)*+)\\(?:u[0-9a-fA-F]{{0,3}})?(?={ERASED})")
_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f", '"': '"', "/": "/", "'": "'"}


def _spellings(char: str) -> str:
    """As it is, in a URL, or escaped in JSON that may itself lie in JSON."""
    units = char.encode("utf-16-be").hex(" ", 2).split()
    ways = ["".join(rf"\\{{1,8}}u(?i:{unit})" for unit in units)]
    if char in _SHORT_ESCAPES:
        ways.append(rf"\\{{1,15}}{_SHORT_ESCAPES[char]}")
    if not (char.isascii() and char.isalnum()):
        ways.append("".join(f"%(?i:{byte:02x})" for byte in char.encode()))
    ways.append(r"\\{1,8}" if char == "\\" else re.escape(char))
    return f"(?:{'|'.join(ways)})"


class Eraser:
    def __init__(self, text: str) -> None:
        if type(text) is not str or not text.strip() or len(text) > MAX_TEXT:
            raise ArgumentError(f"the text to erase must be a str of 1 to {MAX_TEXT} characters, not blank")
        if re.search("[\ud800-\udfff]", text) or text in ERASED or ERASED[0] in text or ERASED[-1] in text:
            raise ArgumentError(f"the text to erase cannot have a lone surrogate, or be part of {ERASED}")
        # A run of backslashes is one choice, or failing to match it would take exponential time.
        pieces = re.findall(r"\\+|.", text, re.DOTALL)
        self._pattern = re.compile(
            "".join(
                rf"\\{{{len(piece)},{8 * len(piece)}}}" if len(piece) > 1 else _spellings(piece)
                for piece in pieces
            )
        )

    def text(self, text: str) -> str:
        return self._pattern.sub(ERASED, text)

    def _across(self, pieces: Sequence[str]) -> list[str]:
        """Pieces of one text. The marker goes where the text began."""
        whole = "".join(pieces)
        spans = [found.span() for found in self._pattern.finditer(whole)][::-1]
        result = []
        copied_up_to = piece_end = 0
        for piece in pieces:
            piece_end += len(piece)
            kept = ""
            while spans and spans[-1][0] < piece_end:
                start, stop = spans.pop()
                kept += whole[copied_up_to:start] + ERASED
                copied_up_to = stop
            result.append(kept + whole[copied_up_to:piece_end])
            copied_up_to = max(copied_up_to, piece_end)
        return result

    def _anywhere(self, value: Any, key: Callable[[str], str]) -> Any:
        if type(value) is dict:
            return {key(name): self._anywhere(member, key) for name, member in value.items()}
        if type(value) is list:
            return [self._anywhere(item, key) for item in value]
        return self.text(value) if type(value) is str else value

    def _in_ours(self, value: Any, name: str = "") -> Any:
        if name in _USER_JSON_FIELDS:
            return self._anywhere(value, self.text)
        if name == "extra":  # Its keys are providers' names for their fields.
            return self._anywhere(value, str)
        if type(value) is list:
            return self._in_blocks(value) if name == "content" else [self._in_ours(item) for item in value]
        if name == "arguments" and type(value) is str:
            return _CUT_ESCAPE.sub(r"\1", self.text(value))
        if type(value) is not dict:
            return self.text(value) if type(value) is str and name not in _STRUCTURAL_FIELDS else value
        result = {field: self._in_ours(member, field) for field, member in value.items() if field != "data"}
        if "data" in value:
            is_media = value.get("type") == "media"
            result["data"] = self._in_file(value) if is_media else self._anywhere(value["data"], self.text)
        return {field: result[field] for field in value}

    def _in_file(self, media: dict[str, Any]) -> Any:
        with contextlib.suppress(ValueError, TypeError):  # It is no text file.
            text = base64.b64decode(media["data"]).decode()
            erased = self.text(text)
            if erased != text:
                return base64.b64encode(erased.encode()).decode()
        return media["data"]

    def _in_blocks(self, blocks: list[Any]) -> list[Any]:
        blocks = [self._in_ours(block) for block in blocks]
        places = [at for at, block in enumerate(blocks) if type(block) is str or block.get("type") == "text"]
        if len(places) > 1:
            texts = [blocks[at] if type(blocks[at]) is str else blocks[at]["text"] for at in places]
            for at, text in zip(places, self._across(texts), strict=True):
                blocks[at] = text if type(blocks[at]) is str else blocks[at] | {"text": text}
        return blocks

    def event(self, event: Event, foreign: ForeignFields) -> Event | None:
        """The event without the text, or None if it has none."""
        old, name = data_of(event), event.type_name
        if name in _TYPES_WITHOUT_TEXT:
            return None
        if name == vocabulary.SOURCE.name:
            text = erased_from_record(old["text"], self.text, foreign)
            return None if text == old["text"] else _with_data(event, old | {"text": text})
        new = self._in_ours(old) if name in _OUR_TYPES else self._anywhere(old, self.text)
        for field in _STRUCTURAL_FIELDS_OF.get(name, ()):
            if field in old:
                new[field] = old[field]
        if name == vocabulary.TURN_END.name and re.fullmatch("[a-z]+", old["reason"]):
            new["reason"] = old["reason"]
        return None if new == old else _with_data(event, new)

    def log(self, events: Iterable[Event], foreign: ForeignFields) -> Generator[None, None, dict[int, Event]]:
        """The events of a log that hold the text, or a piece of it, without that. It pauses often."""
        changed: dict[int, Event] = {}
        streamed: list[Event] = []
        for event in events:
            if event.type_name == vocabulary.ASSISTANT_CHUNK.name:
                streamed.append(event)
            else:
                if event.type_name in _STREAM_ENDS:
                    changed |= self._in_stream(streamed)
                    streamed = []
                new = self.event(event, foreign)
                if new is not None:
                    changed[event.seq] = new
            if event.seq % _EVENTS_BETWEEN_PAUSES == 0:
                yield
        return changed | self._in_stream(streamed)

    def _in_stream(self, chunks: list[Event]) -> dict[int, Event]:
        old = list(map(data_of, chunks))
        new = [data.copy() for data in old]
        # Only a call's first chunk need name it, and a kind of chunk may be interleaved with another.
        by_call: dict[object, list[Any]] = {}
        by_kind: dict[object, list[Any]] = {}
        calls: dict[int, object] = {}
        for data in new:
            index, kind = data.get("index", 0), data.get("kind", "text")
            call = calls[index] = data.get("call_id", calls.get(index, index))
            by_call.setdefault(call if kind == "tool_call" else None, []).append(data)
            by_kind.setdefault(kind, []).append(data)
        for stream in (*by_kind.values(), *by_call.values()):
            for data, text in zip(stream, self._across([data["text"] for data in stream]), strict=True):
                data["text"] = text
        changed = {}
        for chunk, before, after in zip(chunks, old, new, strict=True):
            if "name" in after or "call_id" in after:
                after = self._in_ours(after)
            if after != before:
                changed[chunk.seq] = _with_data(chunk, after)
        return changed


def _with_data(event: Event, data: Any) -> Event:
    text = orjson.dumps(data)
    if event.key is not None and ERASED.encode() not in text:  # The marker is what excuses a retry.
        text = orjson.dumps(data | {ERASED: True})
    return seal(Event.__new__(Event), event.type_name, event.seq, event.time, text, options_of(event))


def _without(value: Any, names: frozenset[str]) -> Any:
    if type(value) is dict:
        return {name: _without(member, names) for name, member in value.items() if name not in names}
    return [_without(item, names) for item in value] if type(value) is list else value


def _without_seals(reply: Event, foreign: ForeignFields) -> Event | None:
    """None if the reply has no seal."""
    data = data_of(reply)
    message = data["message"]
    for part in (message, *message.get("content", ())):
        if type(part) is dict and "extra" in part:
            seals = foreign.seals
            if part.get("type") == "reasoning":
                seals |= foreign.reasoning_seals
            part["extra"] = _without(part["extra"], seals)
    return None if data == data_of(reply) else _with_data(reply, data)


def unbound(
    events: Iterable[Event], changed: dict[int, Event], foreign: ForeignFields
) -> Generator[None, None, dict[int, Event]]:
    """The replies from the first change on, without the seals that bind their reasoning to the old text."""
    first = min((seq for seq, event in changed.items() if event.type_name not in _NOT_SENT), default=None)
    if first is None:
        return {}
    replies = {}
    for event in events:
        if event.type_name == vocabulary.ASSISTANT_MESSAGE.name and event.seq >= first:
            reply = _without_seals(changed.get(event.seq, event), foreign)
            if reply is not None:
                replies[event.seq] = reply
        if event.seq % _EVENTS_BETWEEN_PAUSES == 0:
            yield
    return replies
