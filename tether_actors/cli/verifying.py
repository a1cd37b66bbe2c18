"""`verify`."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal

import attrs
import click

import tether_actors as ta
from tether_actors.cli import sessions, terminal
from tether_actors.cli.command import Exit, Place, command, json_option
from tether_actors.cli.terminal import counted, inert
from tether_actors.log.fold.journal import Journal
from tether_actors.log.values.event import data_of


@attrs.frozen
class _Finding:
    """`seq` is the first damaged event, or the first whose rules could not be checked."""

    status: Literal["sound", "checksums", "damaged"]
    seq: int | None = None
    reason: str | None = None


async def _examine(host: ta.Host, info: ta.SessionInfo, advance: Callable[[int], object]) -> _Finding:
    log: list[ta.Event] = []
    journal = Journal(ta.Header(), host.catalog)
    journal.is_stored = True
    finding = _Finding("sound")
    try:
        async with host.follow(info.id, live=False) as feed:
            async for event in feed:
                # The feed has checked the data of its media, and the rules do not need that.
                log.append(journal.as_stored(event, None)[0])
                journal.drop_spare_blobs()
                advance(1)
    except ta.CorruptSessionError as error:
        finding = _Finding("damaged", error.seq, str(error).partition(": ")[2])
    else:
        inherited = info.header.inherited_event_count
        if len(log) < inherited:
            finding = _Finding("damaged", len(log), f"the log ends here, but it inherits {inherited} events")
    # A rule may be broken before the first bad checksum.
    try:
        journal.load((event, data_of(event)) for event in log)
    except ta.UnknownEventTypeError as error:
        if finding.status == "sound":
            return _Finding("checksums", error.seq, f"the type {error.type_name!r} is not in the catalog")
    except ta.EventError as error:
        return _Finding("damaged", error.seq, f"{error.type_name!r}: {error.reason}")
    return finding


def _lines(place: Place, info: ta.SessionInfo, finding: _Finding) -> Iterator[str]:
    session, reason = inert(sessions.describe(info.header)), inert(finding.reason or "")
    if finding.status == "checksums":
        yield f"{session}: {click.style('checksums only', fg='yellow')} from seq {finding.seq}: {reason}"
        yield "  To check its rules too, give --catalog MODULE:NAME"
    elif finding.status == "damaged":
        yield f"{session}: {click.style('damaged', fg='red', bold=True)} at seq {finding.seq}: {reason}"
        if finding.seq:
            words = ["tether-actors", "fork", *place.words(), str(info.id), "--at", str(finding.seq)]
            remedy = inert(terminal.shell_command(words))
            yield f"  To go on from the {counted(finding.seq, 'event')} before it: {remedy}"


@command("verify")
@click.argument("session", required=False)
@json_option
async def verify_command(place: Place, session: str | None, as_json: bool) -> Exit | None:
    """Check every record and rule of a session, or of all."""
    findings = []
    async with place.open() as host:
        infos = (
            await host.list_sessions(limit=None) if session is None else [await sessions.find(host, session)]
        )
        with terminal.progress("Verifying events", sum(info.next_offset for info in infos)) as advance:
            for info in infos:
                try:
                    findings.append((info, await _examine(host, info, advance)))
                except ta.SessionNotFoundError:  # Deleted since it was listed.
                    if session is not None:
                        raise
    statuses = Counter[str](finding.status for _, finding in findings)
    if as_json:
        terminal.print_json(
            [
                {"id": str(info.id), "name": info.name, "events": info.next_offset, **attrs.asdict(finding)}
                for info, finding in findings
            ]
        )
    else:
        wording = {"sound": "sound", "checksums": "by checksum only", "damaged": "damaged"}
        tally = [f"{statuses[key]:,} {words}" for key, words in wording.items() if key in statuses]
        size = counted(sum(info.next_offset for info, _ in findings), "event")
        summary = (
            f"Checked {counted(len(findings), 'session')}, {size}: {', '.join(tally) or 'nothing to check'}."
        )
        for info, finding in findings:
            terminal.print_lines(_lines(place, info, finding))
        terminal.print_lines([summary])
    return Exit.DAMAGE if "damaged" in statuses else None
