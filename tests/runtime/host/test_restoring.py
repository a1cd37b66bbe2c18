"""`restore(extend=True)`."""

import attrs
import pytest
import trio

import tether_actors as ta


async def test_extending_a_log_with_waiting_work_may_be_repeated(host):
    log = ta.Log.create(header=ta.Header(name="chat"))
    log.append(ta.events.ENQUEUE, ta.events.Enqueue([ta.Message.user("waiting")]))
    for _ in range(2):
        await (await host.restore(log.header, log.snapshot().events, extend=True)).aclose()
        await trio.sleep(0.002)
    assert (await host.info("chat")).next_offset == 2
    with pytest.raises(ta.SessionExistsError, match="another name"):
        await host.restore(attrs.evolve(log.header, name="other"), log.snapshot().events, extend=True)


async def test_extending_keeps_the_input_that_a_session_has_taken(host, session):
    await session.enqueue(ta.Message.user("waiting"))
    await host.restore(session.header, (await session.snapshot()).events, extend=True)
    assert len((await session.snapshot()).inbox) == 1
