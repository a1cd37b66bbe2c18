"""`ls`, `tree` and `stats`."""

import os
from collections.abc import Callable
from typing import Any, get_args

import click

import tether_actors as ta
from tether_actors.cli import sessions, terminal
from tether_actors.cli.command import COUNT, Place, age_option, command, json_option, labels_option
from tether_actors.cli.terminal import duration
from tether_actors.log.fold.work import Status


@command("ls")
@click.option("-n", "--limit", type=COUNT, metavar="N", help="Only the newest N.")
@click.option("--unattended", is_flag=True, help="Only those with a dead owner or undelivered posts.")
@labels_option
@click.option("--cwd", metavar="PATH", help="Only those with this working directory.")
@click.option("--roots", is_flag=True, help="No forks or sub-agents.")
@click.option("--due", is_flag=True, help="Only those with work waiting.")
@click.option("--status", type=click.Choice(get_args(Status)), help="Only those with this status.")
@age_option(help="Only those with no append for this long, such as 30d.")
@click.option("--order", type=click.Choice(["created", "updated"]), default="created", help="Newest by what.")
@json_option
async def ls_command(
    place: Place, cwd: str | None, cutoff: int | None, as_json: bool, **filters: Any
) -> None:
    """List the sessions, newest first."""
    if filters["due"] and filters["status"] is not None:
        raise ta.ArgumentError("give --due or --status, not both")
    if cwd is not None and cwd.replace(os.sep, "/").split("/")[0] in (".", ".."):
        cwd = os.path.abspath(cwd)  # noqa: ASYNC240
    async with place.open() as host:
        infos = await host.list_sessions(cwd=cwd, updated_before=cutoff, **filters)
    if as_json:
        terminal.print_json(list(map(sessions.info_json, infos)))
        return
    columns: dict[str, Callable[[ta.SessionInfo], str]] = {
        "ID": lambda info: sessions.short_id(info.id),
        "CREATED": lambda info: terminal.moment(info.header.created_at),
        "UPDATED": lambda info: "-" if info.updated_at is None else terminal.moment(info.updated_at),
        "EVENTS": lambda info: f"{info.next_offset:,}",
        "STATUS": lambda info: (info.status or "-") + (f" +{info.inbox_size:,}" if info.inbox_size else ""),
        "ORIGIN": lambda info: info.header.origin or "-",
        "PARENT": lambda info: sessions.short_id(info.header.parent_id) if info.header.parent_id else "-",
        "NAME": lambda info: sessions.label(info.header),
        "TITLE": lambda info: terminal.clipped(info.title or info.preview or "", 48),
    }
    if any(info.labels for info in infos):
        columns["LABELS"] = sessions.labels_text
    rows = [[cell(info) for cell in columns.values()] for info in infos]
    terminal.print_lines(terminal.table(list(columns), "<<<><<<<<<"[: len(columns)], rows))


def tree_lines(nodes: list[sessions.Node]) -> list[str]:
    rows = [
        (
            sessions.short_id(info.id),
            f"{info.next_offset:,}",
            f"{info.header.inherited_event_count:,}" if info.header.is_seeded else "-",
            info.header.origin or "-",
            branches + (sessions.label(info.header) or "(no name)"),
        )
        for info, _, branches in nodes
    ]
    return terminal.table(("ID", "EVENTS", "INHERITED", "ORIGIN", "SESSION"), "<>><<", rows)


@command("tree")
@click.argument("session", required=False)
@json_option
async def tree_command(place: Place, session: str | None, as_json: bool) -> None:
    """Draw the lineage of a session, or of all."""
    async with place.open() as host:
        if session is None:
            infos = await host.list_sessions(limit=None)
        else:
            info = await sessions.find(host, session)
            infos = await sessions.ancestors(host, info) + await host.tree(info.id)
    nodes = sessions.outline(infos)
    if as_json:
        terminal.print_json([sessions.info_json(node.info) | {"depth": node.depth} for node in nodes])
    else:
        terminal.print_lines(tree_lines(nodes))


_FIGURES: dict[str, Callable[[ta.Stats], int | str]] = {
    "turns": lambda s: s.turns,
    "steps": lambda s: s.steps,
    "model time": lambda s: duration(s.llm_ms),
    "first token, mean": lambda s: duration(s.ttft_ms / s.ttft_steps) if s.ttft_steps else "-",
    "output tokens a second": lambda s: round(1000 * s.decode_tokens / s.decode_ms) if s.decode_ms else "-",
    "tool time": lambda s: duration(s.tool_ms),
    "tool calls": lambda s: s.tool_calls,
    "  failed": lambda s: s.tool_calls_error,
    "  unanswered": lambda s: s.tool_calls_dangling,
    "tokens": lambda s: s.usage.total_tokens,
    "  input": lambda s: s.usage.input_tokens,
    "  cache read": lambda s: s.usage.cache_read_tokens,
    "  cache write": lambda s: s.usage.cache_write_tokens,
    "  output": lambda s: s.usage.output_tokens,
    "    reasoning": lambda s: s.usage.reasoning_tokens,
}


@command("stats")
@click.argument("session")
@json_option
async def stats_command(place: Place, session: str, as_json: bool) -> None:
    """Add up the figures of a session and its descendants.

    Inherited events are counted once, in the session that wrote them.
    """
    async with place.open() as host:
        info = await sessions.find(host, session)
        with terminal.progress("Adding up", None):
            roll_up = await host.roll_up(info.id)
    groups = {"own": roll_up.own, "spawned": roll_up.spawned, "forks": roll_up.forks, "total": roll_up.total}
    if as_json:
        by_session = {str(id): sessions.stats_json(stats) for id, stats in roll_up.by_session.items()}
        figures = {name: sessions.stats_json(stats) for name, stats in groups.items()}
        terminal.print_json({"id": str(info.id), **figures, "by_session": by_session})
        return
    columns = groups.values()
    rows = [[name, *map(figure, columns)] for name, figure in _FIGURES.items()]
    for model in roll_up.total.usage_by_model:
        spent = [stats.usage_by_model.get(model, ta.Usage()).total_tokens for stats in columns]
        rows.append([f"tokens of {model}", *spent])
    cells = [[cell if isinstance(cell, str) else f"{cell:,}" for cell in row] for row in rows]
    headings = [sessions.describe(info.header), *map(str.upper, groups)]
    terminal.print_lines(terminal.table(headings, "<>>>>", cells))
