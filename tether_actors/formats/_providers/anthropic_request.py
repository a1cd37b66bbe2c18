"""A history as the messages of a request to Anthropic."""

import functools

from tether_actors.formats._providers import anthropic_rules as rules
from tether_actors.formats._providers import history, writing
from tether_actors.formats._providers.anthropic_rules import THINKING
from tether_actors.formats._providers.history import Answer, Late, Reply
from tether_actors.formats._providers.placeholders import is_placeholder
from tether_actors.formats._providers.reading import field, listed
from tether_actors.formats._providers.thinking import Prefixes
from tether_actors.formats._providers.writing import Json, own_fields, plain_text, present
from tether_actors.log.fold.calls import is_interim
from tether_actors.log.fold.replies import WITHHELD
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.messages import (
    Block,
    Media,
    Message,
    Opaque,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

KEY = "anthropic"

_MAX_NAME = 128
_TOOL_CHANGES = ("tool_addition", "tool_removal")
_VOID_AFTER_FALLBACK = (*THINKING, "tool_use", "connector_text")
_SYSTEM_SETTINGS = ("clear_at", "output_config")
# Where the kinds that we keep as they came may stand. A kind that is not here is trusted anywhere.
_PLACES = {
    **dict.fromkeys(("image", "document", "search_result"), ("user", "result")),
    **dict.fromkeys(("tool_reference", "browser_state"), ("result",)),
    **dict.fromkeys(("compaction", "fallback", "mcp_tool_listing", "connector_text"), ("assistant",)),
    **dict.fromkeys(_TOOL_CHANGES, ("system",)),
    "container_upload": ("user", "assistant"),
}


class Writer:
    def __init__(self, snapshot: Snapshot) -> None:
        self.system: list[Json] = []
        self.messages: list[Json] = []
        self._prefixes = functools.cache(lambda: Prefixes(snapshot))
        self._is_paused = self._has_server_tools = self._has_callers = False
        # A real system message may stand only last, or just before a reply.
        self._waiting_instructions: list[Json] = []
        self._results: list[Json] | None = None
        self._reply_ended_at = 0

    def add_prompt(self, message: Message) -> None:
        if message.role == "user":
            content = plain_text(message.content) or writing.parts_of(message.content, _user_part)
            if content:
                self.messages.append({"role": "user", "content": content})
        elif instruction := _instruction(message):
            self._waiting_instructions.append(instruction)
        elif not self.messages:
            self.system += writing.parts_of(message.content, _text_part)
        elif parts := writing.parts_of(message.content, _user_part):
            # Only some models take a system message here.
            self.messages.append({"role": "user", "content": writing.labelled(message.role, parts)})

    def add_reply(self, reply: Reply) -> None:
        left_out: list[Answer] = []
        if content := self._reply_content(reply, left_out):
            if self._waiting_instructions or not (isinstance(content, list) and _is_summary(content[0])):
                self._end_prompt()
            self.messages.append({"role": "assistant", "content": content})
            self._results, self._reply_ended_at = None, len(self.messages)
            last = reply.pieces[-1][1]
            self._is_paused = KEY in last.extra and _can_resume(last, content)
        for answer in reply.answers:
            if answer not in left_out:
                self._add_result(answer, answer.result, is_first=True)
        for answer in left_out:
            if not is_placeholder(answer.result):
                self.add_prompt(history.as_user_message(answer.result))

    def add_late(self, late: Late) -> None:
        self._add_result(late.answer, late.result, is_first=False)

    def finish(self) -> None:
        self._end_prompt()
        if self._has_server_tools:
            self.messages = rules.pair_server_tools(self.messages)
            self._move_instructions_before_replies()
        if self._has_callers:
            rules.forget_lost_callers(self.messages)
        rules.limit_cache_marks(self.system, self.messages)

    def _move_instructions_before_replies(self) -> None:
        """A reply that has been dropped whole may have stood after a system message."""
        messages, self.messages = self.messages, []
        for message in messages:
            if message["role"] == "system":
                self._waiting_instructions.append(message)
                continue
            if message["role"] == "assistant":
                self.messages += self._waiting_instructions
                self._waiting_instructions = []
            self.messages.append(message)
        self._end_prompt()

    def _end_prompt(self) -> None:
        """The same words end a request and come before the reply to it, so the next request extends it."""
        if not self.messages:
            self.messages.append({"role": "user", "content": writing.OPENING})
        elif self.messages[-1]["role"] == "assistant" and (self._waiting_instructions or not self._is_paused):
            self.messages.append({"role": "user", "content": writing.CONTINUE})
        if self._waiting_instructions:
            self.messages += self._waiting_instructions
            self._waiting_instructions = []

    def _add_result(self, answer: Answer, result: ToolResult, *, is_first: bool) -> None:
        if self._results is None:
            self._results = []
            self.messages.insert(self._reply_ended_at, {"role": "user", "content": self._results})
        content = plain_text(result.content) or writing.parts_of(result.content, _result_part)
        part: Json = {
            "type": "tool_result",
            "tool_use_id": answer.id,
            "content": content or writing.NO_OUTPUT,
        }
        if result.is_error:
            part["is_error"] = True
            if isinstance(content, list):
                self._move_media_out(answer, content)
        if result.extra:
            has_status = not result.is_error and (is_interim(result) or not is_first)
            unwanted = ["toolset_name"] if has_status else ["toolset_name", "status"]
            part = present(own_fields(result, KEY), *unwanted) | part
        if answer.call.extra and (toolset := field(answer.call.extra, KEY, "toolset_name")):
            part["toolset_name"] = toolset
        self._results.append(part)

    def _move_media_out(self, answer: Answer, content: list[Json]) -> None:
        """An error result holds only text."""
        for index, part in enumerate(content):
            if part.get("type") in ("image", "document", "search_result"):
                content[index] = {"type": "text", "text": writing.SEE_ATTACHMENT}
                self.messages.append({"role": "user", "content": writing.attachment(answer.id, part)})
            elif part.get("type") != "text":
                content[index] = {"type": "text", "text": writing.note(Opaque(str(part.get("type"))))}

    def _reply_content(self, reply: Reply, left_out: list[Answer]) -> str | list[Json]:
        if len(reply.pieces) == 1 and (text := plain_text(reply.pieces[0][1].content)):
            return text
        parts: list[Json] = []
        answers = iter(reply.answers)
        called: list[Answer] = []
        for seq, piece in reply.pieces:
            for block in piece.content:
                if type(block) is ToolCall:
                    called.append(next(answers))
                    parts.append(self._tool_use(called[-1]))
                elif type(block) is Reasoning:
                    thinking = _signed(block)
                    if thinking and self._is_bound(reply, seq):
                        parts.append(thinking)
                elif type(block) is not Opaque or writing.is_noted(block):
                    parts += writing.parts_of([block], _text_part)
                elif KEY not in block.extra or block.kind == WITHHELD:
                    continue
                elif (part := _part(block, "assistant")) is None:
                    parts += writing.parts_of([block], _text_part)
                elif not _is_summary(part) or not (self.messages or parts or self._waiting_instructions):
                    if block.kind == "fallback":
                        parts = [each for each in parts if each.get("type") not in _VOID_AFTER_FALLBACK]
                        left_out[:] = called
                    self._has_server_tools |= rules.is_server_half(part)
                    self._has_callers |= "caller" in part
                    parts.append(part)
        while parts and parts[-1].get("type") in THINKING:
            parts.pop()
        return parts

    def _is_bound(self, reply: Reply, seq: int) -> bool:
        return self._prefixes().is_intact(seq) and not self._prefixes().was_overtaken(reply.pieces[0][0])

    def _tool_use(self, answer: Answer) -> Json:
        call = answer.call
        name, arguments = writing.valid_name(call.name, _MAX_NAME), writing.arguments_dict(call.arguments)
        part = {"type": "tool_use", "id": answer.id, "name": name, "input": arguments}
        if call.extra:
            part = present(own_fields(call, KEY)) | part
            self._has_callers |= "caller" in part
        return part


def stays_open(call: ToolCall, last: ToolResult) -> bool:
    return is_interim(last) and not last.is_error


def _instruction(message: Message) -> Json | None:
    """A system message that would lose its meaning in any other role."""
    settings = present(own_fields(message, KEY))
    settings = {name: settings[name] for name in _SYSTEM_SETTINGS if name in settings}
    changes_tools = any(
        type(block) is Opaque and block.kind in _TOOL_CHANGES and KEY in block.extra
        for block in message.content
    )
    if not settings and not changes_tools:
        return None
    content = writing.parts_of(message.content, functools.partial(_part, place="system"))
    if not content and not settings.get("output_config"):
        return None
    return {"role": "system", "content": content, **settings}


def _can_resume(reply: Message, content: str | list[Json]) -> bool:
    """The server resumes a turn that it paused if that is the last message, which cannot end in a space."""
    text: str = content if isinstance(content, str) else content[-1].get("text", "")
    return field(reply.extra, KEY, "stop_reason") == "pause_turn" and not text[-1:].isspace()


def _is_summary(part: Json) -> bool:
    """Whether this is the block of an on-demand compaction, which may only open a history."""
    return part.get("type") == "compaction" and bool(part.get("signature"))


def _signed(block: Reasoning) -> Json | None:
    fields = own_fields(block, KEY) or {}
    if fields.get("type") == "redacted_thinking":
        return fields if fields.get("data") else None
    return {"type": "thinking", "thinking": block.text, **fields} if fields.get("signature") else None


def _text_part(block: Block) -> Json | None:
    if type(block) is not Text:
        return None
    return _without_cited_files({"type": "text", "text": block.text, **present(own_fields(block, KEY))})


def _without_cited_files(part: Json) -> Json:
    """Only in a reply does a citation have a `file_id`."""
    for citation in listed(part.get("citations")):
        if type(citation) is dict:
            citation.pop("file_id", None)
    for inner in listed(part.get("content")):
        if type(inner) is dict:
            _without_cited_files(inner)
    return part


def _part(block: Block, place: str) -> Json | None:
    fields = own_fields(block, KEY)
    if type(block) is Opaque and fields is not None:
        part = dict(writing.mutable(block.data))
        places = ("assistant",) if rules.is_server_half(part) else _PLACES.get(block.kind, (place,))
        return _without_cited_files(part) if place in places else None
    if type(block) is not Media or block.offloaded or place == "system":
        return _text_part(block)
    media_type = block.media_type if block.media_type == "image/*" else writing.media_type_of(block)
    is_image = media_type in writing.IMAGE_TYPES
    if not is_image and media_type != writing.PDF:
        return None
    if block.data and media_type != "image/*":
        source = {"type": "base64", "media_type": media_type, "data": block.data}
    elif block.url and block.url.startswith(("https://", "http://")):
        source = {"type": "url", "url": block.url}
    elif block.ref and fields is not None:
        source = {"type": "file", "file_id": block.ref}
    else:
        return None
    if is_image != (block.media_type in writing.IMAGE_TYPES):
        fields = None
    return {"type": "image" if is_image else "document", "source": source, **present(fields)}


_user_part = functools.partial(_part, place="user")
_result_part = functools.partial(_part, place="result")
