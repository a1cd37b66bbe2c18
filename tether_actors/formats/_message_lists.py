"""Files of a provider's messages: a bare list, or objects that each wrap one."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from tether_actors.errors import FormatError, TetherError
from tether_actors.formats import anthropic, gemini, openai_chat, openai_responses
from tether_actors.formats._files.lines import located, place
from tether_actors.formats._files.objects import read_objects
from tether_actors.log.log import Log
from tether_actors.log.values.event import Event, data_of
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import SessionId, derived_id
from tether_actors.log.values.messages import Message

PARSERS: dict[str, Callable[[Iterable[object]], list[Message]]] = {
    "openai-chat": openai_chat.parse,
    "openai-responses": openai_responses.parse,
    "anthropic": anthropic.parse,
    "gemini": gemini.parse,
}
_LISTS = "messages", "input", "contents"
_INSTRUCTIONS = "system", "instructions"
_SHOWN_FIELDS = 8


class Listed(NamedTuple):
    header: Header
    events: Sequence[Event]
    # The id to use if the header's is taken by a conversation that begins alike and goes another way.
    other_id: SessionId | None = None


def _is_item(value: object) -> bool:
    return type(value) is dict and (
        "role" in value or ("type" in value and value.keys().isdisjoint(_LISTS[::2]))
    )


def advice(value: dict[str, Any], format: str | None) -> str:
    """What a file's first object is, and which option would read it."""
    lists = [name for name, member in value.items() if type(member) is list and any(map(_is_item, member))]
    given = "" if format else f"give --format ({', '.join(PARSERS)})"
    if _is_item(value) and not lists:
        return f"for a list of messages, {given}"
    if known := [name for name in lists if name in _LISTS]:
        return f"it has a list of messages in {known[0]!r}; {given}"
    if type(value.get("input")) is str and not format:
        return "it has a prompt in 'input'; give --format openai-responses"
    if lists:
        options = f"{given} and --field" if given else "give --field"
        return f"it has what may be messages in {lists[0]!r:.80}; {options} {lists[0]:.80}"
    names = ", ".join([f"{name!r:.40}" for name in itertools.islice(value, _SHOWN_FIELDS)]) or "no fields"
    return f"it is an object with {names}, but with no 'role', and no list of objects that have one"


def _add(log: Log, item: object, format: str, path: str) -> None:
    try:
        log.add(*PARSERS[format]([item]))
    except TetherError as error:
        # The parser is given one item at a time, so its index says nothing.
        text = str(error).replace("$[0]", path, 1)
        raise FormatError(text if path in text or path == "$" else f"{path}: {text}") from error


def _unwrapped(wrapper: dict[str, Any], format: str, field: str | None) -> Log:
    """It takes from `wrapper` what was said."""
    name = field or next((name for name in _LISTS if type(wrapper.get(name)) in (list, str)), "")
    if type(items := wrapper.get(name)) not in (list, str) or (type(items) is str and name != "input"):
        raise FormatError(f"there is no list in {field!r:.80}" if field else advice(wrapper, format))
    log = Log.create()
    for each in _INSTRUCTIONS:
        if type(text := wrapper.get(each)) is str and text:
            log.add(Message.system(wrapper.pop(each)))
        elif type(text) is list and text and format == "anthropic":
            _add(log, {"role": "system", "content": wrapper.pop(each)}, format, f"$.{each}")
    if type(items := wrapper.pop(name)) is str:
        log.add(Message.user(items))
    for index, item in enumerate(items if type(items) is list else ()):
        _add(log, item, format, f"$.{name}[{index}]")
    return log


def _digest(*parts: object) -> str:
    return hashlib.sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


def read(
    path: Path, format: str, field: str | None, name: str | None, report: Callable[[TetherError], object]
) -> Iterator[Listed]:
    """A wrapped list gets an id from how it begins, so that it is known again when it has grown."""
    objects = read_objects(path)
    if (first := next(objects, None)) is None:
        raise FormatError(f"{path}: there is no message in the file")
    objects = itertools.chain([first], objects)
    lists = [key for key, member in first[1].items() if key != "content" and type(member) is list]
    if field is None and (_is_item(first[1]) or not (lists or "input" in first[1])):
        yield _read_bare(path, objects, format, name)
        return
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
            if number == 1 and not isinstance(error.__cause__ and error.__cause__.__cause__, TetherError):
                raise  # The file has another shape, and each object would say so.
            report(error)
        else:
            yield Listed(header, events, other_id)


def _read_bare(
    path: Path, items: Iterable[tuple[int, dict[str, Any]]], format: str, name: str | None
) -> Listed:
    log = Log.create(header=Header(name=name))
    for line, item in items:
        with located(place(path, line)):
            if (
                not log.snapshot().next_offset
                and not _is_item(item)
                and "id" not in item
                and "parts" not in item
            ):
                raise FormatError(advice(item, format))
            _add(log, item, format, "$")
    if not log.snapshot().next_offset:
        raise FormatError(f"{path}: there is no message in the file")
    return Listed(log.header, log.snapshot().events)
