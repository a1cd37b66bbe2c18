"""The lines of a Codex rollout as events."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import orjson

from tether_actors.errors import FormatError
from tether_actors.formats import openai_responses
from tether_actors.formats._mirroring import Mirror, Said
from tether_actors.formats._transcripts.rows import Row, text_at, time_of
from tether_actors.formats._transcripts.transcript import Translator
from tether_actors.log.values import vocabulary
from tether_actors.log.values.json_values import is_count
from tether_actors.log.values.messages import Message, Usage
from tether_actors.log.values.sanitize import sanitize

FORMAT = "codex"

_CODEX_FIELDS = {"internal_chat_message_metadata_passthrough", "metadata"}
_SENT = re.compile("message|reasoning|compaction(_summary)?|.*_(call|output)")
_INJECTED = re.compile(
    r"\s*(# AGENTS\.md instructions|<(environment_context|user_instructions|user_shell_command|turn_aborted"
    r"|subagent_notification|skill|permissions instructions|INSTRUCTIONS)[ >])"
)
_TOKENS = (
    "input_tokens",
    "output_tokens",
    "cached_input_tokens",
    "cache_write_input_tokens",
    "reasoning_output_tokens",
)


def _parts(line: dict[str, Any]) -> tuple[object, dict[str, Any]]:
    """A line's kind and payload. The oldest files have bare items."""
    if type(payload := line.get("payload")) is not dict:
        return "response_item", line
    return payload.get("type") if line.get("type") == "event_msg" else line.get("type"), payload


def _message_of(item: object) -> Message | None:
    """None for an item that is Codex's own, and that no provider would take."""
    match item:
        case {"type": "agent_message", "content": list(parts)}:
            return Message.user(*[sanitize(text) for part in parts if (text := text_at(part, "text"))])
        case {"type": str(kind), **rest} if _SENT.fullmatch(kind):
            sent = {"type": kind} | {name: value for name, value in rest.items() if name not in _CODEX_FIELDS}
        case _:
            return None
    if type(output := sent.get("output")) is dict:
        text = text_at(output, "text") or text_at(output, "content")
        sent["output"] = text or orjson.dumps(sanitize(output)).decode()
    with contextlib.suppress(FormatError):
        return openai_responses.parse([sent])[0]
    return openai_responses.parse([sanitize(sent)])[0]


def _usage(tokens: object) -> Usage | None:
    if type(tokens) is not dict:
        return None
    counts: list[Any] = [tokens.get(name) for name in _TOKENS]
    asked, answered, read, written, reasoning = (n if is_count(n) else 0 for n in counts)
    return Usage(max(0, asked - read - written), answered, read, written, reasoning)


def _is_prompt(message: Message) -> bool:
    return message.role == "user" and not _INJECTED.match(message.text)


