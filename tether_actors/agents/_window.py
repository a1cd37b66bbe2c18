"""Keeping a request within a model's context window."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate

import attrs

import tether_actors as ta
from tether_actors import events
from tether_actors.agents.models import SUMMARY_INSTRUCTIONS, Model

# Fewer than prose has, since code and JSON have fewer.
_BYTES_A_TOKEN = 3
_TOKENS_A_MEDIUM = 1000
# In characters of base64. Gemini takes requests of 20 MB, and Anthropic of 32 MB.
_MOST_MEDIA = 16_000_000
_SHORTEST_TEXT = 100
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|input token count|request_too_large",
    re.IGNORECASE,
)


def is_too_long(error: Exception) -> bool:
    """Whether a provider has refused a request for its length. They say so only in words."""
    return getattr(error, "status_code", None) == 413 or _TOO_LONG.search(str(error)) is not None


def tokens_in(text: str) -> int:
    return len(text.encode()) // _BYTES_A_TOKEN


def size_of(snapshot: ta.Snapshot, preamble: int) -> int:
    """The next request's tokens. A provider's count includes the `preamble`: instructions and tools."""
    reply = snapshot.latest(events.ASSISTANT_MESSAGE)
    is_counted = reply is not None and reply.read(events.ASSISTANT_MESSAGE).usage is not None
    waiting = sum(_tokens(entry.message) for entry in snapshot.inbox)
    return snapshot.context_tokens + waiting + (0 if is_counted else preamble)


async def limit_media(session: ta.Session, snapshot: ta.Snapshot) -> bool:
    """Offload the oldest media if the next request would have too many bytes. Gives whether it did.

    Half of the room is freed at once, since each edit costs a miss in the provider's prompt cache.
    """
    sizes = _media_sizes(snapshot.messages())
    waiting = sum(_media_sizes(entry.message for entry in snapshot.inbox))
    if waiting + sum(sizes) <= _MOST_MEDIA:
        return False
    fitting = sum(waiting + total <= _MOST_MEDIA // 2 for total in accumulate(reversed(sizes)))
    unseen = _count_media(_yet_to_be_tried(snapshot))
    return await session.offload_media(keep=max(fitting, unseen)) is not None


async def shrink(session: ta.Session, model: Model, limit: int, preamble: int) -> bool:
    """Edit the history until the next request has at most `limit` tokens. Gives whether anything changed."""
    before = await session.snapshot()
    room = max(limit - preamble, 0)

    async def fits() -> bool:
        return size_of(await session.snapshot(), preamble) <= limit

    unseen = _since_the_last_reply(before.entries())
    await session.offload_media(keep=_count_media(unseen))
    if not await fits():
        await _shorten_results(session, unseen, room // 2)
        await _shorten_failed_requests(session, before, unseen, room // 2)
    while not await fits():
        keep = _how_many_to_keep((await session.snapshot()).entries(), room // 4)
        if await session.compact(partial(_summarise, session, model, limit), keep=keep) is None:
            break
    return (await session.snapshot()).surface.content_generation != before.surface.content_generation


def _since_the_last_reply(entries: list[ta.Entry]) -> list[ta.Entry]:
    replies = [index for index, entry in enumerate(entries) if entry.message.role == "assistant"]
    return entries[max(replies, default=-1) + 1 :]


def _yet_to_be_tried(snapshot: ta.Snapshot) -> list[ta.Entry]:
    """What the model has not seen. Once the user has written again, what failed a run must not fail more."""
    unseen, rest = _since_the_last_reply(snapshot.entries()), snapshot.latest(events.REST)
    if rest is None or rest.read(events.REST).reason != "failed":
        return unseen
    newer = [entry for entry in unseen if entry.seq > rest.seq]
    return newer if newer or snapshot.inbox else unseen


def _how_many_to_keep(entries: list[ta.Entry], room: int) -> int:
    """The newest messages that fit, and in any case those that the model has yet to see."""
    count = 0
    for entry in reversed(entries):
        room -= _tokens(entry.message)
        if room < 0:
            break
        count += 1
    return max(count, len(_since_the_last_reply(entries)))


async def _shorten_results(session: ta.Session, entries: list[ta.Entry], room: int) -> None:
    """The results share the room. What a short one does not need goes to the longer ones."""
    results = [(entry.seq, entry.message.tool_result) for entry in entries if entry.message.tool_result]
    results.sort(key=lambda each: len(each[1].text))
    for index, (seq, result) in enumerate(results):
        text = _clipped(result.text, room // (len(results) - index))
        room -= tokens_in(text)
        if text != result.text:
            others = [block for block in result.content if not isinstance(block, ta.Text)]
            await session.shorten(seq, text, *others)


async def _shorten_failed_requests(
    session: ta.Session, snapshot: ta.Snapshot, entries: list[ta.Entry], room: int
) -> None:
    """A message that can never fit fails its run. Once the user has written again, it must not fail more."""
    rest = snapshot.latest(events.REST)
    for seq, message in entries[:-1]:
        text = _clipped(message.text, room)
        if rest is not None and seq < rest.seq and message.role == "user" and text != message.text:
            place = ta.Replace(seq, seq)
            await session.append(events.USER_MESSAGE, ta.Message.user(text), replace=place, sources=[seq])


def _clipped(text: str, tokens: int) -> str:
    gap = "\n[... too long; the middle is left out ...]\n"
    data, size = text.encode(), max(tokens, _SHORTEST_TEXT) * _BYTES_A_TOKEN
    if len(data) <= size:
        return text
    half = (size - len(gap)) // 2
    return data[:half].decode(errors="ignore") + gap + data[-half:].decode(errors="ignore")


def _media_sent(blocks: Iterable[ta.Block]) -> Iterator[ta.Media]:
    for block in blocks:
        if isinstance(block, ta.ToolResult):
            yield from _media_sent(block.content)
        elif isinstance(block, ta.Media) and not block.offloaded:
            yield block


def _media_sizes(messages: Iterable[ta.Message]) -> list[int]:
    blocks = (block for message in messages for block in message.content)
    return [len(media.data or "") for media in _media_sent(blocks)]


def _count_media(entries: list[ta.Entry]) -> int:
    return len(_media_sizes(entry.message for entry in entries))


def _tokens(message: ta.Message) -> int:
    return tokens_in(_as_text(message)) + _TOKENS_A_MEDIUM * len(_media_sizes([message]))


def _as_text(message: ta.Message) -> str:
    calls = [f"{call.name}({call.arguments})" for call in message.tool_calls]
    return " ".join([f"{message.role}:", message.text, *calls])


async def _summarise(session: ta.Session, model: Model, limit: int, messages: Sequence[ta.Message]) -> str:
    """A piece at a time, since what is to be summarised may itself be more than the model can take."""
    rest = "\n\n".join(_clipped(_as_text(message), limit // 2) for message in messages).encode()
    summary = ""
    while rest:
        piece = rest[: max(limit * 2 // 3, _SHORTEST_TEXT) * _BYTES_A_TOKEN].decode(errors="ignore")
        log = ta.Log.create()
        log.add(ta.Message.user(f"{summary}\n\n{piece}\n\nNow write the summary of all the above."))
        try:
            reply = await model(_Aside(session, log.snapshot()), SUMMARY_INSTRUCTIONS, ())
        except Exception as error:
            if not is_too_long(error) or limit <= _SHORTEST_TEXT:
                raise
            limit //= 2
            continue
        if not reply.text.strip():
            raise RuntimeError("the model was asked for a summary, and gave no text")
        summary = f"[A summary of the conversation so far.]\n{_clipped(reply.text, limit // 4)}"
        rest = rest[len(piece.encode()) :]
    return summary


@attrs.frozen
class _Aside:
    """Stands for a step in a request that is no part of the conversation. Only its cost is logged."""

    session: ta.Session
    snapshot: ta.Snapshot

    async def stream(self, *deltas: str | events.Chunk) -> None:
        pass

    async def reply(
        self, message: ta.Message, *, usage: ta.Usage | None = None, model: str | None = None
    ) -> None:
        cost = usage or ta.Usage(self.snapshot.context_tokens, _tokens(message))
        await self.session.append(events.MODEL_USAGE, events.ModelUsage(cost, model, "summary"))
