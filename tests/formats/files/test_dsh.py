"""The dsh reader, on small logs written here."""

import json
import random

import pytest
import zstandard

import tether_actors as ta
from tether_actors import events
from tether_actors.formats import dsh

pytestmark = pytest.mark.filterwarnings("error")

STEP = {"turn": 1, "step": 1}


def header(version=4, **fields):
    seeded = {"isSeeded": False} if version >= 2 else {}
    return {"type": "session", "version": version, "id": "s", "createdAt": 1000, **seeded, **fields}


def event(type, data, **fields):
    return {"type": type, "data": data, **fields}


def user(*content, **fields):
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
    message = {"id": "m", "role": "user", "content": blocks, "source": {"kind": "user"}}
    return event("user/message", message, **{"surfaceOp": "append", **fields})


def lines(*rows, head=None):
    stamped = [row if "seq0" in row else {"seq": i, "time": 10 * i, **row} for i, row in enumerate(rows)]
    return [
        json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
        for row in [head or header(), *stamped]
    ]


def frame(data):
    return zstandard.ZstdCompressor(write_checksum=True).compress(data)


def save(folder, parts, name="session.v4.jsonl"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(b"".join(parts))
    return folder / name


def texts(snapshot):
    return [message.text for message in snapshot.messages()]


def test_the_header_keeps_the_original_and_the_id_is_fixed_for_good(tmp_path):
    head = header(cwd="/p", parentSession="boss", origin="subagent", agentPreset="x", delegationDepth=2)
    assert dsh.read(save(tmp_path, lines(head=head))).header == ta.Header(
        id="00000000-03e8-7106-9536-46c1e99c311c",
        created_at=1000,
        cwd="/p",
        delegation_depth=2,
        metadata={
            "dsh": {
                "id": "s",
                "version": 4,
                "parentSession": "boss",
                "origin": "subagent",
                "agentPreset": "x",
            }
        },
    )


def test_packed_rows_become_chunks_with_their_own_seqs_and_times(tmp_path):
    run = {**STEP, "index": 0, "id": "c", "name": "ls", "dt": [5, -2], "args": ["", "{", "}"]}
    rows = [
        event("turn/start", {"turn": 1}),
        event("step/start", STEP),
        {"type": "tool-call-chunks", "seq0": 2, "time0": 100, "data": run},
        user("next", seq=5, sourceEventSeqs=[0, [2, 4]]),
    ]
    snapshot = dsh.read(save(tmp_path, lines(*rows, head=header(1))))
    chunks = snapshot.events[2:5]
    assert [(e.seq, e.time, e.data["text"]) for e in chunks] == [(2, 100, ""), (3, 105, "{"), (4, 103, "}")]
    assert chunks[1].read(events.ASSISTANT_CHUNK) == events.Chunk(
        "{", "tool_call", call_id="c", name="ls", **STEP
    )
    assert snapshot.events[5].sources == (0, 2, 3, 4)


def test_the_first_token_of_a_failed_attempt_counts_for_its_own_step_only(tmp_path):
    def stream(time):
        return [{"type": "text-chunks", "time0": time, "index": 0, "dt": [3], "texts": ["", "a"]}]

    def reply(step, time):
        message = {"role": "assistant", "content": [], "source": {"kind": "model", "model": "m"}}
        usage = {"inputTokens": 1, "outputTokens": 2, "cacheWriteTokens": 3, "totalTokens": 6}
        data = {"turn": 1, "step": step, "message": message, "stream": stream(time), "usage": usage}
        return event("assistant/message", data, surfaceOp="append")

    rows = [event("assistant/attempt", {**STEP, "stream": stream(11)}), reply(1, 50), reply(2, 70)]
    snapshot = dsh.read(save(tmp_path, lines(*rows)))
    assert [e.read(events.ASSISTANT_MESSAGE).first_token_time for e in snapshot.events[1:]] == [14, 73]
    assert snapshot.stats.usage_by_model == {"m": ta.Usage(2, 4, cache_write_tokens=6)}
    assert snapshot.events[1].data["dsh"] == {"stream": stream(50), "usage": {"totalTokens": 6}}


def test_an_offload_counts_images_and_not_files_and_unknown_blocks_are_kept(tmp_path):
    file = {"type": "file", "attachment": {"attachmentId": "f", "name": "a.pdf", "bytes": 1}}
    image = {"type": "image", "attachment": {"attachmentId": "i", "mediaType": "image/png"}}
    rows = [
        user(file, image, {"type": "hologram", "depth": 3}),
        event("image/offload", {"targets": [{"seq": 0, "imageIndexes": [0]}]}),
    ]
    [message] = dsh.read(save(tmp_path, lines(*rows))).messages()
    assert message.content == (
        ta.Media(
            "application/octet-stream", ref="f", name="a.pdf", extra={"dsh": {"attachment": {"bytes": 1}}}
        ),
        ta.Media("image/png", ref="i", offloaded=True),
        ta.Opaque("hologram", {"type": "hologram", "depth": 3}),
    )


def test_the_flat_shapes_of_early_v0(tmp_path):
    call = {"type": "tool-call", "id": "c", "name": "ls", "arguments": "{}"}
    text = [{"type": "text", "text": "x"}]
    rows = [
        event("turn/start", {"turn": 1, "trigger": "user"}),
        event("steering/message", {"content": text}, surfaceOp="append"),
        event(
            "assistant/message", {**STEP, "content": [call], "provenance": {"model": "m"}}, surfaceOp="append"
        ),
        event("tool/result", {**STEP, "callId": "c", "content": text, "isError": True}, surfaceOp="append"),
        event("compact/start", {}),
        event("turn/end", {"turn": 1, "reason": {"kind": "aborted", "reason": {"kind": "user"}}}),
    ]
    snapshot = dsh.read(save(tmp_path, lines(*rows, head=header(0))))
    assert snapshot.messages() == [
        ta.Message.user("x"),
        ta.Message.assistant(ta.ToolCall("c", "ls", "{}")),
        ta.Message.tool("c", "x", is_error=True),
    ]
    assert snapshot.events[5].read(events.TURN_END) == events.TurnEnd(1, "cancelled", "user")


def test_ignorable_events_are_kept_and_have_no_effect(tmp_path):
    erase = {"surfaceOp": {"op": "replace", "startSeq": 0, "endSeq": 0}, "sourceEventSeqs": [0]}
    rows = [user("a"), event("todo/write", {"n": 1}), event("history/retract", [2], ignorable=True, **erase)]
    snapshot = dsh.read(save(tmp_path, lines(*rows)))
    assert texts(snapshot) == ["a"]
    kept = [(e.type_name, e.data, e.ignorable) for e in snapshot.events[1:]]
    assert kept == [("todo/write", {"n": 1}, True), ("dsh/history/retract", [2], True)]


def test_an_unknown_required_type_is_refused_by_name(tmp_path):
    with pytest.raises(ta.UnknownEventTypeError, match=r"'mode/set' at seq 1: .*jsonl, line 3"):
        dsh.read(save(tmp_path, lines(user("a"), event("mode/set", {}))))


def test_a_newer_format_is_not_called_damage(tmp_path):
    with pytest.raises(ta.UnsupportedFormatError, match="jsonl, line 1: the log has dsh format 5"):
        dsh.read(save(tmp_path, lines(head={"type": "session", "version": 5})))


RUN = {"type": "text-chunks", "seq0": 0, "time0": 0, "data": {**STEP, "dt": [], "texts": ["a", "b"]}}
HIDE_0 = {"op": "replace", "startSeq": 0, "endSeq": 0}
DAMAGE = {
    "line 1: not a dsh log": [],
    "line 1: not JSON": [lines()[0][:20]],
    "line 1: isSeeded is true, but no event": lines(head=header(isSeeded=True)),
    "line 1: isSeeded is false, but seq 0": lines(event("session/end-seed", {"inherited": True})),
    "line 1: seedLength is 2, of only 1": lines(user("a"), head=header(0, seedLength=2)),
    "line 2: not JSON": [*lines(), b'{"type": \n'],
    "line 2: not UTF-8": [*lines(), b'"\xff"\n'],
    "line 2: $.seq: a duplicate key": [*lines(), b'{"seq": 0, "seq": 0}'],
    "line 2: nested deeper than 128": [*lines(), b"[" * 100_000 + b"\n"],
    "line 3: seq 2 stands where seq 1 belongs": lines(user("a"), user("b", seq=2)),
    "line 2: $.data.content[0].text: expected str": lines(user({"type": "text", "text": 1})),
    "line 2: $: the field 'shadow' is not known": lines(user("a", shadow=1)),
    "line 2: $: the field 'surfaceOp' is not known": lines(event("todo/write", {}, surfaceOp="append")),
    "line 2: $.data: 2 fragment(s) do not fit 0 gap(s)": lines(RUN),
    "line 3: $.sourceEventSeqs: [0, 1000000000000]": lines(
        user("a"), user("b", sourceEventSeqs=[[0, 10**12]])
    ),
    "limit of 32 sources": lines(user("a"), *[user("b", sourceEventSeqs=[[0, i]]) for i in range(99)]),
    "line 3: 'user/message' at seq 1: sources must cite": lines(user("a"), user("b", surfaceOp=HIDE_0)),
    "line 2: 'step/start' at seq 0: turns and steps must nest": lines(event("step/start", STEP)),
}


@pytest.mark.parametrize("complaint", DAMAGE)
def test_damage_is_refused_with_its_file_and_line(tmp_path, complaint):
    path = save(tmp_path, DAMAGE[complaint])
    with pytest.raises(ta.FormatError) as refusal:
        dsh.read(path)
    assert str(refusal.value).startswith(f"{path}, line ")
    assert complaint in str(refusal.value)


@pytest.mark.slow
def test_a_value_of_the_wrong_kind_anywhere_is_read_or_refused_but_never_a_crash(tmp_path):
    call = {"type": "tool-call", "id": "c", "name": "ls", "arguments": ""}
    image = {"type": "image", "attachment": {"attachmentId": "i", "mediaType": "image/png"}}
    stream = [{"type": "chunk", "time": 1, "chunk": {"type": "usage"}}, {**RUN["data"], **RUN, "dt": [1]}]
    reply = {
        "message": {"content": [call], "source": {"model": "m"}},
        "stream": stream,
        "usage": {"inputTokens": 1},
    }
    result = {"role": "user", "content": [{"type": "tool-result", "toolCallId": "c", "content": [image]}]}
    sound = lines(
        event("turn/start", {"turn": 1}),
        event("request/header", {"header": {"config": {}, "tools": [{}]}}),
        event("assistant/message", {**STEP, **reply}, surfaceOp="append"),
        event("tool/result", {"message": result, "error": {"code": "x"}}, surfaceOp="append"),
        event("image/offload", {"targets": [{"seq": 3, "imageIndexes": [0]}]}),
        user("a", surfaceOp={**HIDE_0, "startSeq": 2, "endSeq": 3}, sourceEventSeqs=[[2, 3]]),
        event("turn/end", {"turn": 1, "reason": {"kind": "error", "error": {"message": "x"}}}),
    )
    assert texts(dsh.read(save(tmp_path, sound))) == ["a"]

    def spoiled(value):
        yield from (None, -1, 2**60, "", [], {}, [[]])
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            for member in spoiled(value[key]):
                copy = value.copy()
                copy[key] = member
                yield copy

    for index, line in enumerate(sound):
        for row in spoiled(json.loads(line)):
            path = save(tmp_path, [*sound[:index], json.dumps(row).encode() + b"\n", *sound[index + 1 :]])
            try:
                dsh.read(path)
            except ta.TetherError as error:
                assert f"{path}, line " in str(error)


def test_a_plain_log_cut_at_any_byte_keeps_its_whole_lines(tmp_path):
    *whole, last = lines(user("a"), user("日本"))
    for cut in range(1, len(last) - 1):
        with pytest.warns(dsh.DataLossWarning, match="line 3: the last line is torn"):
            assert texts(dsh.read(save(tmp_path, [*whole, last[:cut]]))) == ["a"]
    assert texts(dsh.read(save(tmp_path, [*whole, last[:-1]]))) == ["a", "日本"]


def test_a_last_frame_cut_at_any_byte_is_dropped_with_one_warning(tmp_path):
    *whole, last = map(frame, lines(user("a"), user("b")))
    for cut in range(1, len(last)):
        with pytest.warns(dsh.DataLossWarning, match="torn") as caught:
            snapshot = dsh.read(save(tmp_path, [*whole, last[:cut]], "s.zstd"))
        only_the_checksum_is_lost = cut >= len(last) - 4
        assert (texts(snapshot), len(caught)) == (["a", "b"] if only_the_checksum_is_lost else ["a"], 1)


def test_whole_lines_of_a_torn_frame_are_kept(tmp_path):
    head, *rows = lines(user("a"), user(random.Random(0).randbytes(150_000).hex()))
    with pytest.warns(dsh.DataLossWarning, match="line 3"):
        assert texts(dsh.read(save(tmp_path, [frame(head), frame(b"".join(rows))[:-100]], "s.zstd"))) == ["a"]


def test_a_damaged_frame_is_not_taken_for_a_torn_one(tmp_path):
    head, row = lines(user("a"))
    for tail, complaint in [
        (frame(row)[:-4] + b"\0\0\0\0", "line 2: the zstd frame is damaged.*checksum"),
        (b"garbage!", "line 2: the zstd frame is damaged"),
        (frame(row[:30]), "line 2: not JSON"),
    ]:
        with pytest.raises(ta.FormatError, match=complaint):
            dsh.read(save(tmp_path, [frame(head), tail], "s.zstd"))


def test_limits(tmp_path):
    bomb = save(tmp_path, [frame(lines()[0]), frame(b"not parsed " * 2**20)], "s.zstd")
    with pytest.raises(ta.FormatError, match="larger than the limit of 1000000 bytes"):
        dsh.read(bomb, max_bytes=10**6)
    with pytest.raises(ta.FormatError, match="line 2: longer than the limit of 200 bytes"):
        dsh.read(save(tmp_path, lines(user("a" * 200))), max_line_bytes=200)
    run = {**STEP, "id": "c" * 1000, "dt": [0] * 99, "args": [""] * 100}
    with pytest.raises(ta.FormatError, match="line 2: unpacked, the log is larger than the limit"):
        dsh.read(save(tmp_path, lines({**RUN, "type": "tool-call-chunks", "data": run})), max_bytes=10_000)


def test_half_a_character_is_replaced_with_a_warning(tmp_path):
    parts = lines(user("cut \ud83d"), user("PAIR \\ud83d"))
    with pytest.warns(dsh.DataLossWarning, match="line 2: a lone surrogate"):
        snapshot = dsh.read(save(tmp_path, [part.replace(b"PAIR", rb"\ud83d\uDE00") for part in parts]))
    assert texts(snapshot) == ["cut \ufffd", "😀 \\ud83d"]


def test_a_log_saved_by_an_editor_reads_the_same(tmp_path):
    clean = lines(user("שלום\u2028नमस्ते"), user("b"))
    saved = b"\xef\xbb\xbf" + b"\r\n \r\n".join(line.rstrip() for line in clean)
    assert dsh.read(save(tmp_path, [saved], "saved")).events == dsh.read(save(tmp_path, clean)).events


def session(root, folder, name="session.v4.jsonl", rows=(), **fields):
    return save(root / folder, lines(*rows, head=header(**fields)), name)


def lineage(snapshots):
    headers = [snapshot.header for snapshot in snapshots]
    by_id = {None: None} | {h.id: h.created_at for h in headers}
    return [(h.created_at, by_id[h.parent_id], h.origin) for h in headers]


def test_a_folder_gives_parents_first_in_their_highest_versions(tmp_path):
    session(tmp_path, "p/a", id="worker", createdAt=1, parentSession="fork", origin="subagent")
    session(tmp_path, "p/b", id="fork", createdAt=3, parentSession="root")
    session(tmp_path, "p/c", "session.jsonl", [user("old")], version=0, id="root", createdAt=2)
    newest = session(tmp_path, "p/c", rows=[user("new")], id="root", createdAt=2)
    session(tmp_path, "p/d", id="orphan", createdAt=4, parentSession="gone")
    (tmp_path / "p/c/session.lock").touch()
    snapshots = list(dsh.read_folder(tmp_path))
    assert lineage(snapshots) == [(2, None, None), (3, 2, "fork"), (1, 3, "spawn"), (4, None, None)]
    assert (texts(snapshots[0]), snapshots[0].header) == (["new"], dsh.read(newest).header)


def test_a_child_finds_its_parent_among_namesakes(tmp_path):
    session(tmp_path, "x/s", createdAt=1, cwd="/x")
    session(tmp_path, "y/s", createdAt=2, cwd="/y")
    session(tmp_path, "x/child", id="child", createdAt=3, cwd="/x", parentSession="s")
    assert lineage(dsh.read_folder(tmp_path)) == [(1, None, None), (2, None, None), (3, 1, "fork")]


def test_bad_sessions_raise_or_are_reported_while_the_rest_is_read(tmp_path):
    session(tmp_path, "damaged", rows=[user("a", seq=7)], id="damaged")
    session(tmp_path, "child", id="child", createdAt=2000, parentSession="damaged")
    session(tmp_path, "newer", id="newer")
    session(tmp_path, "newer", "session.v10.jsonl", id="newer", version=10)
    session(tmp_path, "loop", id="loop", parentSession="loop")
    save(tmp_path / "mixed", [frame(session(tmp_path, "mixed").read_bytes())], "session.v4.jsonl.zstd")
    errors = []
    assert lineage(dsh.read_folder(tmp_path, on_error=errors.append)) == [(2000, None, None)]
    for error, complaint in zip(errors, ["format 10", "also in", "form a loop", "seq 7"], strict=True):
        assert complaint in str(error)
    with pytest.raises(ta.UnsupportedFormatError):
        list(dsh.read_folder(tmp_path))


def test_a_wrong_path_is_named(tmp_path):
    for path, complaint in [(tmp_path, "no dsh log"), (tmp_path / "absent", "absent: No such file")]:
        with pytest.raises(ta.FormatError, match=complaint):
            list(dsh.read_folder(path, on_error=print))
