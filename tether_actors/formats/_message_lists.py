"""Files of a provider's messages: a bare list, or objects that each wrap one."""

import contextlib
import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from tether_actors.errors import FormatError, TetherError
from tether_actors.formats import anthropic, gemini, openai_chat, openai_responses
from tether_actors.formats._files.completeness import check_complete, declares_tools
from tether_actors.formats._files.lines import describe, located, place
from tether_actors.formats._files.objects import read_objects
from tether_actors.formats._providers.writing import UNREADABLE
from tether_actors.log.log import Log
from tether_actors.log.values.event import Event, data_of
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import SessionId, derived_id
from tether_actors.log.values.json_values import Invalid
from tether_actors.log.values.messages import Message, Opaque, innermost_blocks

PARSERS: dict[str, Callable[[Iterable[object]], list[Message]]] = {
    "openai-chat": openai_chat.parse,
    "openai-responses": openai_responses.parse,
    "anthropic": anthropic.parse,
    "gemini": gemini.parse,
}
_LISTS = "messages", "input", "contents"
_INSTRUCTIONS = "system", "instructions", "system_instruction", "systemInstruction"
_SHOWN_FIELDS = 8
_TRIED_OBJECTS = 1000
# Kinds that one of the APIs has a block for, and the parsers' words for having no kind.
_NEVER_OPAQUE = {"tool_use", "tool_result", "thinking", "function_call", "unknown", "None", UNREADABLE}
# The Responses API's items that have no role. Any other object would be taken for the model's.
_ITEM_KINDS = re.compile(
    r"\w+_(call|output|request|response|tools|reference|update|reminder)|(reasoning|compaction)\w*|program"
)
_MESSAGE_FIELDS = {"text", "role", "message", "parts", "payload"}


class Conversation(NamedTuple):
    header: Header
    events: Sequence[Event]
    # The id to use if the header's is taken by a conversation that begins alike and goes another way.
    other_id: SessionId | None = None


def _is_item(value: object) -> bool:
    if type(value) is not dict:
        return False
    is_typed = "type" in value and "messages" not in value and "contents" not in value
    return "role" in value or is_typed


def _is_wrapper(value: dict[str, Any]) -> bool:
    has_list = any(type(member) is list for name, member in value.items() if name not in ("content", "parts"))
    return not _is_item(value) and (has_list or "input" in value)


def advice(path: Path, format: str | None) -> str:
    """Which options would read the start of a file. Each is tried before it is advised."""
    objects: list[tuple[int, dict[str, Any]]] = []
    with contextlib.suppress(FormatError):
        for each in itertools.islice(read_objects(path), _TRIED_OBJECTS):
            objects.append(each)
    first = objects[0][1] if objects else {}
    lists = [name for name, member in first.items() if type(member) is list and any(map(_is_item, member))]
    for field in [None, *[name for name in lists if name != "content"][:_SHOWN_FIELDS]]:
        formats = [each for each in PARSERS if _can_read(path, objects, each, field)]
        options = [] if format in formats else [f"--format ({', '.join(formats)})"]
        if field is not None:
            options.append(f"--field {field:.80}")
        if formats and options:
            what = "messages" if field is None else f"what may be messages in {field!r:.80}"
            return f"it has {what}; give {' and '.join(options)}"
    names = ", ".join([f"{name!r:.40}" for name in itertools.islice(first, _SHOWN_FIELDS)]) or "no fields"
    return f"the file is of no known kind, and no --format reads it: it begins with an object with {names}"


def _can_read(path: Path, objects: list[tuple[int, dict[str, Any]]], format: str, field: str | None) -> bool:
    try:
        if field is None and not (objects and _is_wrapper(objects[0][1])):
            _read_bare(path, objects, format, None)
            return True
        with located(str(path)):
            return bool(_unwrapped(dict(objects[0][1]), format, field).snapshot().next_offset)
    except FormatError:
        return False


def _check_format(item: dict[str, Any], messages: Sequence[Message], format: str, path: str) -> None:
    """A parser keeps what it does not know as an opaque block, which is wrong for another API's message."""
    if declares_tools(item):
        return
    for block in innermost_blocks(messages):
        if type(block) is Opaque and (block.kind in _NEVER_OPAQUE or _MESSAGE_FIELDS & block.data.keys()):
            unknown = orjson.dumps(block.data.get("part", block.data)).decode()
            raise Invalid(f"{path}: {format} has nothing like {unknown:.80}")
    if format == "openai-responses" and "role" not in item:
        kind = item.get("type") or "item_reference"
        if not _ITEM_KINDS.fullmatch(str(kind)):
            raise Invalid(f"{path}: it has no role, and {kind!r:.40} is no type of item in {format}")
    if format == "gemini" and "role" not in item and item.keys() != {"parts"}:
        raise Invalid(f"{path}.role: it is missing, and another field may say who spoke")


