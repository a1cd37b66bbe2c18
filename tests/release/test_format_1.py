"""What commit 894ff0b stored opens whole. Never write these fixtures again: they stand for users' data."""

import gzip
import pickle
import subprocess
import sys

import pytest

import tether_actors as ta
from tests.release import story
from tests.release.whole import check_whole
from tests.support.fixtures import FIXTURES, answers, released_package, upgraded
from tether_actors.formats import jsonl


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_database_reads_and_renders_as_it_did_and_goes_on(kind, request):
    async with ta.open_host(upgraded(f"format-1-{kind}", request)) as host:
        assert [story.answers_of(await host.read(name)) for name in story.NAMES] == answers(kind)
        await check_whole(host)


async def test_an_export_reads_and_renders_as_it_did(tmp_path, store):
    path = tmp_path / "export.jsonl"
    path.write_bytes(gzip.decompress((FIXTURES / "format-1-export.jsonl.gz").read_bytes()))
    async with ta.open_host(store) as host:
        for header, events in jsonl.read(path):
            await (await host.restore(header, events)).aclose()
        assert [story.answers_of(await host.read(name)) for name in story.NAMES] == answers("sqlite")


@pytest.mark.slow
def test_pickled_messages_load_once_the_last_release_has_pickled_them_again(tmp_path):
    again = "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer), sys.stdout.buffer)"
    pickled = subprocess.check_output(
        [sys.executable, "-c", again],
        input=(FIXTURES / "messages.pickle").read_bytes(),
        cwd=released_package("ee1f8fb", tmp_path),
    )
    assert pickle.loads(pickled) == [story.QUESTION, story.REPLY]
