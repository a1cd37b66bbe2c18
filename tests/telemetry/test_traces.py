"""Turns, steps and tool calls as spans."""

import json
import subprocess

import pytest
import trio

import tether_actors as ta
from tests.support import catalog
from tests.support.cli import PROGRAM
from tests.support.otlp import SpanReceiver, attributes
from tests.support.telemetry import SECRET, diagnostics, raising, run_with_secrets_everywhere
from tether_actors import Message, ToolCall, Usage
from tether_actors.telemetry import open_telemetry


@pytest.fixture
async def receiver(nursery):
    await (receiver := SpanReceiver(nursery)).start()
    return receiver


def tracing(host, receiver, **options):
    return open_telemetry(host, receiver.url, signal="traces", batch_delay=0.01, close_timeout=30, **options)


def shape(spans, parent=b""):
    children = sorted(
        [s for s in spans if s.parent_span_id == parent], key=lambda s: attributes(s)["event.seq"]
    )
    return [(span.name, shape(spans, span.span_id)) for span in children]


async def delegate(session):
    async with session.turn(Message.user("Go")) as turn, turn.step() as step:
        await step.stream("On")
        usage = Usage(3, 2, cache_read_tokens=10, cache_write_tokens=100)
        await step.reply(Message.assistant("On it", ToolCall("c", "ask", "{}")), model="m", usage=usage)
        async with step.tool("c") as tool, await session.spawn(call=tool.call) as child:
            async with child.turn(Message.user("Task")) as inner, inner.step() as answering:
                await answering.reply(Message.assistant("Done"), model="small")
            await tool.result("It failed", is_error=True)


TREE = [("invoke_agent", [("chat m", []), ("execute_tool", [("invoke_agent", [("chat small", [])])])])]


async def test_a_sub_agent_is_under_its_call_and_a_stored_run_gives_the_same_spans(host, session, receiver):
    async with tracing(host, receiver):
        await delegate(session)
        await delegate(session)
    live, receiver.accepted = receiver.accepted, []
    assert (shape(live), receiver.requests[0].target) == (TREE * 2, b"/v1/traces")
    assert len({span.trace_id for span in live}) == 2
    assert [span.name for span in live if span.status.code] == ["execute_tool"] * 2
    facts = attributes(next(span for span in live if span.name == "chat m"))
    assert (facts["gen_ai.usage.input_tokens"], facts["gen_ai.usage.output_tokens"]) == (113, 2)
    assert facts["gen_ai.usage.cache_write.input_tokens"] == 100
    async with tracing(host, receiver) as telemetry:
        await telemetry.export(session.id)
    assert {span.span_id: span for span in receiver.accepted} == {span.span_id: span for span in live}


@pytest.mark.parametrize("redact", [None, lambda header, event: event.data])
async def test_a_span_says_why_its_reply_ended(host, session, receiver, redact):
    stops = ["length", "refused", "failed", "paused", SECRET]
    replies = [Message.assistant("So", extra={"stop": stop}) for stop in stops]
    replies += [Message.assistant("Done"), Message.assistant(ToolCall("c", "f", "{}"))]
    async with tracing(host, receiver, redact=redact), session.turn(Message.user("Go")) as turn:
        for reply in replies:
            async with turn.step() as step:
                await step.reply(reply)
        with trio.CancelScope() as stop:
            async with turn.step() as step:
                await step.stream("Hal")
                stop.cancel()
                await trio.sleep_forever()
    chats = [attributes(span) for span in receiver.accepted if span.name == "chat"]
    reasons = ["length", "content_filter", "error", "paused", "other", "stop", "tool_call", "error"]
    assert [facts["gen_ai.response.finish_reasons"] for facts in chats] == [[reason] for reason in reasons]
    assert "finish_reason" not in str([facts.get("gen_ai.output.messages") for facts in chats])


async def test_a_run_that_moves_to_another_host_is_one_trace(tmp_path, receiver):
    started = trio.Event()

    async def agent(session):
        async with session.turn() as turn, turn.step() as step:
            if not started.is_set():
                started.set()
                await trio.sleep_forever()
            await step.reply(Message.assistant("Done"), model="m")

    async with ta.open_host(tmp_path / "a.db") as host, tracing(host, receiver), host.serve(agent):
        await host.enqueue("chat", Message.user("Go"), create=True)
        await started.wait()
    async with ta.open_host(tmp_path / "a.db") as host, tracing(host, receiver), host.serve(agent):
        await host.wait("chat")
    assert shape(receiver.accepted) == [("invoke_agent", [("chat", []), ("invoke_agent", [("chat m", [])])])]
    assert len({span.trace_id for span in receiver.accepted}) == 1


@pytest.mark.parametrize("redact", [None, raising, lambda header, event: None])
async def test_no_content_leaves_unless_a_redactor_lets_it(receiver, redact):
    async with ta.open_host(catalog=catalog()) as host:
        async with tracing(host, receiver, redact=redact):
            await run_with_secrets_everywhere(host)
        assert receiver.accepted or redact is raising
        assert SECRET not in str([receiver.bodies, diagnostics(host)])


@pytest.mark.parametrize("protocol", ["http/json", "http/protobuf"])
async def test_the_standard_variables(host, session, receiver, monkeypatch, protocol):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{receiver.url}/spans")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=a%20b,service.name=shop")
    async with open_telemetry(host, signal="traces", close_timeout=30):
        await delegate(session)
    assert (shape(receiver.accepted), receiver.headers["content-encoding"]) == (TREE, "gzip")
    assert protocol.removeprefix("http/") in receiver.headers["content-type"]
    assert attributes(receiver.resource_spans.resource) == {"team": "a b", "service.name": "shop"}
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc")
    with pytest.raises(ta.ArgumentError, match="must be http/protobuf"):
        await open_telemetry(host, signal="traces").__aenter__()


@pytest.mark.slow
async def test_the_command_sends_a_stored_run_with_its_content(tmp_path, receiver):
    async with ta.open_host(tmp_path / "a.db") as host:
        await delegate(await host.create(name="run"))
    command = [*PROGRAM, "trace", tmp_path / "a.db", "run", "--endpoint", receiver.url, "--content"]
    assert (await trio.run_process(command, capture_stderr=True)).stderr == b"Sent 5 spans.\n"
    facts = {span.name: attributes(span) for span in receiver.accepted}
    assert facts["execute_tool ask"]["gen_ai.tool.call.result"] == "It failed"
    asked = json.loads(facts["chat small"]["gen_ai.input.messages"])
    assert asked == [{"role": "user", "parts": [{"type": "text", "content": "Task"}]}]
    receiver.stop()
    assert (await trio.run_process(command, check=False, stderr=subprocess.DEVNULL)).returncode == 1


async def test_a_greeting_before_the_first_turn_changes_no_id(host, session, receiver):
    async with tracing(host, receiver) as telemetry:
        await session.add(Message.user("Hi"), Message.assistant("Hello"))
        await telemetry.export((await host.create()).id)
        await delegate(session)
    live, receiver.accepted = receiver.accepted, []
    async with tracing(host, receiver) as telemetry:
        await telemetry.export(session.id)
    assert shape(live) == [("chat", []), *TREE]
    assert {span.span_id: span for span in receiver.accepted} == {span.span_id: span for span in live}
