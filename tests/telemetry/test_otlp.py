"""OTLP on the wire, against a receiver on loopback that parses with opentelemetry-proto."""

import json
import logging
import math
import re
import time
from email.utils import formatdate
from itertools import pairwise

import pytest
import trio
from opentelemetry.proto.logs.v1 import logs_pb2

import tether_actors as ta
from tests.support import calling, catalog, users
from tests.support.otlp import Receiver, answer, attributes, plain
from tests.support.telemetry import SECRET, counts, diagnostics, raising, run_with_secrets_everywhere
from tether_actors import Message
from tether_actors.telemetry import open_telemetry


@pytest.fixture
async def receiver(nursery, mock_clock):
    # The clock jumps only once the sockets have been quiet for a while.
    mock_clock.autojump_threshold = 0.02
    receiver = Receiver(nursery)
    await receiver.start()
    return receiver


async def export(host, *arguments, texts="a", **options):
    async with open_telemetry(host, *arguments, close_timeout=1000, **options) as telemetry:
        await (await host.create()).add(*users(*texts))
    return telemetry


async def test_the_wire_format(host, session, receiver, mock_clock):
    async with open_telemetry(host, receiver.url):
        _, event = await session.add(calling("a"), Message.tool("a", "no", is_error=True))
    first, record = receiver.accepted
    assert receiver.requests[0].target == b"/v1/logs"
    assert attributes(receiver.resource_logs.resource) == {"service.name": "unknown_service"}
    assert receiver.resource_logs.scope_logs[0].scope.name == "tether_actors"
    assert f'"timeUnixNano":"{event.time}000000"'.encode() in receiver.bodies[0]
    assert (first.severity_number, first.severity_text) == (logs_pb2.SEVERITY_NUMBER_INFO, "INFO")
    assert (record.severity_number, record.severity_text) == (logs_pb2.SEVERITY_NUMBER_ERROR, "ERROR")
    assert record.event_name == plain(record.body) == "tool/result"
    assert attributes(record) == {
        "session.id": str(session.id),
        "event.type": "tool/result",
        "event.seq": 1,
        "tool.is_error": True,
    }


async def test_any_json_becomes_an_any_value(host, receiver, mock_clock):
    body = {
        "text": 'é\0"\n',
        "flags": [True, False, None],
        "numbers": [0, -(2**63), 1.5],
        "empty": [{}, [], ""],
    }
    await export(host, receiver.url, redact=lambda *_: {**body, "big": 2**64 - 1})
    assert json.dumps(plain(receiver.accepted[0].body)) == json.dumps({**body, "big": str(2**64 - 1)})


@pytest.mark.parametrize("protocol", ["http/json", "http/protobuf"])
async def test_a_body_too_deep_for_protobuf_ends_in_json_text(
    host, receiver, mock_clock, monkeypatch, protocol
):
    mock_clock.autojump_threshold = (
        math.inf
    )  # Protobuf is made in a thread, which the clock would not wait for.
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    body = "leaf"
    for _ in range(120):
        body = {"k": body}
    await export(host, receiver.url, redact=lambda *_: body)
    found = plain(receiver.accepted[0].body)
    while isinstance(found, dict):
        found, body = found["k"], body["k"]
    assert json.loads(found) == body


async def test_requests_are_bounded_and_share_a_connection(host, receiver, mock_clock):
    texts = ["x" * 1_500_000] * 3 + ["x" * 4_000_000, "x"]
    telemetry = await export(host, receiver.url, texts=texts, redact=lambda _, event: event.data)
    assert (receiver.seqs, len(receiver.bodies), receiver.connections) == ([0, 1, 2, 4], 2, 1)
    assert telemetry.statistics() == counts(exported=4, withheld=1)
    assert diagnostics(host) == ["a record was withheld: it is larger than 4000000 bytes"]


