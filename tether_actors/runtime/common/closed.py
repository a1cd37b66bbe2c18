"""The errors that are also trio's, for code that handles any closed resource alike."""

import trio

from tether_actors.errors import TetherError


class SessionClosedError(TetherError, trio.ClosedResourceError):
    """The handle has been closed."""


class HostClosedError(SessionClosedError):
    """The host has been left, or is being left, or was inherited through `os.fork`."""
