"""Following the tree of Claude Code's lines, for its files and for the Agent SDK's store."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import attrs

from tether_actors.formats._files.completeness import check_complete, check_counts
from tether_actors.formats._mirroring import Mirror, Said
from tether_actors.formats._transcripts.rows import Row, text_at, time_of
from tether_actors.formats._transcripts.timing import LineCheck
from tether_actors.formats._transcripts.transcript import MAX_REPLY_LINES, Translator
from tether_actors.formats.claude_code import _messages as reading
from tether_actors.log.values.messages import Usage
from tether_actors.log.values.sanitize import sanitize

FORMAT = "claude-code"
# The entry that the Agent SDK makes of a sub-agent's .meta.json.
SIDECAR_TYPE = "agent_metadata"


@attrs.define(eq=False)
class _Round:
    """A prompt, or a reply with its results. The lines of parallel calls fork the tree, but are one round."""

    parent: "_Round | None"
    seqs: list[int] = attrs.Factory(list)
    # For a compaction's boundary: the messages that it keeps, and the line that they follow.
    kept: list[int] = attrs.Factory(list)
    anchor: str | None = None

    def history(self) -> list[int]:
        rounds: list[_Round] = [self]
        while rounds[-1].parent is not None:
            rounds.append(rounds[-1].parent)
        return [seq for round in reversed(rounds) for seq in round.seqs]


class _PlacedLine(NamedTuple):
    round: _Round
    seq: int
    seqs: Sequence[int]


class TreeTranslator(Translator):
    format = FORMAT

    def __init__(self, counted_elsewhere: set[int] | None = None) -> None:
        self._placed: dict[str, _PlacedLine] = {}
        self._head = _Round(None)
        self._awaited: set[str] = set()
        self._usage: dict[str, Usage] = {}
        self._counted = set() if counted_elsewhere is None else counted_elsewhere
        self._reply: str | None = None
        self._is_sidechain: bool | None = None
        self._title_rank = self._last_seq = -1
        self._fingerprints: set[tuple[str, int] | None] = set()
        # A summary is the title of the session that has the line which it names. That may be another one.
        self._summaries: dict[str | None, tuple[int, str]] = {}

    def recall(self, line: dict[str, Any], seq: int, seqs: Sequence[int]) -> None:
        new = [each for each in seqs if each > self._last_seq]
        if self._is_said(line):
            self._enter(line, is_joined=not new)
            self._note(line, new)
        self._new_title(line)
        self._place(line, seq, seqs)

    def translate(self, rows: Sequence[Row], mirror: Mirror) -> Iterator[Row]:
        # For each reply, its lines that are not yet in a message.
        waiting: dict[str | None, deque[dict[str, Any]]] = {}
        for line in self._new_reply_lines(rows):
            waiting.setdefault(_reply_id(line), deque()).append(line)
        # By identity, the lines that were joined to an earlier one.
        joined: dict[int, list[int]] = {}
        for row in rows:
            yield row
            line = row.value
            seqs = joined.pop(id(line), [])
            mirror.set_time(time_of(line.get("timestamp")))
            if seqs:
                self._note(line, [])
            elif self._is_said(line):
                queue = waiting.get(_reply_id(line), deque())
                pieces = [queue.popleft() for _ in range(min(len(queue), MAX_REPLY_LINES))] or [line]
                has_moved = self._enter(line, is_joined=False)
                seqs = self._say(line, pieces, mirror, has_moved)
                self._note(line, seqs)
                joined.update({id(piece): seqs for piece in pieces[1:]})
            title = self._new_title(line)
            if title is not None:
                mirror.set_title(title)
            self._place(line, mirror.source(FORMAT, row.original, seqs), seqs)

    def check_of(self, line: dict[str, Any]) -> LineCheck | None:
        message = line.get("message")
        has_role = "role" in line or text_at(message, "role") is not None
        if not (has_role or line.get("type") in ("user", "assistant")) or line.get("isApiErrorMessage"):
            return None
        if reading.content_of(line) is not None and not self._is_said(line):
            return None
        if type(message) is not dict:
            return partial(check_complete, line)
        check_counts(message.get("usage"), "$.message.usage")
        return partial(check_complete, message, path="$.message")

    def after_gaps(self, rows: Sequence[Row]) -> Iterator[Row]:
        """The first line of the tree may go on from another file."""
        tree = [row for row in rows if text_at(row.value, "uuid")]
        known = {None, "", *(text_at(row.value, "uuid") for row in tree)}
        return (row for row in tree[1:] if text_at(row.value, "parentUuid") not in known)

    def is_sidecar(self, record: dict[str, Any]) -> bool:
        return record.get("type") == SIDECAR_TYPE

    def _new_reply_lines(self, rows: Sequence[Row]) -> Iterator[dict[str, Any]]:
        seen: set[tuple[str, int] | None] = set()
        for row in rows:
            if self._is_said(row.value) and _reply_id(row.value):
                fingerprint = reading.fingerprint(row.value)
                if fingerprint is None or fingerprint not in seen:
                    seen.add(fingerprint)
                    yield row.value

    def _is_said(self, line: dict[str, Any]) -> bool:
        """Early versions wrote a sub-agent's lines into its parent's file. Those are not the parent's."""
        if reading.content_of(line) is None:
            return False
        if text_at(line, "uuid") in self._placed and reading.fingerprint(line) in self._fingerprints:
            return False
        if self._is_sidechain is None:
            self._is_sidechain = bool(line.get("isSidechain"))
        return self._is_sidechain or not line.get("isSidechain")

    def _new_title(self, line: dict[str, Any]) -> str | None:
        found = reading.title_of(line)
        leaf = text_at(line, "leafUuid")
        if found is not None and leaf is not None and leaf not in self._placed:
            self._summaries[leaf] = found
            return None
        found = found or self._summaries.pop(text_at(line, "uuid"), None)
        if found is None or found[0] < self._title_rank:
            return None
        self._title_rank, title = found
        return title

    def _above(self, line: dict[str, Any]) -> _Round:
        if line.get("parentUuid", ...) is None and (line.get("type") == "user" or _is_boundary(line)):
            return _Round(None) if self._head.seqs or self._head.parent else self._head
        parent = self._placed.get(text_at(line, "parentUuid") or "")
        return self._head if parent is None else parent.round

    def _enter(self, line: dict[str, Any], *, is_joined: bool) -> bool:
        """Make the line's round the head. Gives whether it does not follow what is shown."""
        id = _reply_id(line)
        answers = self._awaited.intersection(reading.ids_in(line, "tool_result", "tool_use_id"))
        if is_joined or answers or (id and id == self._reply) or line["type"] == "attachment":
            return False
        above, before = self._above(line), self._head
        self._head = _Round(above)
        if above.anchor is not None:
            self._head.kept, self._head.anchor = above.kept, above.anchor
        if above is not before:
            self._awaited.clear()
        return above is not before

    def _say(
        self, line: dict[str, Any], pieces: list[dict[str, Any]], mirror: Mirror, has_moved: bool
    ) -> list[int]:
        if line["type"] == "assistant":
            (message,) = reading.messages_of(
                "assistant", [b for piece in pieces for b in reading.blocks_of(piece)]
            )
            model = text_at(line, "message", "model")
            said = [Said(message, model and sanitize(model), self._new_usage(pieces))]
            mirror.set_time(time_of(pieces[-1].get("timestamp")))
        else:
            messages = reading.messages_of("user", reading.content_of(line))
            said = [Said(message, is_summary=bool(line.get("isCompactSummary"))) for message in messages]
            prompt = reading.prompt_of(line, messages[0])
            if prompt is not None:
                mirror.begin_turn(prompt)
            elif messages[0].text.startswith("[Request interrupted") and messages[0].role == "user":
                mirror.end_turn("cancelled")
        if not has_moved:
            return list(map(mirror.add, said))
        before, after = self._around(line)
        seqs = mirror.show([*before, *said, *after])
        return seqs[len(before) : len(before) + len(said)]

    def _around(self, line: dict[str, Any]) -> tuple[list[int], list[int]]:
        """What stands before and after a line that begins a round."""
        head = self._head
        if head.anchor is not None and head.anchor == line.get("uuid"):
            return head.history(), head.kept
        return head.history() + head.kept, []

    def _new_usage(self, pieces: list[dict[str, Any]]) -> Usage | None:
        """Each line repeats its reply's usage, and the early ones may have only part of the output."""
        usages = list(filter(None, map(reading.usage_of, pieces)))
        id = _reply_id(pieces[0])
        if not usages or (id is not None and id not in self._usage and hash(id) in self._counted):
            return None
        usage = max(usages, key=lambda each: each.output_tokens)
        return reading.gain(self._usage[id], usage) if id in self._usage else usage

    def _note(self, line: dict[str, Any], new: list[int]) -> None:
        head = self._head
        if head.anchor is not None:
            head.seqs += new + head.kept if head.anchor == line.get("uuid") else head.kept + new
            kept = set(head.kept)
            for uuid, known in list(self._placed.items()):  # What follows a kept line follows the summary.
                if kept.intersection(known.seqs or known.round.seqs[-1:]):
                    self._placed[uuid] = known._replace(round=head)
            head.kept, head.anchor = [], None
        else:
            head.seqs += new
        if line["type"] != "assistant":
            self._awaited.difference_update(reading.ids_in(line, "tool_result", "tool_use_id"))
            self._reply = self._reply if len(head.seqs) > len(new) else None
            return
        self._awaited.update(reading.ids_in(line, "tool_use", "id"))
        self._reply = id = _reply_id(line)
        if id is not None and (usage := reading.usage_of(line)):
            if id not in self._usage or usage.output_tokens > self._usage[id].output_tokens:
                self._usage[id] = usage
            self._counted.add(hash(id))

    def _place(self, line: dict[str, Any], seq: int, seqs: Sequence[int]) -> None:
        self._last_seq = seq
        uuid = text_at(line, "uuid")
        if uuid is None:
            return
        self._fingerprints.add(reading.fingerprint(line))
        if seqs:
            self._placed[uuid] = _PlacedLine(self._head, seq, seqs)
        elif uuid not in self._placed:
            round = self._boundary(line) if _is_boundary(line) else self._above(line)
            self._placed[uuid] = _PlacedLine(round, seq, seqs)

    def _boundary(self, line: dict[str, Any]) -> _Round:
        kept, anchor, shown = set[int](), None, self._head.history()
        match line.get("compactMetadata"):
            case {"preservedMessages": {"uuids": list(uuids), **rest}}:
                named = [self._placed[uuid] for uuid in uuids if type(uuid) is str and uuid in self._placed]
                kept, anchor = {seq for known in named for seq in known.seqs}, text_at(rest, "anchorUuid")
            case {"preservedSegment": {"headUuid": str(head), "tailUuid": str(tail), **rest}} if (
                head in self._placed
            ):
                first = min([self._placed[head].seq, *self._placed[head].seqs])
                last = self._placed[tail].seq if tail in self._placed else self._last_seq
                kept, anchor = {seq for seq in shown if first <= seq <= last}, text_at(rest, "anchorUuid")
        if not kept:
            return _Round(None)
        return _Round(None, kept=[seq for seq in shown if seq in kept], anchor=anchor or "")


def _reply_id(line: dict[str, Any]) -> str | None:
    return text_at(line, "message", "id") if line.get("type") == "assistant" else None


def _is_boundary(line: dict[str, Any]) -> bool:
    return line.get("subtype") == "compact_boundary"
