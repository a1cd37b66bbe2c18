"""An estimate of the next request's size, from the last one that a provider counted."""

from collections.abc import Iterable

import attrs

from tether_actors.log.values.messages import Block, Media, Message, Opaque, ToolCall, ToolResult

_BYTES_A_TOKEN = 4
_TOKENS_AROUND_A_MESSAGE = 4
_TOKENS_A_MEDIUM = 1000


@attrs.frozen
class Counted:
    """The tokens of the surface up to the reply at `seq`: as reported, and adjusted for edits since."""

    seq: int = -1
    tokens: int = 0


def _tokens(block: Block) -> float:
    if isinstance(block, ToolResult):
        return sum(map(_tokens, block.content))
    if isinstance(block, Media):
        return 0 if block.offloaded else _TOKENS_A_MEDIUM
    if isinstance(block, ToolCall):
        text = block.name + block.arguments
    else:
        text = str(block.data) if isinstance(block, Opaque) else block.text
    return len(text if text.isascii() else text.encode()) / _BYTES_A_TOKEN


def estimate(messages: Iterable[Message | None]) -> int:
    return sum(round(_TOKENS_AROUND_A_MESSAGE + sum(map(_tokens, m.content))) for m in messages if m)
