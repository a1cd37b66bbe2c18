"""Following the tree of Claude Code's lines, for its files and for the Agent SDK's store."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import attrs

from tether_actors.formats._mirroring import Mirror, Said
from tether_actors.formats._transcripts.rows import Row, text_at, time_of
from tether_actors.formats._transcripts.transcript import Translator
from tether_actors.formats.claude_code import _messages as reading
from tether_actors.log.values.messages import Usage
from tether_actors.log.values.sanitize import sanitize

FORMAT = "claude-code"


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


class _Known(NamedTuple):
    round: _Round
    seq: int
    seqs: Sequence[int]


class Lines(Translator):
    format = FORMAT

    def __init__(self, counted_elsewhere: set[int] | None = None) -> None:
        self.known: dict[str, _Known] = {}
        self._head = _Round(None)
        self._awaited: set[str] = set()
        self._usage: dict[str, Usage] = {}
        self._counted = set() if counted_elsewhere is None else counted_elsewhere
        self._reply: str | None = None
        self._is_sidechain: bool | None = None
        self._title_rank = self._last_seq = -1

    def recall(self, line: dict[str, Any], seq: int, seqs: Sequence[int]) -> None:
        new = [each for each in seqs if each > self._last_seq]
        if self._is_said(line):
            self._enter(line, is_joined=not new)
            self._note(line, new)
        self._place(line, seq, seqs)

    def translate(self, rows: Sequence[Row], mirror: Mirror) -> Iterator[Row]:
        pieces: dict[str | None, dict[object, dict[str, Any]]] = {}
        for row in rows:
            if (id := _reply_id(row.value)) and (uuid := text_at(row.value, "uuid")) not in self.known:
                pieces.setdefault(id, {}).setdefault(uuid or object(), row.value)
        joined: dict[str | None, list[int]] = {}
        for row in rows:
            yield row
            line, seqs = row.value, list[int]()
            mirror.set_time(time_of(line.get("timestamp")))
            if self._is_said(line):
                id = _reply_id(line)
                seqs = joined.get(id, [])
                has_moved = self._enter(line, is_joined=bool(seqs))
                new = (
                    []
                    if seqs
                    else self._say(line, [*pieces.get(id, {}).values()] or [line], mirror, has_moved)
                )
                self._note(line, new)
                if id is not None and new:
                    joined[id] = new
                seqs = seqs or new
            elif (title := reading.title_of(line)) and title[0] >= self._title_rank:
                mirror.set_title(title[1])
            self._place(line, mirror.source(FORMAT, row.original, seqs), seqs)

    def _is_said(self, line: dict[str, Any]) -> bool:
        """Early versions wrote a sub-agent's lines into its parent's file. Those are not the parent's."""
        if reading.content_of(line) is None or text_at(line, "uuid") in self.known:
            return False
        if self._is_sidechain is None:
            self._is_sidechain = bool(line.get("isSidechain"))
        return self._is_sidechain or not line.get("isSidechain")

    def _above(self, line: dict[str, Any]) -> _Round:
        if line.get("parentUuid", ...) is None and (line.get("type") == "user" or _is_boundary(line)):
            return _Round(None) if self._head.seqs or self._head.parent else self._head
        parent = self.known.get(text_at(line, "parentUuid") or "")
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
            if reading.is_prompt(line, messages):
                mirror.begin_turn(messages[0].text)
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
        usages, id = list(filter(None, map(reading.usage_of, pieces))), _reply_id(pieces[0])
        if not usages or (id is not None and id not in self._usage and hash(id) in self._counted):
            return None
        usage = max(usages, key=lambda each: each.output_tokens)
        return reading.gain(self._usage[id], usage) if id in self._usage else usage

    def _note(self, line: dict[str, Any], new: list[int]) -> None:
        head = self._head
        if head.anchor is not None:
            head.seqs += new + head.kept if head.anchor == line.get("uuid") else head.kept + new
            kept = set(head.kept)
            for uuid, known in list(self.known.items()):  # What follows a kept line follows the summary.
                if kept.intersection(known.seqs or known.round.seqs[-1:]):
                    self.known[uuid] = known._replace(round=head)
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
        if title := reading.title_of(line):
            self._title_rank = max(self._title_rank, title[0])
        if (uuid := text_at(line, "uuid")) is not None and uuid not in self.known:
            round = self._head if seqs else self._boundary(line) if _is_boundary(line) else self._above(line)
            self.known[uuid] = _Known(round, seq, seqs)

    def _boundary(self, line: dict[str, Any]) -> _Round:
        kept, anchor, shown = set[int](), None, self._head.history()
        match line.get("compactMetadata"):
            case {"preservedMessages": {"uuids": list(uuids), **rest}}:
                named = [self.known[uuid] for uuid in uuids if type(uuid) is str and uuid in self.known]
                kept, anchor = {seq for known in named for seq in known.seqs}, text_at(rest, "anchorUuid")
            case {"preservedSegment": {"headUuid": str(head), "tailUuid": str(tail), **rest}} if (
                head in self.known
            ):
                first = min([self.known[head].seq, *self.known[head].seqs])
                last = self.known[tail].seq if tail in self.known else self._last_seq
                kept, anchor = {seq for seq in shown if first <= seq <= last}, text_at(rest, "anchorUuid")
        return _Round(None, kept=[seq for seq in shown if seq in kept], anchor=anchor or "" if kept else None)


def _reply_id(line: dict[str, Any]) -> str | None:
    return text_at(line, "message", "id") if line.get("type") == "assistant" else None


def _is_boundary(line: dict[str, Any]) -> bool:
    return line.get("subtype") == "compact_boundary"
