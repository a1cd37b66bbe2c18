"""The data that the page draws: updates that it merges. A file has one for each session; a server, more."""

import itertools
import re
from collections.abc import Generator

import tether_actors as ta
from tether_actors import events
from tether_actors.cli import sessions, terminal
from tether_actors.cli.blocks import entry_json
from tether_actors.cli.view.markdown import tree_of, verbatim_tree_of
from tether_actors.cli.view.spans import Json as Json
from tether_actors.cli.view.spans import Spans
from tether_actors.cli.view.standing import standing
from tether_actors.formats._providers.reading import field
from tether_actors.log.fold.activity import looking_back, outline
from tether_actors.log.fold.snapshot import state_of
from tether_actors.log.values import vocabulary

_PREVIEW_EVENTS = 200
_EVENTS_A_SLICE = 100
_STREAM_ENDS = events.STEP_START.name, events.STEP_END.name, events.ASSISTANT_MESSAGE.name
# How Codex reports a command that failed: above its output, or in JSON after it.
_EXIT_CODE = re.compile(
    r"(?:(?:Chunk ID|Wall time): .*\n)*(?:Exit code:|Process exited with code) (-?[1-9]\d*)\n"
    r'|\{"output":.*"metadata": ?\{"exit_code": ?(-?[1-9]\d*)'
)
_ANTHROPIC_STOPS = {"max_tokens": "length", "refusal": "refused"}


def heading(info: ta.SessionInfo) -> Json:
    header = info.header
    return {
        "id": str(header.id),
        "label": sessions.label(header),
        "named": header.name is not None or "label" in header.metadata,
        "title": info.title,
        "preview": info.preview,
        "parent": header.parent_id and str(header.parent_id),
        "origin": header.origin,
        "call": header.parent_call,
        "created": header.created_at,
        "inherited": header.inherited_event_count,
    }


async def source_of(host: ta.Host, root: ta.SessionInfo) -> Json | None:
    """The parent of a run's first session, if that has one still."""
    try:
        return heading(await host.info(root.header.parent_id)) if root.header.parent_id else None
    except (ta.SessionNotFoundError, ta.CorruptSessionError):
        return None


def unreadable(info: ta.SessionInfo, why: str) -> Json:
    note = {
        "seq": info.header.inherited_event_count,
        "tone": "error",
        "text": "It cannot be read",
        "detail": why,
    }
    return heading(info) | {"status": "unreadable", "items": [note], "stats": sessions.stats_json(ta.Stats())}


def shared_with(parent: ta.Snapshot | None, child: ta.Snapshot) -> int:
    """How many of the child's events the page can take from the parent."""
    count = child.header.inherited_event_count
    return count if parent is not None and parent.event_at(count - 1) == child.event_at(count - 1) else 0


def preview_start(snapshot: ta.Snapshot, shared: int) -> int:
    """From where to read, for a first look at a long log."""
    earlier = itertools.islice(looking_back(snapshot, snapshot.next_offset, shared), _PREVIEW_EVENTS, None)
    candidates = list(itertools.islice(earlier, _PREVIEW_EVENTS))
    for event in candidates:
        if event.is_a(events.TURN_START):
            return event.seq
    return candidates[0].seq if candidates else shared


