"""The `tether-actors` command. It needs the `cli` extra."""

import importlib.util
import os
import sys

__all__ = ["main"]


def main() -> None:
    if not all(map(importlib.util.find_spec, ("click", "rich"))):
        sys.exit("error: the command line needs this package's 'cli' extra")
    from tether_actors.cli.app import app

    arguments = sys.argv[1:]
    if sys.platform == "win32":
        # Its shells leave `~` to the program. click would also expand a `*` or a `%NAME%` in the user's text.
        arguments = [os.path.expanduser(word) if word[:2] in ("~/", "~\\") else word for word in arguments]
    app(arguments, prog_name="tether-actors")
