"""The files of LangGraph's `SqliteSaver`, as the sessions that `TetherSaver` will look for."""

import itertools
import json
import sqlite3
from collections.abc import Iterator
from typing import Any

import ormsgpack
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Overwrite, Send

import tether_actors as ta
from tether_actors.adapters.langgraph._copying import Copier, Task
from tether_actors.adapters.langgraph._thread import Thread, config_of, session_name
from tether_actors.adapters.langgraph._values import MESSAGE_CLASSES, Codec
from tether_actors.adapters.langgraph._writing import Writing
from tether_actors.formats._mirroring import Mirror
from tether_actors.formats._transcripts.rows import time_of
from tether_actors.log.values.event import data_of
from tether_actors.log.values.identity import derived_id

_CHECKPOINTS = """
    SELECT checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, metadata
    FROM checkpoints WHERE thread_id = ? ORDER BY checkpoint_id
"""
_WRITES = """
    SELECT task_id, {path}, channel, type, value FROM writes
    WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ? ORDER BY task_id, idx
"""
_READABLE = ("msgpack", "null", "bytes", "bytearray")


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_object_in, option=ormsgpack.OPT_NON_STR_KEYS)


def _object_in(code: int, data: bytes) -> object:
    """Only what may be part of the conversation is made. The rest stays packed, so no module is imported."""
    if code == jsonplus.EXT_DELTA_SNAPSHOT:
        return _DeltaSnapshot(_unpack(data))
    match _unpack(data):
        case [str(module), str(name), dict(fields), *_] if module.startswith("langchain_core.messages."):
            if name in MESSAGE_CLASSES:
                return MESSAGE_CLASSES[name].model_construct(**fields)
        case ["langgraph.types", "Overwrite", {"value": value}]:
            return Overwrite(value)
        case ["langgraph.types", "Send", [str(node), argument]]:
            return Send(node, argument)
    return ormsgpack.Ext(code, data)


_serde = jsonplus.JsonPlusSerializer(__unpack_ext_hook__=_object_in)


def _value(kind: str, data: bytes) -> Any:
    if kind not in _READABLE:
        raise ta.FormatError(f"it has a value serialized as {kind!r:.40}; use TetherSaver.copy_from instead")
    return _serde.loads_typed((kind, data))


def _checkpoints(db: sqlite3.Connection, thread_id: str) -> Iterator[tuple[CheckpointTuple, list[Task]]]:
    has_paths = "task_path" in [column[1] for column in db.execute("PRAGMA table_info(writes)")]
    query = _WRITES.format(path="task_path" if has_paths else "''")
    for ns, id, parent, kind, data, metadata in db.execute(_CHECKPOINTS, [thread_id]):
        tasks = [
            Task(task, path, [(row[2], _value(*row[3:])) for row in rows])
            for (task, path), rows in itertools.groupby(
                db.execute(query, [thread_id, ns, id]), lambda row: row[:2]
            )
        ]
        parent_config = config_of(thread_id, (ns, parent)) if parent else None
        config = config_of(thread_id, (ns, id))
        saved = CheckpointTuple(config, _value(kind, data), json.loads(metadata or "{}"), parent_config)
        yield saved, sorted(tasks, key=lambda task: task.path)


def session_of(db: sqlite3.Connection, thread_id: str) -> tuple[ta.Header, list[ta.Event]]:
    """The same rows always give the same events, so that an import can be run again."""
    log, thread, copier = ta.Log.create(), Thread(), Copier(Codec(_serde))
    events: list[ta.Event] = []
    thread.events = events
    try:
        for saved, tasks in _checkpoints(db, thread_id):
            time = time_of(saved.checkpoint["ts"]) or 0
            for change in copier.changes(saved, tasks):
                mirror = Mirror(log.snapshot())
                change(Writing(thread, mirror, _serde, "messages"))
                events += [_dated(event, time) for event in log.append_many(mirror.drafts)]
    except ta.TetherError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ta.FormatError(f"it has a row that is not a checkpoint or a write: {error!r:.200}") from error
    name, created = session_name(thread_id), events[0].time
    metadata = {"thread_id": ta.sanitize(thread_id)}
    return ta.Header(id=derived_id(created, name), name=name, created_at=created, metadata=metadata), events


def _dated(event: ta.Event, time: int) -> ta.Event:
    return ta.Event(
        event.type_name, event.seq, time, data_of(event), replace=event.replace, sources=event.sources
    )
