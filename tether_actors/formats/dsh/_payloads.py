"""The payloads of dsh's core events as ours."""

from collections.abc import Callable
from typing import Any

from tether_actors.formats._fields import Fields, checked
from tether_actors.formats.dsh._messages import FILE_MEDIA_TYPE, flat_result, message_of, tool_message_of
from tether_actors.formats.dsh._streams import chunk_of, first_token_time
from tether_actors.log.fold.media import media_in
from tether_actors.log.values import vocabulary as ours
from tether_actors.log.values.event_type import EventType, decode_payload
from tether_actors.log.values.json_values import Invalid
from tether_actors.log.values.messages import Message, Usage

_USAGE_FIELDS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens", "reasoningTokens")
_REPAIR_CODES = {"TOOL_OUTCOME_UNKNOWN": "outcome_unknown", "TOOL_NOT_STARTED": "not_started"}


def _text_at(value: Any, *path: str) -> str | None:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, str) else None


def _position(data: Fields) -> dict[str, Any]:
    return {"turn": data.optional("turn", int), "step": data.optional("step", int)}


def _step(data: Fields) -> ours.StepBoundary:
    return ours.StepBoundary(data.count("turn"), data.count("step"))


def _turn_end(data: Fields) -> ours.TurnEnd:
    reason = data.open("reason")
    kind = reason.take("kind", str)
    detail = _text_at(reason.peek("error"), "message") or _text_at(reason.peek("reason"), "kind")
    return ours.TurnEnd(data.count("turn"), "cancelled" if kind == "aborted" else kind, detail)


def _user_message(data: Fields) -> Message:
    return message_of("user", data.take_object("message") if "message" in data else data.take_all())


def _tool_result(data: Fields) -> ours.ToolMessage:
    if "callId" in data:  # Early v0.
        message = Message("tool", [flat_result(data, "callId")])
    else:
        message = tool_message_of(data.take_object("message"))
    meta = data.take("meta", dict) if isinstance(data.peek("meta"), dict) else {}
    code = _REPAIR_CODES.get(_text_at(data.peek("error"), "code") or "")
    return ours.amend_stored_result(ours.ToolMessage(message, meta=meta, **_position(data)), code=code)


def _request_header(data: Fields) -> ours.RequestHeader:
    header = data.open("header")
    tools = [tool.rest() for tool in header.take_objects("tools")] if "tools" in header else []
    fields = {"config": header.take("config", dict), "tools": tools, "reason": data.optional("reason", str)}
    # Decoded, not constructed: what dsh has stored is spared the checks of a new value.
    return decode_payload(ours.REQUEST_HEADER, fields, None)


def _request_context(data: Fields) -> ours.RequestContext:
    provider, model = data.take("provider", str), data.take("model", str)
    return ours.RequestContext(provider, model, data.optional("contextWindow", int))


class Payloads:
    """Translates one log's payloads in order. It remembers the little that a later event needs."""

    def __init__(self) -> None:
        self._first_tokens: dict[tuple[object, object], int] = {}
        self._image_positions: dict[int, list[int]] = {}
        self.by_name: dict[str, tuple[EventType[Any], Callable[[Fields], Any]]] = {
            "turn/start": (ours.TURN_START, lambda data: ours.TurnStart(data.count("turn"))),
            "turn/end": (ours.TURN_END, _turn_end),
            "step/start": (ours.STEP_START, _step),
            "step/end": (ours.STEP_END, _step),
            "system/message": (
                ours.SYSTEM_MESSAGE,
                lambda data: message_of("system", data.take_object("message")),
            ),
            "developer/message": (
                ours.DEVELOPER_MESSAGE,
                lambda data: message_of("developer", data.take_object("message")),
            ),
            "user/message": (ours.USER_MESSAGE, _user_message),
            "steering/message": (ours.USER_MESSAGE, _user_message),
            "assistant/chunk": (
                ours.ASSISTANT_CHUNK,
                lambda data: chunk_of(data.open("chunk"), **_position(data)),
            ),
            "assistant/message": (ours.ASSISTANT_MESSAGE, self._assistant_message),
            "tool/call": (
                ours.TOOL_CALL,
                lambda data: ours.CallMark(
                    data.take("callId", str), data.optional("name", str), **_position(data)
                ),
            ),
            "tool/result": (ours.TOOL_RESULT, _tool_result),
            "request/header": (ours.REQUEST_HEADER, _request_header),
            "request/context": (ours.REQUEST_CONTEXT, _request_context),
            "session/title": (ours.SESSION_TITLE, lambda data: ours.Title(data.take("title", str))),
            "session/end-seed": (
                ours.SESSION_END_SEED,
                lambda data: ours.EndSeed(data.optional("inherited", bool) or False),
            ),
            "image/offload": (ours.MEDIA_OFFLOAD, self._offload),
        }

    def note_stream(self, data: Fields) -> int | None:
        """The time of the step's first token so far, which may be that of an attempt that failed."""
        step = data.count("turn"), data.count("step")
        if step not in self._first_tokens and (time := first_token_time(data)) is not None:
            self._first_tokens = {step: time}
        return self._first_tokens.get(step)

    def note_message(self, seq: int, message: Message) -> None:
        """dsh numbers a message's images, and we its media, which include files."""
        media = list(media_in(message.content))
        if media:
            self._image_positions[seq] = [i for i, m in enumerate(media) if m.media_type != FILE_MEDIA_TYPE]

    def _assistant_message(self, data: Fields) -> ours.AssistantMessage:
        first_token = self.note_stream(Fields(data.rest(), data.path))
        if "content" in data:  # Early v0.
            message = message_of("assistant", Fields({"content": data.take_any("content")}, data.path))
            model = _text_at(data.peek("provenance"), "model")
        else:
            model = _text_at(data.peek("message"), "source", "model")
            message = message_of("assistant", data.take_object("message"))
        spent = data.open("usage") if "usage" in data else None
        return ours.AssistantMessage(
            message,
            model=model,
            usage=None if spent is None else Usage(*[spent.optional(f, int) or 0 for f in _USAGE_FIELDS]),
            first_token_time=first_token,
            interrupted=data.optional("interrupted", bool) or False,
            **_position(data),
        )

    def _offload(self, data: Fields) -> ours.MediaOffload:
        targets = []
        for target in data.take_objects("targets"):
            seq = target.count("seq")
            positions, indexes = self._image_positions.get(seq, []), target.take("imageIndexes", list)
            for index in indexes:
                if not 0 <= checked(index, int, f"{target.path}.imageIndexes") < len(positions):
                    raise Invalid(f"{target.path}: the event at seq {seq} has no image {index}")
            target.refuse_rest()
            targets.append(ours.OffloadTarget(seq, tuple([positions[index] for index in indexes])))
        return ours.MediaOffload(tuple(targets))
