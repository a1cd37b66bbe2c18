"""A framework's own history, as a session's messages give it back.

Any message can be converted. One that `durable` writes also has a checkpoint in its `extra`: how the
framework's real history differed from the conversion, and the framework's counters. A checkpoint has a
checksum of the messages up to it, so after an edit the conversion stands in for it.
"""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

import attrs

import tether_actors as ta
from tether_actors.formats._holes import filled, source_of
from tether_actors.formats._providers.history import as_user_message
from tether_actors.log.fold.media import media_in
from tether_actors.log.values.sources import from_text

Item = TypeVar("Item")

# What a run does next: deal with this reply, ask the model, or nothing.
Then: TypeAlias = Literal["act", "ask", "end"]

WAITING = "This tool call is waiting for an approval or an answer. Do not repeat it."


class Result(NamedTuple, Generic[Item]):
    """`own` is the framework's record of the result, if that says more than its blocks do."""

    call: ta.ToolCall
    said: ta.ToolResult
    own: list[Item] | None = None
    is_from_library: bool = False
    # What the tool changed of the framework's counters, as JSON.
    state: str = "{}"


class Dialect(Protocol[Item]):
    # Where a message's `extra` and a result's `meta` keep this framework's records. No other reads them.
    key: str

    def reply(self, message: ta.Message) -> list[Item]: ...

    def request(self, results: list[Result[Item]], inputs: list[ta.Message]) -> list[Item]: ...

    def dump(self, items: Sequence[Item]) -> list[Any]: ...

    def load(self, values: list[Any]) -> list[Item]: ...


def checkpoint_of(dialect: Dialect[Any], message: ta.Message) -> Mapping[str, Any]:
    checkpoint: Mapping[str, Any] = message.extra.get(dialect.key, {})
    return checkpoint


def _checksum(messages: Iterable[ta.Message], start: int = 0) -> int:
    for message in messages:
        media = [each.offloaded for each in media_in(message.content)]
        calls = [(call.name, call.arguments) for call in message.tool_calls]
        start = zlib.crc32(f"{message.role}{media}{calls}{message.text}".encode(), start)
    return start


def record(dialect: Dialect[Item], items: Sequence[Item], messages: list[ta.Message]) -> dict[str, Any]:
    """The items as JSON, without a second copy of what the messages hold."""
    return {"text": source_of(dialect.key, dialect.dump(items), (), messages).text, "of": _checksum(messages)}


def _recorded(dialect: Dialect[Item], stored: Any, messages: list[ta.Message]) -> list[Item] | None:
    if stored is None or stored["of"] != _checksum(messages):
        return None
    try:
        return dialect.load(from_text(filled(stored["text"], messages)))
    except (ValueError, LookupError):  # An erasure has changed it.
        return None


def result_at(
    dialect: Dialect[Item], snapshot: ta.Snapshot, entry: ta.Entry, call: ta.ToolCall
) -> Result[Item]:
    event, said = snapshot.events[entry.seq], entry.message.tool_result
    assert said is not None
    if not event.is_a(ta.events.TOOL_RESULT):
        return Result(call, said)
    stored = event.read(ta.events.TOOL_RESULT)
    kept: Any = stored.meta.get(dialect.key, {})
    own = _recorded(dialect, kept.get("own"), [entry.message])
    return Result(call, said, own, stored.code is not None, kept.get("state", "{}"))


