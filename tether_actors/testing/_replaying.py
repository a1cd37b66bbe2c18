"""A stored conversation as a model and tools, for trying changed code against it."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import tether_actors as ta
from tether_actors import events
from tether_actors.log.values.blobs import unnamed
from tether_actors.log.values.event import data_of, lacks_data, with_payload

if TYPE_CHECKING:
    from tether_actors.agents import FunctionTool

_SHOWN = 60


class _Exchange(NamedTuple):
    """A reply, with the offset and the header of its request."""

    offset: int
    header: events.RequestHeader | None
    reply: events.AssistantMessage


def replay(snapshot: ta.Snapshot, *, catalog: ta.Catalog | None = None) -> "Replay":
    """A model that gives this session's replies again, and stand-ins that give its tools' results."""
    return Replay(snapshot, catalog)


class Replay:
    """Get one from `replay`. It keeps no state, so it serves any number of sessions."""

    def __init__(self, snapshot: ta.Snapshot, catalog: ta.Catalog | None) -> None:
        self._events = list(map(_standing_alone, snapshot.events))
        self._catalog = catalog
        self._exchanges = list(_exchanges_in(self._events))

    async def model(self, step: Any, instructions: str, tools: Sequence[Mapping[str, Any]]) -> ta.Message:
        """For an `Agent`. The first request that differs from the stored one fails the run, saying how."""
        if step.snapshot.open_turn is None:
            raise ta.GiveUp("a summary was asked for, which a replay cannot give")
        number = len(list(_exchanges_in(step.snapshot.events))) + 1
        if number > len(self._exchanges):
            raise ta.GiveUp(f"request {number} is new: the stored session has {len(self._exchanges)}")
        offset, header, reply = self._exchanges[number - 1]
        if header is not None:
            _compare(number, "the instructions", header.config.get("instructions", ""), instructions)
            stored_tools = [tool.get("function", tool) for tool in header.tools]
            for position, (was, now) in enumerate(itertools.zip_longest(stored_tools, tools), 1):
                _compare(number, f"tool {position}", was, now)
        stored = ta.derive_messages(self._events[:offset], self._catalog)
        pairs = itertools.zip_longest(_outline(stored), _outline(step.snapshot.messages()))
        for position, (said, says) in enumerate(pairs, 1):
            _compare(number, f"message {position}", said, says)
        await step.reply(reply.message, usage=reply.usage, model=reply.model)
        return reply.message

    def stand_in(self, tool: "FunctionTool[..., Any]") -> "FunctionTool[..., Any]":
        """A tool that looks the same to a model, and gives the stored results without running or asking."""
        from tether_actors.agents import Call, FunctionTool

        async def give_result(_call: Call, **arguments: object) -> ta.ToolResult:
            snapshot = await _call.session.snapshot()
            number = len(list(_exchanges_in(snapshot.events)))
            return self._result_of(_call.scope.call, self._exchanges[number - 1])

        return FunctionTool(tool.name, tool.schema, give_result, description=tool.description, resumable=True)

    def _result_of(self, call: ta.ToolCall, exchange: _Exchange) -> ta.ToolResult:
        for event in self._events[exchange.offset :]:
            result = (
                event.read(events.TOOL_RESULT).message.tool_result if event.is_a(events.TOOL_RESULT) else None
            )
            if result is not None and result.call_id == call.id:
                return result
        raise ta.GiveUp(f"the stored session has no result for the call {call.id!r} of {call.name}")


def _standing_alone(event: ta.Event) -> ta.Event:
    """Media are not compared, so those whose data has stayed in the store are replayed without any."""
    return with_payload(event, unnamed(data_of(event))) if lacks_data(event) else event


def _exchanges_in(log: Iterable[ta.Event]) -> Iterator[_Exchange]:
    offset, header = 0, None
    for event in log:
        if event.is_a(events.REQUEST_HEADER):
            header = event.read(events.REQUEST_HEADER)
        elif event.is_a(events.STEP_START):
            offset = event.seq
        elif event.is_a(events.ASSISTANT_MESSAGE):
            reply = event.read(events.ASSISTANT_MESSAGE)
            if reply.step is not None and not reply.interrupted:
                yield _Exchange(offset, header, reply)


def _outline(messages: list[ta.Message]) -> Iterator[str]:
    """Results are sorted, since calls that run together may end in any order."""
    for role, group in itertools.groupby(messages, key=lambda message: message.role):
        lines = [_line(message) for message in group]
        yield from sorted(lines) if role == "tool" else lines


def _line(message: ta.Message) -> str:
    result = message.tool_result
    if result is not None:
        return f"{'error' if result.is_error else 'result'} of {result.call_id}: {result.text}"
    calls = [f"{call.name}({call.arguments})" for call in message.tool_calls]
    return " ".join([f"{message.role}:", message.text, *calls])


def _compare(number: int, part: str, stored: object, present: object) -> None:
    was, now = (json.dumps(each, sort_keys=True, ensure_ascii=False) for each in (stored, present))
    if was != now:
        pairs = enumerate(itertools.zip_longest(was, now))
        start = max(next(index for index, (one, other) in pairs if one != other) - _SHOWN, 0)
        shown = slice(start, start + 2 * _SHOWN)
        raise ta.GiveUp(f"request {number} differs in {part}: it was {was[shown]}, and is now {now[shown]}")
