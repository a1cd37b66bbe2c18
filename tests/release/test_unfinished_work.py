"""What commit ee1f8fb left unfinished goes on after the upgrade. Never write these fixtures again."""

import pytest
import trio

import tether_actors as ta
from tests.release.story_2_unfinished import STOPPED_PAYMENTS, Agent
from tests.support import reports, results
from tests.support.fixtures import upgraded
from tether_actors import Message

pytestmark = pytest.mark.slow


@pytest.fixture(params=["sqlite", "postgres"])
def old_store(request):
    return upgraded(f"format-2-unfinished-{request.param}", request)


async def statuses(host, name):
    return [(await host.wait(info.id)).status for info in await host.tree(name)]


async def test_queued_parked_stopped_and_crashed_trees_go_on(old_store):
    async with ta.open_host(old_store) as host:
        keys = {}
        for name in ("parked", "with a Stop on its way", *STOPPED_PAYMENTS):
            (call,) = (await host.read(name)).pending_calls
            keys[name] = call.key
        await host.enqueue("stopped, then written to", Message.user("Hello?"))
        for name in ("stopped, then approved", "stopped, then written to", "with a Stop on its way"):
            assert not await host.approve(keys[name]), name

        async with host.serve(agent := Agent(host, hangs=False)):
            assert (await host.wait("queued")).answer().text == "saw(saw(seen))"
            assert (await host.wait("crashed tree")).answer().text == "saw(saw(saw(seen)))"
            assert (await host.wait("paid")).answer().text == "saw(paid)"
            assert (await host.wait("stopped, then written to")).answer().text == "saw(Hello?)"
            with trio.fail_after(30):  # Nothing but the upgrade has asked a worker to look at these two.
                while (await host.info("imported")).status != "parked":  # noqa: ASYNC110
                    await trio.sleep(0.01)
                while (await host.read("stopped, then served")).pending_calls:  # noqa: ASYNC110
                    await trio.sleep(0.01)
            assert await statuses(host, "crashed tree") == ["idle"] * 3
            assert await statuses(host, "stopped tree") == ["stopped"] * 3
            assert await statuses(host, "failed") == ["failed"]
            for name in ("with a Stop on its way", *STOPPED_PAYMENTS):
                assert results(await host.read(name)) == [("c", "not_started")], name
            assert await host.deny(keys["parked"])
            assert "denied" in (await host.wait("parked")).answer().text
        assert (agent.looks, reports(host)) == (2, [])
