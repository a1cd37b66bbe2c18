"""The messages of earlier events, decoded again: for a restored fold, and for a checkout."""

import itertools
from collections.abc import Sequence
from typing import Any

from tether_actors.log.fold.catalog import Definitions
from tether_actors.log.fold.media import offloaded
from tether_actors.log.fold.segments import Segments
from tether_actors.log.fold.state import Fold
from tether_actors.log.values import plain_text, vocabulary
from tether_actors.log.values.decoding import decoder_for
from tether_actors.log.values.event_type import decode_payload
from tether_actors.log.values.messages import Message
from tether_actors.log.values.records import types_and_payloads

_decode_message = decoder_for(Message)
# The types whose payload is a message, and those whose payload has one as a field.
_BARE = {
    type.name for type in (vocabulary.SYSTEM_MESSAGE, vocabulary.DEVELOPER_MESSAGE, vocabulary.USER_MESSAGE)
}
_WRAPPED = {vocabulary.ASSISTANT_MESSAGE.name, vocabulary.TOOL_RESULT.name}
_MESSAGE_TYPES = _BARE | _WRAPPED


def messages_at(definitions: Definitions, events: Segments, seqs: Sequence[int]) -> list[Message | None]:
    """What these surface events, which were admitted once, project to."""
    names, payloads = types_and_payloads(events.bodies(seqs))
    if _MESSAGE_TYPES.issuperset(names):
        values = [
            data["message"] if name in _WRAPPED else data for name, data in zip(names, payloads, strict=True)
        ]
        decoded = plain_text.all_decoded(values) or map(_decode_message, values, itertools.repeat(Message))
        return [
            message if message and (message.content or message.role == "user") else None
            for message in decoded
        ]
    types: list[Any] = [definitions.types[name] for name in names]
    return [
        type.project_message(decode_payload(type, data, seq))
        for type, data, seq in zip(types, payloads, seqs, strict=True)
    ]


def as_projected(fold: Fold, events: Segments, seqs: Sequence[int]) -> list[Message | None]:
    """With every projection that has been applied to them."""
    messages = dict(zip(seqs, messages_at(fold.definitions, events, seqs), strict=True))
    for projected_at, changes in fold.projections.items():
        if projected_at >= fold.length:
            continue
        for seq in changes.keys() & messages.keys():
            message, changed = messages[seq], changes[seq]
            if changed is None and message is not None:
                targets = events[projected_at].read(vocabulary.MEDIA_OFFLOAD).targets
                changed = offloaded(message, next(each.indexes for each in targets if each.seq == seq))
            messages[seq] = changed
    return list(messages.values())
