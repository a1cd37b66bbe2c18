"""Checksummed JSON, for what is stored beside the events."""

from hashlib import blake2b
from typing import Any
from zlib import crc32

import orjson


def pack(data: object) -> bytes:
    body = orjson.dumps(data)
    return crc32(body).to_bytes(4) + body


def unpack(stored: bytes) -> Any:
    """Raises `ValueError` if the bytes are damaged."""
    if crc32(stored[4:]).to_bytes(4) != stored[:4]:
        raise ValueError("it does not match its checksum")
    return orjson.loads(stored[4:])


def digest(record: bytes) -> str:
    """Names a record without holding any of its text."""
    return blake2b(record, digest_size=16).hexdigest()
