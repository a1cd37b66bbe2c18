"""`export`, `import`, `fork` and `rm`."""

import json
import os

import attrs
import pytest
import trio

import tether_actors as ta
from tests.support.cli import cli, cli_json, family, new_log, refusal, save, with_host
from tether_actors import Message
from tether_actors.formats import jsonl

MESSAGES = {
    "openai-chat": [
        {"role": "user", "content": "Météo à 東京?"},
        {
            "role": "assistant",
            "tool_calls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
        },
        {"role": "tool", "tool_call_id": "c", "content": "fine"},
    ],
    "openai-responses": [
        {"role": "user", "content": "Météo à 東京?"},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "fine"},
    ],
    "anthropic": [
        {"role": "user", "content": "Météo à 東京?"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "fine"}]},
    ],
}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def db(tmp_path):
    return save(tmp_path / "agents.db", *family())


def everything(store):
    async def read(host):
        return [(i.header, list((await host.read(i.id)).events)) for i in await host.list_sessions()]

    return with_host(store, read)


def names(store):
    return [session["name"] for session in cli_json("ls", store)]


def statuses(*arguments, code=0):
    return [outcome["status"] for outcome in cli_json("import", *arguments, code=code)]


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def dsh_log(folder, id, *said, **header):
    first = {"type": "session", "version": 4, "id": id, "createdAt": 1000, "isSeeded": False, **header}
    rows = [
        {
            "type": "user/message",
            "seq": seq,
            "time": 2000,
            "surfaceOp": "append",
            "data": {"id": f"m{seq}", "role": "user", "content": [{"type": "text", "text": text}]},
        }
        for seq, text in enumerate(said)
    ]
    return write_lines(folder / id / "session.v4.jsonl", [first, *rows])


def test_a_tree_comes_back_equal_and_a_second_import_adds_nothing(db):
    cli("export", db, "root", "--tree", "-o", "tree.jsonl")
    assert statuses("copy.db", "tree.jsonl") == ["imported"] * 3
    assert statuses("copy.db", "tree.jsonl") == ["present"] * 3
    assert everything("copy.db") == everything(db)


def test_a_fork_exported_alone_is_whole(db, tmp_path):
    (tmp_path / "one.jsonl").write_bytes(cli("export", db, "what-if").stdout_bytes)
    cli("import", "copy.db", "one.jsonl")
    assert everything("copy.db") == everything(db)[:1]


@pytest.mark.parametrize("command", ["export", "view"])
def test_an_output_cannot_be_the_store_and_must_be_writable(db, tmp_path, command):
    (tmp_path / "link").symlink_to(db)
    assert "the store itself" in refusal(command, db, "root", "-o", "link", code=2)
    assert "no/out: No such file" in refusal(command, db, "root", "-o", "no/out", code=1)
    assert len(names(db)) == 3


def test_a_cut_export_gives_only_its_whole_sessions(db, tmp_path):
    (tmp_path / "cut.jsonl").write_text("\n".join(cli("export", db).stdout.splitlines()[:-2]))
    assert "cut.jsonl, line 40: the file is cut short" in cli("import", "copy.db", "cut.jsonl", code=1).stderr
    assert everything("copy.db") == everything(db)[1:]


@pytest.mark.parametrize(
    ("type", "data", "cause"),
    [
        ("user/message", {"role": "user", "content": 5}, "$.content"),
        ("step/start", {"turn": 1, "step": 1}, "must nest"),
        ("plugin/unknown", {}, "--catalog"),
    ],
)
def test_a_bad_event_gets_its_line_and_stops_only_the_sessions_that_hold_it(tmp_path, type, data, cause):
    events = [ta.Event("x/note", 0, 0, None, ignorable=True), ta.Event(type, 1, 0, data)]
    root = ta.Header()
    fork = ta.Header(parent_id=root.id, origin="fork", is_seeded=True, inherited_event_count=2)
    path, bad = tmp_path / "run.jsonl", [(root, events), (fork, events)]
    jsonl.write(path, bad)
    path.write_text(path.read_text().replace("\n", "\n\n"))
    errors = cli("import", "agents.db", path, code=1).stderr.splitlines()
    for error, header in zip(errors, (root, fork), strict=True):
        assert f"run.jsonl, line 7: session {header.id}" in error
        assert cause in error
    assert not (tmp_path / "agents.db").exists()
    jsonl.write(path, [*bad, (ta.Header(name="sound"), events[:1])])
    assert statuses("agents.db", path, code=1) == ["imported"]
    assert names("agents.db") == ["sound"]


@attrs.frozen
class Note:
    text: str


