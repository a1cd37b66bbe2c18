"""One reply, as it streams."""

from collections.abc import Iterator

import attrs

from tether_actors.formats.ag_ui._messages import Frame, call_id, text_of, thought_of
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
        self._text = self._thought = ""
        self._thoughts, self._is_thinking = 0, False
        self._calls: list[_Call] = []

    @property
    def is_blank(self) -> bool:
        return not (self._text or self._thought or self._calls)

    def stream(self, chunk: Chunk) -> Iterator[Frame]:
        if chunk.kind == "reasoning":
            yield from self._think(chunk.text)
        elif chunk.kind == "text":
            yield from self._say(chunk.text)
        elif chunk.kind == "tool_call":
            known = [
                at
                for at, call in enumerate(self._calls)
                if call.index == chunk.index and chunk.call_id in (None, call.given_id)
            ]
            if not known and chunk.name:
                yield from self._call(_Call(chunk.call_id, chunk.index, chunk.name))
                known = [len(self._calls) - 1]
            yield from self._argue(known[-1], chunk.text) if known else ()

    def is_start_of(self, message: Message) -> bool:
        calls = message.tool_calls
        return (
            text_of(message.content).startswith(self._text)
            and len(self._calls) <= len(calls)
            and all(
                a.name == b.name and b.arguments.startswith(a.arguments)
                for a, b in zip(self._calls, calls, strict=False)
            )
        )

    def complete(self, message: Message) -> Iterator[Frame]:
        """What the whole message has beyond what was streamed."""
        yield from () if self._thought else self._think(thought_of(message))
        yield from self._say(text_of(message.content)[len(self._text) :])
        for at, call in enumerate(message.tool_calls):
            yield from self._call(_Call(call.id, at, call.name)) if at >= len(self._calls) else ()
            yield from self._argue(at, call.arguments[len(self._calls[at].arguments) :])

    def end(self) -> Iterator[Frame]:
        yield from self._stop_thinking()
        if self._text:
            yield {"type": "TEXT_MESSAGE_END", "messageId": self.id}
        for at in range(len(self._calls)):
            yield {"type": "TOOL_CALL_END", "toolCallId": call_id(self.id, at)}

    def _think(self, delta: str) -> Iterator[Frame]:
        which = {"messageId": f"{self.id}-thought-{self._thoughts}"}
        if delta and not self._is_thinking:
            self._is_thinking = True
            yield {"type": "REASONING_START", **which}
            yield {"type": "REASONING_MESSAGE_START", **which, "role": "reasoning"}
        if delta:
            self._thought = delta
            yield {"type": "REASONING_MESSAGE_CONTENT", **which, "delta": delta}

    def _stop_thinking(self) -> Iterator[Frame]:
        if self._is_thinking:
            which = {"messageId": f"{self.id}-thought-{self._thoughts}"}
            self._is_thinking, self._thoughts = False, self._thoughts + 1
            yield from ({"type": "REASONING_MESSAGE_END", **which}, {"type": "REASONING_END", **which})

    def _say(self, delta: str) -> Iterator[Frame]:
        if delta:
            yield from self._stop_thinking()
            if not self._text:
                yield {"type": "TEXT_MESSAGE_START", "messageId": self.id, "role": "assistant"}
            self._text += delta
            yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": self.id, "delta": delta}

    def _call(self, call: _Call) -> Iterator[Frame]:
        yield from self._stop_thinking()
        id = call_id(self.id, len(self._calls))
        self._calls.append(call)
        yield {
            "type": "TOOL_CALL_START",
            "toolCallId": id,
            "toolCallName": call.name,
            "parentMessageId": self.id,
        }

    def _argue(self, at: int, delta: str) -> Iterator[Frame]:
        if delta:
            self._calls[at].arguments += delta
            yield {"type": "TOOL_CALL_ARGS", "toolCallId": call_id(self.id, at), "delta": delta}
