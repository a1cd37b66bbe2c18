"""What commit 894ff0b stored opens whole. Never write these fixtures again: they stand for users' data."""

import gzip
import pickle

import pytest

import tether_actors as ta
from tests.release import story
from tests.release.frozen_store import FrozenStore
from tests.support import results, texts
from tests.support.fixtures import FIXTURES, answers, restored
from tether_actors import Message
from tether_actors.formats import jsonl
from tether_actors.testing import StoreContract


async def check_whole(host):
    async with await host.open("root") as root:
        snapshot = await root.snapshot()
        assert [(call.id, call.state) for call in snapshot.pending_calls] == [("pay", "parked")]
        assert texts(snapshot.messages())[-2:] == ["short", "posted"]
        assert (await root.add(Message.system("prompt"), key="prompt"))[0].seq == 0
        for message in (Message.user("pickled"), pickle.loads(pickle.dumps(Message.user("pickled")))):
            assert (await root.add(message, key="pickled"))[0].seq == 1
        with pytest.raises(ta.DuplicateTurnError, match="parked"):
            await root.turn(key="request").__aenter__()
    assert (await host.roll_up("root")).total.usage == ta.Usage(41, 1222, 9, 4, 5)
    async with await host.open("crashed", on_busy="wait") as crashed:
        assert results(await crashed.snapshot()) == [("a", "outcome_unknown"), ("b", "not_started")]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_database_reads_and_renders_as_it_did_and_goes_on(kind, request):
    async with ta.open_host(restored(f"format-1-{kind}", request)) as host:
        assert [story.answers_of(await host.read(name)) for name in story.NAMES] == answers(kind)
        await check_whole(host)


async def test_an_export_reads_and_renders_as_it_did(tmp_path, store):
    path = tmp_path / "export.jsonl"
    path.write_bytes(gzip.decompress((FIXTURES / "format-1-export.jsonl.gz").read_bytes()))
    async with ta.open_host(store) as host:
        for header, events in jsonl.read(path):
            await (await host.restore(header, events)).aclose()
        assert [story.answers_of(await host.read(name)) for name in story.NAMES] == answers("sqlite")


def test_pickled_messages_load():
    assert pickle.loads((FIXTURES / "messages.pickle").read_bytes()) == [story.QUESTION, story.REPLY]


async def test_the_story_can_be_told_on_a_store_of_the_released_protocol():
    store = FrozenStore()
    async with ta.open_host(store) as host:
        await story.tell(host)
    async with ta.open_host(store) as host:
        await check_whole(host)


class TestFrozenStore(StoreContract):
    @pytest.fixture
    def store(self):
        return FrozenStore()
