"""Limits on a whole log, and compressed ones that are cut short, through each reader."""

import json
import random
import tracemalloc

import pytest
import zstandard

import tether_actors as ta
from tests.support.transcripts import claude_line, codex_said, codex_start
from tether_actors.formats import claude_code, codex, dsh


def dsh_said(seq, text):
    data = {"role": "user", "content": [{"type": "text", "text": text}]}
    return {"type": "user/message", "seq": seq, "time": 0, "surfaceOp": "append", "data": data}


# For each reader: how to read a file, its first line, and its nth message.
READERS = {
    "codex": (
        lambda path: next(codex.read(path)),
        codex_start("s"),
        lambda n, text: codex_said("user", text),
    ),
    "claude": (
        lambda path: next(claude_code.read(path)),
        {"type": "mode"},
        lambda n, text: claude_line(str(n + 1), str(n), "user", text),
    ),
    "dsh": (
        dsh.read,
        {"type": "session", "version": 4, "id": "s", "createdAt": 1, "isSeeded": False},
        dsh_said,
    ),
}


def encoded(*rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "filling", [b"\n", b" ", b"{}\n", b'{"type": "x", "a": "%s"}\n' % (b"a" * 999)], ids=len
)
def test_a_small_file_that_expands_to_gigabytes_is_refused_in_little_memory(tmp_path, reader, filling):
    read, first, said = READERS[reader]
    mebibyte = zstandard.compress(filling * (2**20 // len(filling)))
    path = tmp_path / "log.jsonl.zst"
    path.write_bytes(zstandard.compress(encoded(first, said(0, "a"))) + mebibyte * 2048)
    tracemalloc.start()
    try:
        with pytest.raises(ta.FormatError, match=r"log.jsonl.zst, line \d+: .* the limit of"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("reader", READERS)
def test_blank_lines_are_passed_over_up_to_the_limit_on_lines(tmp_path, reader):
    read, first, said = READERS[reader]
    path = tmp_path / "log.jsonl"
    path.write_bytes(encoded(first, said(0, "a")) + b" \r\n" * 1_000_000 + b"oops\n" + encoded(said(1, "b")))
    with pytest.raises(ta.FormatError, match="line 1000003: not JSON"):
        read(path)
    path.write_bytes(encoded(first, said(0, "a")) + b"\n" * 5_000_000)
    with pytest.raises(ta.FormatError, match="longer than the limit of 5000000 lines"):
        read(path)


@pytest.mark.parametrize("reader", READERS)
def test_a_compressed_file_cut_in_half_is_called_cut_short(tmp_path, reader):
    read, first, said = READERS[reader]
    rows = [said(n, random.Random(n).randbytes(2000).hex()) for n in range(100)]
    whole, path = zstandard.compress(encoded(first, *rows)), tmp_path / "log.jsonl.zst"
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.warns(dsh.DataLossWarning, match="the file is cut short") as caught:
        count = len(read(path).messages())
    assert 0 < count < 50
    assert [f"line {count + 2}:" in str(warning.message) for warning in caught] == [True]
    path.write_bytes(whole[:100])
    with pytest.raises(ta.FormatError, match="line 1: the file is cut short"):
        read(path)


def test_one_compressed_line_of_millions_of_values_is_refused(tmp_path):
    path = tmp_path / "log.jsonl.zst"
    path.write_bytes(zstandard.compress(encoded(codex_start("s")) + b'{"a":[' + b"{}," * 10**6 + b"{}]}"))
    with pytest.raises(ta.FormatError, match="commas and brackets"):
        next(codex.read(path))
