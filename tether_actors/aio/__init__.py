"""The same host, for asyncio programs. Messages, events, snapshots and errors are `tether_actors`' own."""

from trio import EndOfChannel, WouldBlock

from tether_actors.aio._host import Host
from tether_actors.aio._lifetime import open_host, open_telemetry
from tether_actors.aio._scopes import Step, Tool, Turn
from tether_actors.aio._session import Session
from tether_actors.aio._streams import ErrorChannel, Feed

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
