"""`fork`."""

import click

from tether_actors.cli import sessions, terminal
from tether_actors.cli.command import COUNT, Place, command, json_option


@command("fork")
@click.argument("session")
@click.option("--at", type=COUNT, metavar="OFFSET", help="Inherit only this many events.")
@click.option("--name", help="A name for the fork.")
@json_option
async def fork_command(place: Place, session: str, at: int | None, name: str | None, as_json: bool) -> None:
    """Fork a session, and print the fork's id."""
    parent = await place.find(session)
    async with place.open(write=True) as host, await host.fork(parent.id, at, name=name) as fork:
        info = await host.info(fork.id)
    if as_json:
        terminal.print_json(sessions.info_json(info))
    else:
        terminal.print_lines([str(info.id)])
