"""The lines of a Codex rollout as events."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import attrs
import orjson

from tether_actors.errors import FormatError
from tether_actors.formats import openai_responses
from tether_actors.formats._files.completeness import check_complete, check_counts
from tether_actors.formats._mirroring import Mirror, Said
from tether_actors.formats._transcripts.rows import Row, text_at, time_of
from tether_actors.formats._transcripts.timing import LineCheck
from tether_actors.formats._transcripts.transcript import MAX_REPLY_LINES, Translator
from tether_actors.log.values import vocabulary
from tether_actors.log.values.json_values import is_count
from tether_actors.log.values.messages import Block, Message, Opaque, Role, Text, Usage
from tether_actors.log.values.sanitize import sanitize

FORMAT = "codex"

_CODEX_FIELDS = {"internal_chat_message_metadata_passthrough", "metadata"}
_SENT = re.compile("message|reasoning|compaction(_summary)?|.*_(call|output)")
# The parts of a user message that Codex itself takes for context.
_CONTEXT = re.compile(
    r"""
    <( environment_context | user_instructions | user_shell_command | turn_aborted | subagent_notification
     | skill | permissions | instructions | goal_context | codex_internal_context | recommended_plugins
     | external_[^\s>]+ | hook_prompt | agent_message_board_notification
    )[\s>] .* </\1 (?:\ instructions)? >
    | \#\ AGENTS\.md\ instructions .*
    | Warning:\ (?: apply_patch\ was\ requested\ via | The\ maximum\ number\ of\ unified\ exec\ processes
                 | Your\ account\ was\ flagged\ for\ potentially\ high-risk ) .*
    """,
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
# Events for the interface that repeat a message, and the role of each.
_COPIES: dict[object, Role] = {"user_message": "user", "agent_message": "assistant"}
_TOKENS = (
    "input_tokens",
    "output_tokens",
    "cached_input_tokens",
    "cache_write_input_tokens",
    "reasoning_output_tokens",
)


def kind_and_payload(line: dict[str, Any]) -> tuple[object, dict[str, Any]]:
    """A line's kind and payload. The oldest files have bare items."""
    payload = line.get("payload")
    if type(payload) is not dict:
        return "response_item", line
    return text_at(payload if line.get("type") == "event_msg" else line, "type"), payload


def _agent_part(part: object) -> Block:
    text = text_at(part, "text")
    return Text(sanitize(text)) if text else Opaque("agent_message", {"part": sanitize(part)})


def _message_of(item: object) -> Message | None:
    """None for an item that is Codex's own, and that no provider would take."""
    match item:
        case {"type": "agent_message", "content": list(parts)}:
            return Message.user(*map(_agent_part, parts))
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
    texts = [block.text.strip() for block in message.content if type(block) is Text]
    return message.role == "user" and not any(map(_CONTEXT.fullmatch, texts))


def is_prompt_line(line: dict[str, Any]) -> bool:
    kind, payload = kind_and_payload(line)
    message = _message_of(payload) if kind == "response_item" and payload.get("role") == "user" else None
    return message is not None and _is_prompt(message)


def is_reply_line(line: dict[str, Any]) -> bool:
    """Whether it has a part of a reply, or a reply's usage."""
    kind, payload = kind_and_payload(line)
    if kind == "response_item":
        message = _message_of(payload)
        return message is not None and message.role == "assistant"
    return kind == "token_usage_record" or (kind == "token_count" and bool(payload.get("info")))


