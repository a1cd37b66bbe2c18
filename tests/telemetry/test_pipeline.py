"""The queue, redaction and shutdown, through an exporter that is plugged in."""

import logging
import subprocess
import sys
import traceback
from itertools import pairwise

import pytest
import trio
import trio.testing

import tether_actors as ta
from tests.support import catalog, reports, users
from tests.support.telemetry import SECRET, counts, diagnostics, raising, run_with_secrets_everywhere
from tether_actors import Message, ToolCall, Usage, events
from tether_actors.telemetry import ExportError, TelemetryError, open_telemetry


class Exporter:
    """Raises the given errors in turn, and then takes each batch."""

    def __init__(self, *errors):
        self.errors, self.times, self.batches = list(errors), [], []

    async def __call__(self, records):
        self.times.append(trio.current_time())
        await trio.lowlevel.checkpoint()
        if self.errors:
            raise self.errors.pop(0)
        self.batches.append(records)

    @property
    def records(self):
        return [record for batch in self.batches for record in batch]

    @property
    def seqs(self):
        return [[record.attributes["event.seq"] for record in batch] for batch in self.batches]


async def hang(records):
    await trio.sleep_forever()


async def test_by_default_no_user_data_leaves(autojump_clock):
    exporter = Exporter()
    async with ta.open_host(catalog=catalog()) as host, open_telemetry(host, exporter=exporter, skip=()):
        appended = await run_with_secrets_everywhere(host)
    assert len(exporter.records) == appended > 15
    assert SECRET not in repr(exporter.records)


@pytest.mark.parametrize(
    "redact", [raising, lambda header, event: {SECRET: object()}, lambda *_: SECRET + "\ud800"]
)
async def test_a_failing_redactor_drops_the_record_and_tells_nothing(redact, caplog, autojump_clock):
    caplog.set_level(logging.DEBUG)
    exporter = Exporter()
    async with ta.open_host(catalog=catalog()) as host:
        async with open_telemetry(host, exporter=exporter, redact=redact, skip=()) as telemetry:
            appended = await run_with_secrets_everywhere(host)
        found = reports(host)
    assert exporter.times == []
    assert telemetry.statistics() == counts(withheld=appended)
    assert len(found) == len(caplog.records) == len({(r.session_id, r.seq) for r in found}) == appended
    for report in found:
        error = report.exception
        assert (report.source, type(error)) == ("telemetry", TelemetryError)
        assert error.__cause__ is error.__context__ is error.__traceback__ is None
        assert SECRET not in repr(report) + "".join(traceback.format_exception(error))
    assert SECRET not in caplog.text


async def test_a_redactor_chooses_each_body_and_its_failure_costs_one_record(host, autojump_clock):
    def redact(header, event):
        text = event.read(events.USER_MESSAGE).text
        return {"a": {"tenant": header.metadata["tenant"]}, "c": None}[text]

    exporter = Exporter()
    async with open_telemetry(host, exporter=exporter, redact=redact):
        await (await host.create(metadata={"tenant": "acme"})).add(*users(*"abc"))
    assert exporter.seqs == [[0, 2]]
    assert [record.body for record in exporter.records] == [{"tenant": "acme"}, None]


async def test_what_a_record_says(host, session, autojump_clock):
    exporter, call = Exporter(), ToolCall("a", "tool", "{}")
    async with open_telemetry(host, exporter=exporter):
        child = await session.spawn()
        async with child.turn() as turn, turn.step() as step:
            await step.stream("skipped")
            reply = await step.reply(Message.assistant(call), usage=Usage(5, 2), model="m")
            async with step.tool(call) as tool:
                result = await tool.result("no", is_error=True)
        await child.shorten(result.seq, "")
    assert [(record.name, record.severity) for record in exporter.records[1:]] == [
        ("step/start", "info"),
        ("assistant/message", "info"),
        ("tool/call", "info"),
        ("tool/result", "error"),
        ("step/end", "info"),
        ("turn/end", "info"),
        ("tool/result", "info"),
    ]
    assert exporter.records[2].time == reply.time
    assert exporter.records[2].attributes == {
        "session.id": str(child.id),
        "session.parent_id": str(session.id),
        "session.origin": "spawn",
        "event.type": "assistant/message",
        "event.seq": 3,
        "turn": 1,
        "step": 1,
        "model": "m",
        "interrupted": False,
        "usage.input_tokens": 5,
        "usage.output_tokens": 2,
        "usage.cache_read_tokens": 0,
        "usage.cache_write_tokens": 0,
        "usage.reasoning_tokens": 0,
    }


async def test_a_full_batch_goes_at_once_and_the_rest_after_the_delay(host, session, autojump_clock):
    exporter = Exporter()
    async with open_telemetry(host, exporter=exporter, batch_size=3, batch_delay=5):
        await trio.sleep(100)
        for text in "abcd":
            await session.add(Message.user(text))
        await trio.sleep(100)
        assert (exporter.seqs, exporter.times) == ([[0, 1, 2], [3]], [100, 105])


