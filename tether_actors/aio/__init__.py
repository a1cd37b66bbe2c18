"""The same host, for asyncio programs. Messages, events, snapshots and errors are `tether_actors`' own."""

from trio import EndOfChannel, WouldBlock

from tether_actors.aio._lifetime import open_host, open_telemetry
from tether_actors.aio._types import ErrorChannel, Feed, Host, Session, Step, Tool, Turn

__all__ = [
    "EndOfChannel",
    "ErrorChannel",
    "Feed",
    "Host",
    "Session",
    "Step",
    "Tool",
    "Turn",
    "WouldBlock",
    "open_host",
    "open_telemetry",
]
