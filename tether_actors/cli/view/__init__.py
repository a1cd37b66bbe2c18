"""`view`: one page that holds a run, and fetches nothing."""

import base64
import hashlib
import string
from importlib import resources
from pathlib import Path

import click
import trio

import tether_actors as ta
from tether_actors.cli import sessions, terminal
from tether_actors.cli.command import DASH, OUTPUT, Place, command, explain
from tether_actors.cli.view.contents import Contents

_SCRIPTS = ("common.js", "timeline.js", "conversation.js", "page.js")


def _source(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"


def _page(contents: Contents) -> bytes:
    style, script = _source("page.css"), "\n".join(map(_source, _SCRIPTS))
    # Without a "<", nothing in the data can end its element or begin a comment.
    data = terminal.inert_json(terminal.json_bytes(contents.to_json())).decode().replace("<", "\\u003c")
    page = string.Template(_source("page.html")).substitute(
        style=style, style_hash=_hash(style), script=script, script_hash=_hash(script), data=data
    )
    return page.encode()


@command("view")
@click.argument("session")
@click.option(
    "-o", "--output", type=OUTPUT, required=True, help="The HTML file to write, or - for standard output."
)
async def view_command(place: Place, session: str, output: Path) -> None:
    """Write a page that shows a session and its descendants."""
    place.check_output(output)
    contents = Contents()
    async with place.open() as host:
        nodes = sessions.outline(await sessions.with_descendants(host, await sessions.find(host, session)))
        with terminal.progress("Reading sessions", len(nodes)) as advance:
            for info, depth, _ in nodes:
                try:
                    contents.add(await host.read(info.id), depth)
                except (ta.EventError, ta.CorruptSessionError) as error:
                    if depth == 0:
                        raise
                    contents.add_unreadable(info.header, depth, explain(error))
                    terminal.warning(explain(error))
                advance(1)
    if output == DASH:
        click.echo(_page(contents), nl=False)
        return
    await trio.Path(output).write_bytes(_page(contents))
    written = f"Wrote {terminal.counted(len(nodes), 'session')} to {output}."
    terminal.print_lines([terminal.inert(written)], err=True)
