"""Reading the session files of Claude Code."""

from collections.abc import Callable, Iterator

from tether_actors.errors import TetherError
from tether_actors.formats._files.lines import FilePath
from tether_actors.formats._transcripts.discovery import read_all
from tether_actors.formats.claude_code._files import Recogniser
from tether_actors.log.fold.snapshot import Snapshot

__all__ = ["read"]


def read(path: FilePath, *, on_error: Callable[[TetherError], object] | None = None) -> Iterator[Snapshot]:
    """The session in a file and its sub-agents, or all under a folder: one at a time, parents first.

    A file that cannot be read raises, or is left out after `on_error` has been given the error.
    """
    return read_all(path, Recogniser(), "Claude Code", on_error)
