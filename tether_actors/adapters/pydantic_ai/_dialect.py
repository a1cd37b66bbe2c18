"""Our messages as Pydantic AI's, for those that have no record of its own, and the way back."""

import base64
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
from pydantic_ai import messages as theirs

import tether_actors as ta
from tether_actors.adapters._durable.history import Result
from tether_actors.adapters.pydantic_ai._messages import said_in
from tether_actors.formats._mirroring import Said

_URLS: dict[str, type[theirs.ImageUrl | theirs.AudioUrl | theirs.VideoUrl]] = {
    "image": theirs.ImageUrl,
    "audio": theirs.AudioUrl,
    "video": theirs.VideoUrl,
}


def _file(media: ta.Media) -> theirs.UserContent:
    if media.offloaded or not (media.data or media.url):
        return f"[A file of the type {media.media_type} is left out.]"
    if media.url:
        kind = _URLS.get(media.media_type.partition("/")[0], theirs.DocumentUrl)
        return kind(media.url, media_type=media.media_type)
    return theirs.BinaryContent(base64.b64decode(media.data or ""), media_type=media.media_type)


def content_of(blocks: Iterable[ta.Block]) -> str | list[theirs.UserContent]:
    shown = [block for block in blocks if isinstance(block, ta.Text | ta.Media)]
    content = [block.text if isinstance(block, ta.Text) else _file(block) for block in shown]
    if len(content) == 1 and isinstance(content[0], str):
        return content[0]
    return content or ""


def parts_of(result: Result[theirs.ModelMessage]) -> Sequence[Any]:
    """The part that answers the call, and then any others that the tool gave."""
    if result.own is not None:
        return result.own[0].parts
    call, content = result.call, content_of(result.said.content)
    outcome: Any = "failed" if result.said.is_error else "success"
    return [theirs.ToolReturnPart(call.name, content, call.id, outcome=outcome)]


class PydanticDialect:
    key = "durable_pydantic_ai"

    def reply(self, message: ta.Message) -> list[theirs.ModelMessage]:
        parts: list[theirs.ModelResponsePart] = [theirs.TextPart(message.text)] if message.text else []
        parts += [theirs.ToolCallPart(call.name, call.arguments, call.id) for call in message.tool_calls]
        return [theirs.ModelResponse(parts)]

    def request(
        self, results: list[Result[theirs.ModelMessage]], inputs: list[ta.Message]
    ) -> list[theirs.ModelMessage]:
        given = list(map(parts_of, results))
        parts = [each[0] for each in given] + [part for each in given for part in each[1:]]
        for message in inputs:
            if message.role == "user":
                parts.append(theirs.UserPromptPart(content_of(message.content)))
            else:
                parts.append(theirs.SystemPromptPart(message.text))
        return [theirs.ModelRequest(parts)]

    def dump(self, items: Sequence[theirs.ModelMessage]) -> list[Any]:
        # A model is sent a tool's value under its fields' aliases.
        values: list[Any] = theirs.ModelMessagesTypeAdapter.dump_python(
            list(items), mode="json", by_alias=True
        )
        return [{name: value for name, value in each.items() if value is not None} for each in values]

    def load(self, values: list[Any]) -> list[theirs.ModelMessage]:
        return theirs.ModelMessagesTypeAdapter.validate_python(values)


def said_by(message: theirs.ModelMessage) -> list[Said]:
    return said_in(PydanticDialect().dump([message])[0], is_counted=False)


def answers_in(messages: Iterable[theirs.ModelMessage]) -> list[ta.Message]:
    """The results and the requests to try again, among what the framework says to a reply."""
    kinds = theirs.ToolReturnPart, theirs.RetryFeedbackPart
    parts = [part for message in messages for part in message.parts if isinstance(part, kinds)]
    answers = [said.message for said in said_by(theirs.ModelRequest(parts))]
    return [each if each.tool_result else attrs.evolve(each, extra={"is_feedback": True}) for each in answers]
