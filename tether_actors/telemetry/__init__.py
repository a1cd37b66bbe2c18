"""Export a host's events as OpenTelemetry logs or traces. An append never waits for it."""

from tether_actors.telemetry._lifetime import open_telemetry
from tether_actors.telemetry._pipeline import Telemetry, TelemetryError, TelemetryStatistics
from tether_actors.telemetry._records import Record, Redactor
from tether_actors.telemetry._sinks import Exporter, ExportError

__all__ = [
    "ExportError",
    "Exporter",
    "Record",
    "Redactor",
    "Telemetry",
    "TelemetryError",
    "TelemetryStatistics",
    "open_telemetry",
]
