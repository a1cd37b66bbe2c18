"""One thread's checkpoints, writes and messages, as its log has them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from langgraph.checkpoint.base import CheckpointTuple, DeltaChannelHistory, PendingWrite, writes_sort_key
from langgraph.checkpoint.serde.base import SerializerProtocol

from tether_actors.adapters._indexes import Index
from tether_actors.adapters.langgraph._values import Codec, Stored
from tether_actors.adapters.langgraph._versions import widened, with_versions
from tether_actors.events import SOURCE
from tether_actors.formats._holes import value_of
from tether_actors.log.values.identity import name_of_parts
from tether_actors.log.values.sources import from_text

LABELS = {"framework": "langgraph"}

MESSAGE = "langgraph/message"
# An earlier message, which no model could see then, has joined the conversation.
SHOWN = "langgraph/shown"
CHECKPOINT = "langgraph/checkpoint"
WRITES = "langgraph/writes"

# A checkpoint's namespace and id.
Key: TypeAlias = tuple[str, str]

_MOST_RECENT = 16
# How the records of checkpoints and of writes begin, unless an id needs an escape.
_HEAD = re.compile(r'\{"ns":"([^"\\]*)","id":"([^"\\]*)",(?:"parent":(?:null|"([^"\\]*)"),|"task":)')


class Saved(NamedTuple):
    seq: int
    parent: str | None


class Write(NamedTuple):
    """The place in a record of one of its writes."""

    seq: int
    place: int
    channel: str
    task_path: str


def session_name(thread_id: str) -> str:
    return name_of_parts("langgraph", thread_id)


def config_of(thread_id: str, key: Key) -> Any:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": key[0], "checkpoint_id": key[1]}}


class Thread(Index):
    """It keeps the messages, and of the other records only where they are.

    Most of a long thread's records are never asked for. So at first they are left unparsed.
    """

    def __init__(self) -> None:
        self.messages: list[Stored] = []
        # The versions of each message: by its id, or by its text if it has none.
        self.versions: dict[object, list[int]] = {}
        # For the number of a message, the seq of the event that shows it.
        self.shown: dict[int, int] = {}
        self.checkpoints: dict[Key, Saved] = {}
        self.latest: dict[str, str] = {}
        self._writes: dict[Key, dict[tuple[str, int], Write]] = {}
        # The conversation at some recent checkpoints.
        self.views: dict[Key, list[int]] = {}
        # The record that is being written, which must not be looked for in the log.
        self.unstored: dict[int, Any] = {}
        self._values: dict[tuple[str, str, object], int] = {}
        self._recent: dict[int, Any] = {}
        # Each is a seq and a text, and is older than all the records that have been parsed.
        self._unparsed_checkpoints: list[tuple[int, str]] = []
        self._unparsed_writes: dict[Key, list[tuple[int, str]]] = {}

    def learn(self, seq: int, format: str, text: str, seqs: Sequence[int]) -> None:
        if format == MESSAGE:
            self.add_message(from_text(text), seqs)
        elif format == SHOWN:
            self.shown[from_text(text)] = seqs[0]
        elif format in (CHECKPOINT, WRITES):
            head = None if self._recent else _HEAD.match(text)
            if head is None:
                add = self.add_checkpoint if format == CHECKPOINT else self.add_writes
                add(seq, from_text(text))
            elif format == CHECKPOINT:
                self._place_checkpoint(seq, *head.groups())
                self._unparsed_checkpoints.append((seq, text))
            else:
                self._unparsed_writes.setdefault((head[1], head[2]), []).append((seq, text))

    def add_message(self, record: dict[str, Any], seqs: Sequence[int] = ()) -> int:
        number = len(self.messages)
        self.messages.append(Stored(record))
        self.versions.setdefault(identity(record["id"], record.get("fields")), []).append(number)
        if seqs:
            self.shown[number] = seqs[0]
        return number

    def _place_checkpoint(self, seq: int, ns: str, id: str, parent: str | None) -> None:
        self.checkpoints[ns, id] = Saved(seq, parent)
        self.latest[ns] = max(id, self.latest.get(ns, id))

    def add_checkpoint(self, seq: int, record: dict[str, Any]) -> None:
        self._place_checkpoint(seq, record["ns"], record["id"], record["parent"])
        for channel, version in record["new_versions"].items():
            self._values[record["ns"], channel, version] = seq
        self._note(seq, record)

    def _seq_of_value(self, ns: str, channel: str, version: object) -> int | None:
        """That of the last checkpoint to bring this version."""
        while (ns, channel, version) not in self._values and self._unparsed_checkpoints:
            seq, text = self._unparsed_checkpoints.pop()
            record = from_text(text)
            self._remember(seq, record)
            for new in record["new_versions"].items():
                self._values.setdefault((record["ns"], *new), seq)
        return self._values.get((ns, channel, version))

    def writes_at(self, key: Key) -> dict[tuple[str, int], Write]:
        """By task and index."""
        for seq, text in self._unparsed_writes.pop(key, ()):
            self._place_writes(seq, from_text(text))
        return self._writes.get(key, {})

    def _place_writes(self, seq: int, record: dict[str, Any]) -> None:
        writes = self._writes.setdefault((record["ns"], record["id"]), {})
        for place, (index, channel) in enumerate(record["slots"]):
            writes[record["task"], index] = Write(seq, place, channel, record["path"])
        self._remember(seq, record)

    def add_writes(self, seq: int, record: dict[str, Any]) -> None:
        self.writes_at((record["ns"], record["id"]))  # The earlier ones come first.
        self._place_writes(seq, record)
        self._note(seq, record)

    def _note(self, seq: int, record: dict[str, Any]) -> None:
        self._remember(seq, record)
        for ns, id in list(self.views):  # It may have come after the checkpoints that build on it.
            if ns == record["ns"] and id > record["id"]:
                del self.views[ns, id]

    def _remember(self, seq: int, record: Any) -> None:
        self._recent[seq] = record
        if len(self._recent) > _MOST_RECENT:
            del self._recent[next(iter(self._recent))]

    def record(self, seq: int) -> Any:
        if seq in self.unstored:
            return self.unstored[seq]
        if seq not in self._recent:
            self._remember(seq, value_of(self.events[seq].read(SOURCE), self.events))
        return self._recent[seq]

    def values(self, key: Key, channels: Sequence[str] | None = None) -> dict[str, Any]:
        """Still encoded. A channel that is empty at this checkpoint is left out."""
        versions = self.record(self.checkpoints[key].seq)["checkpoint"]["channel_versions"]
        values = {}
        for channel in versions if channels is None else channels:
            seq = self._seq_of_value(key[0], channel, versions[channel]) if channel in versions else None
            stored = {} if seq is None else self.record(seq)["values"]
            if channel in stored:
                values[channel] = stored[channel]
        return values

    def pending(self, key: Key, channels: Sequence[str] | None = None) -> list[PendingWrite]:
        """Still encoded, and in the order in which LangGraph applies them."""
        writes = sorted(
            self.writes_at(key).items(), key=lambda item: writes_sort_key(item[1].task_path, *item[0])
        )
        return [
            (task, write.channel, self.record(write.seq)["writes"][write.place])
            for (task, _), write in writes
            if channels is None or write.channel in channels
        ]

    def ancestors(self, key: Key) -> Iterator[Key]:
        for _ in self.checkpoints:  # Bounded, since a caller can make a loop.
            parent = self.checkpoints[key].parent
            if parent is None or (key[0], parent) not in self.checkpoints:
                return
            key = key[0], parent
            yield key

    def find(self, ns: str, id: str | None) -> Key | None:
        key = ns, id or self.latest.get(ns, "")
        return key if key in self.checkpoints else None

    def codec(self, serde: SerializerProtocol) -> Codec:
        """Any thread may use it, since messages are only ever added."""
        messages = self.messages
        return Codec(serde, lambda number: messages[number].copy(serde))

    def tuple_at(self, thread_id: str, key: Key, serde: SerializerProtocol) -> Callable[[], CheckpointTuple]:
        """The caller decodes. That may import a module, which would wait for ever if the caller is in it."""
        decode = self.codec(serde).decode
        seq, parent = self.checkpoints[key]
        record, values, pending = self.record(seq), self.values(key), self.pending(key)
        return lambda: CheckpointTuple(
            config_of(thread_id, key),
            with_versions({name: decode(value) for name, value in record["checkpoint"].items()}, widened)
            | {"channel_values": {name: decode(value) for name, value in values.items()}},  # type: ignore[arg-type]
            decode(record["metadata"]),
            config_of(thread_id, (key[0], parent)) if parent else None,
            [(task, channel, decode(value)) for task, channel, value in pending],
        )

    def history(
        self, key: Key | None, channel: str, serde: SerializerProtocol
    ) -> Callable[[], DeltaChannelHistory]:
        decode = self.codec(serde).decode
        writes, seed = [], {}
        for earlier in self.ancestors(key) if key else ():
            writes += self.pending(earlier, [channel])[::-1]
            if seed := self.values(earlier, [channel]):
                break

        def decoded() -> DeltaChannelHistory:
            history = DeltaChannelHistory(writes=[(task, channel, decode(v)) for task, _, v in writes[::-1]])
            if seed:
                history["seed"] = decode(seed[channel])
            return history

        return decoded


def identity(id: str | None, fields: Mapping[str, Any] | None) -> object:
    content = fields and fields.get("content")
    return id or (content if type(content) is str else None,)
