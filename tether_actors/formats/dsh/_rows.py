"""The rows of a dsh file, up to where a crash tore it."""

import re
from collections.abc import Iterator
from typing import Any

from tether_actors.formats._files.lines import located, parse_object, warn_of_loss
from tether_actors.formats._files.log_file import LogFile

# An escaped backslash, a surrogate pair, or (captured) the half that JavaScript leaves when it cuts a string.
_ESCAPE = re.compile(
    r"\\\\ | \\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2} | (\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE | re.VERBOSE
)


def rows_of(file: LogFile) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row after its line number."""
    for index, line in enumerate(file.lines()):
        # dsh puts whole lines in a frame, so a partial line in a finished frame is damage.
        if index > 0 and not file.is_compressed and line.is_torn():
            warn_of_loss(line.place, "the last line is torn, and was dropped")
            return
        with located(line.place):
            text = line.text()
            mended = _ESCAPE.sub(lambda escape: r"\ufffd" if escape[1] else escape[0], text)
            row = parse_object(mended)
        if mended != text:
            warn_of_loss(line.place, "a lone surrogate was replaced by U+FFFD")
        yield line.number, row
