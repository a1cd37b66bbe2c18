"""Runs of records: as they were written, or packed into a compressed, checksummed page."""

import functools
import struct
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Self

from tether_actors.errors import CorruptSessionError
from tether_actors.log.values.records import (
    CHECKSUM_BYTES,
    body_of,
    is_sound,
    sound_count,
    split_bodies,
    type_test,
    with_checksum,
)

# A page is full at either of these.
PAGE_RECORDS = 1024
PAGE_BYTES = 256 * 1024

_CHUNK = "assistant/chunk"
_is_chunk = type_test(_CHUNK)
_IN_THE_OTHER_FRAME = b"0"
# After a page's checksum: the number of records, the bytes of all but its chunks, and the first frame's size.
_HEAD = struct.Struct(">III")
_FRAMES_START = CHECKSUM_BYTES + _HEAD.size


class Rows:
    """Records as they were written."""

    __slots__ = ("_records", "_weight", "first", "stop")

    def __init__(self, first: int, records: Sequence[bytes]) -> None:
        self.first = first
        self.stop = first + len(records)
        # The garbage collector skips a tuple of plain values.
        self._records = tuple(records)
        self._weight = 2 * sum(map(len, records))

    def _check(self, session_id: object) -> None:
        seq = self.first + sound_count(self.first, self._records)
        if seq < self.stop:
            raise CorruptSessionError(session_id, seq, "the record does not match its checksum")

    def records(self, start: int) -> Sequence[bytes]:
        return self._records[start - self.first :]

    def _record(self, seq: int) -> bytes:
        return self._records[seq - self.first]

    def _bodies(self, seqs: Iterable[int]) -> list[bytes]:
        return [body_of(self._records[seq - self.first]) for seq in seqs]

    def _is_chunk(self, seq: int) -> bool:
        return _is_chunk(self._records[seq - self.first])


class Packed:
    """The records from seq `first` up to `stop`, in the page `data`. A fork may use less than a page holds.

    Streamed chunks are in a frame of their own, so that reading the messages leaves them compressed.
    """

    __slots__ = ("_weight", "data", "first", "stop")

    def __init__(self, first: int, stop: int, data: bytes) -> None:
        self.first = first
        self.stop = stop
        self.data = data
        # The page, and the most that its messages can take once they are decoded.
        self._weight = len(data)
        if len(data) >= _FRAMES_START:
            self._weight += _HEAD.unpack_from(data, CHECKSUM_BYTES)[1]

    @classmethod
    def pack(cls, first: int, records: Sequence[bytes]) -> Self | None:
        """One page of the first records: until it is full, or up to a damaged one. None if there are none."""
        import zstandard

        sizes = list(accumulate(map(len, records[:PAGE_RECORDS])))
        count = min(len(sizes), bisect_left(sizes, PAGE_BYTES) + 1)
        lines, chunks = split_bodies(first, records[:count], _CHUNK, _IN_THE_OTHER_FRAME)
        if not lines:
            return None
        compress = zstandard.ZstdCompressor().compress
        main_frame = compress(b"\n".join(lines))
        chunk_frame = compress(b"\n".join(chunks))
        size_without_chunks = sizes[len(lines) - 1] - sum(map(len, chunks))
        head = _HEAD.pack(len(lines), size_without_chunks, len(main_frame))
        return cls(first, first + len(lines), with_checksum(head + main_frame + chunk_frame, first))

    def records(self, start: int) -> Sequence[bytes]:
        """Those from seq `start`. Ask `is_sound` first."""
        return list(map(self._record, range(start, self.stop)))

    def is_sound(self) -> bool:
        data = memoryview(self.data)
        if len(data) <= _FRAMES_START or not is_sound(data, self.first):
            return False
        return bool(_HEAD.unpack_from(data, CHECKSUM_BYTES)[0] >= self.stop - self.first)

    def _check(self, session_id: object) -> None:
        if not self.is_sound():
            reason = f"the page of seqs {self.first} to {self.stop - 1} does not match its checksum"
            raise CorruptSessionError(session_id, self.first, reason)

    def _record(self, seq: int) -> bytes:
        body = _main_lines(self)[seq - self.first]
        if body == _IN_THE_OTHER_FRAME:
            body = _all_lines(self)[seq - self.first]
        return with_checksum(body, seq)

    def _bodies(self, seqs: Iterable[int]) -> list[bytes]:
        lines, first = _main_lines(self), self.first
        return [lines[seq - first] for seq in seqs]

    def _is_chunk(self, seq: int) -> bool:
        return _main_lines(self)[seq - self.first] == _IN_THE_OTHER_FRAME


def _lines(page: Packed, *, of_chunks: bool) -> list[bytes]:
    import zstandard

    data = memoryview(page.data)
    middle = _FRAMES_START + _HEAD.unpack_from(data, CHECKSUM_BYTES)[2]
    frame = data[middle:] if of_chunks else data[_FRAMES_START:middle]
    return zstandard.ZstdDecompressor().decompress(frame).split(b"\n")


# Readers go through a log in order, so a few open pages are enough, for all sessions together.
@functools.lru_cache(maxsize=4)
def _main_lines(page: Packed) -> list[bytes]:
    return _lines(page, of_chunks=False)


@functools.lru_cache(maxsize=4)
def _all_lines(page: Packed) -> list[bytes]:
    chunks = iter(_lines(page, of_chunks=True))
    return [next(chunks) if body == _IN_THE_OTHER_FRAME else body for body in _main_lines(page)]
