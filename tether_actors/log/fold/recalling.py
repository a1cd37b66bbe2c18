"""The messages of earlier events, decoded again: for a restored fold, and for a checkout."""

import itertools
from collections.abc import Sequence
from typing import Any

import orjson

from tether_actors.log.fold.catalog import Definitions
from tether_actors.log.fold.media import offloaded
from tether_actors.log.fold.segments import Segments
from tether_actors.log.fold.state import Fold
from tether_actors.log.values import plain_text, vocabulary
from tether_actors.log.values.decoding import decoder_for
from tether_actors.log.values.event_type import decode_payload
from tether_actors.log.values.messages import Message

_decode_message = decoder_for(Message)
_BARE = {
    type.name for type in (vocabulary.SYSTEM_MESSAGE, vocabulary.DEVELOPER_MESSAGE, vocabulary.USER_MESSAGE)
}
_WRAPPED = {vocabulary.ASSISTANT_MESSAGE.name, vocabulary.TOOL_RESULT.name}


def messages_at(definitions: Definitions, events: Segments, seqs: Sequence[int]) -> list[Message | None]:
    """What these surface events, which were admitted once, project to."""
    records = orjson.loads(b"[%b]" % b",".join(events.bodies(seqs)))
    if _BARE.union(_WRAPPED).issuperset([record[0] for record in records]):
        values = [record[2]["message"] if record[0] in _WRAPPED else record[2] for record in records]
        decoded = plain_text.all_decoded(values) or map(_decode_message, values, itertools.repeat(Message))
        return [m if m and (m.content or m.role == "user") else None for m in decoded]
    types: list[Any] = [definitions.types[record[0]] for record in records]
    return [
        type.project_message(decode_payload(type, record[2], seq))
        for type, record, seq in zip(types, records, seqs, strict=True)
    ]


def as_projected(fold: Fold, events: Segments, seqs: Sequence[int]) -> list[Message | None]:
    """With every projection that has been applied to them."""
    messages = dict(zip(seqs, messages_at(fold.definitions, events, seqs), strict=True))
    for at, changes in fold.projections.items():
        for seq in changes.keys() & messages.keys() if at < fold.length else ():
            if (changed := changes[seq]) is None and (message := messages[seq]) is not None:
                targets = events[at].read(vocabulary.MEDIA_OFFLOAD).targets
                changed = offloaded(message, next(each.indexes for each in targets if each.seq == seq))
            messages[seq] = changed
    return list(messages.values())
