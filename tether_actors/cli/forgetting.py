"""`rm`, `prune` and `erase-text`."""

import sys

import click

import tether_actors as ta
from tether_actors.cli import sessions, terminal
from tether_actors.cli.command import Place, age_option, command, labels_option
from tether_actors.cli.listing import tree_lines
from tether_actors.cli.terminal import counted
from tether_actors.log.plans.erasure import MAX_TEXT


def _confirm(question: str) -> None:
    click.echo(f"{question} [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline()
    if not answer or not sys.stdin.isatty():
        click.echo(err=True)
    if answer.strip().lower() not in ("y", "yes"):
        raise ta.TetherError("nothing was deleted; answer y, or give --yes")


@command("rm")
@click.argument("session")
@click.option("--cascade", is_flag=True, help="Delete its descendants too.")
@click.option("--keep-forks", is_flag=True, help="Leave its forks whole, as sessions of their own.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask. SESSION must then be a whole name or id.")
async def rm_command(place: Place, session: str, cascade: bool, keep_forks: bool, yes: bool) -> None:
    """Delete a session for good."""
    async with place.open() as host:
        # A script that deletes "job-4" twice must not take "job-42" the second time.
        root = await sessions.find(host, session, whole=yes)
        doomed = await host.tree(root.id, forks=not keep_forks)
    terminal.print_lines(tree_lines(sessions.outline(doomed)), err=True)
    if len(doomed) > 1 and not cascade:
        raise ta.TetherError(f"it has {counted(len(doomed) - 1, 'descendant')}; --cascade deletes them too")
    what = counted(len(doomed), "session")
    if not yes:
        _confirm(f"Delete {what}?")
    async with place.open(write=True) as host:
        now = await host.tree(root.id, forks=not keep_forks)
        if {info.token for info in now} - {info.token for info in doomed}:
            raise ta.TetherError("nothing was deleted: it has gained a descendant since it was listed")
        await host.delete(root.id, cascade=cascade, keep_forks=keep_forks)
    terminal.tell(f"Deleted {what}.")


def _has_work_to_come(info: ta.SessionInfo) -> bool:
    return info.status in ("due", "waiting") or info.inbox_size > 0 or info.wake_at is not None


async def _old_trees(host: ta.Host, cutoff: int, labels: dict[str, str]) -> list[list[sessions.Node]]:
    """The whole trees in which every session is old, closed and has the labels, and nothing is to come."""
    old = await host.list_sessions(updated_before=cutoff, labels=labels, limit=None)
    crashed = {info.id for info in await host.list_sessions(unattended=True, limit=None)}
    may_go = {
        info.id for info in old if (info.owner is None or info.id in crashed) and not _has_work_to_come(info)
    }
    trees: list[list[sessions.Node]] = []
    for node in sessions.outline(await host.list_sessions(limit=None)):
        if not node.depth:
            trees.append([])
        trees[-1].append(node)
    return [tree for tree in trees if all(node.info.id in may_go for node in tree)]


@command("prune")
@age_option(required=True, help="How long ago the last append must be, such as 30d.")
@labels_option
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
async def prune_command(place: Place, cutoff: int, labels: dict[str, str], yes: bool) -> None:
    """Delete old sessions.

    A session goes together with its ancestors and descendants, and only when all of them are that old and
    none is open, has input waiting, or waits for a time.
    """
    async with place.open() as host:
        trees = await _old_trees(host, cutoff, labels)
    if not trees:
        terminal.tell("Nothing is that old.")
        return
    nodes = [node for tree in trees for node in tree]
    terminal.print_lines(tree_lines(nodes), err=True)
    if not yes:
        _confirm(f"Delete {counted(len(nodes), 'session')}?")
    deleted = 0
    async with place.open(write=True) as host:
        with terminal.progress("Deleting", len(nodes)) as advance:
            for tree in trees:
                try:
                    await host.delete(tree[0].info.id, cascade=True, updated_before=cutoff)
                    deleted += len(tree)
                except (ta.SessionBusyError, ta.SessionNotFoundError) as error:
                    terminal.warning(f"{sessions.describe(tree[0].info.header)} is left: {error}")
                advance(len(tree))
    terminal.tell(f"Deleted {counted(deleted, 'session')}.")


@command("erase-text")
@click.argument("session")
async def erase_text_command(place: Place, session: str) -> None:
    """Erase a text, such as a leaked key, from a session and its descendants.

    The text is asked for, or read from standard input, so that it stays out of the shell's history.
    """
    root = await place.find(session, whole=not sys.stdin.isatty())
    if sys.stdin.isatty():
        asking = terminal.inert(f"Text to erase from {sessions.describe(root.header)}")
        text = click.prompt(asking, hide_input=True, err=True)
    else:
        given = sys.stdin.buffer.read(4 * MAX_TEXT + 8).decode("utf-8-sig", errors="surrogateescape")
        text = given.removesuffix("\n").removesuffix("\r")
    async with place.open(write=True) as host:
        changed = await host.erase_text(root.id, text)
    terminal.tell(f"Changed {counted(changed, 'event')}.")