def _add(log: Log, item: Any, format: str, path: str) -> None:
    try:
        messages = PARSERS[format]([item])
        check_complete(item, messages, path)
        _check_format(item, messages, format, path)
        log.add(*messages)
    except Invalid as problem:
        raise FormatError(describe(problem)) from None
    except TetherError as error:
        # The parser is given one item at a time, so its index says nothing.
        text = str(error).replace("$[0]", path, 1)
        raise FormatError(text if path in text or path == "$" else f"{path}: {text}") from error


def _list_field(wrapper: dict[str, Any], field: str | None) -> str | None:
    """The field that has the messages. Only `input` may be a single prompt."""
    for name in [field] if field else _LISTS:
        if type(wrapper.get(name)) is list or (name == "input" and type(wrapper.get(name)) is str):
            return name
    return None


def _add_instructions(log: Log, wrapper: dict[str, Any], format: str) -> None:
    for name in _INSTRUCTIONS:
        value = wrapper.get(name)
        if not value:
            continue
        if type(value) is str:
            log.add(Message.system(value))
        elif type(value) is list and format == "anthropic":
            _add(log, {"role": "system", "content": value}, format, f"$.{name}")
        elif type(value) is dict and format == "gemini":
            _add(log, value | {"role": "system"}, format, f"$.{name}")
        else:
            continue
        del wrapper[name]


def _unwrapped(wrapper: dict[str, Any], format: str, field: str | None) -> Log:
    """It takes from `wrapper` what was said."""
    name = _list_field(wrapper, field)
    if name is None:
        raise FormatError(f"there is no list in {field or ' or '.join(_LISTS)!r:.80}")
    log = Log.create()
    _add_instructions(log, wrapper, format)
    items = wrapper.pop(name)
    if type(items) is str:
        log.add(Message.user(items))
    else:
        for index, item in enumerate(items):
            _add(log, item, format, f"$.{name}[{index}]")
    return log


def _digest(*parts: object) -> str:
    return hashlib.sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


def read(
    path: Path, format: str, field: str | None, name: str | None, report: Callable[[TetherError], object]
) -> Iterator[Conversation]:
    """A wrapped list gets an id from how it begins, so that it is known again when it has grown."""
    objects = read_objects(path)
    first = next(objects, None)
    if first is None:
        raise FormatError(f"{path}: there is no message in the file")
    objects = itertools.chain([first], objects)
    first_line, first_object = first
    if field is None and not _is_wrapper(first_object):
        if not (_is_item(first_object) or "id" in first_object or "parts" in first_object):
            raise FormatError(f"{place(path, first_line)}: {advice(path, format)}")
        yield _read_bare(path, objects, format, name)
        return
    if _list_field(first_object, field) is None:  # The file has another shape, and each object would say so.
        problem = f"there is no list in {field!r:.80}" if field else advice(path, format)
        raise FormatError(f"{place(path, first_line)}: {problem}")
    seen: Counter[str] = Counter()
    for number, (line, wrapper) in enumerate(objects, 1):
        try:
            with located(place(path, line)):
                events = _unwrapped(wrapper, format, field).snapshot().events
                said = list(map(data_of, events))
                asked = next((e.seq for e in events if e.type_name == "user/message"), 0)
                seeds = _digest(name, wrapper, said[: asked + 1]), _digest(name, wrapper, said, "whole")
                seen.update(seeds)
                id, other_id = (derived_id(0, f"list:{seed}:{seen[seed]}") for seed in seeds)
                own_name = name if number == 1 or name is None else f"{name}-{number}"
                header = Header(id=id, name=own_name, metadata=wrapper)
        except FormatError as error:
            report(error)
        else:
            yield Conversation(header, events, other_id)


def _read_bare(
    path: Path, items: Iterable[tuple[int, dict[str, Any]]], format: str, name: str | None
) -> Conversation:
    log = Log.create(header=Header(name=name))
    for line, item in items:
        with located(place(path, line)):
            _add(log, item, format, "$")
    if not log.snapshot().next_offset:
        raise FormatError(f"{path}: there is no message in the file")
    return Conversation(log.header, log.snapshot().events)
