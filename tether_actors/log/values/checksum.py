"""Checksummed JSON, for what is stored beside the events."""

from hashlib import blake2b
from typing import Any

import orjson

from tether_actors.log.values.records import body_of, is_sound, with_checksum


def pack(data: object) -> bytes:
    return with_checksum(orjson.dumps(data), 0)


def unpack(stored: bytes) -> Any:
    """Raises `ValueError` if the bytes are damaged."""
    if not is_sound(stored, 0):
        raise ValueError("it does not match its checksum")
    return orjson.loads(body_of(stored))


def digest(record: bytes) -> str:
    """Names a record without holding any of its text."""
    return blake2b(record, digest_size=16).hexdigest()
