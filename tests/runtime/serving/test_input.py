"""Input that has been acknowledged is delivered, once and in order."""

import pytest
import trio

import tether_actors as ta
from tests.runtime.serving.errands import Errands, answer_of, ask, parked_key
from tests.support import crash_after, outcome, reports, texts
from tether_actors import Message, events
from tether_actors.stores import MemoryStore


async def test_of_senders_that_race_with_one_key_those_with_other_text_are_refused(store):
    async def send(host, text):
        outcomes.append((text, await outcome(host.enqueue, "s", Message.user(text), key="k", create=True)))

    outcomes = []
    async with ta.open_host(store) as worker, worker.serve(Errands()), ta.open_host(store) as web:
        async with trio.open_nursery() as nursery:
            for host, text in zip([worker, web] * 3, "abcabc", strict=True):
                nursery.start_soon(send, host, text)
        winner, answer = texts((await web.wait("s")).messages())
    assert answer == "ok"
    for text, error in outcomes:
        assert error is None if text == winner else isinstance(error, ta.KeyConflictError)
    # A loser whose post came just after the winner's was delivered is refused by the owner too.
    assert all(isinstance(report.exception, ta.KeyConflictError) for report in reports(worker))


async def test_input_over_the_workers_limit_is_delivered(store):
    async with ta.open_host(store, max_event_bytes=1000) as worker, ta.open_host(store) as web:
        async with worker.serve(Errands()):
            assert texts((await ask(web, "x" * 5000)).messages()) == ["x" * 5000, "ok"]


async def test_an_answer_over_the_workers_limit_is_delivered(autojump_clock):
    store = MemoryStore()
    async with ta.open_host(store, max_event_bytes=1000) as worker, ta.open_host(store) as web:
        async with worker.serve(Errands()):
            await web.answer(await parked_key(web, "job"), "x" * 5000)
            assert "x" * 5000 in texts((await web.wait("s")).messages())


async def test_the_marker_of_an_erasure_does_not_make_a_key_match_anything(host, session):
    await session.add(Message.user("a ⟦erased⟧ b"), key="added")
    await host.enqueue(session.id, Message.user("a ⟦erased⟧ b"), key="queued")
    await session.enqueue()
    with pytest.raises(ta.KeyConflictError):
        await session.add(Message.user("other"), key="added")
    with pytest.raises(ta.KeyConflictError):
        await host.enqueue(session.id, Message.user("other"), key="queued")


@pytest.mark.parametrize("how", ["imported", "opened without repair"])
@pytest.mark.parametrize("served", [False, True])
async def test_a_session_that_was_left_in_mid_turn_can_be_served_and_stopped(store, how, served):
    drafts = [ta.Draft(events.TURN_START, events.TurnStart(1, served=served)), Message.user("go")]
    crashed = MemoryStore() if how == "imported" else store
    for name in ("s", "stopped"):
        await crash_after(crashed, name, *drafts)
    async with ta.open_host(store) as host:
        for name in ("s", "stopped"):
            if how == "imported":
                async with ta.open_host(crashed) as elsewhere:
                    log = await elsewhere.read(name)
                await (await host.restore(log.header, log.events)).aclose()
            else:
                await (await host.open(name, repair=False, on_busy="takeover")).aclose()
        await host.cancel("stopped")
        assert (await host.wait("stopped")).status == "stopped"
        await host.enqueue("s", Message.user("look"))
        async with host.serve(Errands()):
            assert await answer_of(host) == "saw(look done)"
