"""`approve`, `deny`, `answer`, `stop`, `retry` and `budget`."""

from collections.abc import Awaitable, Callable

import attrs
import click

import tether_actors as ta
from tether_actors.cli import sessions, standing, terminal
from tether_actors.cli.budgets import out_of_budget
from tether_actors.cli.command import COUNT, Place, command, json_option, labels_option
from tether_actors.log.fold.calls import split_key


async def _decide(
    place: Place, key: str, decide: Callable[[ta.Host], Awaitable[bool]], done: str, awaited: str
) -> None:
    if split_key(key) is None:
        raise ta.ArgumentError(f"{key!r:.80} is not a call's key; 'tether-actors show' gives each call's")
    async with place.open() as host:  # Found first, since opening a store to write would create it.
        await host.info(key)
    async with place.open(write=True) as host:
        counts = await decide(host)
    if not counts:
        raise ta.TetherError(
            f"the call is not waiting for {awaited}; 'tether-actors show' gives those that wait"
        )
    terminal.tell(done)


@command("approve")
@click.argument("key")
async def approve_command(place: Place, key: str) -> None:
    """Let a worker run a call that waits for approval."""
    await _decide(place, key, lambda host: host.approve(key), "Approved.", "approval")


@command("deny")
@click.argument("key")
@click.argument("reason", required=False)
async def deny_command(place: Place, key: str, reason: str | None) -> None:
    """Refuse a call that waits for approval. The model is told the reason."""
    await _decide(place, key, lambda host: host.deny(key, reason), "Denied.", "approval")


@command("answer")
@click.argument("key")
@click.argument("text")
@click.option("--error", "is_error", is_flag=True, help="The job has failed.")
async def answer_command(place: Place, key: str, text: str, is_error: bool) -> None:
    """Give its result to a call that waits for an answer."""
    await _decide(
        place, key, lambda host: host.answer(key, text, is_error=is_error), "Answered.", "an answer"
    )


@command("stop")
@click.argument("session")
async def stop_command(place: Place, session: str) -> None:
    """Stop a session and its sub-agents. SESSION must be a whole name or id."""
    info = await place.find(session, whole=True)
    async with place.open(write=True) as host:
        await host.cancel(info.id)
    terminal.tell(f"Stopped {sessions.describe(info.header)}.")


def _tell_of_budget(place: Place, info: ta.SessionInfo, payer: ta.SessionInfo) -> None:
    whose = "its budget" if payer.id == info.id else f"the budget of {sessions.describe(payer.header)}"
    session = sessions.describe(info.header)
    terminal.tell(f"{session} cannot go on, since {whose} is used up. {standing.budget_line(payer)}")
    words = ["tether-actors", "budget", *place.words(), str(payer.id)]
    terminal.tell(f"  To raise it, give --tokens or --steps to: {terminal.shell_command(words)}")


@command("retry")
@click.argument("session", required=False)
@click.option("--failed", is_flag=True, help="All that have failed, but for sub-agents.")
@labels_option
async def retry_command(place: Place, session: str | None, failed: bool, labels: dict[str, str]) -> None:
    """Wake a session that has failed, so that a worker tries it again."""
    if failed == (session is not None) or (labels and not failed):
        raise ta.ArgumentError("give a SESSION, or --failed with any labels")
    async with place.open() as host:
        if session is None:
            listed = await host.list_sessions(status="failed", labels=labels, limit=None)
            # A sub-agent's parent has been told of its failure, and has gone on without it.
            infos = [info for info in listed if info.header.origin != "spawn"]
        else:
            infos = [await sessions.find(host, session, whole=True)]
            if infos[0].status not in ("failed", "waiting", "paused"):
                raise ta.TetherError(f"there is nothing to try again: the session is {infos[0].status}")
    woken = 0
    async with place.open(write=True) as host:
        for info in infos:
            await host.enqueue(info.id)
            payer = await out_of_budget(host, info)
            if payer is None:
                woken += 1
            else:
                _tell_of_budget(place, info, payer)
    if woken or failed:
        terminal.tell(f"Woke {terminal.counted(woken, 'session')}.")


@command("budget")
@click.argument("session")
@click.option("--tokens", type=COUNT, metavar="N", help="The most tokens, in all.")
@click.option("--steps", type=COUNT, metavar="N", help="The most steps, in all.")
@click.option("--clear", is_flag=True, help="Lift the limits that are not given.")
@json_option
async def budget_command(
    place: Place, session: str, tokens: int | None, steps: int | None, clear: bool, as_json: bool
) -> None:
    """Print or change what a session and its sub-agents may spend."""
    limits = {name: limit for name, limit in (("tokens", tokens), ("steps", steps)) if limit is not None}
    is_change = clear or bool(limits)
    info = await place.find(session, whole=is_change)
    if is_change:
        kept = ta.Budget() if clear or info.budget is None else info.budget
        async with place.open(write=True) as host:
            info = await host.update(info.id, budget=attrs.evolve(kept, **limits))
    if as_json:
        terminal.print_json(sessions.budget_json(info))
    else:
        terminal.print_lines([standing.budget_line(info) or "It has no budget."])
