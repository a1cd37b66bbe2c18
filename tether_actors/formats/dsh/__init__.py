"""Reading the session logs of DeepSeek Harness ("dsh"), formats v0 to v4."""

from tether_actors.formats._files.lines import DataLossWarning
from tether_actors.formats.dsh._folder import read_folder
from tether_actors.formats.dsh._session import read

__all__ = ["DataLossWarning", "read", "read_folder"]
