"""One write to a thread: its record, its new messages, and the conversation as it then stands."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Overwrite

from tether_actors.adapters.langgraph._messages import said_in
from tether_actors.adapters.langgraph._thread import CHECKPOINT, MESSAGE, SHOWN, WRITES, Key, Thread, identity
from tether_actors.adapters.langgraph._values import Codec, numbered, numbers_in, record_of
from tether_actors.adapters.langgraph._versions import each_version, shortened, with_versions
from tether_actors.formats._mirroring import Mirror, Said

_MOST_VIEWS = 8
# With `durability="exit"`, a run's writes come under this path, in any order, just before its checkpoint.
_DEFERRED = "~~"


class _Unread(JsonPlusSerializer):
    """Other objects than messages are no conversation, and reading one could import its module."""

    def __init__(self) -> None:
        pass

    def loads_typed(self, data: tuple[str, bytes]) -> None:
        return None


def encoded_checkpoint(
    codec: Codec, ns: str, parent: str | None, checkpoint: Any, metadata: object, new: Mapping[str, Any]
) -> dict[str, Any]:
    """With the values of the channels that have a version in `new`."""
    rest = with_versions(checkpoint, shortened)
    values = rest.pop("channel_values")
    bookkeeping = Codec(codec.serde, within_message=True)
    return {
        "ns": ns,
        "id": checkpoint["id"],
        "parent": parent,
        "checkpoint": {name: bookkeeping.encode(each) for name, each in rest.items()},
        "metadata": codec.encode(metadata),
        "new_versions": each_version(new, shortened),
        "values": {channel: codec.encode(values[channel]) for channel in new if channel in values},
    }


class Writing:
    def __init__(self, thread: Thread, mirror: Mirror, serde: SerializerProtocol, channel: str) -> None:
        self._thread = thread
        self._mirror = mirror
        self._serde = serde
        self._channel = channel
        self._decode = Codec(_Unread(), lambda number: thread.messages[number].copy(serde)).decode
        self._first_new = len(thread.messages)
        self._given: dict[int, BaseMessage] = {}

    def put(self, encoded: dict[str, Any], *, is_whole: bool) -> bool:
        """False if it has only what has changed, and its parent is gone: the thread was deleted meanwhile."""
        ns, parent = encoded["ns"], encoded["parent"]
        if not is_whole and parent is not None and (ns, parent) not in self._thread.checkpoints:
            return False
        record = encoded | {name: numbered(encoded[name], self._numbers) for name in ("metadata", "values")}
        self._thread.views.pop((ns, record["id"]), None)
        self._thread.add_checkpoint(self._keep(CHECKPOINT, record), record)
        self._follow(ns)
        return True

    def put_if_new(self, encoded: dict[str, Any]) -> None:
        if (encoded["ns"], encoded["id"]) not in self._thread.checkpoints:
            self.put(encoded, is_whole=True)

    def put_writes_if_new(self, key: Key, encoded: Sequence[tuple[str, Any]], task: str, path: str) -> None:
        """`put_writes` lets an interrupt, an error or a resumption replace an earlier one. This does not."""
        stored = self._thread.writes_at(key)
        new = [write for write in encoded if (task, WRITES_IDX_MAP.get(write[0])) not in stored]
        self.put_writes(key, new, task, path)

    def put_writes(self, key: Key, encoded: Sequence[tuple[str, Any]], task: str, path: str) -> None:
        stored = self._thread.writes_at(key)
        slots, values = [], []
        for place, (channel, value) in enumerate(encoded):
            at = WRITES_IDX_MAP.get(channel, place)
            if at < 0 or (task, at) not in stored:
                slots.append([at, channel])
                values.append(numbered(value, self._numbers))
        if slots:
            record = {
                "ns": key[0],
                "id": key[1],
                "task": task,
                "path": path,
                "slots": slots,
                "writes": values,
            }
            self._thread.add_writes(self._keep(WRITES, record), record)
            is_shown = not path.startswith(_DEFERRED) and any(slot[1] == self._channel for slot in slots)
            self._follow(key[0] if is_shown else None)

    def _keep(self, format: str, record: Any) -> int:
        seq = self._mirror.source(format, record)
        self._thread.unstored = {seq: record}
        return seq

    def _numbers(self, messages: Sequence[BaseMessage], taken: Sequence[int] = ()) -> list[int]:
        """Equal messages are one, unless they stand in one list."""
        thread, serde = self._thread, self._serde
        numbers = []
        used = set(taken)
        for message in messages:
            for number in thread.versions.get(message.id or identity(None, vars(message)), ()):
                if number not in used and thread.messages[number].is_version(message, serde):
                    break
            else:
                number = thread.add_message(record_of(message, serde))
                self._given[number] = message
            used.add(number)
            numbers.append(number)
        return numbers

    def _follow(self, ns: str | None) -> None:
        """The root's conversation is the one shown. A subgraph only adds to it."""
        thread, mirror = self._thread, self._mirror
        key = None if ns is None else thread.find(ns, None)
        if key is not None:
            view = self._applied(self._view(key), key, is_settled=False)
            numbers = [number for number in view if number not in thread.shown] if ns else view
            wanted = [
                thread.shown[number] if number in thread.shown else self._said(number) for number in numbers
            ]
            seqs = (
                [mirror.add(said) for said in wanted if isinstance(said, Said)] if ns else mirror.show(wanted)
            )
            for number, seq in zip(numbers, seqs, strict=True):
                if number not in thread.shown:
                    thread.shown[number] = seq
                    if number < self._first_new:
                        mirror.source(SHOWN, number, [seq])
        for number in range(self._first_new, len(thread.messages)):
            shown = [thread.shown[number]] if number in thread.shown else []
            mirror.source(MESSAGE, thread.messages[number].record, shown)

    def _said(self, number: int) -> Said:
        thread, stored = self._thread, self._thread.messages[number]
        is_counted = any(other in thread.shown for other in thread.versions.get(stored.id, ()))
        return said_in(self._given.get(number) or stored.copy(self._serde), is_counted=is_counted)

    def _view(self, key: Key) -> list[int]:
        """A delta channel has no value at most checkpoints, but only the writes since the last that has."""
        thread, channel, line = self._thread, self._channel, [key]
        earlier = thread.ancestors(key)
        while (view := thread.views.get(line[-1])) is None:
            if values := thread.values(line[-1], [channel]):
                view = self._conversation_in(values[channel])
                break
            if (parent := next(earlier, None)) is None:
                view = []
                break
            line.append(parent)
        for each in line[:0:-1]:
            view = self._applied(view, each, is_settled=True)
        thread.views[key] = view
        if len(thread.views) > _MOST_VIEWS:
            del thread.views[next(iter(thread.views))]
        return view

    def _conversation_in(self, encoded: Any) -> list[int]:
        if (numbers := numbers_in(encoded)) is None:
            numbers = self._numbers(_as_messages(self._decode(encoded)))
        return numbers

    def _applied(self, view: list[int], key: Key, *, is_settled: bool) -> list[int]:
        """With a checkpoint's writes, as `add_messages` would take them. A saver is not told the reducer.

        Until the next checkpoint settles them, messages with no id are left out: they may yet be given one.
        """
        stored = self._thread.messages
        for _, _, encoded in self._thread.pending(key, [self._channel]):
            numbers = numbers_in(encoded)
            if numbers is None or not all(stored[number].id for number in numbers):
                value = self._decode(encoded)
                if isinstance(value, Overwrite):
                    view, value = [], value.value
                messages = [message for message in _as_messages(value) if is_settled or message.id]
                numbers = self._numbers(messages, [number for number in view if not stored[number].id])
            view = view.copy()
            for number in numbers:
                id, is_removal = stored[number].id, stored[number].is_removal
                old = next((each for each in self._thread.versions.get(id, ()) if each in view), None)
                if is_removal and id == REMOVE_ALL_MESSAGES:
                    view = []
                elif old is not None:
                    at = view.index(old)
                    view[at : at + 1] = [] if is_removal else [number]
                elif not is_removal:
                    view.append(number)
        return view


def _as_messages(value: Any) -> list[BaseMessage]:
    """LangGraph also takes strings, pairs and dicts for messages. Other values are no conversation."""
    items = value if isinstance(value, list) else [value]
    with contextlib.suppress(Exception):
        return convert_to_messages([tuple(item) if type(item) is list else item for item in items])
    return []
