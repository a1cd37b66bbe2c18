"""dsh's rows as our events, with the same seqs and times."""

from collections.abc import Iterator
from typing import Any

from tether_actors.errors import UnknownEventTypeError
from tether_actors.formats._fields import Fields
from tether_actors.formats.dsh._payloads import Payloads
from tether_actors.formats.dsh._streams import RUNS, unpack_run
from tether_actors.log.fold.catalog import CORE
from tether_actors.log.values.event import Event, Prepared, Replace
from tether_actors.log.values.json_values import Invalid, is_count

# dsh requires a reader to know these, though none changes what a model sees.
_LOG_ONLY = {
    f"{family}/{name}"
    for family, names in {
        "agent": "inbox/spliced",
        "agent-preset": "selected",
        "approval": "asked decided policy",
        "assistant": "attempt",
        "command": "done run",
        "compact": "end prune start summary",
        "compaction": "end prune start summary",
        "deliverables": "presented",
        "feedback": "message-delete message-put record",
        "goal": "change",
        "hook": "invoked result",
        "job": "registered settled",
        "llm": "retry retry-started",
        "model": "selection",
        "permission": "preset",
        "plan": "mode",
        "sandbox": "mode",
        "schedule": "change",
        "session": "title-llm-request",
        "session-log-deepseek": "delivery-accepted",
        "subagent": "catalog descriptor model-selection-policy",
        "team": "member message/delivered message/queued task",
        "todo": "write",
        "tool": "code-dispatch code-dispatch-start ptc-dispatch ptc-dispatch-start",
        "tool-workflow": "agent-end agent-start run-end run-start",
        "web": "deepseek-search-llm-request",
        "working-directory": "change",
        "workspace": "changes",
    }.items()
    for name in names.split()
}

# A real log cites an event once or twice. Without a bound, ranges could make a small file fill the memory.
_CITATIONS_PER_EVENT = 32


class Translator:
    def __init__(self, version: int, max_event_bytes: int) -> None:
        self._span_fields = ("start", "end") if version < 3 else ("startSeq", "endSeq")
        self._max_event_bytes = max_event_bytes
        self._payloads = Payloads()
        self._seq = 0
        self._citations = 0

    def events(self, value: dict[str, Any]) -> Iterator[Event]:
        """The events that the next row stands for."""
        row = Fields(value)
        name = row.take("type", str)
        if name in RUNS:
            self._check_seq(row.count("seq0"))
            run = row.take_object("data")
            position = {"turn": run.count("turn"), "step": run.count("step")}
            for time, chunk in unpack_run(name, row.take("time0", int), run):
                yield self._core("assistant/chunk", time, Fields({**position, "chunk": chunk}, run.path), row)
                self._seq += 1
        else:
            self._check_seq(row.count("seq"))
            time, ignorable = row.take("time", int), row.optional("ignorable", bool)
            if name in self._payloads.by_name:
                yield self._core(name, time, row.take_object("data"), row)
            elif name in _LOG_ONLY or ignorable:
                yield self._kept(name, time, row)
            else:
                raise UnknownEventTypeError(
                    name,
                    self._seq,
                    "this dsh type is not known, and not ignorable; a newer release may read it",
                )
            self._seq += 1

    def _check_seq(self, seq: int) -> None:
        if seq != self._seq:
            raise Invalid(f"seq {seq} stands where seq {self._seq} belongs")

    def _core(self, name: str, time: int, data: Fields, row: Fields) -> Event:
        type, translate = self._payloads.by_name[name]
        value = translate(data)
        replace, sources = None, []
        if type.project_message is not None:
            replace, sources = self._span(row), self._sources(row)
            if (message := type.project_message(value)) is not None:
                self._payloads.note_message(self._seq, message)
        row.refuse_rest()
        payload = Prepared(type, value, max_bytes=self._max_event_bytes).data
        return Event(
            type.name,
            self._seq,
            time,
            {**payload, "dsh": rest} if (rest := data.rest()) else payload,
            replace=replace,
            sources=sources,
            ignorable=not type.required_on_read,
            max_bytes=self._max_event_bytes,
        )

    def _kept(self, name: str, time: int, row: Fields) -> Event:
        data = row.take_any("data")
        if name == "assistant/attempt":
            self._payloads.note_stream(Fields(data, "$.data"))
        for field in ("surfaceOp", "sourceEventSeqs"):
            if name not in _LOG_ONLY and field in row:
                row.take_any(field)
        row.refuse_rest()
        # It has no effect in dsh, and must not gain one by bearing the name of one of our types.
        name = f"dsh/{name}" if name in CORE.types else name
        return Event(name, self._seq, time, data, ignorable=True, max_bytes=self._max_event_bytes)

    def _span(self, row: Fields) -> Replace | None:
        if row.peek("surfaceOp") == "append":
            row.take("surfaceOp", str)
            return None
        operation = row.open("surfaceOp")
        if operation.take("op", str) != "replace":
            raise Invalid("$.surfaceOp.op: expected 'replace'")
        return Replace(*map(operation.count, self._span_fields))

    def _sources(self, row: Fields) -> list[int]:
        sources: list[int] = []
        for entry in row.optional("sourceEventSeqs", list) or ():
            first, last = entry if isinstance(entry, list) and len(entry) == 2 else (entry, entry)
            if not (is_count(first) and is_count(last) and first <= last < self._seq):
                raise Invalid(f"$.sourceEventSeqs: {entry!r:.60} is not an earlier seq or a range of them")
            self._citations += last - first + 1
            if self._citations > _CITATIONS_PER_EVENT * self._seq:
                raise Invalid(f"the log cites more than the limit of {_CITATIONS_PER_EVENT} sources an event")
            sources += range(first, last + 1)
        return sources
