import pytest
import trio

import tether_actors as ta
from tests.support.cli import PROGRAM, cli, cli_json, family, refusal, save
from tether_actors import Message


@pytest.fixture
def store(tmp_path):
    store = save(tmp_path / "a.db", *family())
    cli("label", store, "root", "user=ada", "team=a=b", "--title", "A \x1b[31mtitle")
    cli("label", store, "what-if", "user=bo")
    return store


def names(*arguments):
    return sorted(row["name"] for row in cli_json("ls", *arguments))


def test_ls_filters_and_shows_titles(store):
    assert names(store, "-l", "user=ada", "--roots", "--order", "updated") == ["root"]
    assert names(store, "--due") == names(store, "--older-than", "9999w") == []
    shown = cli("ls", store).stdout
    assert all(text in shown for text in ("A \\x1b[31mtitle", "a task", "team=a=b user=ada", "UPDATED"))
    assert "NAME=VALUE" in refusal("ls", store, "-l", "user", code=2)
    assert "30d" in refusal("ls", store, "--older-than", "month", code=2)


def test_search(store):
    hits = cli_json("search", store, "first", "answer", "-l", "user=bo")
    assert [(hit["seq"], hit["role"], hit["snippet"]) for hit in hits] == [(6, "tool", "first answer")]
    assert "worker-1" in cli("search", store, "broke", "--within", "root").stdout


def test_labels_and_titles_travel_with_an_export(store, tmp_path):
    cli("label", store, "what-if", "--remove", "user")
    cli("export", store, "-o", file := tmp_path / "all.jsonl")
    cli("import", copy := tmp_path / "copy.db", file)
    assert cli_json("ls", copy) == cli_json("ls", store)


def test_rm_keeps_forks(store):
    assert "--cascade" in cli("rm", store, "root", "--keep-forks", "-y", code=1).stderr
    assert "Deleted 2 sessions" in cli("rm", store, "root", "--keep-forks", "--cascade", "-y").stderr
    assert "first question" in cli("show", store, "what-if").stdout


def test_erase_text_reads_standard_input(store):
    assert cli("erase-text", store, "root", input="first question\n").stderr == "Changed 2 events.\n"
    assert "first question" not in cli("export", store).stdout
    refusal("erase-text", store, "root", "second", code=2)
    assert "blank" in refusal("erase-text", store, "root", code=2)


async def test_prune_takes_only_whole_trees_that_are_old_and_closed(tmp_path):
    old = [ta.Event("user/message", 0, 1000, {"role": "user", "content": ["Hi"]})]
    async with ta.open_host(path := tmp_path / "a.db") as host:
        for name in ("old", "open", "forked", "waiting"):
            await (await host.create(name=name, seed=old)).aclose()
        await (await host.fork("forked", name="young")).aclose()
        await host.enqueue("waiting", Message.user("Hello?"))
        async with await host.open("open"):
            command = [*PROGRAM, "prune", str(path), "--older-than", "30d"]
            for answer, left in ((b"n\n", 5), (b"y\n", 4)):
                done = await trio.run_process(command, stdin=answer, capture_stderr=True, check=False)
                assert b"old\nDelete 1 session?" in done.stderr
                assert len(await host.list_sessions()) == left
