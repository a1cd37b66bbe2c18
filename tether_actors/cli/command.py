"""What every command shares: its store, its catalog and its exit codes."""

import enum
import functools
import importlib
import os
import re
import sys
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import attrs
import click
import trio

import tether_actors as ta
from tether_actors.cli import sessions
from tether_actors.stores.places import store_at


class Exit(enum.IntEnum):
    FAILURE = 1
    USAGE = 2
    NO_SESSION = 3
    DAMAGE = 4
    BUSY = 5
    INTERRUPTED = 130


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    text = ", ".join([str(error), *getattr(error, "__notes__", ())])
    if isinstance(error, ta.UnknownEventTypeError):
        return f"{text}; --catalog MODULE:NAME loads a plug-in's types"
    if isinstance(error, ta.CorruptSessionError):
        return f"{text}; see 'tether-actors verify'"
    return text


@attrs.frozen
class Place:
    """A store as the command line named it."""

    store: str
    catalog: str | None

    @property
    def is_url(self) -> bool:
        return "://" in self.store

    def open(
        self, *, write: bool = False, passing: bool = False
    ) -> AbstractAsyncContextManager[ta.Host, None]:
        """A command that is `passing` through many sessions comes back to few, and keeps few in memory."""
        settings: dict[str, Any] = {"cache_bytes": 32 * 2**20} if passing else {}
        return ta.open_host(
            store_at(self.store, read_only=not write), catalog=self.load_catalog(), **settings
        )

    async def find(self, ref: str, *, whole: bool = False) -> ta.SessionInfo:
        """It only reads. Call it before opening the store to write, which would create a missing one."""
        async with self.open() as host:
            return await sessions.find(host, ref, whole=whole)

    def load_catalog(self) -> ta.Catalog | None:
        return None if self.catalog is None else _load_catalog(self.catalog)

    def words(self) -> list[str]:
        """The arguments that name this place again. A URL is left out, as it may hold a password."""
        given = [] if self.catalog is None else [f"--catalog={self.catalog}"]
        return ["STORE" if self.is_url else self.store, *given]

    def check_output(self, path: Path) -> None:
        own_files = [f"{os.path.realpath(self.store)}{suffix}" for suffix in ("", "-wal", "-shm")]
        if path.exists() and any(map(path.samefile, filter(os.path.exists, own_files))):
            raise ta.ArgumentError(f"{path} is the store itself; give another file to -o")


def _load_catalog(spec: str) -> ta.Catalog:
    module, _, name = spec.partition(":")
    if not module or not name:
        raise ta.ArgumentError(f"--catalog takes MODULE:NAME, and got {spec!r}")
    sys.path.append(os.getcwd())
    try:
        found = getattr(importlib.import_module(module), name)
        if isinstance(found, ta.Catalog):
            return found
        return ta.Catalog(found if isinstance(found, Iterable) else [found])
    except Exception as error:  # The module is the user's, and may raise anything.
        raise ta.ArgumentError(f"--catalog {spec}: {type(error).__name__}: {error}") from error


def command(name: str) -> Callable[[Callable[..., Awaitable[Exit | None]]], click.Command]:
    """Make a command of an async function that takes a `Place`, and may return an exit code."""

    def decorate(function: Callable[..., Awaitable[Exit | None]]) -> click.Command:
        @click.command(name)
        @click.argument("store")
        @functools.wraps(function)
        def run(store: str, catalog: str | None, **options: Any) -> None:
            code = trio.run(functools.partial(function, Place(store, catalog), **options))
            click.get_current_context().exit(code or 0)

        run.params += [
            click.Option(["--catalog"], metavar="MODULE:NAME", help="Load a plug-in's event types."),
        ]
        return run

    return decorate


def _parse_labels(ctx: click.Context, parameter: click.Parameter, given: Iterable[str]) -> dict[str, str]:
    if any("=" not in pair for pair in given):
        raise click.BadParameter("a label is NAME=VALUE.")
    labels = dict(pair.split("=", 1) for pair in given)
    if len(labels) < len(set(given)):
        raise click.BadParameter("a label has one value.")
    return labels


def _time_ago(ctx: click.Context, parameter: click.Parameter, age: str | None) -> int | None:
    if age is None:
        return None
    found = re.fullmatch(r"([0-9]{1,6})([smhdw])", age)
    if found is None:
        raise click.BadParameter("an age is a number and one of s, m, h, d and w, such as 30d.")
    count, unit = found.groups()
    return int(1000 * (time.time() - int(count) * _SECONDS[unit]))


_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

labels_argument = click.argument("labels", nargs=-1, metavar="[NAME=VALUE]...", callback=_parse_labels)
labels_option = click.option(
    "-l",
    "--label",
    "labels",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_labels,
    help="Only with this label.",
)
age_option = functools.partial(click.option, "--older-than", "cutoff", metavar="AGE", callback=_time_ago)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
COUNT = click.IntRange(min=0)
OUTPUT = click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path)
DASH = Path("-")
