"""Runs of records: as they were written, or packed into a compressed, checksummed page."""

import functools
import struct
from collections.abc import Iterable, Sequence
from typing import Self
from zlib import crc32

from tether_actors.errors import CorruptSessionError

# A page is full at either of these.
PAGE_RECORDS = 1024
PAGE_BYTES = 256 * 1024

_CHUNK = b'["assistant/chunk",'
_IN_THE_OTHER_FRAME = b"0"
_HEAD = struct.Struct(">III")


def sound_count(first: int, records: Sequence[bytes]) -> int:
    """How many of the records, from the first, match their checksums."""
    for seq, record in enumerate(records, first):
        if crc32(record[4:], seq).to_bytes(4) != record[:4]:
            return seq - first
    return len(records)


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
        if (seq := self.first + sound_count(self.first, self._records)) < self.stop:
            raise CorruptSessionError(session_id, seq, "the record does not match its checksum")

    def records(self, start: int) -> Sequence[bytes]:
        return self._records[start - self.first :]

    def _record(self, seq: int) -> bytes:
        return self._records[seq - self.first]

    def _bodies(self, seqs: Iterable[int]) -> list[bytes]:
        return [self._records[seq - self.first][4:] for seq in seqs]

    def _is_chunk(self, seq: int) -> bool:
        return self._records[seq - self.first].startswith(_CHUNK, 4)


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
        self._weight = len(data) + int.from_bytes(data[8:12])

    @classmethod
    def pack(cls, first: int, records: Sequence[bytes]) -> Self | None:
        """One page of the first records: until it is full, or up to a damaged one. None if there are none."""
        import zstandard

        said: list[bytes] = []
        chunks: list[bytes] = []
        size = 0
        for seq, record in enumerate(records[:PAGE_RECORDS], first):
            body = record[4:]
            if (
                size >= PAGE_BYTES
                or crc32(body, seq).to_bytes(4) != record[:4]
                or body[:1] != b"["
                or b"\n" in body
            ):
                break
            size += len(record)
            if body.startswith(_CHUNK):
                chunks.append(body)
                body = _IN_THE_OTHER_FRAME
            said.append(body)
        if not said:
            return None
        compress = zstandard.ZstdCompressor().compress
        frames = [compress(b"\n".join(lines)) for lines in (said, chunks)]
        checked = _HEAD.pack(len(said), size - sum(map(len, chunks)), len(frames[0])) + b"".join(frames)
        return cls(first, first + len(said), crc32(checked, first).to_bytes(4) + checked)

    def records(self, start: int) -> Sequence[bytes]:
        """Those from seq `start`. Ask `is_sound` first."""
        return list(map(self._record, range(start, self.stop)))

    def is_sound(self) -> bool:
        data = memoryview(self.data)
        if len(data) <= 4 + _HEAD.size or crc32(data[4:], self.first).to_bytes(4) != data[:4]:
            return False
        return bool(_HEAD.unpack_from(data, 4)[0] >= self.stop - self.first)

    def _check(self, session_id: object) -> None:
        if not self.is_sound():
            reason = f"the page of seqs {self.first} to {self.stop - 1} does not match its checksum"
            raise CorruptSessionError(session_id, self.first, reason)

    def _record(self, seq: int) -> bytes:
        if (body := _said(self)[seq - self.first]) == _IN_THE_OTHER_FRAME:
            body = _everything(self)[seq - self.first]
        return crc32(body, seq).to_bytes(4) + body

    def _bodies(self, seqs: Iterable[int]) -> list[bytes]:
        said, first = _said(self), self.first
        return [said[seq - first] for seq in seqs]

    def _is_chunk(self, seq: int) -> bool:
        return _said(self)[seq - self.first] == _IN_THE_OTHER_FRAME


def _lines(page: Packed, frame: int) -> list[bytes]:
    import zstandard

    start = 4 + _HEAD.size
    middle = start + _HEAD.unpack_from(page.data, 4)[2]
    data = memoryview(page.data)
    return (
        zstandard.ZstdDecompressor().decompress(data[middle:] if frame else data[start:middle]).split(b"\n")
    )


# Readers go through a log in order, so a few open pages are enough, for all sessions together.
@functools.lru_cache(maxsize=4)
def _said(page: Packed) -> list[bytes]:
    return _lines(page, 0)


@functools.lru_cache(maxsize=4)
def _everything(page: Packed) -> list[bytes]:
    chunks = iter(_lines(page, 1))
    return [next(chunks) if body == _IN_THE_OTHER_FRAME else body for body in _said(page)]