NOTE = ta.EventType("plugin/note", Note, required_on_read=False)


@pytest.mark.parametrize("path", ["run.jsonl", "dsh", "dsh/main/session.v4.jsonl"])
@pytest.mark.parametrize("cause", ["$.text", "limit"])
def test_what_only_the_host_would_refuse_gets_its_line(tmp_path, path, cause):
    data = {"text": "x" * 2**25 if cause == "limit" else 5}
    row = {"type": NOTE.name, "seq": 0, "time": 0, "data": data, "ignorable": True}
    if path == "run.jsonl":
        jsonl.write(path, [(ta.Header(), [ta.Event(NOTE.name, 0, 0, data, max_bytes=2**26)])])
    else:
        log = dsh_log(tmp_path / "dsh", "main")
        log.write_text(f"{log.read_text()}\n{json.dumps(row)}\n")
    error = refusal("import", "agents.db", path, "--catalog", f"{__name__}:NOTE", code=1)
    assert ".jsonl, line 3: " in error
    assert cause in error
    assert not (tmp_path / "agents.db").exists()


def test_a_taken_name_stops_only_its_own_session(db):
    cli("export", db, "-o", "all.jsonl")
    save("copy.db", new_log("worker-1"))
    result = cli("import", "copy.db", "all.jsonl", code=1)
    assert "already a session 'worker-1'" in result.stderr
    assert sorted(names("copy.db")) == ["root", "what-if", "worker-1"]


def test_a_dsh_folder_is_linked_and_a_bad_log_left_out(tmp_path):
    dsh_log(tmp_path / "dsh", "main", "hello")
    child = dsh_log(tmp_path / "dsh", "child", "task", parentSession="main", origin="subagent")
    bad = dsh_log(tmp_path / "dsh", "bad", "x")
    bad.write_text(bad.read_text() + "not JSON\n")
    assert "bad/session.v4.jsonl, line 3" in cli("import", "agents.db", "dsh", code=1).stderr
    assert [(s["origin"], s["depth"]) for s in cli_json("tree", "agents.db")] == [(None, 0), ("spawn", 1)]
    assert statuses("agents.db", "dsh", code=1) == ["present", "present"]
    assert statuses("agents.db", child) == ["present"]
    assert "task" in cli("show", "agents.db", "child").stdout


@pytest.mark.parametrize("name", ["renamed.jsonl", "session.v4.jsonl.bak"])
@pytest.mark.parametrize("is_alone", [False, True])
def test_a_dsh_log_in_a_folder_is_known_by_its_content(tmp_path, name, is_alone):
    if not is_alone:
        dsh_log(tmp_path / "dsh", "main", "hello")
    log = dsh_log(tmp_path / "dsh", "other", "renamed")
    log.rename(log.with_name(name))
    (tmp_path / "dsh" / "notes.txt").write_text("Not a session")
    (tmp_path / "dsh" / "picture.png").write_bytes(b"\x89PNG\xff\0")
    assert "no session was found in 2 files" in cli("import", "agents.db", "dsh").stderr
    assert len(cli_json("ls", "agents.db")) == (1 if is_alone else 2)
    assert "renamed" in cli("show", "agents.db", "other").stdout


def test_a_child_that_came_before_its_parent_is_pointed_out(tmp_path):
    dsh_log(tmp_path / "dsh", "main", "hello")
    cli("import", "agents.db", dsh_log(tmp_path / "dsh", "child", "task", parentSession="main"))
    assert "without its parent" in cli("import", "agents.db", "dsh").stderr


def test_a_log_that_has_grown_is_extended_and_one_that_has_changed_is_reported(tmp_path):
    cli("import", "agents.db", dsh_log(tmp_path, "main", "one", "two"))
    assert statuses("agents.db", dsh_log(tmp_path, "main", "one")) == ["present"]
    grown = dsh_log(tmp_path, "main", "one", "two", "three")
    assert statuses("agents.db", grown) == ["extended"]
    cli("import", "at-once.db", grown)
    before = everything("agents.db")
    assert before == everything("at-once.db")
    assert "differs from seq 1" in refusal(
        "import", "agents.db", dsh_log(tmp_path, "main", "one", "2"), code=1
    )
    assert everything("agents.db") == before


def test_a_torn_dsh_log_is_imported_with_a_warning(tmp_path):
    path = dsh_log(tmp_path, "main", "one", "two")
    path.write_text(path.read_text()[:-9])
    assert cli("import", "agents.db", path).stderr.startswith("warning: ")
    assert cli_json("ls", "agents.db")[0]["events"] == 1


