"""What the providers' renderers share: a history put into an order that all of them accept."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import attrs

from tether_actors.errors import ArgumentError
from tether_actors.formats._providers.placeholders import NO_RESULT, has_waited, placeholder
from tether_actors.formats._providers.writing import NO_OUTPUT, REPLY_ID, has_text
from tether_actors.log.fold.calls import is_interim, pair_calls
from tether_actors.log.fold.media import media_in, with_media
from tether_actors.log.fold.snapshot import Snapshot, nodes_of, state_of
from tether_actors.log.fold.state import Fold
from tether_actors.log.values.messages import Media, Message, Text, ToolCall, ToolResult

ResolveMedia: TypeAlias = Callable[[Media], Media | None]


@attrs.define(eq=False)
class Answer:
    """A call, the id that it is sent under, and the result that is sent right after its reply."""

    call: ToolCall
    id: str
    result: ToolResult = NO_RESULT


@attrs.define(eq=False)
class Reply:
    """The assistant messages that one request produced, by seq, and an answer for each call, in order."""

    pieces: list[tuple[int, Message]]
    answers: list[Answer]


class Late(NamedTuple):
    """A result that comes after a later reply, for a call that its provider leaves open."""

    answer: Answer
    result: ToolResult


class Ids(NamedTuple):
    """The call ids that a provider takes, and how to make one from a seq and a count."""

    valid: re.Pattern[str]
    make: Callable[[int, int], str] = "call_{}_{}".format


def arrange(
    snapshot: Snapshot,
    ids: Ids,
    resolve_media: ResolveMedia | None,
    stays_open: Callable[[ToolCall, ToolResult], bool] = lambda call, result: False,
) -> list[Message | Reply | Late]:
    """The history as replies, which hold their results, and system, developer and user messages.

    A result moves up to its call unless a later reply has seen the placeholder there. Such a result, like
    one whose call is hidden, is told in a user message where it stands, and no earlier request changes.
    It is `Late` instead if the call `stays_open` after the last result that was sent for it.
    """
    if not isinstance(snapshot, Snapshot):
        raise ArgumentError(
            f"render takes a Snapshot, such as step.snapshot, not a {type(snapshot).__name__}"
        )
    # Not `entries()`, which would make and keep an object for every message.
    state = state_of(snapshot)
    nodes, messages = nodes_of(snapshot)
    if resolve_media is not None:
        messages = [message and _resolved(message, resolve_media) for message in messages]
    callers, _ = pair_calls(zip(nodes, messages, strict=False))
    put_replies_first(state, nodes, messages)
    history: list[Message | Reply | Late] = []
    used_ids: set[str] = set()
    answers: dict[tuple[int, int], Answer] = {}
    # The answers and the late results that no reply has seen yet.
    unseen: dict[Answer, int | None] = {}
    running: dict[str, Answer] = {}
    last_late: dict[Answer, ToolResult] = {}
    reply: Reply | None = None
    for seq, message in zip(nodes, messages, strict=False):
        if message is None:
            continue
        role = message.role
        if role == "assistant":
            entry = seq, message
            if reply is not None and _continues(state, reply.pieces[-1], entry):
                reply.pieces.append(entry)
            else:
                reply = Reply([entry], [])
                history.append(reply)
                unseen.clear()
            for index, call in enumerate(message.tool_calls):
                answer = answers[seq, index] = Answer(call, _unique_id(call.id, seq, ids, used_ids))
                reply.answers.append(answer)
                unseen[answer] = None
            continue
        reply = None
        if role != "tool":
            history.append(message)
            continue
        result = message.content[0]
        if type(result) is ToolResult:
            caller = callers.get(seq)
            owner = running.pop(result.call_id, None) if caller is None else answers[caller.place]
            if owner is None:
                history.append(as_user_message(result))
                continue
            if owner in unseen:
                at = unseen[owner]
                if at is None:
                    owner.result = result
                else:
                    history[at] = Late(owner, result)
                    last_late[owner] = result
            elif stays_open(owner.call, last_late.get(owner, owner.result)):
                unseen[owner] = len(history)
                last_late[owner] = result
                history.append(Late(owner, result))
            else:
                history.append(as_user_message(result))
            if result.extra and is_interim(result):
                running[result.call_id] = owner
    _say_what_calls_wait_for(snapshot, history, answers)
    return history


def _say_what_calls_wait_for(
    snapshot: Snapshot, history: list[Message | Reply | Late], answers: dict[tuple[int, int], Answer]
) -> None:
    if not has_waited(snapshot):
        return
    places = {answer: place for place, answer in answers.items() if answer.result is NO_RESULT}
    next_reply: int | None = None
    for reply in reversed(history if places else []):
        if type(reply) is Reply:
            for answer in reply.answers:
                if answer in places:
                    answer.result = placeholder(snapshot, answer.call, places[answer], next_reply)
            next_reply = reply.pieces[0][0]


def put_replies_first(state: Fold, nodes: list[int], messages: list[Message | None]) -> None:
    """Move each overtaken reply ahead of the messages that were added while it was being written."""
    for seq in [seq for seq, place in state.replies.items() if place.overtaken]:
        stop = state.nodes.index(seq)
        if stop is None or messages[stop] is None:
            continue
        start, began = stop, state.replies[seq].boundary or 0
        while start and state.nodes.place(nodes[start - 1]) > began:
            message = messages[start - 1]
            if message is not None and message.role == "assistant":
                break
            start -= 1
        nodes[start : stop + 1] = [seq, *nodes[start:stop]]
        messages[start : stop + 1] = [messages[stop], *messages[start:stop]]


def _resolved(message: Message, resolve: ResolveMedia) -> Message:
    def with_content(media: Media) -> Media:
        if media.ref is None or media.data or media.url or media.offloaded:
            return media
        found = resolve(media)
        if not isinstance(found, Media | None):
            raise ArgumentError(f"resolve_media must give a Media or None, not a {type(found).__name__}")
        return found or media

    media = list(map(with_content, media_in(message.content)))
    return with_media(message, media) if media else message


def _continues(state: Fold, earlier: tuple[int, Message], later: tuple[int, Message]) -> bool:
    """Whether two adjacent assistant messages are pieces of one reply."""
    (first_seq, first), (second_seq, second) = earlier, later
    if first.extra.get(REPLY_ID) != second.extra.get(REPLY_ID):
        return False
    # A replacement's seq says when it was written, not where it stands.
    if first_seq in state.nodes.origins or second_seq in state.nodes.origins:
        return True
    return second_seq not in state.replies or state.replies[second_seq].request < first_seq


def _unique_id(wanted: str, seq: int, ids: Ids, used: set[str]) -> str:
    while wanted in used or not ids.valid.fullmatch(wanted):
        wanted = ids.make(seq, len(used))
        seq += 1
    used.add(wanted)
    return wanted


def as_user_message(result: ToolResult) -> Message:
    outcome = "failed" if result.is_error else "returned"
    content = [block for block in result.content if type(block) is not Text or has_text(block.text)]
    return Message.user(
        f"[The earlier tool call {result.call_id} {outcome}:]\n", *(content or [Text(NO_OUTPUT)])
    )