async def test_appends_do_not_wait_and_overflow_is_counted(host, session, autojump_clock):
    async with open_telemetry(host, exporter=hang, capacity=10, batch_size=4, close_timeout=2) as telemetry:
        for _ in range(100):
            await session.add(Message.user("a"))
        assert trio.current_time() == 0
        assert telemetry.statistics() == counts(pending=14, overflowed=86)
    assert trio.current_time() == 2
    assert telemetry.statistics() == counts(failed=14, overflowed=86)
    assert diagnostics(host) == [
        "86 record(s) found the queue full",
        "14 record(s) were not exported: the flush did not end within 2 s",
    ]
    assert host.statistics().observers == 0


async def test_backoff_doubles_with_jitter_up_to_a_cap_and_then_gives_up(host, session, autojump_clock):
    exporter = Exporter(*[ExportError("busy", retry=True)] * 9)
    async with open_telemetry(host, exporter=exporter, retries=8) as telemetry:
        await session.add(Message.user("lost"))
        await trio.sleep(1000)
        pauses = [later - earlier for earlier, later in pairwise(exporter.times)]
        await session.add(Message.user("kept"))
    shares = [pause / most for pause, most in zip(pauses, [1, 2, 4, 8, 16, 30, 30, 30], strict=True)]
    assert 0.5 <= min(shares) < max(shares) <= 1
    assert (exporter.seqs, telemetry.statistics()) == ([[1]], counts(exported=1, failed=1))
    assert diagnostics(host) == ["1 record(s) were not exported: busy"]


async def test_throttling_is_capped_and_holds_for_the_next_batch(host, session, autojump_clock):
    exporter = Exporter(ExportError("busy", retry=True, retry_after=1e9))
    async with open_telemetry(host, exporter=exporter, retries=0, batch_size=1, close_timeout=1000):
        await session.add(*users("a", "b"))
    assert (exporter.times, exporter.seqs) == ([0, 300], [[1]])


async def test_an_exporters_own_exception_is_neither_retried_nor_quoted(
    host, session, caplog, autojump_clock
):
    exporter = Exporter(ValueError(SECRET))
    async with open_telemetry(host, exporter=exporter, batch_size=1):
        await session.add(*users("a", "b"))
    assert exporter.seqs == [[1]]
    assert diagnostics(host) == ["1 record(s) were not exported: the exporter raised ValueError"]
    assert SECRET not in caplog.text


async def test_leaving_cuts_a_long_backoff_short(host, session, autojump_clock):
    exporter = Exporter(*[ExportError("down", retry=True)] * 6)
    async with open_telemetry(host, exporter=exporter, close_timeout=0.1) as telemetry:
        await session.add(Message.user("a"))
        for _ in range(40):
            await trio.sleep(1 if exporter.errors else 0)
    assert telemetry.statistics() == counts(exported=1)


async def test_cancelling_the_body_still_flushes(host, session, autojump_clock):
    exporter = Exporter()
    with trio.CancelScope() as scope:
        async with open_telemetry(host, exporter=exporter):
            await session.add(Message.user("a"))
            scope.cancel()
            await trio.sleep_forever()
    assert (scope.cancelled_caught, exporter.seqs) == (True, [[0]])


@pytest.mark.parametrize("error", [ValueError(), KeyboardInterrupt(), ExceptionGroup("own", [ValueError()])])
async def test_the_bodys_exception_comes_out_as_it_is_after_the_flush(host, session, error, autojump_clock):
    exporter = Exporter()
    with pytest.raises(type(error)) as caught:
        async with open_telemetry(host, exporter=exporter):
            await session.add(Message.user("a"))
            raise error
    assert (repr(caught.value), exporter.seqs) == (repr(error), [[0]])


async def test_leaving_waits_for_the_export_that_it_cancels(host, session, autojump_clock):
    async def slow_to_stop(records):
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(1)

    async with open_telemetry(host, exporter=slow_to_stop, close_timeout=3):
        await session.add(Message.user("a"))
    assert trio.current_time() == 4


async def test_a_closed_host_is_refused(autojump_clock):
    async with ta.open_host() as host:
        pass
    with pytest.raises(ta.HostClosedError):
        async with open_telemetry(host, exporter=hang):
            pass


@pytest.mark.parametrize(
    "options",
    [
        {"capacity": 0},
        {"batch_size": 1.5},
        {"retries": -1},
        {"close_timeout": float("inf")},
        {"batch_delay": float("nan")},
        {"redact": hang},
        {"skip": ["assistant/chunk"]},
        {"skip": events.ASSISTANT_CHUNK},
        {"exporter": "otlp"},
        {"service_name": "both"},
    ],
)
async def test_bad_settings_are_refused_by_name(host, options, autojump_clock):
    with pytest.raises(ta.ArgumentError, match=next(iter(options))):
        async with open_telemetry(host, **{"exporter": hang, **options}):
            pass


def test_only_otlp_needs_httpx():
    code = "import sys, tether_actors.telemetry; sys.exit('httpx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_exporting_a_stored_session_ends_under_steady_traffic(autojump_clock):
    async def exporter(records):
        await trio.sleep(0.1)

    async def talk():
        async with await host.create() as live:
            while True:
                await live.add(Message.user("more"))
                await trio.sleep(0.05)

    async with ta.open_host() as host:
        await (await host.create(name="old")).add(Message.user("a"))
        async with open_telemetry(host, exporter=exporter) as telemetry, trio.open_nursery() as nursery:
            nursery.start_soon(talk)
            with trio.fail_after(10):
                await telemetry.export("old")
            assert telemetry.statistics().exported > 0
            nursery.cancel_scope.cancel()
