"""The bytes of a record are part of the stored format."""

import zlib

from tether_actors import Event
from tether_actors.log.values import records
from tether_actors.log.values.event import record_of


def test_a_record_is_a_checksum_begun_from_its_seq_and_then_json():
    record = record_of(Event("a/b", 7, -5, {"x": 1}, key="k"))
    body = b'["a/b",-5,{"x":1},{"key":"k"}]'
    assert record == zlib.crc32(body, 7).to_bytes(4) + body
    assert records.is_sound(record, 7)
    assert not records.is_sound(record, 8)


def test_the_type_and_the_time_are_read_without_the_payload():
    name = 'odd",1,\\é'
    record = record_of(Event(name, 0, 12, {"text": "cut short"}))[:-5]
    assert records.has_type(record, "other", name)
    assert not records.has_type(record, "odd")
    assert records.time_of(record) == 12
    assert records.time_of(b"damaged") is None
