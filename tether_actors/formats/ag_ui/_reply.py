"""One reply, as it streams."""

from collections.abc import Iterator

import attrs

from tether_actors.formats.ag_ui._messages import (
    Frame,
    assistant_message,
    call_id,
    reasoning_message,
    text_of,
    thought_id,
    thought_of,
)
from tether_actors.log.values.messages import Message
from tether_actors.log.values.vocabulary import Chunk


@attrs.define
class _Call:
    given_id: str | None
    index: int
    name: str
    arguments: str = ""


class Reply:
    def __init__(self, id: str) -> None:
        self.id = id
        self._text = ""
        self._thoughts: list[str] = []
        self._is_thinking = False
        self._calls: list[_Call] = []

    @property
    def is_blank(self) -> bool:
        return not (self._text or self._thoughts or self._calls)

    def messages(self) -> Iterator[Frame]:
        """What a front end has been sent so far, for a snapshot that comes during the stream."""
        for index, thought in enumerate(self._thoughts):
            yield reasoning_message(thought_id(self.id, index), thought)
        if self._text or self._calls:
            yield assistant_message(self.id, self._text, [(c.name, c.arguments) for c in self._calls])

    def stream(self, chunk: Chunk) -> Iterator[Frame]:
        if chunk.kind == "reasoning":
            yield from self._add_thought(chunk.text)
        elif chunk.kind == "text":
            yield from self._add_text(chunk.text)
        elif chunk.kind == "tool_call":
            continued = [
                at
                for at, call in enumerate(self._calls)
                if call.index == chunk.index and chunk.call_id in (None, call.given_id)
            ]
            if continued:
                yield from self._add_arguments(continued[-1], chunk.text)
            elif chunk.name:
                yield from self._start_call(_Call(chunk.call_id, chunk.index, chunk.name))
                yield from self._add_arguments(len(self._calls) - 1, chunk.text)

    def is_start_of(self, message: Message) -> bool:
        calls = message.tool_calls
        return (
            text_of(message.content).startswith(self._text)
            and len(self._calls) <= len(calls)
            and all(
                streamed.name == whole.name and whole.arguments.startswith(streamed.arguments)
                for streamed, whole in zip(self._calls, calls, strict=False)
            )
        )

    def complete(self, message: Message) -> Iterator[Frame]:
        """What the whole message has beyond what was streamed."""
        if not self._thoughts:
            yield from self._add_thought(thought_of(message))
        yield from self._add_text(text_of(message.content)[len(self._text) :])
        for at, call in enumerate(message.tool_calls):
            if at >= len(self._calls):
                yield from self._start_call(_Call(call.id, at, call.name))
            yield from self._add_arguments(at, call.arguments[len(self._calls[at].arguments) :])

    def end(self) -> Iterator[Frame]:
        yield from self._stop_thinking()
        if self._text:
            yield {"type": "TEXT_MESSAGE_END", "messageId": self.id}
        for at in range(len(self._calls)):
            yield {"type": "TOOL_CALL_END", "toolCallId": call_id(self.id, at)}

    @property
    def _thought_id(self) -> str:
        return thought_id(self.id, len(self._thoughts) - 1)

    def _add_thought(self, delta: str) -> Iterator[Frame]:
        if not delta:
            return
        if not self._is_thinking:
            self._is_thinking = True
            self._thoughts.append("")
            yield {"type": "REASONING_START", "messageId": self._thought_id}
            yield {"type": "REASONING_MESSAGE_START", "messageId": self._thought_id, "role": "reasoning"}
        self._thoughts[-1] += delta
        yield {"type": "REASONING_MESSAGE_CONTENT", "messageId": self._thought_id, "delta": delta}

    def _stop_thinking(self) -> Iterator[Frame]:
        if self._is_thinking:
            self._is_thinking = False
            yield {"type": "REASONING_MESSAGE_END", "messageId": self._thought_id}
            yield {"type": "REASONING_END", "messageId": self._thought_id}

    def _add_text(self, delta: str) -> Iterator[Frame]:
        if delta:
            yield from self._stop_thinking()
            if not self._text:
                yield {"type": "TEXT_MESSAGE_START", "messageId": self.id, "role": "assistant"}
            self._text += delta
            yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": self.id, "delta": delta}

    def _start_call(self, call: _Call) -> Iterator[Frame]:
        yield from self._stop_thinking()
        id = call_id(self.id, len(self._calls))
        self._calls.append(call)
        yield {
            "type": "TOOL_CALL_START",
            "toolCallId": id,
            "toolCallName": call.name,
            "parentMessageId": self.id,
        }

    def _add_arguments(self, at: int, delta: str) -> Iterator[Frame]:
        if delta:
            self._calls[at].arguments += delta
            yield {"type": "TOOL_CALL_ARGS", "toolCallId": call_id(self.id, at), "delta": delta}
