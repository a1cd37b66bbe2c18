"""A pickle names its classes by module, so the modules of commit 894ff0b must still be found."""

import sys

_NOW_IN = {
    "log.values": "event header identity json_values messages vocabulary",
    "log.fold": "calls snapshot stats",
    "runtime.common": "closed reports",
    "runtime.reading": "reducing",
    "runtime.host": "session",
}


def keep_old_names() -> None:
    for package, names in _NOW_IN.items():
        for name in names.split():
            old = f"tether_actors.{package.partition('.')[0]}.{name}"
            sys.modules[old] = sys.modules[f"tether_actors.{package}.{name}"]
