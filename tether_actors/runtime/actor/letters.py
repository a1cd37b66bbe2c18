"""Events as they are posted to another session."""

from typing import Any

from tether_actors.errors import PayloadError
from tether_actors.log.values import vocabulary
from tether_actors.log.values.blobs import DIGEST_FIELD, LACKS_DATA, named_in
from tether_actors.log.values.event import Event, Prepared, record_of, seal
from tether_actors.log.values.event_type import EventType, decode_payload
from tether_actors.log.values.identity import SessionId, now_ms
from tether_actors.log.values.json_values import MAX_SAFE_INTEGER
from tether_actors.stores.values import Letter

# With input, the types that can make a session due.
_WAKING = vocabulary.REST, vocabulary.TOOL_RESULT, vocabulary.DECISION, vocabulary.CHILD, vocabulary.DEQUEUE


def post_record(
    type: EventType[Any], data: object, key: str | None = None, max_bytes: int = MAX_SAFE_INTEGER
) -> bytes:
    new = Prepared(type, data, key=key, max_bytes=max_bytes)
    decode_payload(type, new.data, None)
    if DIGEST_FIELD in new.text and named_in(type.name, new.data):
        raise PayloadError(type.name, None, LACKS_DATA)
    return record_of(seal(Event.__new__(Event), type.name, 0, now_ms(), new.text, new.options))


def inputs_in(type: EventType[Any], data: Any) -> int | None:
    """For a post that can make its session due, the number of messages that it adds to the inbox."""
    if type is vocabulary.ENQUEUE:
        return 0 if data._is_timer else len(data.messages)
    return 0 if type in _WAKING else None


def letter(to: int | SessionId, type: EventType[Any], data: object) -> Letter:
    return Letter(to, post_record(type, data), inputs_in(type, data))


def stop_letter(to: int | SessionId, root: SessionId) -> Letter:
    """`root` is the session at which the Stop is aimed, or which has stopped this child of its own."""
    return letter(to, vocabulary.REST, vocabulary.Rest("stopped", root=str(root)))._replace(is_stop=True)
