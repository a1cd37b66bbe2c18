"""Another saver's checkpoints, as writes to one of our threads."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple

from tether_actors.adapters.langgraph._thread import Key
from tether_actors.adapters.langgraph._values import Codec
from tether_actors.adapters.langgraph._writing import Writing, encoded_checkpoint


class Task(NamedTuple):
    id: str
    path: str
    writes: list[tuple[str, Any]]


def tasks_in(saved: CheckpointTuple) -> Iterator[Task]:
    """A saver gives writes in the order of their tasks' paths, but not the paths. These keep that order."""
    groups = itertools.groupby(saved.pending_writes or (), lambda write: write[0])
    for number, (id, writes) in enumerate(groups):
        yield Task(id, f"{number:010}", [(channel, value) for _, channel, value in writes])


class Copier:
    """Is given the checkpoints of one thread, oldest first."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        # For each checkpoint, its channels' versions: as they were given, and as we keep them.
        self._versions: dict[Key, dict[str, tuple[Any, str]]] = {}

    def changes(self, saved: CheckpointTuple, tasks: Iterable[Task]) -> Iterator[Callable[[Writing], None]]:
        ns, id = saved.config["configurable"].get("checkpoint_ns", ""), saved.checkpoint["id"]
        parent = saved.parent_config["configurable"]["checkpoint_id"] if saved.parent_config else None
        earlier = self._versions.get((ns, parent or ""), {})
        versions, new = {}, {}
        for channel, given in saved.checkpoint["channel_versions"].items():
            if channel in earlier and earlier[channel][0] == given:
                versions[channel] = earlier[channel]
            else:
                new[channel] = _as_text(given, hashlib.sha256(id.encode()).hexdigest()[:12])
                versions[channel] = given, new[channel]
        self._versions[ns, id] = versions
        checkpoint = {
            **saved.checkpoint,
            "channel_versions": {channel: ours for channel, (_, ours) in versions.items()},
            "versions_seen": {
                node: {channel: _as_text(given, "f" * 12) for channel, given in seen.items()}
                for node, seen in saved.checkpoint["versions_seen"].items()
            },
        }
        record = encoded_checkpoint(self._codec, ns, parent, checkpoint, saved.metadata, new)
        yield partial(Writing.put_if_new, encoded=record)
        for task in tasks:
            # An ordinary write is known by its place in the list, so the others go last.
            writes = sorted(task.writes, key=lambda write: write[0] in WRITES_IDX_MAP)
            encoded = [(channel, self._codec.encode(value)) for channel, value in writes]
            yield partial(
                Writing.put_writes_if_new, key=(ns, id), encoded=encoded, task=task.id, path=task.path
            )


def _as_text(version: object, branch: str) -> str:
    """Some savers' versions are only counts, which are the same on every branch."""
    return version if isinstance(version, str) else f"{version:032.0f}.{branch}"
