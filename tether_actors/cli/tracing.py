"""`trace`."""

import logging

import click

import tether_actors as ta
from tether_actors.cli import sessions, terminal
from tether_actors.cli.command import Exit, Place, command
from tether_actors.telemetry import open_telemetry


@command("trace")
@click.argument("session")
@click.option("--endpoint", metavar="URL", help="The collector, if not OTEL_EXPORTER_OTLP_ENDPOINT.")
@click.option("--content", is_flag=True, help="Also send what was said, and the tools' names.")
async def trace_command(place: Place, session: str, endpoint: str | None, content: bool) -> Exit | None:
    """Send a stored run to an OpenTelemetry collector, as spans."""
    logging.getLogger("tether_actors").addHandler(logging.NullHandler())  # Each report is printed below.
    redact = (lambda header, event: event.data) if content else None
    async with (
        place.open() as host,
        open_telemetry(
            host, endpoint, signal="traces", redact=redact, batch_delay=0.05, retries=2
        ) as telemetry,
    ):
        if not telemetry.enabled:
            raise ta.ArgumentError("there is nowhere to send it; give --endpoint")
        with terminal.progress("Sending spans", None):
            await telemetry.export((await sessions.find(host, session)).id)
        reports = [host.errors.receive_nowait() for _ in range(host.errors.statistics().current_buffer_used)]
    for why in dict.fromkeys(str(report.exception) for report in reports):
        terminal.error(why)
    terminal.tell(f"Sent {terminal.counted(telemetry.statistics().exported, 'span')}.")
    return Exit.FAILURE if reports else None