class Lines(Translator):
    format = FORMAT

    def __init__(self) -> None:
        self._prompts: set[int] = set()
        self._provider = "openai"
        self._model: str | None = None
        self._total: object = None
        # The last response's usage, if only one of the two kinds of line has reported it so far.
        self._unpaired: tuple[object, Usage] | None = None
        self._responses: set[str] = set()

    def recall(self, line: dict[str, Any], seq: int, seqs: Sequence[int]) -> None:
        kind, payload = _parts(line)
        if kind == "response_item" and seqs and payload.get("role") == "user":
            if (message := _message_of(payload)) is not None and _is_prompt(message):
                self._prompts.update(seqs)
        else:
            self._new_context(kind, payload)
            self._new_usage(kind, payload)

    def translate(self, rows: Sequence[Row], mirror: Mirror) -> Iterator[Row]:
        parts = [_parts(row.value) for row in rows]
        joined: dict[int, list[int]] = {}
        for at, (row, (kind, payload)) in enumerate(zip(rows, parts, strict=True)):
            yield row
            mirror.set_time(time_of(row.value.get("timestamp")))
            seqs = joined.pop(at, [])
            if kind == "compacted":
                seqs = self._compact(payload, mirror)
            elif kind != "response_item":
                self._act(kind, payload, mirror)
            elif not seqs and (message := _message_of(payload)) is not None:
                places, is_prompt = list[int](), payload.get("role") == "user" and _is_prompt(message)
                if message.role == "assistant":
                    message, places = _whole_reply(message, parts, at)
                    mirror.set_time(time_of(rows[max(places, default=at)].value.get("timestamp")))
                elif is_prompt:
                    mirror.begin_turn(message.text)
                seqs = [mirror.add(Said(message, self._model))]
                joined.update(dict.fromkeys(places, seqs))
                if is_prompt:
                    self._prompts.update(seqs)
            mirror.source(FORMAT, row.original, seqs)

    def _act(self, kind: object, payload: dict[str, Any], mirror: Mirror) -> None:
        if (usage := self._new_usage(kind, payload)) is not None:
            mirror.append(vocabulary.MODEL_USAGE, vocabulary.ModelUsage(usage, self._model))
        elif (context := self._new_context(kind, payload)) is not None:
            mirror.append(vocabulary.REQUEST_CONTEXT, context)
        elif kind in ("task_complete", "turn_aborted"):
            mirror.end_turn("completed" if kind == "task_complete" else "cancelled")
        elif kind == "thread_name_updated" and (title := text_at(payload, "thread_name")):
            mirror.set_title(title)
        elif kind == "thread_rolled_back" and is_count(count := payload.get("num_turns")) and count:
            self._roll_back(count, mirror)

    def _roll_back(self, count: int, mirror: Mirror) -> None:
        if starts := [at for at, seq in enumerate(mirror.nodes) if seq in self._prompts][-count:]:
            mirror.end_turn()
            mirror.show(mirror.nodes[: starts[0]])

    def _new_context(self, kind: object, payload: dict[str, Any]) -> vocabulary.RequestContext | None:
        if kind == "session_meta":
            self._provider = sanitize(text_at(payload, "model_provider") or self._provider)
        if kind != "turn_context" or (model := sanitize(text_at(payload, "model"))) in (None, self._model):
            return None
        self._model = model
        return vocabulary.RequestContext(self._provider, model)

    def _new_usage(self, kind: object, payload: dict[str, Any]) -> Usage | None:
        """A count is written again and again, and newer files report a response in two ways."""
        match kind, payload:
            case "token_count", {"info": {"total_token_usage": total, "last_token_usage": last}} if (
                total != self._total
            ):
                self._total, usage = total, _usage(last)
            case "token_usage_record", {"usage": tokens} if (
                id := text_at(payload, "response_id")
            ) not in self._responses:
                self._responses.update([id] if id else [])
                usage = _usage(tokens)
            case _:
                return None
        is_repeat = self._unpaired is not None and self._unpaired[0] != kind and self._unpaired[1] == usage
        self._unpaired = None if is_repeat or usage is None else (kind, usage)
        return None if is_repeat else usage

    def _compact(self, payload: dict[str, Any], mirror: Mirror) -> list[int]:
        """The new history repeats earlier messages. Those stay where they are."""
        shown = [(seq, mirror.message(seq)) for seq in mirror.nodes]
        if type(items := payload.get("replacement_history")) is list:
            messages = list(filter(None, map(_message_of, items)))
        else:
            messages = [message for seq, message in shown if seq in self._prompts]
            messages.append(Message.user(sanitize(text_at(payload, "message") or "")))
        places: dict[object, list[int | Said]] = {}
        for seq, message in reversed(shown):
            places.setdefault(_gist(message), []).append(seq)
        wanted = [(places.get(_gist(each)) or [Said(each, is_summary=True)]).pop() for each in messages]
        return [seq for seq, each in zip(mirror.show(wanted), wanted, strict=True) if isinstance(each, Said)]


def _gist(message: Message) -> object:
    return message.role, message.text or message


def _whole_reply(
    first: Message, parts: Sequence[tuple[object, dict[str, Any]]], start: int
) -> tuple[Message, list[int]]:
    """A reply has a line for each item. Also gives where the later ones are."""
    blocks, places = list(first.content), []
    for at in range(start + 1, len(parts)):
        kind, payload = parts[at]
        if kind in ("turn_context", "task_complete", "turn_aborted", "compacted", "thread_rolled_back"):
            break
        if kind == "response_item":
            if str(payload.get("type")).endswith("call_output") or payload.get("role") == "user":
                break
            if (message := _message_of(payload)) is not None:
                if message.role != "assistant":
                    break
                blocks += message.content
                places.append(at)
    return attrs.evolve(first, content=blocks), places
