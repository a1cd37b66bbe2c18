"""What the providers' renderers share: a history put into an order that all of them accept."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import orjson

from tether_actors.errors import ArgumentError
from tether_actors.log.fold.calls import pair_calls
from tether_actors.log.fold.media import media_in, with_media
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.fold.state import Fold
from tether_actors.log.values.messages import (
    Block,
    Media,
    Message,
    Opaque,
    Text,
    ToolCall,
    ToolResult,
    is_blank,
)

Json: TypeAlias = dict[str, Any]

REPLY_ID = "reply_id"
IMAGE_TYPES = frozenset({"image/jpeg", "image/png", "image/gif", "image/webp", "image/*"})
PDF = "application/pdf"

# Rewording any of these changes the requests of stored sessions, which voids their caches and thinking.
OPENING = "[The conversation begins.]"
NO_OUTPUT = "[No output.]"
_NO_RESULT = ToolResult("", "No result has been recorded for this tool call yet.", is_error=True)

ResolveMedia: TypeAlias = Callable[[Media], Media | None]


class Answer:
    """A call, the id that it is sent under, and the result that is sent right after its reply."""

    __slots__ = ("call", "id", "result")

    def __init__(self, call: ToolCall, id: str) -> None:
        self.call = call
        self.id = id
        self.result = _NO_RESULT


class Reply:
    """The assistant messages that one request produced, by seq, and an answer for each call, in order."""

    __slots__ = ("answers", "pieces")

    def __init__(self, entry: tuple[int, Message]) -> None:
        self.pieces = [entry]
        self.answers: list[Answer] = []


def arrange(
    snapshot: Snapshot, valid_id: re.Pattern[str], resolve_media: ResolveMedia | None
) -> list[Message | Reply]:
    """The history as replies, which hold their results, and system, developer and user messages.

    A result moves up to its call unless a later reply has seen the placeholder there. Such a result, like
    one whose call is hidden, is told in a user message where it stands, and no earlier request changes.
    """
    if not isinstance(snapshot, Snapshot):
        raise ArgumentError(
            f"render takes a Snapshot, such as step.snapshot, not a {type(snapshot).__name__}"
        )
    # Not `entries()`, which would make and keep an object for every message.
    state = state_of(snapshot)
    nodes, messages = state.nodes.between(0, state.nodes.size)
    if resolve_media is not None:
        messages = [message and _resolved(message, resolve_media) for message in messages]
    callers, _ = pair_calls(zip(nodes, messages, strict=False))
    history: list[Message | Reply] = []
    used_ids: set[str] = set()
    awaited: dict[tuple[int, int], Answer] = {}
    reply: Reply | None = None
    for seq, message in zip(nodes, messages, strict=False):
        if message is None:
            continue
        role = message.role
        if role == "assistant":
            entry = seq, message
            if reply is not None and _continues(state, reply.pieces[-1], entry):
                reply.pieces.append(entry)
            else:
                reply = Reply(entry)
                history.append(reply)
                awaited.clear()
            for index, call in enumerate(message.tool_calls):
                answer = awaited[seq, index] = Answer(call, _unique_id(call.id, seq, valid_id, used_ids))
                reply.answers.append(answer)
            continue
        reply = None
        if role != "tool":
            history.append(message)
        elif type(result := message.content[0]) is ToolResult:
            caller = callers.get(seq)
            if caller is not None and caller.place in awaited:
                awaited[caller.place].result = result
            else:
                history.append(_told(result))
    return history


def _resolved(message: Message, resolve: ResolveMedia) -> Message:
    def with_content(media: Media) -> Media:
        if media.ref is None or media.data or media.url or media.offloaded:
            return media
        if not isinstance(found := resolve(media), Media | None):
            raise ArgumentError(f"resolve_media must give a Media or None, not a {type(found).__name__}")
        return found or media

    media = list(map(with_content, media_in(message.content)))
    return with_media(message, media) if media else message


def _continues(state: Fold, earlier: tuple[int, Message], later: tuple[int, Message]) -> bool:
    """Whether two adjacent assistant messages are pieces of one reply."""
    (first_seq, first), (second_seq, second) = earlier, later
    if first.extra.get(REPLY_ID) != second.extra.get(REPLY_ID):
        return False
    # A replacement's seq says when it was written, not where it stands.
    if first_seq in state.nodes.origins or second_seq in state.nodes.origins:
        return True
    return second_seq not in state.replies or state.replies[second_seq].request < first_seq


def _unique_id(wanted: str, seq: int, valid_id: re.Pattern[str], used: set[str]) -> str:
    while wanted in used or not valid_id.fullmatch(wanted):
        wanted = f"call_{seq}_{len(used)}"
        seq += 1
    used.add(wanted)
    return wanted


def _told(result: ToolResult) -> Message:
    outcome = "failed" if result.is_error else "returned"
    content = [block for block in result.content if type(block) is not Text or has_text(block.text)]
    return Message.user(
        f"[The earlier tool call {result.call_id} {outcome}:]\n", *(content or [Text(NO_OUTPUT)])
    )


def has_text(text: str) -> bool:
    return text[:1].isalnum() or not is_blank(text)


def plain_text(content: tuple[Block, ...]) -> str | None:
    """The text of content that is one text block and nothing more, unless it is blank."""
    if len(content) == 1 and type(block := content[0]) is Text and not block.extra and has_text(block.text):
        return block.text
    return None


def mutable(value: Any) -> Any:
    """A plain, deep copy of checked JSON."""
    return orjson.loads(orjson.dumps(value))


def own_fields(holder: Block | Message, provider: str) -> Json | None:
    """A copy of what the provider's `parse` put aside, or None if something else wrote the holder."""
    fields = holder.extra.get(provider)
    return mutable(fields) if isinstance(fields, dict) else None


