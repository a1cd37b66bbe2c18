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


def text_of(blocks: Iterable[Block]) -> str:
    shown = [block for block in blocks if isinstance(block, Text | Media)]
    return "".join([block.text if isinstance(block, Text) else writing.note(block) for block in shown])


def thought_of(message: Message) -> str:
    return "".join([block.text for block in message.content if isinstance(block, Reasoning)])


def conversation(snapshot: Snapshot) -> Iterator[Frame]:
    """What a model sees, without its instructions."""
    entries, ids = snapshot.entries(), dict[int, str]()
    answered, taken = pair_calls(entries)[0], set[str]()
    for seq, message in entries:
        ids[seq] = id = each if (each := message_id(snapshot.events[seq])) not in taken else f"event-{seq}"
        taken.add(id)
        if message.role == "user":
            yield {"id": id, "role": "user", "content": text_of(message.content)}
        elif message.role == "assistant":
            if thought := thought_of(message):
                yield {"id": f"{id}-thought-0", "role": "reasoning", "content": thought}
            calls = [
                {
                    "id": call_id(id, at),
                    "type": "function",
                    "function": {"name": c.name, "arguments": c.arguments},
                }
                for at, c in enumerate(message.tool_calls)
            ]
            yield {"id": id, "role": "assistant", "content": text_of(message.content)} | (
                {"toolCalls": calls} if calls else {}
            )
        elif (result := message.tool_result) is not None and (call := answered.get(seq)) is not None:
            answers = call_id(ids[call.seq], call.index)
            yield {"id": id, "role": "tool", "toolCallId": answers, "content": text_of(result.content)}
