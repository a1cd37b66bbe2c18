"""`show` and `tail`."""

from collections.abc import Iterable, Iterator
from typing import Any

import click

import tether_actors as ta
from tether_actors import events
from tether_actors.cli import sessions, standing, terminal
from tether_actors.cli.blocks import entry_json
from tether_actors.cli.command import COUNT, Place, command, explain, json_option
from tether_actors.cli.terminal import indented, inert

_COLOURS = {"user": "blue", "assistant": "green", "tool": "yellow"}


def _block_lines(blocks: Iterable[ta.Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case ta.Text():
                yield from indented(block.text)
            case ta.ToolResult():
                yield from _block_lines(block.content)
            case ta.Reasoning():
                yield click.style("  reasoning", fg="magenta")
                yield from (click.style(line, dim=True) for line in indented(block.text, "  | "))
            case ta.ToolCall():
                yield click.style(inert(f"  call {block.name} ({block.id})"), fg="yellow")
                yield from indented(block.arguments)
            case ta.Media():
                facts = [block.media_type, block.name, block.url, block.ref]
                if block.offloaded:
                    facts.append("offloaded")
                yield click.style(inert(f"  media {' '.join(filter(None, facts))}"), fg="cyan")
            case ta.Opaque():
                yield click.style(inert(f"  block {block.kind}"), fg="cyan")
                yield from indented(terminal.json_bytes(block.data).decode())


def _message_lines(snapshot: ta.Snapshot, entries: list[ta.Entry]) -> Iterator[str]:
    visible, log = set(snapshot.surface.nodes), snapshot.events
    for seq, message in entries:
        event, result = log[seq], message.tool_result
        marks = {
            "error": result is not None and result.is_error,
            "interrupted": event.is_a(events.ASSISTANT_MESSAGE) and event.data.get("interrupted"),
            "inherited": not snapshot.is_own_seq(seq),
            "hidden from the model": seq not in visible,
            "replaces earlier messages": event.replace is not None,
        }
        heading = f"#{seq} {message.role}" + (f" ({result.call_id})" if result else "")
        line = click.style(inert(heading), fg=_COLOURS.get(message.role, "magenta"), bold=True)
        for mark, applies in marks.items():
            if applies:
                line += click.style(f" [{mark}]", fg="red" if mark in ("error", "interrupted") else None)
        yield line
        yield from _block_lines(message.content)


def _work_lines(snapshot: ta.Snapshot, parked: list[ta.PendingCall], budget: str | None) -> Iterator[str]:
    for seq, message in snapshot.inbox:
        yield click.style(f"#{seq} {message.role} [in the inbox]", fg="cyan", bold=True)
        yield from _block_lines(message.content)
    yield from standing.call_lines(snapshot, parked)
    yield from standing.timer_lines(snapshot)
    yield from standing.failure_lines(snapshot)
    if budget is not None:
        yield budget
    if snapshot.status != "idle":
        verb = "has" if snapshot.status == "failed" else "is"
        yield click.style(f"The session {verb} {snapshot.status}.", dim=True)


def _envelope(event: ta.Event) -> dict[str, Any]:
    span = event.replace and [event.replace.first, event.replace.last]
    fields = {"replace": span, "sources": event.sources, "ignorable": event.ignorable, "key": event.key}
    return {name: value for name, value in fields.items() if value}


def _print_event(event: ta.Event, as_json: bool) -> None:
    if as_json:
        row = {"seq": event.seq, "type": event.type_name, "time": event.time, "data": event.data}
        terminal.print_json_line(row | _envelope(event))
        return
    parts = [
        click.style(f"{event.seq:>4}  {terminal.moment(event.time)}.{event.time % 1000:03}", dim=True),
        click.style(
            f"{inert(event.type_name):<20}", fg=_COLOURS.get(event.type_name.partition("/")[0], "cyan")
        ),
        inert(terminal.json_bytes(standing.readable_payload(event)).decode()),
        *(inert(f"{name}={terminal.json_bytes(value).decode()}") for name, value in _envelope(event).items()),
    ]
    terminal.print_lines(["  ".join(parts)])


async def _parked_calls(host: ta.Host, info: ta.SessionInfo) -> list[ta.PendingCall]:
    try:
        return await host.parked_calls(info.id)
    except (ta.EventError, ta.CorruptSessionError) as error:
        terminal.warning(f"its sub-agents' calls are left out: {explain(error)}")
        return []


@command("show")
@click.argument("session")
@click.option("--at", type=COUNT, metavar="OFFSET", help="As it was when it had this many events.")
@click.option("--transcript", is_flag=True, help="Everything said, hidden or not.")
@click.option("--events", "as_events", is_flag=True, help="The log itself. This needs no catalog.")
@json_option
async def show_command(
    place: Place, session: str, at: int | None, transcript: bool, as_events: bool, as_json: bool
) -> None:
    """Print what the model sees of a session."""
    if transcript and as_events:
        raise ta.ArgumentError("give --transcript or --events, not both")
    async with place.open() as host:
        info = await sessions.find(host, session)
        if at is not None and at > info.next_offset:
            raise ta.ArgumentError(f"--at must be an offset from 0 to {info.next_offset}, got {at}")
        if as_events:
            async with host.follow(info.id) as feed:
                for _ in range(info.next_offset if at is None else at):
                    _print_event(await anext(feed), as_json)
            return
        snapshot = await host.read(info.id, at, media_from=0 if transcript and as_json else None)
        # The store knows only how sub-agents and budgets stand now.
        parked = await _parked_calls(host, info) if at is None and not as_json else []
        budget = standing.budget_line(info) if at is None else None
    entries = snapshot.transcript() if transcript else snapshot.entries()
    if as_json:
        terminal.print_json([entry_json(entry, with_extra=True) for entry in entries])
    else:
        terminal.print_lines(_message_lines(snapshot, entries))
        terminal.print_lines(_work_lines(snapshot, parked, budget))


@command("tail")
@click.argument("session")
@click.option(
    "-n", "--lines", type=COUNT, default=10, metavar="N", help="Start N events back.  [default: 10]"
)
@click.option("-f", "--follow", is_flag=True, help="Go on printing events as they are stored.")
@json_option
async def tail_command(place: Place, session: str, lines: int, follow: bool, as_json: bool) -> None:
    """Print a session's last events, or follow it."""
    async with place.open() as host:
        info = await sessions.find(host, session)
        async with host.follow(info.id, max(0, info.next_offset - lines), live=follow) as feed:
            async for event in feed:
                _print_event(event, as_json)
