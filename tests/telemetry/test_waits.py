"""A run's waits as spans."""

from datetime import UTC, datetime, timedelta

import pytest
import trio

import tether_actors as ta
from tests.support.otlp import SpanReceiver, attributes
from tests.support.waiting import agent, start
from tether_actors import Message
from tether_actors.telemetry import open_telemetry
from tether_actors.telemetry._spans import ENDINGS, Tracer


@pytest.fixture
async def host():
    async with ta.open_host() as host:
        yield host


@pytest.fixture
def traced(host, nursery, autojump_clock):
    async def spans():
        autojump_clock.autojump_threshold, autojump_clock.rate = float("inf"), 1
        await (receiver := SpanReceiver(nursery)).start()
        async with open_telemetry(host, receiver.url, signal="traces", batch_delay=0.01) as telemetry:
            await telemetry.export("chat")
        return receiver.accepted

    return spans


def waits(spans):
    return [(span.name, attributes(span)["tether.outcome"]) for span in spans if span.name.startswith("wait")]


def is_one_tree(spans):
    ids = {span.span_id for span in spans}
    roots = [span for span in spans if span.parent_span_id not in ids]
    return (len(ids), len(roots), len({span.trace_id for span in spans})) == (len(spans), 1, 1)


async def test_waits_for_people_answers_and_children_are_in_their_runs_trace(autojump_clock, host, traced):
    async with host.serve(agent):
        await start(host, "pay pay_more pay_most job ask_flaky")
        pay, more, _, job = await host.parked_calls("chat")
        await host.approve(pay.key)
        await host.deny(more.key)
        await host.answer(job.key, "ready")
        await trio.sleep(7200)
    spans = await traced()
    assert waits(spans) == [
        ("wait approval", "approved"),
        ("wait approval", "denied"),
        ("wait answer", "answered"),
        ("wait child", "answered"),
        ("wait approval", "expired"),
        ("wait retry", "ok"),
    ]
    assert is_one_tree(spans)
    assert [span.name for span in spans].count("execute_tool") == 3


async def test_a_retry_and_a_pause_stay_in_one_trace_and_the_next_run_has_its_own(
    autojump_clock, host, traced
):
    async with host.serve(agent):
        await start(host, "flaky", budget=ta.Budget(steps=1))
        await host.update("chat", budget=ta.Budget())
        end = (await host.wait("chat")).next_offset
        await start(host, "Again")
    spans = await traced()
    first = [span for span in spans if attributes(span)["event.seq"] < end]
    assert waits(first) == [("wait retry", "ok"), ("wait budget", "ok")]
    assert is_one_tree(first)
    assert len({span.trace_id for span in spans}) == 2


async def test_a_tracer_that_begins_at_any_event_gives_the_same_spans(autojump_clock, host):
    async with host.serve(agent):
        for words in ("flaky", "Again"):
            await start(host, words)
        await start(host, "pay ask_look", "other")
        await start(host, "Well?", "other")
        await trio.sleep(7200)
    for name in ("chat", "other"):
        snapshot, following = await host.read(name), Tracer(host, None)
        for event in snapshot.events:
            if event.type_name in ENDINGS:
                fresh = await Tracer(host, None).ended_by(snapshot.header, event)
                assert fresh == await following.ended_by(snapshot.header, event)


async def test_a_stop_ends_a_wait_and_each_tick_of_a_schedule_has_a_span(autojump_clock, host, traced):
    async with host.serve(agent):
        await start(host, "job")
        await host.cancel("chat")
        hour = timedelta(hours=1)
        await host.enqueue(
            "chat", Message.user("Tick"), at=datetime.now(UTC) + hour, every=hour, key="hourly"
        )
        await trio.sleep(2.5 * 3600)
    spans = await traced()
    assert waits(spans) == [("wait answer", "interrupted"), ("wait timer", "ok"), ("wait timer", "ok")]
    first, second = [span for span in spans if span.name == "wait timer"]
    assert first.end_time_unix_nano == second.start_time_unix_nano
