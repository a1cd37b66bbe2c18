"""The data that the page's scripts draw."""

from collections.abc import Iterator
from typing import Any

import attrs

import tether_actors as ta
from tether_actors import events
from tether_actors.cli import sessions, terminal
from tether_actors.cli.blocks import entry_json
from tether_actors.cli.view.spans import spans_of

_VERSION = 1


class Contents:
    """Sessions name their messages by index, so what is both said and seen, or inherited, is held once."""

    def __init__(self) -> None:
        self._sessions: list[dict[str, Any]] = []
        self._messages: list[dict[str, Any]] = []
        self._indexes: dict[tuple[ta.Event, ta.Event | None], int] = {}
        self._total = ta.Stats()

    def to_json(self) -> dict[str, Any]:
        total = sessions.stats_json(self._total)
        return {"version": _VERSION, "total": total, "sessions": self._sessions, "messages": self._messages}

    def add(self, snapshot: ta.Snapshot, depth: int) -> None:
        log, changed_at = snapshot.events, snapshot.surface.projected_at
        stats = snapshot.own_stats
        self._total += stats
        self._sessions.append(
            {
                **_heading(snapshot.header, depth),
                "title": _own_title(snapshot),
                "status": _status(snapshot),
                "stats": sessions.stats_json(stats),
                "spans": [attrs.asdict(span, recurse=False) for span in spans_of(snapshot.own_events())],
                "said": [self._index(entry, log[entry.seq], None) for entry in snapshot.transcript()],
                "seen": [
                    self._index(e, log[e.seq], log[changed_at[e.seq]] if e.seq in changed_at else None)
                    for e in snapshot.entries()
                ],
                "notes": list(_notes(snapshot)),
                "pending": {f"{call.seq} {call.id}": call.state for call in snapshot.pending_calls},
            }
        )

    def add_unreadable(self, header: ta.Header, depth: int, why: str) -> None:
        self.add(ta.Log.create().snapshot(), depth)
        note = {
            "seq": header.inherited_event_count,
            "tone": "error",
            "text": "It cannot be read",
            "detail": why,
        }
        self._sessions[-1] |= {**_heading(header, depth), "status": "unreadable", "notes": [note]}

    def _index(self, entry: ta.Entry, event: ta.Event, changed_by: ta.Event | None) -> int:
        index = self._indexes.setdefault((event, changed_by), len(self._messages))
        if index == len(self._messages):
            self._messages.append(_message(entry, event))
        return index


def _heading(header: ta.Header, depth: int) -> dict[str, Any]:
    return {
        "id": str(header.id),
        "label": sessions.label(header),
        "named": header.name is not None or "label" in header.metadata,
        "parent": header.parent_id and str(header.parent_id),
        "origin": header.origin,
        "created": header.created_at,
        "inherited": header.inherited_event_count,
        "depth": depth,
    }


def _own_title(snapshot: ta.Snapshot) -> str | None:
    """An inherited title would give a fork the same name as its parent."""
    title = snapshot.latest(events.SESSION_TITLE)
    return title.read(events.SESSION_TITLE).title if title and snapshot.is_own_seq(title.seq) else None


def _status(snapshot: ta.Snapshot) -> str | None:
    if snapshot.open_turn is not None:
        return "unfinished"
    end = snapshot.latest(events.TURN_END)
    return end.read(events.TURN_END).reason if end and snapshot.is_own_seq(end.seq) else None


def _message(entry: ta.Entry, event: ta.Event) -> dict[str, Any]:
    message = entry_json(entry, with_extra=False)
    message["time"] = event.time
    for block in [inner for outer in message["content"] for inner in outer.get("content", [outer])]:
        if block["type"] == "opaque":  # As text, since JavaScript would round its large integers.
            block["data"] = terminal.json_bytes(block["data"]).decode()
    if event.replace is not None:
        message["replaces"] = len(event.sources)
    if event.is_a(events.ASSISTANT_MESSAGE):
        reply = event.read(events.ASSISTANT_MESSAGE)
        usage = reply.usage and [
            reply.usage.total_tokens - reply.usage.output_tokens,
            reply.usage.output_tokens,
        ]
        message |= {"model": reply.model, "tokens": usage, "interrupted": reply.interrupted}
    elif event.is_a(events.TOOL_RESULT):
        message["code"] = event.read(events.TOOL_RESULT).code
    return message


def _notes(snapshot: ta.Snapshot) -> Iterator[dict[str, Any]]:
    """What happened between the messages."""
    streamed: list[ta.Event] = []
    for event in snapshot.events:
        if event.replace is not None:
            what = "Rewound" if event.is_a(events.HISTORY_RETRACT) else "Replaced for the model"
            yield {
                "seq": event.seq,
                "tone": "plain",
                "text": f"{what}: #{event.replace.first} to #{event.replace.last}",
            }
        elif event.is_a(events.ASSISTANT_CHUNK):
            streamed.append(event)
        elif event.is_a(events.ASSISTANT_MESSAGE):
            streamed.clear()
        elif event.is_a(events.STEP_END):
            yield from _stream_note(streamed)
            streamed.clear()
        elif event.is_a(events.TURN_END) and (end := event.read(events.TURN_END)).reason != "completed":
            tone = "error" if end.reason == "error" else "warn"
            yield {
                "seq": event.seq,
                "tone": tone,
                "text": f"Turn {end.turn} ended: {end.reason}",
                "detail": end.detail,
            }
    yield from _stream_note(streamed)


def _stream_note(streamed: list[ta.Event]) -> Iterator[dict[str, Any]]:
    if text := "".join(event.read(events.ASSISTANT_CHUNK).text for event in streamed):
        yield {
            "seq": streamed[-1].seq,
            "tone": "warn",
            "text": "Streamed, but never finished",
            "detail": text,
        }