def present(fields: Json | None, *unwanted: str) -> Json:
    """The fields without nulls, which replies are full of and requests often may not have."""
    if not fields:
        return {}
    return {name: value for name, value in fields.items() if value is not None and name not in unwanted}


def note(block: Block) -> str:
    """What a model reads in place of a block that it cannot be sent. Reasoning leaves no trace."""
    if type(block) is Media:
        link = block.url if block.url and not block.url.startswith("data:") else None
        known = ", ".join(filter(None, (block.media_type, block.name, link, block.ref)))
        return f"[Media not included: {known}]"
    return f"[Content not included: {block.kind}]" if type(block) is Opaque else ""


def parts_of(
    content: Iterable[Block], part_of: Callable[[Block], Json | None], text_type: str = "text"
) -> list[Json]:
    """Each block as the provider's part, or as a note where `part_of` has none. Blank text is left out."""
    parts = []
    for block in content:
        if type(block) is not Text or has_text(block.text):
            if part := part_of(block):
                parts.append(part)
            elif text := note(block):
                parts.append({"type": text_type, "text": text})
    return parts


def spoken(content: Iterable[Block]) -> str:
    """The text of an assistant message, or nothing if it is blank."""
    text = ""
    for block in content:
        if type(block) is Text:
            text += block.text
        elif type(block) is Media:
            text += note(block)
    return text if text and has_text(text) else ""


def flagged(text: str, result: ToolResult) -> str:
    """For an API whose results have no error flag."""
    return f"Error: {text}" if result.is_error and text[:5].lower() != "error" else text


def media_url(media: Media) -> str | None:
    return f"data:{media.media_type};base64,{media.data}" if media.data else media.url


def tool_name(call: ToolCall) -> str:
    return call.name or "unnamed"


def arguments_object(arguments: str) -> Json | None:
    """The object in a call's arguments, if they are one that any JSON writer can write again."""
    try:
        value = orjson.loads(arguments)
        if len(arguments) > 500:
            orjson.dumps(value)  # It reads deeper nesting than it, or an SDK, can write.
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None
    return value if type(value) is dict else None


def wrapped(arguments: str) -> Json:
    """An object that shows a model the arguments that were not one."""
    return {"raw_arguments": arguments} if has_text(arguments) else {}


def arguments_text(arguments: str) -> str:
    return arguments if arguments_object(arguments) is not None else orjson.dumps(wrapped(arguments)).decode()
