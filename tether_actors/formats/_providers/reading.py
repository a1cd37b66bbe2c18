"""What the providers' parsers share: dicts and SDK objects as checked JSON."""

import contextlib
import copy
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import attrs
import orjson

from tether_actors.errors import FormatError, PayloadError
from tether_actors.formats._providers.writing import REPLY_ID, UNREADABLE, Json
from tether_actors.log.fold.calls import placement_problem
from tether_actors.log.fold.replies import WITHHELD
from tether_actors.log.values.json_values import (
    MAX_DEPTH,
    MAX_EVENT_BYTES,
    Budget,
    Invalid,
    JsonObject,
    copy_json,
    is_count,
    mismatch,
)
from tether_actors.log.values.messages import Block, Media, Message, Opaque, Role, ToolCall, ToolResult, Usage
from tether_actors.log.values.sanitize import sanitize
from tether_actors.log.values.vocabulary import Chunk

T = TypeVar("T")
# Why a reply ended before the model had finished it.
Stop: TypeAlias = Literal["length", "refused", "failed", "paused"]

_MAX_VALUES = MAX_EVENT_BYTES // 16

# The SDKs' stream and parse helpers add these to what the provider sent, and the provider refuses them.
_ADDED_BY_SDK = {
    "parsed": True,
    "parsed_arguments": True,
    "parsed_output": True,
    "content": {"__all__": {"parsed", "parsed_output"}},
    "tool_calls": {"__all__": {"function": {"parsed_arguments"}}},
}
# The kinds of object that are calls, and the fields in which each may have its arguments as an object.
_ARGUMENT_FIELDS = {"tool_use": ["input"], "function": ["arguments"], "function_call": ["arguments", "args"]}


def field(source: object, *path: str) -> Any:
    """A nested field of a dict or an SDK object, or None."""
    for name in path:
        source = source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)
    return source


def _dumped(value: Any, budget: Budget, depth: int = 0, key: object = None, in_call: bool = False) -> Any:
    """The value with its SDK objects as the JSON that they came from. Past a limit, the rest is left."""
    budget.left -= 1
    if type(value) is str or depth > MAX_DEPTH or budget.left < 0:
        return value
    if isinstance(value, Mapping):
        argument_fields = [] if in_call else _argument_fields(value.get("type", key))
        members = {
            name: _dumped(member, budget, depth + 1, name, in_call or name in argument_fields)
            for name, member in value.items()
        }
        for name in argument_fields:
            if type(members.get(name)) is dict and budget.left >= 0:
                members[name] = _storable_arguments(members[name])
        return members
    if isinstance(value, list | tuple):
        return [_dumped(item, budget, depth + 1, None, in_call) for item in value]
    if hasattr(value, "model_dump"):
        dump = value.model_dump(by_alias=True, exclude_unset=True, exclude=_ADDED_BY_SDK, warnings=False)
        return _dumped(dump, budget, depth + 1, key, in_call)
    if type(value) is float:
        return value + 0.0  # Log probabilities are often -0.0, which equals 0.0 and cannot be stored.
    return value


def _argument_fields(kind: object) -> list[str]:
    return _ARGUMENT_FIELDS.get(kind, []) if type(kind) is str else []


