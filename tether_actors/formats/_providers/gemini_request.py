"""A history as the contents of a request to Gemini."""

import re
from collections.abc import Iterable

from tether_actors.formats._providers import history, writing
from tether_actors.formats._providers.history import Answer, Late, Reply
from tether_actors.formats._providers.writing import Json, own_fields, plain_text
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.messages import Block, Media, Message, Opaque, Reasoning, Text, ToolCall

KEY = "gemini"
SIGNATURE = "thought_signature"
CONTINUATION_TOKEN = "continuation_token"
# What Google says to send with a call that none of its models made.
_UNSIGNED = "skip_thought_signature_validator"

_IDS = history.Ids(re.compile(r".+", re.DOTALL))
_MAX_NAME = 128
_REFUSED_IN_NAMES = r"^[^a-zA-Z_]|[^a-zA-Z0-9_.:-]"
_MEDIA_TYPE = re.compile(r"image/(png|jpeg|webp|heic|heif)|application/pdf|(audio|video|text)/[\w.+-]+")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]+={0,2}")
MODELS_OWN = ("executable_code", "code_execution_result", "tool_call", "tool_response")


def request_of(snapshot: Snapshot, resolve_media: history.ResolveMedia | None) -> tuple[list[Json], Json]:
    """The contents, and the config."""
    # The client would run tools that are Python functions, unlogged, and pay for requests that we never see.
    config: Json = {"automatic_function_calling": {"disable": True}}
    items = _with_continuations_joined(history.arrange(snapshot, _IDS, resolve_media))
    if items and (token := _continuation_token(items[-1])):
        # The token stands for the reply so far, and goes with the request that began it.
        config[CONTINUATION_TOKEN] = token
        items.pop()
    system: list[Json] = []
    contents: list[Json] = []
    for item in items:
        if isinstance(item, Reply):
            _add_reply(contents, item)
        elif item.role != "user" and not contents:
            system += _parts(item.content, only_text=True)
        elif parts := _parts(item.content):
            label = [] if item.role == "user" else [{"text": writing.labelled(item.role, [])[0]["text"]}]
            contents.append({"role": "user", "parts": label + parts})
    _end_with_user(contents)
    if system:
        config["system_instruction"] = {"parts": system}
    return contents, config


def _continuation_token(item: Message | Reply) -> object:
    """The token of a paused reply, unless the results of its calls come next."""
    if not isinstance(item, Reply) or item.answers:
        return None
    _, last_piece = item.pieces[-1]
    return (own_fields(last_piece, KEY) or {}).get(CONTINUATION_TOKEN)


def _with_continuations_joined(items: Iterable[Message | Reply | Late]) -> list[Message | Reply]:
    joined: list[Message | Reply] = []
    for item in items:
        previous = joined[-1] if joined else None
        if isinstance(item, Reply) and isinstance(previous, Reply) and _continuation_token(previous):
            previous.pieces += item.pieces
            previous.answers += item.answers
        elif not isinstance(item, Late):
            joined.append(item)
    return joined


def _end_with_user(contents: list[Json]) -> None:
    if not contents or contents[-1]["role"] != "user":
        text = writing.CONTINUE if contents else writing.OPENING
        contents.append({"role": "user", "parts": [{"text": text}]})


def _add_reply(contents: list[Json], reply: Reply) -> None:
    parts: list[Json] = []
    answers = iter(reply.answers)
    for _, piece in reply.pieces:
        for block in piece.content:
            if type(block) is ToolCall:
                answer = next(answers)
                parts.append(_call(answer))
                if answer is reply.answers[0]:
                    parts[-1].setdefault(SIGNATURE, _UNSIGNED)
            elif KEY in block.extra and (part := _own_part(block)):
                parts.append(part)
            elif type(block) is Text or writing.is_noted(block):
                parts += _parts([block], only_text=True)
    if all(map(_says_nothing, parts)):
        return
    _end_with_user(contents)
    contents.append({"role": "model", "parts": parts})
    if reply.answers:
        attached: list[Json] = []
        contents.append({"role": "user", "parts": [_response(answer, attached) for answer in reply.answers]})
        if attached:  # The responses must be alone in their content.
            contents.append({"role": "user", "parts": attached})


def _says_nothing(part: Json) -> bool:
    return bool(part.get("thought")) or ("text" in part and not writing.has_text(part["text"]))


def _own_part(block: Block) -> Json | None:
    fields = own_fields(block, KEY) or {}
    if type(block) is Reasoning:
        return {**fields, "text": block.text, "thought": True} if fields.get(SIGNATURE) else None
    if type(block) is Text and fields.get(SIGNATURE):  # It goes back even if it is blank.
        return {**fields, "text": block.text}
    if type(block) is Opaque:
        return dict(writing.mutable(block.data))
    return _part(block)


def _identity(answer: Answer) -> Json:
    """Gemini pairs by order and name. Some of its endpoints refuse an id, unless they made it."""
    name = {"name": writing.valid_name(answer.call.name, _MAX_NAME, _REFUSED_IN_NAMES)}
    own = answer.call.extra.get(KEY)
    return {"id": answer.id, **name} if isinstance(own, dict) and own.get("has_id") else name


def _call(answer: Answer) -> Json:
    fields = writing.present(own_fields(answer.call, KEY), "has_id")
    return {
        **fields,
        "function_call": {**_identity(answer), "args": writing.arguments_dict(answer.call.arguments)},
    }


def _response(answer: Answer, attached: list[Json]) -> Json:
    result = answer.result
    text = plain_text(result.content)
    if text is None:
        texts = []
        for part in _parts(result.content):
            texts.append(part.get("text", writing.SEE_ATTACHMENT))
            if "text" not in part:
                attached += [{"text": writing.attachment(answer.id, part)[0]["text"]}, part]
        text = "\n".join(texts) or writing.NO_OUTPUT
    fields = own_fields(result, KEY) or {}
    response = writing.arguments_object(text) if fields.pop("is_object", False) else None
    if response is None:
        response = {"error" if result.is_error else "output": text}
    return {"function_response": {**_identity(answer), "response": response}}


def _parts(content: Iterable[Block], *, only_text: bool = False) -> list[Json]:
    parts = []
    for block in content:
        if type(block) is Text:
            if writing.has_text(block.text):
                parts.append({"text": block.text})
        elif not only_text and (part := _part(block)):
            parts.append(part)
        elif text := writing.note(block):
            parts.append({"text": text})
    return parts


def _part(block: Block) -> Json | None:
    fields = own_fields(block, KEY)
    if type(block) is Text:
        return {**(fields or {}), "text": block.text} if writing.has_text(block.text) else None
    if type(block) is not Media or block.offloaded:
        return None
    media_type = writing.media_type_of(block)
    if fields is None and not _MEDIA_TYPE.fullmatch(media_type):
        return None
    source: Json = {} if media_type.endswith("*") else {"mime_type": media_type}
    if block.data and _BASE64.fullmatch(block.data) and len(block.data.rstrip("=")) % 4 != 1 and source:
        return {**(fields or {}), "inline_data": {**source, "data": block.data}}
    if block.url and (fields is not None or block.url.startswith(("https://", "gs://"))):
        return {**(fields or {}), "file_data": {**source, "file_uri": block.url}}
    return None
