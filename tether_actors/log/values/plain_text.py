"""Short cuts for a message of one text, as most are. Each gives exactly what the general way would."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

from tether_actors.log.values.json_values import EMPTY
from tether_actors.log.values.messages import ROLES, Message, Text

# One copy of each role for all messages.
_ROLES = {role: role for role in ROLES}

_set_text, _set_text_extra = (vars(Text)[name].__set__ for name in ("text", "extra"))
_set_role, _set_content, _set_extra = (vars(Message)[name].__set__ for name in ("role", "content", "extra"))


def is_plain_text(message: object) -> bool:
    return type(message) is Message and len(message.content) == 1 and type(message.content[0]) is Text


def decoded_or(hook: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def structure(value: Any, declared: Any) -> Any:
        if type(value) is dict and len(value) == 2:
            role, content = value.get("role"), value.get("content")
            if type(content) is list and len(content) == 1 and type(content[0]) is str and role in ROLES:
                block, message = object.__new__(Text), object.__new__(Message)
                _set_text(block, content[0])
                _set_text_extra(block, EMPTY)
                _set_role(message, _ROLES[role])
                _set_content(message, (block,))
                _set_extra(message, EMPTY)
                return message
        return hook(value, declared)

    return structure


def all_decoded(values: Sequence[Any]) -> list[Message | None] | None:
    """Messages that were admitted once, built a field at a time; or None unless every one is plain."""
    contents = [value.get("content", ()) for value in values]
    if set(map(len, values)) != {2} or set(map(len, contents)) != {1}:
        return None
    texts = [content[0] for content in contents]
    if set(map(type, texts)) != {str}:
        return None
    blocks = list(map(object.__new__, repeat(Text, len(values))))
    messages: list[Any] = list(map(object.__new__, repeat(Message, len(values))))
    for setting in (
        map(_set_text, blocks, texts),
        map(_set_text_extra, blocks, repeat(EMPTY)),
        map(_set_role, messages, [_ROLES[value["role"]] for value in values]),
        map(_set_content, messages, zip(blocks, strict=True)),
        map(_set_extra, messages, repeat(EMPTY)),
    ):
        deque(setting, maxlen=0)
    return messages