def _storable_arguments(arguments: Json) -> Json | str:
    """A log holds no integer outside 64 bits, but it does hold the JSON text of arguments that have one."""
    try:
        orjson.dumps(arguments)
    except orjson.JSONEncodeError:
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            return json.dumps(arguments, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return arguments


def _checked(item: object) -> Json:
    try:
        data = copy_json(item, 0, Budget(MAX_EVENT_BYTES))
    except Invalid:
        data = copy_json(_dumped(item, Budget(_MAX_VALUES)), 0, Budget(MAX_EVENT_BYTES))
    return as_object(data)


def is_list(items: object) -> bool:
    """A text, an object and an SDK's object can be iterated over too."""
    return isinstance(items, Iterable) and not (
        isinstance(items, str | Mapping) or hasattr(items, "model_dump")
    )


def read_each(items: Iterable[object], read: Callable[[Json], T], provider: str) -> list[T]:
    """Apply `read`, which may take its argument apart, to a copy of each item."""
    if not is_list(items):
        raise FormatError(f"{provider}: expected a list of items, got {type(items).__name__}")
    results: list[T] = []
    try:
        for item in items:
            results.append(read(_checked(item)))
    except Invalid as error:
        raise FormatError(f"{provider}: {error.within(len(results)).refusal(provider).reason}") from None
    except PayloadError as error:
        raise FormatError(f"{provider}: $[{len(results)}]: {error.reason}") from error
    return results


def storable(item: object) -> Any:
    """A finished reply has been paid for, so what a log would refuse in it is replaced instead."""
    return sanitize(_dumped(item, Budget(_MAX_VALUES)))


def reply_mark(response: object) -> JsonObject:
    reply_id = field(response, "id")
    return {REPLY_ID: sanitize(reply_id)} if isinstance(reply_id, str) else {}


def finished(reply: Message, stop: Stop | None, **marks: Any) -> Message:
    """The reply with its marks. If it was cut short, its calls are no longer calls."""
    content = reply.content if stop in (None, "paused") else list(map(withheld, reply.content))
    if stop is not None:
        marks["stop"] = stop
    return attrs.evolve(reply, content=content, extra={**reply.extra, **marks})


def withheld(block: Block) -> Block:
    if type(block) is not ToolCall:
        return block
    return Opaque(WITHHELD, {"id": block.id, "name": block.name, "arguments": block.arguments})


def forgiving(read: Callable[[Json], Block]) -> Callable[[Any], Block]:
    """For the parts of a finished reply: a result, or one that makes no sense, is kept as it came."""

    def read_or_keep(part: Any) -> Block:
        with contextlib.suppress(Invalid):
            block = read(as_object(copy.deepcopy(part)))
            if type(block) is not ToolResult:
                return block
        return Opaque(UNREADABLE, {"part": part})

    return read_or_keep


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if type(value) is list else [value]


def as_text(value: Any) -> str:
    """Some servers send a number, or the arguments' object, where text belongs."""
    if value is None:
        return ""
    return value if type(value) is str else orjson.dumps(value).decode()


def as_object(value: object) -> Json:
    if type(value) is not dict:
        raise mismatch("an object", value)
    return value


def take(fields: Json, name: str, kind: type[T]) -> T:
    """Remove and return a required field."""
    if name not in fields:
        raise Invalid("a required field is missing").within(name)
    value = fields.pop(name)
    if type(value) is not kind:
        raise mismatch(kind.__name__, value).within(name)
    return value


def take_each(fields: Json, name: str, read: Callable[[Json], T]) -> list[T]:
    """Remove a list of objects, which may be missing or null, and read them."""
    values = fields.pop(name, None)
    results: list[T] = []
    if values is not None and type(values) is not list:
        raise mismatch("a list", values).within(name)
    try:
        for value in values or ():
            results.append(read(as_object(value)))
    except Invalid as error:
        raise error.within(len(results)).within(name) from None
    return results


def take_content(fields: Json, name: str, read: Callable[[Json], T]) -> list[T] | list[str]:
    return [fields.pop(name)] if type(fields.get(name)) is str else take_each(fields, name, read)


def with_results_apart(role: Role, content: Sequence[Block | str], name: str) -> list[Message]:
    """A message, after one for each result that a user's has. `name` is the field that held the content."""
    results = [block for block in content if type(block) is ToolResult and role == "user"]
    rest = [block for block in content if type(block) is not ToolResult or role != "user"]
    messages = [Message("tool", [result]) for result in results]
    if rest or not results:
        messages.append(Message(role, rest))
    for message in messages:
        if problem := placement_problem(message):
            raise Invalid(problem).within(name)
    return messages


def kept(provider: str, fields: Json) -> JsonObject:
    return {provider: fields} if fields else {}


def media_at(url: str, media_type: str, name: str | None, extra: JsonObject) -> Media:
    """Media from a link or a data URL. `media_type` is for a link, which does not say."""
    head, separator, data = url.partition(";base64,")
    if separator and data and head.startswith("data:"):
        return Media(head.removeprefix("data:"), data=data, name=name, extra=extra)
    return Media(media_type, url=url, name=name, extra=extra)


def count(usage: object, *path: str) -> int:
    tokens = field(usage, *path)
    if tokens is not None and not is_count(tokens):
        raise FormatError(f"usage.{'.'.join(path)}: expected a count of tokens, got {tokens!r:.40}")
    return tokens or 0


def openai_usage(response: object, prompt: str, completion: str) -> Usage | None:
    """Both OpenAI APIs count cached tokens among the input tokens, under different names.

    Servers that copy them differ, so the total decides.
    """
    usage = field(response, "usage")
    if usage is None:
        return None
    asked, answered, total = count(usage, prompt), count(usage, completion), count(usage, "total_tokens")
    read = (
        count(usage, f"{prompt}_details", "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens")
        or count(usage, "cached_tokens")
    )
    written = count(usage, f"{prompt}_details", "cache_write_tokens")
    reasoning = count(usage, f"{completion}_details", "reasoning_tokens")
    # What the total has beyond the two figures is cached input, or else reasoning, that they leave out.
    beyond = max(total - asked - answered, 0)
    if read + written <= beyond and beyond != reasoning:
        return Usage(asked, answered + beyond - read - written, read, written, reasoning)
    if total and read + written > asked:
        read = min(read, asked)
        written = asked - read
    return Usage(max(asked - read - written, 0), answered + beyond, read, written, reasoning)


def chunk_of(
    kind: Literal["text", "reasoning", "tool_call"],
    text: object,
    call_id: object = None,
    name: object = None,
    index: object = 0,
) -> list[Chunk]:
    """One chunk, or none if the delta holds nothing."""
    chunk = Chunk(
        _clean_text(text) or "",
        kind,
        call_id=_clean_text(call_id),
        name=_clean_text(name),
        index=index if type(index) is int and is_count(index) else 0,
    )
    return [chunk] if chunk.text or chunk.call_id or chunk.name else []


def _clean_text(value: object) -> str | None:
    return sanitize(value) if isinstance(value, str) and value else None
