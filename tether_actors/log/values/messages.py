"""Messages and their blocks, in no provider's shape."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeAlias, get_args

import attrs

from tether_actors.log.values.json_values import EMPTY, JsonObject, frozen_object

Role: TypeAlias = Literal["system", "developer", "user", "assistant", "tool"]
ROLES = get_args(Role)
# The seq of an assistant message, and an index into its tool calls.
CallPlace: TypeAlias = tuple[int, int]


class Sparse:
    """Marks our own classes, which are stored without the fields that have their default.

    A default of such a class is therefore part of the stored format, and can never change. Each is
    immutable all the way down.
    """

    __slots__ = ()


def as_place(place: CallPlace | None) -> CallPlace | None:
    return tuple(place) if isinstance(place, list) else place


@attrs.frozen(weakref_slot=False)
class Text(Sparse):
    text: str
    extra: JsonObject = attrs.field(default=EMPTY, converter=frozen_object, kw_only=True)


@attrs.frozen(weakref_slot=False)
class Reasoning(Sparse):
    text: str
    extra: JsonObject = attrs.field(default=EMPTY, converter=frozen_object, kw_only=True)


@attrs.frozen(weakref_slot=False)
class Media(Sparse):
    """An image, a sound or a document: inline as base64 `data`, at a `url`, or known elsewhere by `ref`.

    Large data that a model no longer sees stays in the store. `digest` then names it, for `host.load`.
    """

    media_type: str
    data: str | None = attrs.field(default=None, kw_only=True)
    url: str | None = attrs.field(default=None, kw_only=True)
    ref: str | None = attrs.field(default=None, kw_only=True)
    name: str | None = attrs.field(default=None, kw_only=True)
    offloaded: bool = attrs.field(default=False, kw_only=True)
    digest: str | None = attrs.field(default=None, kw_only=True)
    extra: JsonObject = attrs.field(default=EMPTY, converter=frozen_object, kw_only=True)

    def __getstate__(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A field that a stored pickle lacks gets its default."""
        Media.__init__(self, **state)


@attrs.frozen(weakref_slot=False)
class ToolCall(Sparse):
    """`arguments` is the model's raw string, which need not be valid JSON."""

    id: str
    name: str
    arguments: str
    extra: JsonObject = attrs.field(default=EMPTY, converter=frozen_object, kw_only=True)


@attrs.frozen(weakref_slot=False)
class Opaque(Sparse):
    """A block of a kind that we do not model, kept as it came."""

    kind: str
    data: JsonObject = attrs.field(default=EMPTY, converter=frozen_object)
    extra: JsonObject = attrs.field(default=EMPTY, converter=frozen_object, kw_only=True)


def _blocks(content: "str | Iterable[Block | str]") -> "tuple[Block, ...]":
    if isinstance(content, str):
        return (Text(content),)
    return tuple([Text(block) if isinstance(block, str) else block for block in content])


@attrs.frozen(weakref_slot=False)
class ToolResult(Sparse):
    """`call_place` is set only where the model gave several pending calls the same id."""

    call_id: str
    content: "tuple[Block, ...]" = attrs.field(default=(), converter=_blocks)
    is_error: bool = False
    call_place: CallPlace | None = attrs.field(default=None, converter=as_place, kw_only=True)
    extra: JsonObject = attrs.field(default=EMPTY, converter=frozen_object, kw_only=True)

    @property
    def text(self) -> str:
        return _text_of(self.content)


Block: TypeAlias = Text | Reasoning | Media | ToolCall | ToolResult | Opaque


def _text_of(content: tuple[Block, ...]) -> str:
    return "".join([block.text for block in content if isinstance(block, Text | ToolResult)])


@attrs.frozen(weakref_slot=False)
class Message(Sparse):
    role: Role
    content: tuple[Block, ...] = attrs.field(default=(), converter=_blocks)
    extra: JsonObject = attrs.field(default=EMPTY, converter=frozen_object, kw_only=True)

    @classmethod
    def system(cls, *content: Block | str, extra: JsonObject = EMPTY) -> "Message":
        return cls("system", content, extra=extra)

    @classmethod
    def developer(cls, *content: Block | str, extra: JsonObject = EMPTY) -> "Message":
        return cls("developer", content, extra=extra)

    @classmethod
    def user(cls, *content: Block | str, extra: JsonObject = EMPTY) -> "Message":
        return cls("user", content, extra=extra)

    @classmethod
    def assistant(cls, *content: Block | str, extra: JsonObject = EMPTY) -> "Message":
        return cls("assistant", content, extra=extra)

    @classmethod
    def tool(
        cls, call_id: str, *content: Block | str, is_error: bool = False, extra: JsonObject = EMPTY
    ) -> "Message":
        return cls("tool", (ToolResult(call_id, content, is_error),), extra=extra)

    @property
    def text(self) -> str:
        """The text blocks joined, those in a tool result included. Reasoning is left out."""
        return _text_of(self.content)

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple([block for block in self.content if isinstance(block, ToolCall)])

    @property
    def tool_result(self) -> ToolResult | None:
        """The one result of a tool message, or None for another role."""
        first = self.content[0] if self.content else None
        return first if isinstance(first, ToolResult) else None


@attrs.frozen(weakref_slot=False)
class Usage(Sparse):
    """Tokens spent. `input_tokens` excludes both cache figures; `output_tokens` includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*[a + b for a, b in zip(attrs.astuple(self), attrs.astuple(other), strict=True)])


def innermost_blocks(messages: Iterable[Message]) -> Iterator[Block]:
    """The messages' blocks, with each result's content in its place."""
    for message in messages:
        for block in message.content:
            if type(block) is ToolResult:
                yield from block.content
            else:
                yield block


def is_blank(text: str) -> bool:
    """Whether a provider would see nothing in the text. Zero-width characters count as nothing."""
    return all(char.isspace() or char in "\u200b\u200c\u200d\u2060\ufeff" for char in text)
