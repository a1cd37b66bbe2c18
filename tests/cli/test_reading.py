"""The commands that read."""

import contextlib
import json
import os
import pty
import re
import shlex
import signal
import sqlite3
import subprocess
import sys

import attrs
import pytest
import trio

import tether_actors as ta
from tests.support.cli import PROGRAM, START, cli, cli_json, family, new_log, refusal, save, with_host
from tether_actors import Message, events


@attrs.frozen
class Approved:
    by: str


APPROVED = ta.EventType("plugin/approved", Approved)
TYPES = [APPROVED]
CATALOG = ta.Catalog(TYPES)
READERS = [
    ["ls"],
    ["tree"],
    ["stats", "root"],
    ["show", "root"],
    ["show", "root", "--transcript"],
    ["show", "root", "--events"],
    ["tail", "root"],
    ["verify"],
]


@pytest.fixture
def db(tmp_path):
    return save(tmp_path / "agents.db", *family())


def execute(db, sql, *parameters):
    with contextlib.closing(sqlite3.connect(db)) as connection, connection:
        return connection.execute(sql, parameters).fetchall()


def texts(messages):
    return [message["content"][0].get("text") for message in messages]


def test_ls_lists_newest_first(db):
    listed = cli_json("ls", db)
    assert [(s["name"], s["events"], s["origin"]) for s in listed] == [
        ("what-if", 19, "fork"),
        ("worker-1", 9, "spawn"),
        ("root", 19, None),
    ]
    _, row = cli("ls", db, "-n", 1).stdout.splitlines()
    id, _, _, _, _, *rest = row.split()
    fork = [listed[0]["id"][-12:], "19", "idle", "fork", listed[2]["id"][-12:], "what-if"]
    assert [id, *rest] == [*fork, "first", "question"]
    assert cli_json("ls", db, "--unattended") == []


def test_tree_draws_ancestors_and_descendants(db):
    async def grandchild(host):
        await (await host.fork("worker-1", name="retry")).aclose()

    with_host(db, grandchild)
    heading, *rows = cli("tree", db).stdout.splitlines()
    drawn = [row[heading.index("SESSION") :] for row in rows]
    assert drawn == ["root", "├─ worker-1", "│  └─ retry", "└─ what-if"]
    lineage = [(s["name"], s["depth"]) for s in cli_json("tree", db, "worker")]
    assert lineage == [("root", 0), ("worker-1", 1), ("retry", 2)]


def test_tree_keeps_orphans_and_loops(tmp_path):
    a, b, absent = (ta.SessionId.create() for _ in range(3))
    headers = [
        ta.Header(id=a, name="a", parent_id=b),
        ta.Header(id=b, name="b", parent_id=a),
        ta.Header(name="orphan", parent_id=absent),
    ]
    db = save(tmp_path / "agents.db", *(ta.Log.create(header=header) for header in headers))
    assert [s["name"] for s in cli_json("tree", db)] == ["orphan", "a", "b"]
    assert [s["name"] for s in cli_json("tree", db, "b")] == ["a", "b"]
    assert [s["name"] for s in cli_json("tree", db, "orphan")] == ["orphan"]


def test_stats_count_inherited_events_once(db):
    stats = cli_json("stats", db, "root")
    groups = [stats[group] for group in ("own", "spawned", "forks", "total")]
    assert [group["usage"]["total_tokens"] for group in groups] == [30, 15, 15, 60]
    assert [stats["total"][key] for key in ("llm_ms", "tool_ms", "tool_calls_error")] == [800, 400, 1]
    assert len(stats["by_session"]) == 3
    assert re.search(r"^first token, mean( +100 ms){4}$", cli("stats", db, "root").stdout, re.MULTILINE)


