"""Our own files, and lists of plain objects."""

import io
import json
import random

import attrs
import pytest

import tether_actors as ta
from tether_actors.formats import jsonl

SAVED = {
    "clean": lambda data: data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "blank lines": lambda data: b"\xef\xbb\xbf\n" + data.replace(b"\n", b"\n \t\n\n"),
    "no final newline": lambda data: data.rstrip(),
}
TEXT = "日本語 עברית 😀 \u2028\x85\0\r\n\ufeff"


def pair(log):
    return log.header, log.snapshot().events


def family():
    root = ta.Log.create(header=ta.Header(name="root", cwd="/p", metadata={"note": [TEXT]}))
    root.add(ta.Message.user("said once"), ta.Message.assistant(TEXT), key="k")
    root.append(ta.events.USER_MESSAGE, ta.Message.user("summary"), replace=ta.Replace(0, 1), sources=[1, 0])
    fork = root.fork(2)
    return [pair(root), pair(fork), pair(fork.fork())]


def exported(sessions):
    file = io.BytesIO()
    jsonl.write(file, sessions)
    return file.getvalue()


@pytest.fixture
def save(tmp_path):
    def save(data):
        (tmp_path / "file.jsonl").write_bytes(data)
        return tmp_path / "file.jsonl"

    return save


@pytest.mark.parametrize("how", SAVED)
def test_a_tree_comes_back_equal_however_it_was_saved(save, how):
    sessions = family()
    path = save(SAVED[how](exported(sessions)))
    assert jsonl.is_export(path)
    assert list(jsonl.read(path)) == sessions


def test_the_format_is_fixed():
    id = "00000000-0001-7000-8000-000000000000"
    event = ta.Event("x/y", 0, -5, None, replace=ta.Replace(0, 0), sources=[0], ignorable=True, key="k")
    assert exported([(ta.Header(id=id, created_at=1), [event])]).decode().splitlines() == [
        '{"format":"tether-actors","version":1,"sessions":1}',
        f'{{"session":{{"format_version":1,"id":"{id}","created_at":1,"is_seeded":false,'
        '"inherited_event_count":0,"delegation_depth":0,"metadata":{}},"events":1,"from_parent":0}',
        '{"seq":0,"type":"x/y","time":-5,"data":null,"replace":[0,0],"sources":[0],"ignorable":true,"key":"k"}',
    ]


def test_inherited_events_are_written_once_and_parents_go_first(save):
    sessions = family()
    data = exported(reversed(sessions))
    assert data.count(b"said once") == 1
    assert list(jsonl.read(save(data))) == sessions


def test_a_fork_without_its_parent_is_whole(save):
    fork = family()[2:]
    assert list(jsonl.read(save(exported(fork)))) == fork


def test_random_trees_of_unknown_required_events_come_back_equal(tmp_path):
    rng, deepest = random.Random(0), 1
    for _ in range(128):
        deepest = [deepest]
    values = [deepest, None, TEXT, 2**64 - 1, -(2**63), 1e20, 1.0, 5e-324, {"b": 1, "a": {}}]
    for _ in range(30):
        sessions = [(ta.Header(metadata={"deep": deepest[0]}), [])]
        for _ in range(6):
            parent, events = rng.choice(sessions)
            kept = events[: rng.randint(0, len(events))]
            events = kept + [ta.Event("plugin/x", len(kept) + i, i, rng.choice(values)) for i in range(3)]
            # A child may claim more than it has in common with its parent.
            count = rng.randint(0, len(events))
            child = ta.Header(parent_id=parent.id, origin="fork", is_seeded=True, inherited_event_count=count)
            sessions.append((child, events))
        jsonl.write(tmp_path / "tree", [(header, iter(events)) for header, events in sessions])
        assert list(jsonl.read(tmp_path / "tree")) == sessions


