"""What commit ee1f8fb stored opens whole. Never write these fixtures again: they stand for users' data."""

import asyncio
import gzip

import pytest

import tether_actors as ta
from tests.release import story_2
from tests.release.whole import check_whole
from tests.support import texts
from tests.support.cli import cli
from tests.support.fixtures import FIXTURES, answers, upgraded
from tests.support.frameworks import FRAMEWORKS


async def check_what_is_new(host):
    (info,) = await host.list_sessions(labels={"user": "ada"}, due=True)
    assert (info.name, info.title, info.inbox_size) == ("served", "Given", 2)
    assert len(await host.search("question", within="root")) == 3
    async with await host.open("served") as session, session.turn():
        assert texts(await session.messages())[1:] == [
            "The key is ⟦erased⟧.",
            "asked",
            "in the inbox",
            "on its way",
        ]


def check_frameworks(background):
    for take_turn, _ in FRAMEWORKS.values():
        assert asyncio.run(take_turn(background, "chat", "Lima")) == ["Oslo", "Lima"]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_database_reads_and_renders_as_it_did_and_goes_on(kind, request):
    with ta.BackgroundHost(upgraded(f"format-2-{kind}", request)) as background:
        assert background.call(story_2.answers_of) == answers(kind, 2)
        background.call(check_whole)
        background.call(check_what_is_new)
        check_frameworks(background)


def test_an_export_is_imported_once_with_its_labels_and_titles(tmp_path):
    path, db = tmp_path / "export.jsonl", tmp_path / "agents.db"
    path.write_bytes(gzip.decompress((FIXTURES / "format-2-export.jsonl.gz").read_bytes()))
    for status in ("imported", "present"):
        assert cli("import", db, path).stdout.count(status) == len(story_2.NAMES) + len(FRAMEWORKS)
    with ta.BackgroundHost(db) as background:
        for got, expected in zip(background.call(story_2.answers_of), answers("sqlite", 2), strict=True):
            assert (got["requests"], got["transcript"]) == (expected["requests"], expected["transcript"])
        info = background.call(ta.Host.info, "served")
        assert (info.title, info.labels) == ("Given", {"user": "ada"})
        check_frameworks(background)