class RolloutTranslator(Translator):
    format = FORMAT

    def __init__(self) -> None:
        self._prompts: set[int] = set()
        self._provider = "openai"
        self._model: str | None = None
        self._total: object = None
        # The last response's usage, if only one of the two kinds of line has reported it so far.
        self._unpaired: tuple[object, Usage] | None = None
        self._responses: set[str] = set()
        self._has_items = False

    def recall(self, line: dict[str, Any], seq: int, seqs: Sequence[int]) -> None:
        kind, payload = kind_and_payload(line)
        self._has_items |= kind == "response_item" and bool(seqs)
        if kind == "user_message" or is_prompt_line(line):
            self._prompts.update(seqs)
        else:
            self._new_context(kind, payload)
            self._new_usage(kind, payload)

    def check_of(self, line: dict[str, Any]) -> LineCheck | None:
        kind, payload = kind_and_payload(line)
        match kind, payload:
            case "token_count", {"info": {"last_token_usage": usage}}:
                check_counts(usage, "$.payload.info.last_token_usage")
            case "token_usage_record", {"usage": usage}:
                check_counts(usage, "$.payload.usage")
        has_content = "content" in payload or "parts" in payload or "message" in payload
        if "role" in payload or (kind == "response_item" and has_content):
            return partial(check_complete, payload, path="$" if payload is line else "$.payload")
        return None

    def translate(self, rows: Sequence[Row], mirror: Mirror) -> Iterator[Row]:
        parts = [kind_and_payload(row.value) for row in rows]
        self._has_items |= any(kind == "response_item" and "role" in payload for kind, payload in parts)
        # By index, the rows that were joined to an earlier one.
        joined: dict[int, list[int]] = {}
        for at, row in enumerate(rows):
            yield row
            kind, payload = parts[at]
            mirror.set_time(time_of(row.value.get("timestamp")))
            seqs = joined.pop(at, [])
            if kind == "compacted":
                seqs = self._compact(payload, mirror)
            elif kind in _COPIES and not self._has_items and (text := text_at(payload, "message")):
                seqs = self._add(Message(_COPIES[kind], sanitize(text)), mirror, may_be_prompt=True)
            elif kind != "response_item":
                self._act(kind, payload, mirror)
            elif not seqs and (message := _message_of(payload)) is not None:
                later: list[int] = []
                if message.role == "assistant":
                    message, later = _whole_reply(message, parts, at)
                    mirror.set_time(time_of(rows[max(later, default=at)].value.get("timestamp")))
                seqs = self._add(message, mirror, may_be_prompt=payload.get("role") == "user")
                joined.update(dict.fromkeys(later, seqs))
            mirror.source(FORMAT, row.original, seqs)

    def _add(self, message: Message, mirror: Mirror, *, may_be_prompt: bool) -> list[int]:
        is_prompt = may_be_prompt and _is_prompt(message)
        if is_prompt:
            mirror.begin_turn(message.text)
        seq = mirror.add(Said(message, self._model))
        if is_prompt:
            self._prompts.add(seq)
        return [seq]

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
        starts = [at for at, seq in enumerate(mirror.nodes) if seq in self._prompts][-count:]
        if starts:
            mirror.end_turn()
            mirror.show(mirror.nodes[: starts[0]])

    def _new_context(self, kind: object, payload: dict[str, Any]) -> vocabulary.RequestContext | None:
        if kind == "session_meta":
            self._provider = sanitize(text_at(payload, "model_provider") or self._provider)
        model = sanitize(text_at(payload, "model")) if kind == "turn_context" else None
        if model in (None, self._model):
            return None
        self._model = model
        return vocabulary.RequestContext(self._provider, model)

    def _new_usage(self, kind: object, payload: dict[str, Any]) -> Usage | None:
        """A count is written again and again, and newer files report a response in two ways."""
        response = text_at(payload, "response_id")
        match kind, payload:
            case "token_count", {"info": {"total_token_usage": total, "last_token_usage": last}} if (
                total != self._total
            ):
                self._total, usage = total, _usage(last)
            case "token_usage_record", {"usage": tokens} if response not in self._responses:
                if response is not None:
                    self._responses.add(response)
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
            messages = []
            for index, item in enumerate(items):
                message = _message_of(item)
                read = [] if message is None else [message]
                if type(item) is dict and "role" in item:
                    check_complete(item, read, f"$.payload.replacement_history[{index}]")
                messages += read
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
    blocks = list(first.content)
    places: list[int] = []
    for at in range(start + 1, len(parts)):
        kind, payload = parts[at]
        if kind in ("turn_context", "task_complete", "turn_aborted", "compacted", "thread_rolled_back"):
            break
        if len(places) + 1 == MAX_REPLY_LINES:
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
