"""`export` and `fork`."""

import sys
from pathlib import Path
from typing import BinaryIO, cast

import click

from tether_actors.cli import sessions, terminal
from tether_actors.cli.command import COUNT, DASH, OUTPUT, Place, command, json_option
from tether_actors.cli.terminal import counted
from tether_actors.formats import jsonl


class _InertStdout:
    """Takes whole lines of JSON."""

    def write(self, line: bytes) -> None:
        sys.stdout.buffer.write(terminal.inert_json(line))


@command("export")
@click.argument("session", required=False)
@click.option("--tree", is_flag=True, help="With its descendants.")
@click.option("-o", "--output", type=OUTPUT, default="-", help="Write here, not to standard output.")
async def export_command(place: Place, session: str | None, tree: bool, output: Path) -> None:
    """Write a session, or all, as JSON Lines."""
    place.check_output(output)
    async with place.open() as host:
        if session is None:
            infos = await host.list_sessions(limit=None)
        else:
            info = await sessions.find(host, session)
            infos = await sessions.with_descendants(host, info) if tree else [info]
        with terminal.progress("Reading events", sum(info.next_offset for info in infos)) as advance:
            logs = [
                (info.header, await sessions.read_events(host, info.id, [], advance))
                for info, _, _ in sessions.outline(infos)
            ]
    by_id = {info.id: info for info in infos}
    notes = {header.id: sessions.notes_of(by_id[header.id], log) for header, log in logs}
    jsonl.write(cast(BinaryIO, _InertStdout()) if output == DASH else output, logs, notes=notes)
    sys.stdout.flush()
    if output != DASH:
        terminal.print_lines(
            [terminal.inert(f"Wrote {counted(len(logs), 'session')} to {output}.")], err=True
        )


@command("fork")
@click.argument("session")
@click.option("--at", type=COUNT, metavar="OFFSET", help="Inherit only this many events.")
@click.option("--name", help="A name for the fork.")
@json_option
async def fork_command(place: Place, session: str, at: int | None, name: str | None, as_json: bool) -> None:
    """Fork a session, and print the fork's id."""
    # Found first, since opening a store to write would create it.
    async with place.open() as host:
        parent = await sessions.find(host, session)
    async with place.open(write=True) as host, await host.fork(parent.id, at, name=name) as fork:
        info = await host.info(fork.id)
    if as_json:
        terminal.print_json(sessions.info_json(info))
    else:
        terminal.print_lines([str(info.id)])