def test_show_gives_the_view_the_past_and_the_transcript(db):
    assert texts(cli_json("show", db, "root")) == ["a summary", "second question", "Looking.", None]
    assert texts(cli_json("show", db, "root", "--at", 2)) == ["first question"]
    assert cli_json("show", db, "root", "--at", 0) == []
    assert [m["seq"] for m in cli_json("show", db, "root", "--transcript")] == [1, 4, 6, 10, 13, 15]
    assert "#1 user [hidden from the model]" in cli("show", db, "root", "--transcript").stdout
    assert "#1 user [inherited]" in cli("show", db, "what-if").stdout
    assert cli("show", db, "worker").stdout.splitlines() == [
        "#1 user",
        "    a task",
        "#4 assistant",
        "    Looking.",
        "  call search (c1)",
        '    {"q": "a task"}',
        "#6 tool (c1) [error]",
        "    it broke",
    ]


def test_events_as_json_are_the_rows_of_an_export(db):
    shown = cli("show", db, "root", "--events", "--json").stdout.splitlines()
    assert shown == cli("export", db, "root").stdout.splitlines()[2:]
    assert json.loads(shown[0]) == {"seq": 0, "type": "turn/start", "time": START, "data": {"turn": 1}}
    assert cli("show", db, "root", "--events", "--json", "--at", 3).stdout.splitlines() == shown[:3]
    assert cli("tail", db, "root", "-n", 2, "--json").stdout.splitlines() == shown[-2:]
    assert cli("tail", db, "root", "-n", 1).stdout.endswith("replace=[1,6]  sources=[1,4,6]\n")


def test_a_time_beyond_the_calendar_is_printed(tmp_path):
    log = ta.Log.create(header=ta.Header(name="late", created_at=2**53 - 1))
    assert "late" in cli("ls", save(tmp_path / "agents.db", log)).stdout


def test_a_session_is_a_name_an_id_or_a_unique_part(db):
    save(db, new_log("worker-12"))
    id = cli_json("stats", db, "worker-1")["id"]
    for ref in (id, id.upper(), id[-12:], id[-10:-1].upper()):
        assert cli_json("stats", db, ref)["id"] == id
    assert cli_json("stats", db, "WHAT") == cli_json("stats", db, "what-if")
    assert "could mean 2 sessions" in refusal("show", db, "worker", code=3)
    assert "no session 'nobody'" in refusal("show", db, "nobody", code=3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["show"], "Missing argument 'SESSION'"),
        (["show", ""], "non-empty"),
        (["show", "root", "--at", "20"], "from 0 to 19"),
        (["show", "root", "--events", "--at", "20"], "from 0 to 19"),
        (["show", "root", "--events", "--transcript"], "not both"),
        (["fork", "root", "--at", "20"], "from 0 to 19"),
        (["ls", "-n", "-1"], "--limit"),
        (["ls", "--catalog", "json"], "MODULE:NAME"),
        (["ls", "--catalog", "json:nothing"], "AttributeError"),
        (["ls", "--catalog", "json:loads"], "--catalog json:loads: CatalogError"),
        (["import", "-"], "cannot read a pipe"),
        (["nonsense"], "No such command"),
        (["--nonsense"], "No such option"),
    ],
)
def test_wrong_usage_gets_one_line(db, arguments, cause):
    assert cause in refusal(arguments[0], db, *arguments[1:], code=2)


@pytest.mark.parametrize(
    "arguments", [*READERS, ["export"], ["fork", "root"], ["rm", "root", "-y"]], ids=" ".join
)
def test_a_missing_store_is_not_created(tmp_path, arguments):
    assert "no such file" in refusal(arguments[0], tmp_path / "typo.db", *arguments[1:], code=1)
    assert not list(tmp_path.iterdir())


async def test_readers_change_nothing_and_work_beside_a_host(db, tmp_path):
    async with ta.open_host(db) as host, await host.open("root") as session:
        before = execute(db, "SELECT * FROM sessions_3"), execute(db, "SELECT * FROM checkpoints_3")
        for name, *rest in [*READERS, ["export"], ["view", "root", "-o", tmp_path / "run.html"]]:
            await trio.to_thread.run_sync(cli, name, db, *rest)
        assert (execute(db, "SELECT * FROM sessions_3"), execute(db, "SELECT * FROM checkpoints_3")) == before
        await session.add(Message.user("still mine"))