@pytest.mark.slow
def test_a_cut_at_any_byte_is_noticed_and_gives_no_partial_session(save):
    sessions = family()
    data = exported(sessions)
    for cut in range(len(data) - 1):
        given = []
        with pytest.raises(ta.FormatError, match="cut short" if cut > data.index(b"\n") else "line 1"):
            for session in jsonl.read(save(data[:cut])):
                given.append(session)
        assert given == sessions[: len(given)]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (b'"tether-actors"', b'"other"', "line 1: not an export"),
        (b'"sessions":3', b'"sessions":2', "line 8: more follows the 2 session"),
        (b'"id":"', b'"id":"x', "line 2: .* is not a session id"),
        (b'"events":3', b'"events":4', "line 6: another session begins where seq 3 belongs"),
        (b'"from_parent":0', b'"from_parent":1', "line 2: from_parent is 1"),
        (b'"seq":1', b'"seq":2', "line 4: seq 2 stands where seq 1 belongs"),
        (b'"role":"user"', b'"role":"user","role":"user"', r"line 3: \$.data.role: a duplicate key"),
        (b'"said once"', b"1e999", r"line 3: \$.data.content\[0\]: inf"),
        (b'"said once"', b"[" * 200 + b"]" * 200, "line 3: .*nested deeper than 128"),
        (b"said once", b"\xe9", "line 3: not UTF-8"),
        (b'"replace":[0,1]', b'"replce":[0,1]', "line 5: .*'replce' is not known"),
        (b'"replace":[0,1]', b'"replace":[0]', "line 5: .*two seqs"),
        (b'"sources":[1,0]', b'"sources":[{}]', "line 5: .*distinct seqs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_refused_with_its_file_and_line(save, old, new, complaint):
    with pytest.raises(ta.FormatError, match=f"file.jsonl, {complaint}"):
        list(jsonl.read(save(exported(family()).replace(old, new, 1))))


def test_a_check_gives_a_forks_own_bad_event_its_line(save):
    path = save(exported(family()).replace(b'"inherited":true', b'"inherited":5', 1))
    assert len(list(jsonl.read(path))) == 3
    with pytest.raises(ta.FormatError, match=r"file.jsonl, line 7: .* at seq 2: \$.inherited"):
        list(jsonl.read(path, check=ta.fold_surface))


def test_sessions_out_of_order_or_repeated_are_refused(save):
    root, fork = (exported([session]).partition(b"\n")[2] for session in family()[:2])
    first = b'{"format":"tether-actors","version":1,"sessions":2}\n'
    for body, complaint in [(fork + root, "comes after a child"), (root + root, "twice")]:
        with pytest.raises(ta.FormatError, match=complaint):
            list(jsonl.read(save(first + body)))


@pytest.mark.parametrize("field", [b'"version":', b'"format_version":'])
def test_a_newer_version_is_not_called_damage(save, field):
    with pytest.raises(ta.UnsupportedFormatError, match=r"file.jsonl, line [12]: "):
        list(jsonl.read(save(exported(family()).replace(field + b"1", field + b"2"))))


@pytest.mark.parametrize("data", [b"", b"[1]\n", b'{"type":"session"}\n', b"\x28\xb5\x2f\xfd"])
def test_other_files_are_not_exports(save, data):
    assert not jsonl.is_export(save(data))


def test_a_refused_write_leaves_the_old_file(save):
    path, (root, fork, _) = save(b"old"), family()
    looped = attrs.evolve(root[0], parent_id=fork[0].id), root[1]
    for sessions, complaint in [
        ([root, root], "twice"),
        ([(fork[0], fork[1][2:])], "where the event with seq 0 belongs"),
        ([(fork[0], [])], "inherits 2 events"),
        ([looped, fork], "loop"),
    ]:
        with pytest.raises(ta.TetherError, match=complaint):
            jsonl.write(path, sessions)
    assert path.read_bytes() == b"old"


OBJECTS = [{"role": "user", "content": TEXT}, {"content": ["],{"]}]
LISTS = {
    "lines": ("".join(json.dumps(item, ensure_ascii=False) + "\n" for item in OBJECTS), [1, 2]),
    "array": (json.dumps(OBJECTS) + "\n", [1, 1]),
    "indented": (json.dumps(OBJECTS, indent=2, ensure_ascii=False) + "\n", [2, 6]),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("form", LISTS)
def test_objects_come_with_their_lines(save, form, how):
    text, numbers = LISTS[form]
    if how == "blank lines":
        numbers = [3 * number - 1 for number in numbers]
    found = list(jsonl.read_objects(save(SAVED[how](text.encode()))))
    assert found == list(zip(numbers, OBJECTS, strict=True))


def test_an_empty_array(save):
    assert list(jsonl.read_objects(save(b" [\n] "))) == []


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"\n", "line 1: the file is empty"),
        (b"{}\n\n{,}", "line 3: not JSON: .*column 2"),
        (b'{}\n"text"', "line 2: expected a JSON object, got str"),
        (b"[{},\n\n1]", "line 3: expected a JSON object, got int"),
        (b'[{},\n{"a":1,\n"a":2}]', r"line 2: \$.a: a duplicate key"),
        (b'[{"a":\nNaN}]', r"line 1: \$.a: nan"),
        (b'[{"a":' + b"9" * 5000 + b"}]", "line 1: .*outside 64 bits"),
        (b"[{},\n]", "line 2: not JSON"),
        (b"[{}\n{}]", "line 2: not JSON: Expecting ','"),
        (b"[{},\n{}", "line 2: not JSON"),
        (b"[{}]\n[{}]", "line 2: not JSON: Extra data"),
        (b"[" * 100_000, "line 1: nested deeper than 128"),
        ("[{}]".encode("utf-16"), "line 1: not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_list_is_refused_with_its_file_and_line(save, data, complaint):
    with pytest.raises(ta.FormatError, match=f"file.jsonl, {complaint}"):
        list(jsonl.read_objects(save(data)))


def test_lines_are_given_as_they_are_read_and_held_to_the_limit(save):
    objects = jsonl.read_objects(save(b'{"a":1234}\n{"a":12345}\n'), max_line_bytes=10)
    assert next(objects) == (1, {"a": 1234})
    with pytest.raises(ta.FormatError, match="line 2: longer than the limit of 10 bytes"):
        next(objects)
    with pytest.raises(ta.FormatError, match="line 4: the JSON is larger than the limit of 10 bytes"):
        list(jsonl.read_objects(save(b"[\n" + b"{},\n" * 9), max_line_bytes=10))