async def test_no_secret_reaches_the_wire_or_the_log(receiver, mock_clock, caplog):
    caplog.set_level(logging.DEBUG)
    async with (
        ta.open_host(catalog=catalog()) as host,
        open_telemetry(host, receiver.url, skip=()),
        open_telemetry(host, receiver.url, redact=raising),
    ):
        appended = await run_with_secrets_everywhere(host)
    assert len(receiver.accepted) == appended
    assert SECRET not in repr(receiver.bodies) + caplog.text


@pytest.mark.parametrize("failure", [*map(answer, [429, 502, 503, 504]), "die", "hang"], ids=str)
async def test_a_passing_failure_is_retried_with_the_same_request(host, receiver, mock_clock, failure):
    receiver.answers = [failure, failure]
    telemetry = await export(host, receiver.url)
    assert receiver.bodies == receiver.bodies[:1] * 3
    assert (telemetry.statistics(), diagnostics(host)) == (counts(exported=1), [])


@pytest.mark.parametrize("status", [307, 400, 401, 404, 408, 413, 500, 501])
async def test_any_other_status_is_final_and_its_text_is_not_quoted(host, receiver, mock_clock, status):
    receiver.answers = [answer(status, SECRET.encode(), retry_after="1", location=receiver.url)]
    telemetry = await export(host, receiver.url)
    assert (len(receiver.bodies), telemetry.statistics()) == (1, counts(failed=1))
    assert diagnostics(host) == [f"1 record(s) were not exported: the collector answered HTTP {status}"]


@pytest.mark.parametrize(
    ("header", "least", "most"),
    [
        (lambda: "120", 120, 120),
        (lambda: formatdate(time.time() + 200, usegmt=True), 100, 200),
        (lambda: "9" * 400, 300, 300),
        *[
            (lambda text=text: text, 0.5, 1)
            for text in ("0", "-5", "nan", "soon", formatdate(0, usegmt=True))
        ],
    ],
)
async def test_retry_after(host, receiver, mock_clock, header, least, most):
    receiver.answers = [answer(429, retry_after=header())]
    await export(host, receiver.url)
    ((earlier, later),) = pairwise(receiver.times)
    assert least <= round(later - earlier, 6) <= most


def partial(**fields):
    return json.dumps({"partialSuccess": {"errorMessage": SECRET, **fields}}).encode()


@pytest.mark.parametrize(
    ("body", "rejected"),
    [
        (partial(rejectedLogRecords="2"), 2),
        (partial(rejectedLogRecords=1), 1),
        (partial(rejectedLogRecords="99"), 3),
        (partial(rejectedLogRecords=-1), 0),
        (partial(), 0),
        *[(body, 0) for body in (b"", b"OK", b"[]", b'{"partialSuccess":null}', b" " * 2**20)],
    ],
    ids=range(10),
)
async def test_a_partial_success_is_counted_and_never_retried(host, receiver, mock_clock, body, rejected):
    receiver.answers = [answer(200, body)]
    telemetry = await export(host, receiver.url, texts="abc")
    assert (len(receiver.bodies), telemetry.statistics()) == (
        1,
        counts(exported=3 - rejected, failed=rejected),
    )
    expected = [f"{rejected} record(s) were not exported: the collector rejected them"]
    assert diagnostics(host) == (expected if rejected else [])


@pytest.mark.slow
async def test_appends_go_on_while_the_collector_hangs_refuses_throttles_and_dies(
    host, session, receiver, mock_clock
):
    async def append_some():
        for _ in range(4):
            before = trio.current_time()
            await session.add(*users(*"abcde"))
            assert trio.current_time() == before
            await trio.sleep(5)

    async with open_telemetry(host, receiver.url, close_timeout=100) as telemetry:
        for trouble in "hang", answer(400), answer(429, retry_after="7"), "die":
            receiver.answers = [trouble]
            await append_some()
        receiver.stop()
        await append_some()
        assert telemetry.statistics() == counts(exported=75, failed=5, pending=20)
        await receiver.start()
    assert receiver.seqs == [*range(20), *range(25, 100)]
    assert telemetry.statistics() == counts(exported=95, failed=5)