class History(Generic[Item]):
    """`items` reach to the last reply or checkpoint. What came later is not converted yet."""

    def __init__(self, dialect: Dialect[Item]) -> None:
        self.items: list[Item] = []
        # The same, had the framework never filtered its history.
        self.unfiltered: list[Item] = []
        self.last_reply: list[Item] = []
        self.inputs: list[ta.Message] = []
        self.length = 0
        self._dialect = dialect
        self._calls: Sequence[ta.ToolCall] = ()
        self._results: dict[str, Result[Item]] = {}
        self._since_checkpoint: list[ta.Message] = []
        self._basis = 0

    def request(self) -> list[Item]:
        """What follows `items`: a result for each call of the last reply, and then the input."""
        results = [
            self._results.get(call.id) or Result(call, ta.ToolResult(call.id, WAITING))
            for call in self._calls
        ]
        return self._dialect.request(results, self.inputs) if results or self.inputs else []

    def read(self, snapshot: ta.Snapshot, entries: Iterable[ta.Entry]) -> None:
        for entry in entries:
            message, checkpoint = entry.message, checkpoint_of(self._dialect, entry.message)
            call = self._call_answered_by(message)
            if call is not None:
                self._results[call.id] = result_at(self._dialect, snapshot, entry, call)
            self._add(message, _recorded(self._dialect, checkpoint.get("own"), [message]))
            if checkpoint:
                if message.role != "assistant":
                    self._close_request()
                self._restore(checkpoint)

    def write(
        self, messages: list[ta.Message], real: Sequence[Item], own: list[Item] | None, **fields: object
    ) -> list[ta.Message]:
        """Take in messages that are about to be stored, and give them with a checkpoint on the last.

        `real` is the framework's history with them, and `own` its record of the last, if that is a reply.
        """
        last = messages[-1]
        if own is not None:
            fields["own"] = record(self._dialect, own, [last])
        for message in messages:
            call = self._call_answered_by(message)
            if call is not None and message.tool_result is not None:
                self._results[call.id] = Result(call, message.tool_result)
            self._add(message, own if message is last else None)
        if last.role != "assistant":
            self._close_request()
        kept, order, new = _difference(self.items, real)
        if new:
            fields["new"] = record(self._dialect, new, self._since_checkpoint)
        self._end_at_checkpoint(list(real), is_intact=True)
        checkpoint = {"basis": self._basis, "kept": kept, "order": order, **fields}
        return [*messages[:-1], attrs.evolve(last, extra={**last.extra, self._dialect.key: checkpoint})]

    def _call_answered_by(self, message: ta.Message) -> ta.ToolCall | None:
        result = message.tool_result
        return next((call for call in self._calls if result and call.id == result.call_id), None)

    def _add(self, message: ta.Message, own: list[Item] | None) -> None:
        self.length += 1
        self._since_checkpoint.append(message)
        if message.role == "assistant":
            self._close_request()
            is_output = message.extra.get("is_output", False)
            self.last_reply = [] if is_output else self._dialect.reply(message) if own is None else own
            self._extend(self.last_reply)
            self._calls = message.tool_calls
        elif message.tool_result is None:
            self.inputs.append(message)
        elif self._call_answered_by(message) is None:
            self.inputs.append(as_user_message(message.tool_result))

    def _extend(self, items: list[Item]) -> None:
        self.items += items
        self.unfiltered += items

    def _close_request(self) -> None:
        self._extend(self.request())
        self._calls, self._results, self.inputs = (), {}, []

    def _restore(self, checkpoint: Mapping[str, Any]) -> None:
        new: list[Item] | None = []
        if "new" in checkpoint:
            new = _recorded(self._dialect, checkpoint["new"], self._since_checkpoint)
        if new is None or checkpoint["basis"] != _checksum(self._since_checkpoint, self._basis):
            self._end_at_checkpoint(self.items, is_intact=False)
            return
        known = self.items + new
        real = known[: checkpoint["kept"]] + [known[index] for index in checkpoint["order"]]
        self._end_at_checkpoint(real, is_intact=True)

    def _end_at_checkpoint(self, items: list[Item], *, is_intact: bool) -> None:
        # Later checkpoints index into these items, so they hold only if this one is read as it was then.
        self._basis = _checksum(self._since_checkpoint, self._basis) ^ (0 if is_intact else 1)
        self.items, self._since_checkpoint = items, []


def _difference(expected: list[Item], real: Sequence[Item]) -> tuple[int, list[int], list[Item]]:
    """How many items start both; each later one's index in `expected + new`; and `new`."""
    kept = 0
    for one, other in zip(expected, real, strict=False):
        if one is not other and one != other:
            break
        kept += 1
    order: list[int] = []
    new: list[Item] = []
    rest = expected[kept:]
    for item in real[kept:]:
        if item in rest:
            order.append(kept + rest.index(item))
        else:
            order.append(len(expected) + len(new))
            new.append(item)
    return kept, order, new