async def test_tail_follows_a_writer_until_ctrl_c(db):
    async with ta.open_host(db) as host, await host.open("root") as session:
        command = [*PROGRAM, "tail", db, "root", "-f", "-n", "1", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tail:
            try:
                assert json.loads(tail.stdout.readline())["seq"] == 18
                await session.add(Message.user("live"))
                assert json.loads(tail.stdout.readline())["data"]["content"] == ["live"]
            finally:
                tail.send_signal(signal.SIGINT)
            assert (tail.wait(), tail.stderr.read()) == (130, b"")


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE events_3 SET record = CAST(record || ' ' AS BLOB) WHERE session = 1 AND seq = 10",
        "DELETE FROM events_3 WHERE session = 1 AND seq = 10",
        "DELETE FROM events_3 WHERE session = 1 AND seq >= 10",
    ],
    ids=["changed", "missing", "cut"],
)
def test_verify_finds_the_first_damage_and_its_advice_works(tmp_path, damage):
    db = save(tmp_path / "my agent's.db", *family())
    assert cli("verify", db).stdout == "Checked 3 sessions, 47 events: 3 sound.\n"
    execute(db, damage)
    findings = [(found["name"], found["status"], found["seq"]) for found in cli_json("verify", db, code=4)]
    assert findings == [("what-if", "sound", None), ("worker-1", "sound", None), ("root", "damaged", 10)]
    assert "damaged at seq 10" in refusal("show", db, "root", code=4)
    assert "damaged at seq 10" in refusal("export", db, "-o", tmp_path / "out.jsonl", code=4)
    assert not (tmp_path / "out.jsonl").exists()
    advice = re.search(r"tether-actors (fork .*)", cli("verify", db, "root", code=4).stdout)[1]
    fork = cli(*shlex.split(advice)).stdout.strip()
    assert texts(cli_json("show", db, fork))[0] == "first question"
    cli("verify", db, fork)


def test_verify_finds_a_broken_rule_under_a_good_checksum(db):
    # The fork's turn/start is sealed for seq 10, where the root is already inside a turn.
    forks_record = "SELECT record FROM events_3 WHERE session = 3 AND seq = 10"
    execute(db, f"UPDATE events_3 SET record = ({forks_record}) WHERE session = 1 AND seq = 10")
    (found,) = cli_json("verify", db, "root", code=4)
    assert (found["status"], found["seq"]) == ("damaged", 10)
    assert "turn/start" in found["reason"]


def test_a_plug_ins_session_without_and_with_its_catalog(tmp_path):
    log = new_log("root", catalog=CATALOG)
    log.add(Message.user("may I?"))
    log.append(APPROVED, Approved("ops"))
    db, file = save(tmp_path / "agents.db", log, catalog=CATALOG), tmp_path / "out.jsonl"
    assert '{"by":"ops"}' in cli("show", db, "root", "--events").stdout
    assert [(f["status"], f["seq"]) for f in cli_json("verify", db)] == [("checksums", 1)]
    assert "1 by checksum only" in cli("verify", db).stdout
    cli("export", db, "root", "-o", file)
    assert "--catalog" in refusal("show", db, "root", code=1)
    assert "--catalog" in refusal("import", tmp_path / "other.db", file, code=1)
    for name in ("CATALOG", "TYPES", "APPROVED"):
        option = f"--catalog={__name__}:{name}"
        assert texts(cli_json("show", db, "root", option)) == ["may I?"]
        assert cli_json("verify", db, option)[0]["status"] == "sound"
    assert cli_json("import", tmp_path / "other.db", file, option)[0]["status"] == "imported"


ACTIVE = "\x1b[2J\x1b]0;title\x07\x9b31m\r\x08\u202e\u2028[bold]x[/]\n#9 user 日本語"


