"""`export`. It holds one session at a time, and its ancestors."""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any, TypeAlias

import click

import tether_actors as ta
from tether_actors.cli import sessions, terminal
from tether_actors.cli.command import DASH, OUTPUT, Place, command
from tether_actors.cli.sessions import Node
from tether_actors.formats import _atif, jsonl, openai_chat

_Write: TypeAlias = Callable[[bytes], object]
_Advance: TypeAlias = Callable[[int], object]


def _line(value: object) -> bytes:
    """Not with orjson, which refuses the integers over 64 bits that a call's arguments may hold."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


async def _tether(host: ta.Host, nodes: list[Node], write: _Write, advance: _Advance) -> None:
    ids = {node.info.id for node in nodes}
    looped = [info for info, depth, _ in nodes if not depth and info.header.parent_id in ids]
    if looped:
        raise ta.ArgumentError(f"the ancestors of session {looped[0].id} form a loop")
    write(jsonl.first_line(len(nodes)))
    ancestors: list[list[ta.Event]] = []
    for info, depth, _ in nodes:
        del ancestors[depth:]
        log = await sessions.read_events(host, info.id, advance)
        for line in jsonl.session_lines(
            info.header, log, ancestors[-1] if depth else (), sessions.notes_of(info, log)
        ):
            write(line)
        ancestors.append(log)


def _tools(snapshot: ta.Snapshot) -> list[Any]:
    """Those of the last request, or of the file that it came from, if they have this API's shape."""
    header = snapshot.latest(ta.events.REQUEST_HEADER)
    tools = header.read(ta.events.REQUEST_HEADER).tools if header else snapshot.header.metadata.get("tools")
    listed = tools if isinstance(tools, list | tuple) else ()
    return [tool for tool in listed if isinstance(tool, dict) and "function" in tool]


async def _openai_chat(host: ta.Host, nodes: list[Node], write: _Write, advance: _Advance) -> None:
    for info, _, _ in nodes:
        snapshot = await host.read(info.id)
        messages, tools = openai_chat.render(snapshot)["messages"], _tools(snapshot)
        if messages:
            write(_line({"messages": messages, "tools": tools} if tools else {"messages": messages}))
        advance(info.next_offset)


async def _trajectories(host: ta.Host, nodes: list[Node], write: _Write, advance: _Advance) -> None:
    spawned: dict[ta.SessionId | None, list[ta.SessionInfo]] = {}
    for info, depth, _ in nodes:
        is_embedded = depth and info.header.origin == "spawn"
        spawned.setdefault(info.header.parent_id if is_embedded else None, []).append(info)

    async def trajectory(info: ta.SessionInfo) -> dict[str, Any]:
        children = [(child.header, await trajectory(child)) for child in spawned.get(info.id, [])]
        advance(info.next_offset)
        return _atif.trajectory(await host.read(info.id, media_from=0), ours, children)

    ours = version("tether-actors")
    for info in spawned.get(None, []):
        write(_line(await trajectory(info)))


_WRITERS = {"tether": _tether, "openai-chat": _openai_chat, "atif": _trajectories}


@command("export")
@click.argument("session", required=False)
@click.option("--tree", is_flag=True, help="With its descendants.")
@click.option(
    "--format", type=click.Choice(list(_WRITERS)), default="tether", help="Only 'tether' loses nothing."
)
@click.option("-o", "--output", type=OUTPUT, default="-", help="Write here, not to standard output.")
async def export_command(place: Place, session: str | None, tree: bool, format: str, output: Path) -> None:
    """Write a session, or all, as JSON Lines."""
    place.check_output(output)
    # A file is touched only once all has been read.
    with tempfile.TemporaryFile() as draft:
        write = (
            (lambda line: sys.stdout.buffer.write(terminal.inert_json(line)))
            if output == DASH
            else draft.write
        )
        async with place.open(passing=True) as host:
            if session is None:
                infos = await host.list_sessions(limit=None)
            else:
                infos = [await sessions.find(host, session)]
                if tree or format == "atif":
                    infos = await host.tree(infos[0].id, forks=tree)
            with terminal.progress("Reading events", sum(info.next_offset for info in infos)) as advance:
                await _WRITERS[format](host, sessions.outline(infos), write, advance)
        sys.stdout.flush()
        if output != DASH:
            _copy(draft, output)
            count = terminal.counted(len(infos), "session")
            terminal.tell(f"Wrote {count} to {output}.")


def _copy(draft: IO[bytes], output: Path) -> None:
    draft.seek(0)
    with output.open("wb") as file:
        shutil.copyfileobj(draft, file)
