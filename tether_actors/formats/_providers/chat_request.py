"""A history as the messages of a Chat Completions request."""

import re

from tether_actors.formats._providers import history, writing
from tether_actors.formats._providers.history import Answer, Reply
from tether_actors.formats._providers.reading import field
from tether_actors.formats._providers.writing import REPLY_ID, Json, own_fields, plain_text, present
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.messages import Block, Media, Message, Opaque, Reasoning, Text

KEY = "openai_chat"
REASONING_FIELDS = ("reasoning_content", "reasoning")
IDS = history.Ids(re.compile(r"\S{1,40}"))

_MAX_NAME = 64
_MAX_CALLS = 128
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
# The fields that some server wants back. In a saved message, any other is taken for an application's.
_WANTED = frozenset(
    {
        *("name", "cache_control", "prefix", "partial", "extra_content", "provider_specific_fields"),
        *("reasoning_details", "reasoning_opaque", "reasoning_text", "thinking_blocks", "thought_signature"),
        *("encrypted_content", *REASONING_FIELDS),
    }
)
# Of the fields that a server sent itself, only these stay behind.
_OUTPUT_ONLY = (
    "annotations",
    "audio",
    "function_call",
    "tool_calls",
    "finish_reason",
    "index",
    "images",
    "executed_tools",
)


def messages_of(
    snapshot: Snapshot, ids: history.Ids, resolve_media: history.ResolveMedia | None
) -> list[Json]:
    messages: list[Json] = []
    for item in history.arrange(snapshot, ids, resolve_media):
        if isinstance(item, Reply):
            _add_reply(messages, item, snapshot)
        elif isinstance(item, Message) and (content := plain_text(item.content) or _parts(item)):
            messages.append({"role": item.role, "content": content})
            if item.extra:
                messages[-1] = _vendor_fields(item) | messages[-1]
    return messages or [{"role": "user", "content": writing.OPENING}]


def _parts(message: Message) -> list[Json]:
    return writing.parts_of(message.content, _user_part if message.role == "user" else _text_part)


def _text_part(block: Block) -> Json | None:
    if type(block) is not Text:
        return None
    return {**present(own_fields(block, KEY), "field"), "type": "text", "text": block.text}


def _user_part(block: Block) -> Json | None:
    fields, block = own_fields(block, KEY), writing.relabelled(block)
    if type(block) is Opaque and fields is not None:
        return None if block.data.get(block.kind) == {} else dict(writing.mutable(block.data))
    if type(block) is not Media or block.offloaded:
        return _text_part(block)
    source: Json
    if block.media_type in writing.IMAGE_TYPES and (url := writing.media_url(block)):
        kind, source = "image_url", {"url": url}
    elif block.media_type in _AUDIO_FORMATS and block.data:
        kind, source = "input_audio", {"data": block.data, "format": _AUDIO_FORMATS[block.media_type]}
    elif block.data and (block.media_type == writing.PDF or field(fields, "type") == "file"):
        kind, source = "file", {"file_data": writing.media_url(block), "filename": block.name or "file.pdf"}
    elif block.ref and fields is not None:
        kind, source = "file", {"file_id": block.ref}
    else:
        return None
    fields = fields if fields and fields.get("type") == kind else {}
    return {**fields, "type": kind, kind: {**fields.get(kind, {}), **source}}


def _add_reply(messages: list[Json], reply: Reply, snapshot: Snapshot) -> None:
    texts = [text for _, piece in reply.pieces if (text := _reply_text(piece))]
    if not texts and not reply.answers:
        return
    message: Json = {"role": "assistant", "content": "\n\n".join(texts) or None}
    for _, piece in reply.pieces:
        if KEY in piece.extra:
            message = _vendor_fields(piece) | _audio(piece, snapshot) | message
    if not reply.answers:
        messages.append(message)
        return
    media: list[Json] = []
    for start in range(0, len(reply.answers), _MAX_CALLS):
        answers = reply.answers[start : start + _MAX_CALLS]
        message["tool_calls"] = [_call(answer) for answer in answers]
        messages.append(message)
        for answer in answers:
            text = plain_text(answer.result.content) or _result_text(answer, media)
            content = writing.flagged(text, answer.result)
            messages.append({"role": "tool", "tool_call_id": answer.id, "content": content})
        message = {"role": "assistant", "content": None}
    if media:
        messages.append({"role": "user", "content": media})


def _reply_text(reply: Message) -> str:
    text = writing.spoken(reply.content)
    for block in reply.content:
        if type(block) is Opaque and KEY in block.extra:
            text += writing.note(block)
    return text


def _audio(reply: Message, snapshot: Snapshot) -> Json:
    """The server keeps a reply's sound for a while. The log's last event says how late it is."""
    audio = field(reply.extra, KEY, "audio")
    audio_id, expiry = field(audio, "id"), field(audio, "expires_at")
    has_expired = type(expiry) is int and expiry * 1000 <= snapshot.events[-1].time
    return {"audio": {"id": audio_id}} if type(audio_id) is str and not has_expired else {}


def _vendor_fields(message: Message) -> Json:
    """Compatible servers want their own fields back, reasoning above all."""
    fields = present(own_fields(message, KEY), *_OUTPUT_ONLY)
    if REPLY_ID not in message.extra:
        fields = {name: value for name, value in fields.items() if name in _WANTED}
    if "name" in fields:
        fields["name"] = writing.valid_name(str(fields["name"]), _MAX_NAME, r"[\s<|\\/>]")
    for block in message.content:
        name = field(block.extra, KEY, "field")
        if type(block) is Reasoning and name in REASONING_FIELDS:
            fields[name] = block.text
    return fields


def _call(answer: Answer) -> Json:
    call = answer.call
    name = writing.valid_name(call.name, _MAX_NAME)
    fields = present(own_fields(call, KEY), "index") if call.extra else {}
    if fields.get("type") == "custom":
        return {**fields, "id": answer.id, "custom": {"name": name, "input": call.arguments}}
    function = {"name": name, "arguments": writing.arguments_text(call.arguments)}
    return {**fields, "id": answer.id, "type": "function", "function": function}


def _result_text(answer: Answer, media: list[Json]) -> str:
    """A tool message holds only text, so its media are added to `media`, for a user message."""
    texts = []
    for part in writing.parts_of(answer.result.content, _user_part):
        if part.get("type") == "text":
            texts.append(part["text"])
        else:
            texts.append(writing.SEE_ATTACHMENT)
            media += writing.attachment(answer.id, part)
    return "\n".join(texts) or writing.NO_OUTPUT
