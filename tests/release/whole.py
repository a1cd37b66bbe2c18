"""A store that holds the story can go on with it."""

import pickle

import pytest

import tether_actors as ta
from tests.support import results, texts
from tether_actors import Message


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