class Reader:
    """Follows one session from `start`. Each update has what is new since the last."""

    def __init__(self, shared: int, start: int) -> None:
        self.offset = start
        self._about = {"shared": shared, "whole": start == shared}
        self._spans = Spans()
        self._stream_start = self._stream_stop = start
        self._chunks: list[events.Chunk] = []
        self._step: int | None = None
        self._first_chunk: int | None = None
        self._revision = self._generation = -1

    def update(
        self, info: ta.SessionInfo, snapshot: ta.Snapshot, *, is_dead: bool
    ) -> Generator[None, None, Json]:
        """It pauses often."""
        items: list[Json] = []
        spans: list[Json] = []
        for count, event in enumerate(outline(snapshot, self.offset, snapshot.next_offset), 1):
            bars = self._spans.take(snapshot, event) if snapshot.is_own_seq(event.seq) else []
            item = self._item(snapshot, event)
            if item is not None:
                items.append(item)
                if item.get("exit_code") or item.get("stop"):
                    bars = [bar if bar["kind"] == "wait" else bar | {"outcome": "error"} for bar in bars]
            spans += bars
            if not count % _EVENTS_A_SLICE:
                yield
        self.offset = snapshot.next_offset
        erasure = snapshot.latest(events.ERASURE)
        title = snapshot.latest(events.SESSION_TITLE)
        is_inherited = (
            title is not None and not snapshot.is_own_seq(title.seq) and info.title == title.data["title"]
        )
        return {
            **heading(info),
            **self._about,
            **self._surface(snapshot),
            "title": None if is_inherited else info.title or (title and title.data["title"]),
            "length": snapshot.next_offset,
            "erasure": erasure and erasure.seq,
            **standing(info, snapshot, is_dead=is_dead),
            "stats": sessions.stats_json(snapshot.own_stats),
            "items": items,
            "spans": spans,
            "unsettled": self._spans.unsettled(),
            "resumed": self._spans.resumed,
            "pending": {f"{call.seq} {call.index}": _state_of(call) for call in snapshot.pending_calls},
            "inbox": [entry.message.text for entry in snapshot.inbox],
            "on_the_way": max(0, (info.inbox_size or 0) - len({entry.seq for entry in snapshot.inbox})),
            "stream": self._streamed(snapshot, snapshot.next_offset),
        }

    def _surface(self, snapshot: ta.Snapshot) -> Json:
        surface = snapshot.surface
        changed: Json = {}
        if surface.revision != self._revision:
            changed["seen"] = [entry.seq for entry in snapshot.entries()]
        if surface.content_generation != self._generation:
            changed["projected"] = [_message(snapshot.events[seq], m) for seq, m in surface.projected.items()]
        self._revision, self._generation = surface.revision, surface.content_generation
        return changed

    def _item(self, snapshot: ta.Snapshot, event: ta.Event) -> Json | None:
        """A message, or a note on what happened between two."""
        type = state_of(snapshot).definitions.types.get(event.type_name)
        message = type.project_message(event.read(type)) if type and type.project_message else None
        if message is None and event.is_a(events.ASSISTANT_MESSAGE):
            reply = event.read(events.ASSISTANT_MESSAGE).message
            message = reply if _stop_of(reply) else None
        if event.is_a(events.ASSISTANT_CHUNK) and self._first_chunk is None:
            self._first_chunk = event.seq
        item = None if message is None else _message(event, message)
        if event.replace is not None:
            item = (item or {"seq": event.seq, "tone": "plain", "text": "Rewound"}) | {"hides": event.sources}
        elif event.is_a(events.CHECKOUT):
            hidden = event.read(events.CHECKOUT).hidden
            item = {"seq": event.seq, "tone": "plain", "text": "Went to another branch", "hides": hidden}
            item["is_checkout"] = True
        elif event.is_a(vocabulary.ATTEMPT_END):
            item = _attempt_note(event)
        elif event.is_a(vocabulary.DECISION):
            verdict = event.read(vocabulary.DECISION).verdict
            item = {"seq": event.seq, "tone": "plain", "text": f"A call's wait ended: {verdict}"}
        elif event.is_a(events.TURN_END):
            end = event.read(events.TURN_END)
            if end.reason not in ("completed", "parked"):
                tone = "error" if end.reason == "error" else "warn"
                text = f"Turn {end.turn} ended: {end.reason}"
                item = {"seq": event.seq, "tone": tone, "text": text, "detail": end.detail, "ends_turn": True}
        elif event.is_a(events.STEP_END) and self._step is not None:
            lost = self._streamed(snapshot, event.seq)
            text = "Streamed, but never finished" if lost else "The model gave no reply"
            item = {"seq": event.seq, "tone": "warn" if lost else "plain", "text": text, "lost": lost}
        if event.type_name in _STREAM_ENDS and event.replace is None:
            if item is not None:
                item["asked_at"] = self._asked_at(event)
            self._first_chunk = None
            self._step = event.seq if event.is_a(events.STEP_START) else None
            self._stream_start = self._stream_stop = event.seq + 1
            self._chunks = []
        return item

    def _asked_at(self, end: ta.Event) -> int:
        """What was logged before the model began to speak was sent to it, unless its reply says otherwise."""
        if self._step is None:
            return end.seq
        if end.is_a(events.ASSISTANT_MESSAGE) and end.read(events.ASSISTANT_MESSAGE).overtaken:
            return self._step
        return self._first_chunk or end.seq

    def _streamed(self, snapshot: ta.Snapshot, stop: int) -> Json | None:
        """The chunks since the last reply, as a message."""
        last = snapshot.latest(events.ASSISTANT_CHUNK)
        if last is None or last.seq < self._stream_start:
            return None
        new = snapshot.events_between(self._stream_stop, stop)
        self._chunks += [
            each.read(events.ASSISTANT_CHUNK) for each in new if each.is_a(events.ASSISTANT_CHUNK)
        ]
        self._stream_stop = stop
        blocks: list[ta.Block] = []
        for kind, run in itertools.groupby(self._chunks, lambda chunk: chunk.kind):
            text = "".join(f"{chunk.name} {chunk.text}" if chunk.name else chunk.text for chunk in run)
            if text and kind != "other":
                blocks.append(ta.Reasoning(text) if kind == "reasoning" else ta.Text(text))
        said = _message(snapshot.events[stop - 1], ta.Message.assistant(*blocks))
        return said | {"asked_at": self._first_chunk} if blocks else None


