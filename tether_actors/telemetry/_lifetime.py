"""Attaching to a host, and leaving it."""

import inspect
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Literal

import trio

from tether_actors import ArgumentError, Event, EventType, Header, Host, events
from tether_actors.extras import needs_extra
from tether_actors.telemetry._collector import find_collector
from tether_actors.telemetry._pipeline import Pipeline, Settings, Telemetry
from tether_actors.telemetry._records import Record, Redactor, record_of
from tether_actors.telemetry._sinks import Exporter, ExporterSink, Sink
from tether_actors.telemetry._spans import ENDINGS, Tracer


def _otlp_sink(
    signal: str, endpoint: str | None, headers: Mapping[str, str] | None, service_name: str | None
) -> Sink | None:
    collector = find_collector(signal, endpoint, headers, service_name)
    if collector is None:
        return None
    with needs_extra("otlp"):
        from tether_actors.telemetry._otlp import OtlpSink
    return OtlpSink(collector)


async def _records(redact: Redactor | None, header: Header, event: Event) -> list[Record]:
    return [record_of(header, event, redact)]


@asynccontextmanager
async def open_telemetry(
    host: Host,
    endpoint: str | None = None,
    *,
    signal: Literal["logs", "traces"] = "logs",
    headers: Mapping[str, str] | None = None,
    service_name: str | None = None,
    exporter: Exporter | None = None,
    redact: Redactor | None = None,
    skip: Collection[EventType[Any]] = (events.ASSISTANT_CHUNK,),
    capacity: int = 2048,
    batch_size: int = 512,
    batch_delay: float = 1,
    retries: int = 6,
    export_timeout: float = 10,
    close_timeout: float = 3,
) -> AsyncIterator[Telemetry]:
    """Export what a host commits, as logs or as traces, to an OTLP/HTTP collector or to `exporter`.

    With no endpoint here or in the environment, and no exporter, it does nothing. Entering is a checkpoint.
    Leaving, even by cancellation, flushes for at most `close_timeout` seconds.
    """
    settings = Settings(
        capacity=capacity,
        batch_size=batch_size,
        batch_delay=batch_delay,
        retries=retries,
        export_timeout=export_timeout,
        close_timeout=close_timeout,
    )
    if redact is not None and (not callable(redact) or inspect.iscoroutinefunction(redact)):
        raise ArgumentError("redact must be a plain function of a header and an event")
    if not isinstance(skip, Collection) or not all(isinstance(type, EventType) for type in skip):
        raise ArgumentError("skip must be a list of event types")
    if signal == "logs":
        skipped = frozenset(type.name for type in skip)
        pipeline = Pipeline(host, settings, partial(_records, redact), lambda name: name not in skipped)
    elif signal == "traces" and exporter is None:
        pipeline = Pipeline(host, settings, Tracer(host, redact).ended_by, ENDINGS.__contains__)
    else:
        raise ArgumentError("signal must be 'logs' or 'traces', and an exporter takes only logs")
    if exporter is None:
        # In a thread, as importing httpx and loading certificates would stall the host.
        sink = await trio.to_thread.run_sync(_otlp_sink, signal, endpoint, headers, service_name)
    elif callable(exporter) and (endpoint, headers, service_name) == (None, None, None):
        await trio.lowlevel.checkpoint()
        sink = ExporterSink(exporter)
    else:
        raise ArgumentError(
            "exporter must be an async function, and takes no endpoint, headers or service_name"
        )
    if sink is None:
        yield Telemetry(pipeline, enabled=False)
        return

    # One error is raised bare, so that `except` works around the block as it does without telemetry.
    only_error = None
    try:
        async with trio.open_nursery(strict_exception_groups=True) as nursery:
            try:
                nursery.start_soon(pipeline.run, sink, name="tether_actors telemetry")
                with host.observe(pipeline.observe):
                    yield Telemetry(pipeline, enabled=True)
            finally:
                pipeline.leave()
    except BaseExceptionGroup as group:
        only_error, *others = group.exceptions
        if others:
            raise
    if only_error is not None:
        raise only_error
