"""Messages in AG-UI's terms. Their ids are those of a step, since chunks come before a reply has a seq."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from tether_actors.formats._providers import writing
from tether_actors.log.fold.calls import pair_calls
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event
from tether_actors.log.values.messages import Block, Media, Message, Reasoning, Text

Frame: TypeAlias = dict[str, Any]


def step_id(turn: int | None, step: int | None) -> str | None:
    return None if turn is None or step is None else f"turn-{turn}-step-{step}"


def message_id(event: Event) -> str:
    if event.is_a(vocabulary.ASSISTANT_MESSAGE) and event.replace is None:
        return step_id(event.data.get("turn"), event.data.get("step")) or f"event-{event.seq}"
    return f"event-{event.seq}"


def call_id(message: str, index: int) -> str:
    """Models use an id again, and a front end needs each call to have its own."""
    return f"{message}-call-{index}"


def thought_id(message: str, index: int) -> str:
    return f"{message}-thought-{index}"


def text_of(blocks: Iterable[Block]) -> str:
    shown = [block for block in blocks if isinstance(block, Text | Media)]
    return "".join([block.text if isinstance(block, Text) else writing.note(block) for block in shown])


def thought_of(message: Message) -> str:
    return "".join([block.text for block in message.content if isinstance(block, Reasoning)])


def reasoning_message(id: str, text: str) -> Frame:
    return {"id": id, "role": "reasoning", "content": text}


def assistant_message(id: str, text: str, calls: Iterable[tuple[str, str]]) -> Frame:
    """Each call is a name and its arguments."""
    message: Frame = {"id": id, "role": "assistant", "content": text}
    for index, (name, arguments) in enumerate(calls):
        function = {"name": name, "arguments": arguments}
        call = {"id": call_id(id, index), "type": "function", "function": function}
        message.setdefault("toolCalls", []).append(call)
    return message


def conversation(snapshot: Snapshot) -> Iterator[Frame]:
    """What a model sees, without its instructions."""
    entries = snapshot.entries()
    callers, _ = pair_calls(entries)
    ids: dict[int, str] = {}
    taken: set[str] = set()
    for seq, message in entries:
        id = message_id(snapshot.events[seq])
        if id in taken:
            id = f"event-{seq}"
        ids[seq] = id
        taken.add(id)
        if message.role == "user":
            yield {"id": id, "role": "user", "content": text_of(message.content)}
        elif message.role == "assistant":
            if thought := thought_of(message):
                yield reasoning_message(thought_id(id, 0), thought)
            calls = [(call.name, call.arguments) for call in message.tool_calls]
            yield assistant_message(id, text_of(message.content), calls)
        elif message.tool_result is not None and seq in callers:
            answers = call_id(ids[callers[seq].seq], callers[seq].index)
            content = text_of(message.tool_result.content)
            yield {"id": id, "role": "tool", "toolCallId": answers, "content": content}


def snapshots_of(messages: list[Frame]) -> list[Frame]:
    """The events that leave a front end with these messages and no others, in this order.

    AG-UI's client merges a snapshot by id. It keeps the order that it had, and keeps its reasoning unless the
    snapshot has some. So a first snapshot, of one blank reasoning message, clears all that it holds. The
    blank has the id of the first true message, which then overwrites it.
    """
    if messages:
        steps = [[reasoning_message(messages[0]["id"], "")], messages]
    else:
        steps = [[reasoning_message("blank", "")], [assistant_message("blank", "", [])], []]
    return [{"type": "MESSAGES_SNAPSHOT", "messages": step} for step in steps]
