"""The rows of a dsh file, plain or compressed, up to where a crash tore it."""

import os
import re
from collections.abc import Iterator
from typing import Any

import zstandard

from tether_actors.errors import FormatError
from tether_actors.formats._files.lines import (
    FilePath,
    file_chunks,
    located,
    parse_object,
    place,
    split_lines,
    warn_of_loss,
)

MAX_LOG_BYTES = 2**30

# A decompressor returns all that its input yields, and 4 bytes can yield 128 KiB: this makes 16 MiB at most.
_COMPRESSED_READ = 512
# An escaped backslash, a surrogate pair, or (captured) the half that JavaScript leaves when it cuts a string.
_ESCAPE = re.compile(
    r"\\\\ | \\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2} | (\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE | re.VERBOSE
)


class LogFile:
    def __init__(self, path: FilePath, max_line_bytes: int, max_bytes: int) -> None:
        self.path = path
        self.max_line_bytes = max_line_bytes
        self.max_bytes = max_bytes
        self._compressed = os.fspath(path).endswith((".zstd", ".zst"))
        self._in_frame = False
        self._line = 1

    def check_whole(self) -> None:
        """Refuse a file that is too large or fails a checksum, before any time is spent on parsing."""
        for _ in self._chunks():
            pass

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each row after its line number."""
        for index, line in enumerate(split_lines(self.path, self._chunks(), self.max_line_bytes)):
            # dsh puts whole lines in a frame, so a partial line in a finished frame is damage.
            if index > 0 and (self._in_frame or not self._compressed) and line.is_torn():
                warn_of_loss(line.place, "the last line is torn, and was dropped")
                return
            with located(line.place):
                text = line.text()
                mended = _ESCAPE.sub(lambda escape: r"\ufffd" if escape[1] else escape[0], text)
                row = parse_object(mended)
            if mended != text:
                warn_of_loss(line.place, "a lone surrogate was replaced by U+FFFD")
            yield line.number, row
        if self._in_frame:
            warn_of_loss(
                place(self.path, self._line), "the last frame is torn; what it held from here was dropped"
            )

    def _chunks(self) -> Iterator[bytes]:
        self._line, size = 1, 0
        for chunk in self._decompressed() if self._compressed else file_chunks(self.path):
            if (size := size + len(chunk)) > self.max_bytes:
                raise FormatError(
                    f"{place(self.path, self._line)}: the log is larger than the limit of"
                    f" {self.max_bytes} bytes"
                )
            self._line += chunk.count(b"\n")
            yield chunk

    def _decompressed(self) -> Iterator[bytes]:
        decompressor = zstandard.ZstdDecompressor()
        frame = decompressor.decompressobj()
        for data in file_chunks(self.path, _COMPRESSED_READ):
            while data:
                try:
                    chunk = frame.decompress(data)
                except zstandard.ZstdError as error:
                    where = place(self.path, self._line)
                    raise FormatError(f"{where}: the zstd frame is damaged: {error}") from None
                self._in_frame, data = not frame.eof, frame.unused_data
                if frame.eof:
                    frame = decompressor.decompressobj()
                yield chunk
