"""The stored bytes of an event. No other module knows their layout.

A record is a checksum and then a body. The checksum is the body's CRC-32, begun from the event's seq, so
a record in the wrong place counts as damaged. The body is the JSON array `[type, time, data, options?]`.
Pages and checksummed JSON put the same checksum before a body of their own.
"""

import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any
from zlib import crc32

import orjson

CHECKSUM_BYTES = 4

_TIME = re.compile(rb'\["(?:[^"\\]|\\.)*",(-?\d{1,16}),')


class ChecksumError(ValueError):
    """A record does not match its checksum."""


def with_checksum(body: bytes, seq: int) -> bytes:
    return crc32(body, seq).to_bytes(CHECKSUM_BYTES) + body


def body_of(record: bytes) -> bytes:
    return record[CHECKSUM_BYTES:]


def is_sound(record: bytes | memoryview, seq: int) -> bool:
    return crc32(record[CHECKSUM_BYTES:], seq).to_bytes(CHECKSUM_BYTES) == record[:CHECKSUM_BYTES]


def sound_count(first: int, records: Sequence[bytes]) -> int:
    """How many of the records, from the first, match their checksums."""
    # `is_sound` is spelled out, since this runs for every record of a log that is opened.
    for seq, record in enumerate(records, first):
        if crc32(record[CHECKSUM_BYTES:], seq).to_bytes(CHECKSUM_BYTES) != record[:CHECKSUM_BYTES]:
            return seq - first
    return len(records)


@functools.lru_cache(maxsize=256)
def _head(type_name: str) -> bytes:
    """What the body of every record of this type begins with."""
    return b"[%b," % orjson.dumps(type_name)


@functools.lru_cache(maxsize=64)
def _heads(*type_names: str) -> tuple[bytes, ...]:
    return tuple(map(_head, type_names))


def encode_record(seq: int, type_name: str, time: int, data: bytes, options: dict[str, Any] | None) -> bytes:
    """`data` is the payload's JSON."""
    if options is None:
        body = b"%b%d,%b]" % (_head(type_name), time, data)
    else:
        body = b"%b%d,%b,%b]" % (_head(type_name), time, data, orjson.dumps(options))
    return crc32(body, seq).to_bytes(CHECKSUM_BYTES) + body


def decode_record(record: bytes, check_at: int | None = None) -> tuple[str, int, Any, dict[str, Any] | None]:
    """The type's name, the time, the payload, and any options. Given a seq, it first checks the checksum."""
    body = record[CHECKSUM_BYTES:]
    if check_at is not None and crc32(body, check_at).to_bytes(CHECKSUM_BYTES) != record[:CHECKSUM_BYTES]:
        raise ChecksumError
    fields = orjson.loads(body)
    return fields[0], fields[1], fields[2], None if len(fields) == 3 else fields[3]


def payload_of(record: bytes) -> Any:
    return orjson.loads(record[CHECKSUM_BYTES:])[2]


def blobs_in(record: bytes) -> list[str]:
    """The digests of the blobs that a record needs."""
    options = decode_record(record)[3] if b'"blobs":' in record else None
    return [] if options is None else options.get("blobs", [])


def types_and_payloads(bodies: Sequence[bytes]) -> tuple[list[str], list[Any]]:
    """Of many bodies, which are quicker to decode together."""
    decoded = orjson.loads(b"[%b]" % b",".join(bodies))
    return [fields[0] for fields in decoded], [fields[2] for fields in decoded]


def has_type(record: bytes, *type_names: str) -> bool:
    """Whether the event has one of these types. Nothing is decoded or checked."""
    return record.startswith(_heads(*type_names), CHECKSUM_BYTES)


def type_test(*type_names: str) -> Callable[[bytes], bool]:
    """`has_type` with its names fixed, which is quicker for a loop over many records."""
    return operator.methodcaller("startswith", _heads(*type_names), CHECKSUM_BYTES)


def time_of(record: bytes) -> int | None:
    """The event's time, without decoding its payload. None if the record is too damaged to say."""
    found = _TIME.match(record, CHECKSUM_BYTES)
    return None if found is None else int(found[1])


def split_bodies(
    first: int, records: Sequence[bytes], type_name: str, mark: bytes
) -> tuple[list[bytes], list[bytes]]:
    """Sort the bodies of the leading sound records into two lists of lines.

    Those of the given type go in the second list, and `mark` keeps their places in the first.
    """
    head = _head(type_name)
    lines: list[bytes] = []
    set_aside: list[bytes] = []
    for seq, record in enumerate(records, first):
        body = record[CHECKSUM_BYTES:]
        is_one_line = body[:1] == b"[" and b"\n" not in body
        if not is_one_line or crc32(body, seq).to_bytes(CHECKSUM_BYTES) != record[:CHECKSUM_BYTES]:
            break
        if body.startswith(head):
            set_aside.append(body)
            body = mark
        lines.append(body)
    return lines, set_aside
