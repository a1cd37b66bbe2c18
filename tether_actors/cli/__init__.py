"""The `tether-actors` command. It needs the `cli` extra."""

import importlib.util
import sys

__all__ = ["main"]


def main() -> None:
    if not all(map(importlib.util.find_spec, ("click", "rich"))):
        sys.exit("error: the command line needs this package's 'cli' extra")
    from tether_actors.cli.app import app

    app(prog_name="tether-actors")