async def test_leaving_is_bounded_while_the_collector_hangs(host, session, receiver, mock_clock):
    receiver.answers = ["hang"]
    async with open_telemetry(host, receiver.url) as telemetry:
        await session.add(Message.user("a"))
    assert (trio.current_time(), telemetry.statistics()) == (3, counts(failed=1))


@pytest.mark.parametrize(
    ("variables", "target"),
    [
        ({"ENDPOINT": ""}, "/v1/logs"),
        ({"ENDPOINT": "/a%2Fb/?q=1"}, "/a%2Fb/v1/logs?q=1"),
        ({"LOGS_ENDPOINT": ""}, "/"),
        ({"ENDPOINT": "/base", "LOGS_ENDPOINT": "/exact/"}, "/exact/"),
    ],
)
async def test_endpoint_variables(host, receiver, mock_clock, monkeypatch, variables, target):
    for name, path in variables.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", receiver.url + path)
    assert (await export(host)).enabled
    await export(host, receiver.url + "/given")
    assert [request.target.decode() for request in receiver.requests] == [target, "/given/v1/logs"]


async def test_header_and_service_variables(host, receiver, mock_clock, monkeypatch):
    async def sent(**options):
        await export(host, receiver.url, **options)
        ours = {name: value for name, value in receiver.headers.items() if name.startswith("x-")}
        return ours, attributes(receiver.resource_logs.resource)["service.name"]

    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    monkeypatch.setenv(
        "OTEL_EXPORTER_OTLP_HEADERS", "X-Key = Basic%20a+b==, x-b=1%2C2,Content-Type=text/plain,"
    )
    assert await sent() == ({"x-key": "Basic a+b==", "x-b": "1,2"}, "shop")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "x-logs=1")
    assert await sent() == ({"x-logs": "1"}, "shop")
    assert await sent(headers={"x-given": "1"}, service_name="till") == ({"x-given": "1"}, "till")


async def test_a_password_in_the_url_is_sent_and_not_logged(host, receiver, mock_clock, caplog):
    caplog.set_level(logging.DEBUG)
    await export(host, receiver.url.replace("//", f"//me:{SECRET}@"))
    assert receiver.headers["authorization"] == "Basic bWU6aHVudGVyMg=="
    assert "/v1/logs" in caplog.text
    assert SECRET not in caplog.text


@pytest.mark.parametrize("endpoint", [None, "", " "])
async def test_with_no_endpoint_nothing_is_even_observed(host, session, monkeypatch, endpoint):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    if endpoint is not None:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
    async with open_telemetry(host) as telemetry:
        assert (telemetry.enabled, host.statistics().observers) == (False, 0)
        await session.add(Message.user("a"))
    assert telemetry.statistics() == counts()


@pytest.mark.parametrize("switch", [("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_LOGS_EXPORTER", "none")])
async def test_the_environment_can_switch_its_own_endpoint_off(
    host, receiver, mock_clock, monkeypatch, switch
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    monkeypatch.setenv(*switch)
    assert not (await export(host)).enabled
    assert receiver.connections == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ENDPOINT", "{address}/" + SECRET),
        ("ENDPOINT", "ftp://{address}/" + SECRET),
        ("LOGS_ENDPOINT", "http://{address}" + SECRET),
        ("HEADERS", SECRET),
        ("HEADERS", f"a b={SECRET}"),
        ("LOGS_HEADERS", f"a={SECRET}%0D%0Ab: c"),
        ("LOGS_HEADERS", f"a={SECRET}é"),
    ],
)
async def test_a_bad_variable_is_named_and_not_quoted(host, receiver, mock_clock, monkeypatch, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value.format(address=f"127.0.0.1:{receiver.port}"))
    with pytest.raises(ta.ArgumentError, match=re.escape(f"OTEL_EXPORTER_OTLP_{name} ")) as caught:
        async with open_telemetry(host):
            pass
    assert SECRET not in f"{caught.value} {caught.value.__context__}"
