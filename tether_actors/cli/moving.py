"""`export`, `fork` and `rm`."""

import sys
from pathlib import Path
from typing import BinaryIO, cast

import click

from tether_actors.cli import sessions, terminal
from tether_actors.cli.command import COUNT, DASH, OUTPUT, Exit, Place, command, json_option
from tether_actors.cli.listing import tree_lines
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
    jsonl.write(cast(BinaryIO, _InertStdout()) if output == DASH else output, logs)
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


def _confirm(question: str) -> bool:
    click.echo(f"{question} [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline()
    if not answer or not sys.stdin.isatty():
        click.echo(err=True)
    return answer.strip().lower() in ("y", "yes")


@command("rm")
@click.argument("session")
@click.option("--cascade", is_flag=True, help="Delete its descendants too.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask. SESSION must then be a whole name or id.")
async def rm_command(place: Place, session: str, cascade: bool, yes: bool) -> Exit | None:
    """Delete a session for good."""
    async with place.open() as host:
        # A script that deletes "job-4" twice must not take "job-42" the second time.
        root = await sessions.find(host, session, whole=yes)
        doomed = await sessions.with_descendants(host, root)
    terminal.print_lines(tree_lines(sessions.outline(doomed)), err=True)
    if len(doomed) > 1 and not cascade:
        terminal.error(f"it has {counted(len(doomed) - 1, 'descendant')}; --cascade deletes them too")
        return Exit.FAILURE
    what = counted(len(doomed), "session")
    if not yes and not _confirm(f"Delete {what}?"):
        terminal.error("nothing was deleted; answer y, or give --yes")
        return Exit.FAILURE
    async with place.open(write=True) as host:
        if {info.token for info in await sessions.with_descendants(host, root)} - {i.token for i in doomed}:
            terminal.error("nothing was deleted: it has gained a descendant since it was listed")
            return Exit.FAILURE
        await host.delete(root.id, cascade=cascade)
    terminal.print_lines([f"Deleted {what}."], err=True)
    return None
