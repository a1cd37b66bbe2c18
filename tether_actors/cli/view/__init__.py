"""`view`: one page that holds a run, and fetches nothing."""

from pathlib import Path

import click
import trio

import tether_actors as ta
from tether_actors.cli import sessions, terminal
from tether_actors.cli.command import DASH, OUTPUT, Place, command, explain
from tether_actors.cli.view import contents
from tether_actors.cli.view.liveness import DeadWorkers
from tether_actors.cli.view.page import page
from tether_actors.runtime.reading.loading import with_pauses


@command("view")
@click.argument("session")
@click.option(
    "-o", "--output", type=OUTPUT, required=True, help="The HTML file to write, or - for standard output."
)
async def view_command(place: Place, session: str, output: Path) -> None:
    """Write a page that shows a session and its descendants."""
    place.check_output(output)
    updates: list[contents.Json] = []
    ancestors: list[ta.Snapshot | None] = [None]
    async with place.open() as host:
        root = await sessions.find(host, session)
        dead_workers = DeadWorkers(host)
        await dead_workers.find()
        nodes = sessions.outline(await host.tree(root.id))
        with terminal.progress("Reading sessions", len(nodes)) as advance:
            for info, depth, _ in nodes:
                ancestors[depth + 1 :] = [None]
                try:
                    ancestors[-1] = snapshot = await host.read(info.id, media_from=0)
                    shared = contents.shared_with(ancestors[depth], snapshot)
                    reader = contents.Reader(shared, start=shared)
                    update = reader.update(info, snapshot, is_dead=dead_workers.had(info))
                    updates.append(await with_pauses(update))
                except (ta.EventError, ta.CorruptSessionError) as error:
                    if depth == 0:
                        raise
                    updates.append(contents.unreadable(info, explain(error)))
                    terminal.warning(explain(error))
                advance(1)
        updates[0]["source"] = await contents.source_of(host, root)
    if output == DASH:
        click.echo(page(updates), nl=False)
        return
    await trio.Path(output).write_bytes(page(updates))
    written = f"Wrote {terminal.counted(len(nodes), 'session')} to {output}."
    terminal.print_lines([terminal.inert(written)], err=True)