@pytest.fixture
def active_db(tmp_path):
    log = new_log(f"root{ACTIVE}")
    blocks = [ta.Reasoning(ACTIVE), ta.Media(ACTIVE, url=ACTIVE), ta.Opaque(ACTIVE, {ACTIVE: ACTIVE})]
    reply = Message.assistant(ACTIVE, *blocks, ta.ToolCall(ACTIVE, ACTIVE, ACTIVE))
    answer = events.AssistantMessage(reply, model=ACTIVE, usage=ta.Usage(1, 1))
    log.append(events.ASSISTANT_MESSAGE, answer, key=ACTIVE)
    log.add(Message.tool(ACTIVE, ACTIVE))
    return save(tmp_path / "agents.db", log)


@pytest.mark.parametrize("arguments", READERS, ids=" ".join)
@pytest.mark.parametrize("form", [[], ["--json"]], ids=["text", "json"])
def test_a_logs_text_stays_text(active_db, arguments, form):
    lines = cli(arguments[0], active_db, *arguments[1:], *form).stdout_bytes.decode().split("\n")
    assert all(line.isprintable() and not line.startswith("#9") for line in lines)


def test_escaping_loses_nothing(active_db):
    assert cli_json("ls", active_db)[0]["name"] == f"root{ACTIVE}"
    assert (
        r"\x1b[2J\x1b]0;title\x07\x9b31m\r\x08\u202e\u2028[bold]x[/]" in cli("show", active_db, "root").stdout
    )
    lines = cli("export", active_db).stdout_bytes.decode().split("\n")
    assert all(map(str.isprintable, lines))
    assert json.loads(lines[1])["session"]["name"] == f"root{ACTIVE}"


def on_a_terminal(*arguments, **environment):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment}
    with subprocess.Popen([*PROGRAM, *arguments], stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        output = b""
        with contextlib.suppress(OSError):  # How Linux says that the other end has closed.
            while chunk := os.read(ours, 4096):
                output += chunk
    os.close(ours)
    assert process.returncode == 0
    return output.decode()


def test_a_terminal_gets_our_colours_and_progress_and_no_more(active_db):
    coloured = on_a_terminal("show", active_db, "root")
    plain = on_a_terminal("show", active_db, "root", NO_COLOR="1")
    assert coloured != plain == re.sub(r"\x1b\[\d+m", "", coloured)
    assert "\x1b" not in plain
    assert "Verifying events" in on_a_terminal("verify", active_db)
    assert cli("verify", active_db).stderr == ""


@pytest.mark.parametrize("arguments", [["ls"], ["export"]], ids=" ".join)
def test_a_closed_pipe_ends_quietly(db, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*PROGRAM, *arguments, db], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


def python(source):
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)


def test_a_missing_extra_gets_a_hint():
    result = python("import sys; sys.modules['click'] = None; from tether_actors.cli import main; main()")
    assert result.returncode == 1
    assert result.stderr == "error: the command line needs this package's 'cli' extra\n"


def test_ls_loads_nothing_that_it_does_not_need(db):
    result = python(
        f"import sys; from tether_actors.cli.app import app; app(['ls', {str(db)!r}], standalone_mode=False);"
        "sys.exit(' '.join({'rich', 'psycopg', 'tether_actors.formats'} & set(sys.modules)) or 0)"
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_ls_and_show_give_the_status_and_the_inbox(tmp_path):
    async def queue():
        async with ta.open_host(path) as host, await host.create(name="s") as session:
            await session.enqueue(Message.user("first"), Message.user("second"))

    path = tmp_path / "agents.db"
    trio.run(queue)
    assert " due +2 " in cli("ls", path).output
    assert [(row["status"], row["inbox_size"]) for row in cli_json("ls", path)] == [("due", 2)]
    assert cli("show", path, "s").output.endswith("#0 user [in the inbox]\n    second\nThe session is due.\n")
