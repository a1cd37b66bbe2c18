"""What a listing says of a log, read from its records with no catalog and no fold."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from tether_actors.errors import ArgumentError
from tether_actors.log.values.records import payload_of, type_test

MAX_TITLE = 512
_MAX_PREVIEW = 200

_is_title = type_test("session/title")
_is_user_message = type_test("user/message")


class Caption(NamedTuple):
    """A title or a preview, and the seq of its event. A title that `update` gave has none."""

    kind: Literal["title", "preview", "given"]
    seq: int
    text: str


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
        is_title = _is_title(record)
        if not is_title and (has_preview or not _is_user_message(record)):
            continue
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):  # Damage.
            if is_title:
                title = payload_of(record)["title"][:MAX_TITLE]
                yield Caption("title", seq, title.replace("\0", "\ufffd"))
            else:
                preview = _preview(payload_of(record))
                has_preview = True
                yield Caption("preview", seq, preview.replace("\0", "\ufffd"))
