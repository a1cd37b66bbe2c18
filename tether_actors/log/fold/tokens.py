"""An estimate of the next request's size, from the last one that a provider counted."""

from collections.abc import Iterable

import attrs

from tether_actors.log.values.json_values import is_count
from tether_actors.log.values.messages import Block, Media, Message, Opaque, ToolCall, ToolResult, Usage

# In the `extra` of a reply whose usage adds up several passes of a model, and so is no size of a request.
CONTEXT_TOKENS = "context_tokens"

_BYTES_A_TOKEN = 4
_TOKENS_AROUND_A_MESSAGE = 4
_TOKENS_A_MEDIUM = 1000


@attrs.frozen
class Counted:
    """The tokens of the surface up to the reply at `seq`: as reported, and adjusted for edits since."""

    seq: int = -1
    tokens: int = 0


def context_size(reply: Message, usage: Usage) -> int:
    stated = reply.extra.get(CONTEXT_TOKENS)
    return stated if type(stated) is int and is_count(stated) else usage.total_tokens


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
