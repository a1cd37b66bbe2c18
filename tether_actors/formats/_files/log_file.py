"""The lines of another program's log, plain or compressed, within limits on the whole file."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator

import zstandard

from tether_actors.errors import FormatError
from tether_actors.formats._files.lines import (
    MAX_LINE_BYTES,
    FilePath,
    Line,
    file_chunks,
    place,
    split_lines,
    warn_of_loss,
)

MAX_LOG_BYTES = 2**30
MAX_LOG_LINES = 5_000_000

# What a compressed file may expand to, so that a small one cannot fill the memory: so much for each of
# its bytes, or for each of `_SMALLEST_SIZE` if it has fewer.
_EXPANSION = {"bytes": 100, "commas and brackets": 8, "lines": 1 / 8}
_SMALLEST_SIZE = 160_000

# A decompressor returns all that its input yields, and 4 bytes can yield 128 KiB: this makes 16 MiB at most.
_COMPRESSED_READ = 512


class LogFile:
    def __init__(
        self, path: FilePath, max_line_bytes: int = MAX_LINE_BYTES, max_bytes: int = MAX_LOG_BYTES
    ) -> None:
        self.path = path
        self.max_line_bytes = max_line_bytes
        self.max_bytes = max_bytes
        self.is_compressed = os.fspath(path).endswith((".zstd", ".zst"))
        self._is_in_frame = False
        self._line = 1

    def check_whole(self) -> None:
        """Refuse a file that is too large or fails a checksum, before any time is spent on parsing."""
        for _ in self._chunks():
            pass

    def lines(self, *, warn: bool = True) -> Iterator[Line]:
        """Of a compressed file that is cut short, the whole lines."""
        has_lines = False
        for line in split_lines(self.path, self._chunks(), self.max_line_bytes):
            if not (self._is_in_frame and line.is_torn()):
                has_lines = True
                yield line
        if self._is_in_frame:
            problem = "the file is cut short: its last zstd frame is torn, and all from here on is missing"
            if not has_lines:
                raise self._refusal(problem)
            if warn:
                warn_of_loss(place(self.path, self._line), problem)

    def _refusal(self, problem: str) -> FormatError:
        return FormatError(f"{place(self.path, self._line)}: {problem}")

    def _chunks(self) -> Iterator[bytes]:
        self._line, size = 1, 0
        for chunk in (
            self._within_expansion(self._decompressed()) if self.is_compressed else file_chunks(self.path)
        ):
            size += len(chunk)
            if size > self.max_bytes:
                raise self._refusal(f"the log is larger than the limit of {self.max_bytes} bytes")
            self._line += chunk.count(b"\n")
            if self._line - 1 > MAX_LOG_LINES:
                raise self._refusal(f"the log is longer than the limit of {MAX_LOG_LINES} lines")
            yield chunk

    def _within_expansion(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        counts: Counter[str] = Counter()
        stored = None
        for chunk in chunks:
            stored = stored or max(os.path.getsize(self.path), _SMALLEST_SIZE)
            counts["bytes"] += len(chunk)
            counts["commas and brackets"] += sum(map(chunk.count, b",[{"))
            counts["lines"] += chunk.count(b"\n")
            for unit, count in counts.items():
                limit = int(stored * _EXPANSION[unit])
                if count > limit:
                    raise self._refusal(
                        f"it expands past the limit of {limit} {unit} for its size;"
                        " if you trust the file, decompress it first"
                    )
            yield chunk

    def _decompressed(self) -> Iterator[bytes]:
        decompressor = zstandard.ZstdDecompressor()
        frame = decompressor.decompressobj()
        for data in file_chunks(self.path, _COMPRESSED_READ):
            while data:
                try:
                    chunk = frame.decompress(data)
                except zstandard.ZstdError as error:
                    raise self._refusal(f"the zstd frame is damaged: {error}") from None
                self._is_in_frame, data = not frame.eof, frame.unused_data
                if frame.eof:
                    frame = decompressor.decompressobj()
                yield chunk
