"""LangGraph's interface. Each method is a trio function, called from a thread or from a loop."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import trio
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

import tether_actors as ta
from tether_actors.adapters._indexes import IndexCache
from tether_actors.adapters.langgraph._copying import Copier, tasks_in
from tether_actors.adapters.langgraph._thread import LABELS, Key, Thread, config_of, session_name
from tether_actors.adapters.langgraph._values import Codec
from tether_actors.adapters.langgraph._versions import version_after
from tether_actors.adapters.langgraph._writing import Writing, encoded_checkpoint
from tether_actors.crossing.background import Place, host_at

T = TypeVar("T")

_OVERTAKING_SECONDS = 0.25
_threads = IndexCache(Thread)


def _thread_id(config: RunnableConfig) -> str:
    return str(config["configurable"]["thread_id"])


def _ns(config: RunnableConfig) -> str:
    return str(config["configurable"].get("checkpoint_ns", ""))


def _saved(config: RunnableConfig, checkpoint: Checkpoint) -> RunnableConfig:
    saved: RunnableConfig = config_of(config["configurable"]["thread_id"], (_ns(config), checkpoint["id"]))
    return saved


def _field(metadata: Mapping[str, Any], name: str) -> object:
    """As in `SqliteSaver`, dots lead into nested fields."""
    if name in metadata:
        return metadata[name]
    value: object = metadata
    for part in name.split("."):
        value = value.get(part) if isinstance(value, Mapping) else None
    return value


def _has(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return all(_field(metadata, name) == value for name, value in wanted.items())


async def _read(host: ta.Host, config: RunnableConfig, question: Callable[[Thread, Key | None], T]) -> T:
    indexed = _threads.get(host, session_name(_thread_id(config)))
    return await indexed.read(
        host, lambda thread: question(thread, thread.find(_ns(config), get_checkpoint_id(config)))
    )


async def _delete(host: ta.Host, thread_id: str) -> None:
    await _threads.delete(host, session_name(str(thread_id)))


class TetherSaver(BaseCheckpointSaver[str]):
    """Keeps each thread as the session `langgraph/THREAD_ID`. `channel` is the one with the conversation."""

    def __init__(
        self, place: Place, *, serde: SerializerProtocol | None = None, channel: str = "messages"
    ) -> None:
        if isinstance(serde, EncryptedSerializer):
            raise ta.ArgumentError(
                "TetherSaver stores messages as text, which would defeat an EncryptedSerializer"
            )
        super().__init__(serde=serde)
        self._host = host_at(place)
        self._channel = channel

    async def _get(self, host: ta.Host, config: RunnableConfig) -> Callable[[], CheckpointTuple] | None:
        return await _read(
            host, config, lambda thread, key: key and thread.tuple_at(_thread_id(config), key, self.serde)
        )

    async def _history(
        self, host: ta.Host, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, Callable[[], DeltaChannelHistory]]:
        return await _read(
            host, config, lambda thread, key: {c: thread.history(key, c, self.serde) for c in channels}
        )

    async def _select(
        self, host: ta.Host, config: RunnableConfig | None, before: RunnableConfig | None
    ) -> list[RunnableConfig]:
        given = config["configurable"] if config else {}
        ns = given.get("checkpoint_ns")
        id = given.get("checkpoint_id")
        bound = get_checkpoint_id(before) if before else None

        def matching(thread: Thread) -> list[Key]:
            return [
                key
                for key in thread.checkpoints
                if ns in (None, key[0]) and (not id or key[1] == id) and (not bound or key[1] < bound)
            ]

        if config:
            thread_ids = [_thread_id(config)]
        else:
            infos = await host.list_sessions(labels=LABELS, roots=True, limit=None)
            thread_ids = [
                info.header.metadata["thread_id"] for info in infos if "thread_id" in info.header.metadata
            ]
        found = [
            (key, each)
            for each in thread_ids
            for key in await _threads.get(host, session_name(each)).read(host, matching)
        ]
        found.sort(key=lambda pair: pair[0][1], reverse=True)
        return [config_of(each, key) for key, each in found]

    async def _metadata(self, host: ta.Host, config: RunnableConfig) -> Callable[[], Any]:
        def question(thread: Thread, key: Key | None) -> Callable[[], Any]:
            encoded = thread.record(thread.checkpoints[key].seq)["metadata"] if key else {}
            return partial(thread.codec(self.serde).decode, encoded)

        return await _read(host, config, question)

    async def _write(self, host: ta.Host, config: RunnableConfig, change: Callable[[Writing], T]) -> T | None:
        thread_id = _thread_id(config)
        name = session_name(thread_id)
        return await _threads.get(host, name).write(
            host,
            lambda thread, mirror: change(Writing(thread, mirror, self.serde, self._channel)),
            lambda host: host.create(
                name=name, labels=LABELS, metadata={"thread_id": ta.sanitize(thread_id)}
            ),
        )

    def _attempts(
        self, config: RunnableConfig, checkpoint: Any, metadata: CheckpointMetadata, new: ChannelVersions
    ) -> Iterator[Callable[[Writing], bool]]:
        """To store what has changed; and failing that, all. The caller encodes, as the graph may move on."""
        codec, parent = Codec(self.serde), get_checkpoint_id(config)
        metadata = get_checkpoint_metadata(config, metadata)
        for is_whole, versions in ((False, new), (True, {**checkpoint["channel_versions"], **new})):
            record = encoded_checkpoint(codec, _ns(config), parent, checkpoint, metadata, versions)
            yield partial(Writing.put, encoded=record, is_whole=is_whole)

    def _encoded(self, writes: Sequence[tuple[str, Any]]) -> Sequence[tuple[str, Any]]:
        return [(channel, Codec(self.serde).encode(value)) for channel, value in writes]

    async def _put_writes(
        self, host: ta.Host, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task: str, path: str
    ) -> None:
        key = _ns(config), config["configurable"]["checkpoint_id"]
        indexed = _threads.get(host, session_name(_thread_id(config)))
        if key not in indexed.index.checkpoints and any(channel == self._channel for channel, _ in writes):
            # Writes can overtake their checkpoint. Its messages come first, and are then stored only once.
            with trio.move_on_after(_OVERTAKING_SECONDS):
                await indexed.until(host, lambda thread: key in thread.checkpoints)
        await self._write(host, config, lambda writing: writing.put_writes(key, writes, task, path))

    def get_next_version(self, current: str | None, channel: None) -> str:
        return version_after(current)

    def copy_from(self, source: BaseCheckpointSaver[Any], thread_id: str | None = None) -> int:
        """Copy another saver's threads, or one of them, and give the number of checkpoints read.

        What is here already stays, so a copy that was cut short can be run again.
        """
        selection: RunnableConfig | None = None
        if thread_id is not None:
            selection = {"configurable": {"thread_id": thread_id}}
        threads: dict[str, list[RunnableConfig]] = {}
        for found in source.list(selection):  # Newest first, and too large to keep.
            threads.setdefault(_thread_id(found.config), []).append(found.config)
        for configs in threads.values():
            copier = Copier(Codec(self.serde))
            for config in sorted(configs, key=lambda config: config["configurable"]["checkpoint_id"]):
                saved = source.get_tuple(config)
                if saved is not None:
                    for change in copier.changes(saved, tasks_in(saved)):
                        self._host.call(self._write, config, change)
        return sum(map(len, threads.values()))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        decode = self._host.call(self._get, config)
        return decode() if decode else None

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        decode = await self._host.acall(self._get, config)
        return decode() if decode else None

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return {name: decode() for name, decode in self._host.call(self._history, config, channels).items()}

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        histories = await self._host.acall(self._history, config, channels)
        return {name: decode() for name, decode in histories.items()}

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        for attempt in self._attempts(config, checkpoint, metadata, new_versions):
            if self._host.call(self._write, config, attempt):
                break
        return _saved(config, checkpoint)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        for attempt in self._attempts(config, checkpoint, metadata, new_versions):
            if await self._host.acall(self._write, config, attempt):
                break
        return _saved(config, checkpoint)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._host.call(self._put_writes, config, self._encoded(writes), task_id, task_path)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._host.acall(self._put_writes, config, self._encoded(writes), task_id, task_path)

    def delete_thread(self, thread_id: str) -> None:
        self._host.call(_delete, thread_id)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._host.acall(_delete, thread_id)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        count = 0
        for each in await self._host.acall(self._select, config, before):
            if limit is not None and count >= limit:
                break
            if filter and not _has((await self._host.acall(self._metadata, each))(), filter):
                continue
            if (found := await self.aget_tuple(each)) is not None:
                count += 1
                yield found

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        count = 0
        for each in self._host.call(self._select, config, before):
            if limit is not None and count >= limit:
                break
            if filter and not _has(self._host.call(self._metadata, each)(), filter):
                continue
            if (found := self.get_tuple(each)) is not None:
                count += 1
                yield found