def _state_of(call: ta.PendingCall) -> str:
    return call.waits_for or ("approved" if call.is_cleared_to_start else call.state)


def _attempt_note(event: ta.Event) -> Json | None:
    end = event.read(vocabulary.ATTEMPT_END)
    note = {"seq": event.seq, "retry_at": end.retry_at, "ends_attempt": True}
    if end.failure is not None:
        tone = "warn" if end.outcome == "passing" else "error"
        said = {"text": f"The attempt failed: {end.failure.type}", "detail": end.failure.text}
        return note | said | {"tone": tone, "traceback": end.failure.traceback}
    if end.outcome == "crashed":
        return note | {"tone": "warn", "text": "Its worker died"}
    if end.outcome in ("paused", "stopped"):
        return note | {"tone": "plain", "text": f"The run was {end.outcome}"}
    return None


def _stop_of(reply: ta.Message) -> str | None:
    """Why a reply ended before the model had finished it."""
    stop = reply.extra.get("stop") or _ANTHROPIC_STOPS.get(
        str(field(reply.extra, "anthropic", "stop_reason"))
    )
    if stop in ("length", "refused", "failed"):
        return str(stop)
    for block in reply.content:
        marks = field(block.extra, "openai_chat", "field"), field(block.extra, "openai_responses", "type")
        if "refusal" in marks:
            return "refused"
    return None


def _message(event: ta.Event, said: ta.Message) -> Json:
    message = entry_json(ta.Entry(event.seq, said), with_extra=False)
    message["time"] = event.time
    for block in [inner for outer in message["content"] for inner in outer.get("content", [outer])]:
        if block["type"] == "opaque":  # As text, since JavaScript would round its large integers.
            block["data"] = terminal.json_bytes(block["data"]).decode()
        elif block["type"] == "text" and said.role != "tool":
            block["tree"] = (tree_of if said.role == "assistant" else verbatim_tree_of)(block["text"])
    if event.is_a(events.ASSISTANT_MESSAGE):
        reply = event.read(events.ASSISTANT_MESSAGE)
        usage = reply.usage and [
            reply.usage.total_tokens - reply.usage.output_tokens,
            reply.usage.output_tokens,
        ]
        message |= {"model": reply.model, "tokens": usage, "interrupted": reply.interrupted}
        message["stop"] = _stop_of(reply.message)
    elif event.is_a(events.TOOL_RESULT):
        message["code"] = event.data.get("code")
        exited = _EXIT_CODE.match(said.text)
        message["exit_code"] = exited and (exited[1] or exited[2])
    return message
