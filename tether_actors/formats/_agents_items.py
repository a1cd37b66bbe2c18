"""The items of the OpenAI Agents SDK's sessions as messages: for its adapter, and for its files."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs

from tether_actors.errors import ArgumentError, FormatError
from tether_actors.formats.openai_responses import parse, parse_opaque, to_items
from tether_actors.log.fold.calls import PendingCall, pair_calls
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.plans.editing import plan_rewind
from tether_actors.log.plans.repair import FRAMEWORKS_CALLS
from tether_actors.log.values.event import Draft
from tether_actors.log.values.identity import id_and_name
from tether_actors.log.values.messages import Message
from tether_actors.log.values.sanitize import sanitize
from tether_actors.log.values.sources import from_text, to_text
from tether_actors.log.values.vocabulary import draft_of

_HASHED = "sha256:"
# The JSON of an item that a log cannot hold as it is, as with NaN or a lone surrogate.
_EXACT = "openai_agents_item"


def ref_of(session_id: str) -> str:
    """The string itself, unless it cannot be a name or could mean the same session as another string."""
    with contextlib.suppress(ArgumentError):
        id, _ = id_and_name(session_id)
        if not session_id.startswith(_HASHED) and (id is None or str(id) == session_id):
            return session_id
    return _HASHED + hashlib.sha256(session_id.encode(errors="surrogatepass")).hexdigest()


def _message_of(item: object) -> Message:
    with contextlib.suppress(FormatError):
        return parse([item])[0]
    text = to_text(item)
    return attrs.evolve(parse([sanitize(item)])[0], extra={_EXACT: text})


def messages_of(items: Iterable[object]) -> list[Message]:
    try:
        return parse(items)
    except FormatError as refusal:
        if not isinstance(items, list):
            raise
        try:
            return list(map(_message_of, items))
        except FormatError:
            raise refusal from None


def items_of(message: Message) -> list[Any]:
    return [from_text(message.extra[_EXACT])] if _EXACT in message.extra else to_items(message)


def plan_adding(snapshot: Snapshot, messages: list[Message]) -> list[Draft[Any]]:
    return _drafts_after(snapshot.pending_calls, messages)


def plan_replacing(snapshot: Snapshot, count: int, messages: list[Message]) -> list[Draft[Any]]:
    """Put the messages in place of the latest `count` items. One message may hold several items."""
    entries = snapshot.entries()
    first_hidden = None
    while count > 0 and entries:
        first_hidden, message = entries.pop()
        items = items_of(message)
        if len(items) > count:
            messages = messages_of(items[:-count]) + messages
        count -= len(items)
    hiding = [] if first_hidden is None else plan_rewind(snapshot, first_hidden)
    return hiding + _drafts_after(pair_calls(entries)[1] if messages else (), messages)


def newest_items(snapshot: Snapshot) -> Iterator[tuple[int, Any]]:
    """Newest first, each with the seq of its message."""
    for seq, message in reversed(snapshot.entries()):
        for item in reversed(items_of(message)):
            yield seq, item


def _drafts_after(calls: Sequence[PendingCall], messages: list[Message]) -> list[Draft[Any]]:
    """The SDK may add an output that answers no call. A log takes that only as an opaque block."""
    pending, drafts = [call.id for call in calls], []
    for message in messages:
        if (result := message.tool_result) is None:
            if message.tool_calls:
                pending += [call.id for call in message.tool_calls]
                message = attrs.evolve(message, extra={**message.extra, FRAMEWORKS_CALLS: True})
        elif result.call_id in pending:
            pending.remove(result.call_id)
        else:
            message = attrs.evolve(parse_opaque(to_items(message))[0], extra=message.extra)
        drafts.append(draft_of(message))
    return drafts
