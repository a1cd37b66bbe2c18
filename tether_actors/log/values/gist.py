"""What a listing says of a log, read from its records with no catalog and no fold."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import orjson

from tether_actors.errors import ArgumentError

MAX_TITLE = 512
_MAX_PREVIEW = 200

TITLE_HEAD = b'["session/title",'
USER_HEAD = b'["user/message",'
_TIME = re.compile(rb'\["(?:[^"\\]|\\.)*",(-?\d{1,16}),')


class Caption(NamedTuple):
    """A title or a preview, and the seq of its event. A title that `update` gave has none."""

    kind: Literal["title", "preview", "given"]
    seq: int
    text: str


def time_of(record: bytes) -> int | None:
    found = _TIME.match(record, 4)
    return None if found is None else int(found[1])


def check_title(title: object) -> None:
    if type(title) is not str or len(title) > MAX_TITLE or re.search("[\0\ud800-\udfff]", title):
        raise ArgumentError(
            f"a title must be a str of at most {MAX_TITLE} characters, with no NUL and no lone surrogate"
        )


def _preview(message: Any) -> str:
    texts = [block if type(block) is str else block.get("text", "") for block in message.get("content", ())]
    return " ".join(" ".join(texts).lstrip()[: 8 * _MAX_PREVIEW].split())[:_MAX_PREVIEW]


def captions_in(records: Iterable[tuple[int, bytes]], *, has_preview: bool) -> Iterator[Caption]:
    """Every title, and the first user message. PostgreSQL cannot hold a NUL, so no store shows one."""
    for seq, record in records:
        is_title = record.startswith(TITLE_HEAD, 4)
        if is_title or (not has_preview and record.startswith(USER_HEAD, 4)):
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):  # Damage.
                data = orjson.loads(record[4:])[2]
                text = (data["title"][:MAX_TITLE] if is_title else _preview(data)).replace("\0", "\ufffd")
                has_preview = has_preview or not is_title
                yield Caption("title" if is_title else "preview", seq, text)
