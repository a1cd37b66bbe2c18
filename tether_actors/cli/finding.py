"""`search` and `label`."""

import contextlib

import attrs
import click

import tether_actors as ta
from tether_actors.cli import sessions, terminal
from tether_actors.cli.command import COUNT, Place, command, json_option, labels_argument, labels_option


@command("search")
@click.argument("words", nargs=-1, required=True)
@labels_option
@click.option("--within", metavar="SESSION", help="Only this session and its descendants.")
@click.option("-n", "--limit", type=COUNT, default=20, metavar="N", help="Only the best N (20).")
@json_option
async def search_command(
    place: Place, words: list[str], labels: dict[str, str], within: str | None, limit: int, as_json: bool
) -> None:
    """Find the messages that have all of these words, best first."""
    async with contextlib.AsyncExitStack() as stack:
        host = await stack.enter_async_context(place.open())
        root = None if within is None else (await sessions.find(host, within)).id
        with contextlib.suppress(ta.StoreError):  # Writing keeps the index for the next search.
            host = await stack.enter_async_context(place.open(write=True))
        with terminal.progress("Searching", None):
            hits = await host.search(" ".join(words), labels=labels, within=root, limit=limit)
        infos = {id: await host.info(id) for id in {hit.session_id for hit in hits}}
    if as_json:
        terminal.print_json([attrs.asdict(hit) | {"session_id": str(hit.session_id)} for hit in hits])
        return
    rows = [
        (sessions.describe(infos[hit.session_id].header), str(hit.seq), hit.role, hit.snippet) for hit in hits
    ]
    terminal.print_lines(terminal.table(("SESSION", "SEQ", "ROLE", "TEXT"), "<><<", rows))


@command("label")
@click.argument("session")
@labels_argument
@click.option("--remove", multiple=True, metavar="NAME", help="Take this label away.")
@click.option("--title", help="Give it a title. An empty one brings back the log's.")
@json_option
async def label_command(
    place: Place, session: str, labels: dict[str, str], remove: list[str], title: str | None, as_json: bool
) -> None:
    """Show or change a session's labels and title."""
    info = await place.find(session)
    if labels or remove or title is not None:
        async with place.open(write=True) as host:
            info = await host.update(info.id, title=title, labels={**dict.fromkeys(remove), **labels})
    if as_json:
        terminal.print_json(sessions.info_json(info))
    else:
        about = [sessions.describe(info.header), info.title or "", sessions.labels_text(info)]
        terminal.print_lines(map(terminal.inert, filter(None, about)))