@pytest.mark.parametrize("format", MESSAGES)
@pytest.mark.parametrize("shape", ["array", "lines"])
def test_a_list_of_messages_as_windows_saves_it(tmp_path, format, shape):
    items = [json.dumps(item, ensure_ascii=False) for item in MESSAGES[format]]
    text = "\n\n".join(items) if shape == "lines" else json.dumps(MESSAGES[format], indent=2)
    (tmp_path / "chat.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert "give --format" in refusal("import", "agents.db", "chat.json", code=1)
    cli("import", "agents.db", "chat.json", "--format", format, "--name", "chat")
    question, reply, result = cli_json("show", "agents.db", "chat")
    assert question["content"][0]["text"] == "Météo à 東京?"
    assert reply["content"][0]["name"] == "f"
    assert result["content"][0]["content"][0]["text"] == "fine"


@pytest.mark.parametrize(
    ("second_line", "cause"),
    [
        ('{"content": "no role"}', "$.role"),
        ('{"role": "user", "role": "system"}', "duplicate"),
        ('{"role": "tool", "tool_call_id": "never", "content": ""}', "never"),
        ("{", "not JSON"),
    ],
)
def test_a_bad_message_gets_its_line_and_nothing_is_created(tmp_path, second_line, cause):
    (tmp_path / "chat.jsonl").write_text(f'{{"role": "user", "content": "hi"}}\n{second_line}\n')
    error = refusal("import", "agents.db", "chat.jsonl", "--format", "openai-chat", code=1)
    assert "chat.jsonl, line 2" in error
    assert cause in error
    assert not (tmp_path / "agents.db").exists()


@pytest.mark.parametrize("options", [[], ["--format", "anthropic"]])
@pytest.mark.parametrize("content", [None, b"", b"[]", b"\xff\xfe\0", b"plain words"])
def test_other_files_are_refused(tmp_path, content, options):
    if content is not None:
        (tmp_path / "thing").write_bytes(content)
    assert refusal("import", "agents.db", "thing", *options, code=1).startswith("error: thing")
    assert not (tmp_path / "agents.db").exists()


def test_an_empty_file_is_called_empty(tmp_path):
    (tmp_path / "run.jsonl").touch()
    assert (
        refusal("import", "agents.db", "run.jsonl", code=1) == "error: run.jsonl, line 1: the file is empty"
    )


async def test_a_session_in_use_can_be_forked_but_not_deleted(db):
    async with ta.open_host(db) as host, await host.open("worker-1") as session:
        result = await trio.to_thread.run_sync(lambda: cli("rm", db, "worker-1", "--yes", code=5))
        assert "open in a live host" in result.stderr
        result = await trio.to_thread.run_sync(cli, "fork", db, "worker", "--at", 2, "--name", "again")
        fork = await host.read(result.stdout.strip())
        assert (fork.header.name, fork.messages()) == ("again", [Message.user("a task")])
        await session.add(Message.user("still mine"))


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_rm_says_what_it_would_take_and_needs_a_yes(db, answer):
    result = cli("rm", db, "root", "--cascade", input=answer, code=1)
    assert all(words in result.stderr for words in ("worker-1", "what-if", "Delete 3 sessions?"))
    assert len(names(db)) == 3


def test_rm_deletes(db):
    assert "--cascade" in cli("rm", db, "root", "--yes", code=1).stderr
    cli("rm", db, "what", input="y\n")
    assert names(db) == ["worker-1", "root"]
    cli("rm", db, cli_json("ls", db)[1]["id"][-12:], "--cascade", "--yes")
    assert names(db) == []


def test_rm_without_a_question_takes_no_part_of_a_name(db):
    assert "not enough" in refusal("rm", db, "worker", "--yes", code=3)
    assert len(names(db)) == 3


def test_rm_without_a_question_takes_a_label_that_only_one_session_has(db):
    save(db, *(ta.Log.create(header=ta.Header(metadata={"label": label})) for label in ("one", "two", "two")))
    assert "could mean 2 sessions" in refusal("rm", db, "two", "--yes", code=3)
    cli("rm", db, "one", "--yes")
    assert len(cli_json("ls", db)) == 5


@pytest.mark.parametrize("command", ["export", "view"])
def test_a_dash_is_standard_output(db, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    cli(command, db, "root", "-o", "file")
    assert cli(command, db, "root", "-o", "-").stdout_bytes == (tmp_path / "file").read_bytes()
    assert not (tmp_path / "-").exists()


def test_a_named_pipe_is_refused_without_waiting_for_a_writer(db, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "cannot read a pipe" in refusal("import", db, tmp_path / "pipe", code=2)
