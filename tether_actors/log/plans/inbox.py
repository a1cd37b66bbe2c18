"""Input: queueing it, taking it in, taking it back, and the ticks of timers."""

from datetime import UTC, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

import attrs

from tether_actors.errors import ArgumentError, KeyConflictError
from tether_actors.log.fold.calls import split_key
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.plans.results import Drafts
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft, Event, is_stored_as
from tether_actors.log.values.messages import Message
from tether_actors.log.values.vocabulary import ENQUEUE, Enqueue

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_DAY_MS = 86_400_000
_LONGEST_PERIOD = timedelta(days=36_525)


def _as_milliseconds(time: datetime) -> int:
    """Rounded up, so that nothing is early."""
    return -((_EPOCH - time) // _MILLISECOND)


def _zone_of(time: datetime) -> str | None:
    """None for a fixed offset."""
    zone = time.tzinfo
    if isinstance(zone, ZoneInfo) and zone.key is not None:
        return zone.key
    if zone is not None and zone.utcoffset(None) is None:
        raise ArgumentError(f"to keep a time of day, the zone of at must be a ZoneInfo, got {zone!r:.80}")
    return None


def new_input(
    messages: tuple[Message, ...],
    when: Literal["step", "turn"],
    key: str | None,
    at: datetime | None,
    every: timedelta | None,
) -> Enqueue:
    if at is not None and (not isinstance(at, datetime) or at.utcoffset() is None):
        raise ArgumentError(f"at must be a datetime with a time zone, got {at!r:.80}")
    if every is not None and not (isinstance(every, timedelta) and _MILLISECOND <= every <= _LONGEST_PERIOD):
        raise ArgumentError(f"every must be a timedelta from a millisecond to a century, got {every!r:.80}")
    if every is not None and key is None:
        raise ArgumentError("every needs a key, by which the schedule can be withdrawn")
    if at is None and every is None:
        return Enqueue(messages, when)
    is_whole_days = every is not None and not every % timedelta(days=1)
    zone = _zone_of(at) if at is not None and is_whole_days else None
    return Enqueue(
        messages,
        when,
        at=None if at is None else _as_milliseconds(at),
        every=None if every is None else every // _MILLISECOND,
        zone=zone,
    )


def _tick_after(schedule: Enqueue, first: int, time: int) -> int:
    """The schedule's first tick after a time. Whole days keep the time of day where the clocks change."""
    assert schedule.every is not None
    periods = (time - first) // schedule.every
    if schedule.zone is None or schedule.every % _DAY_MS:
        return first + (periods + 1) * schedule.every
    start = (_EPOCH + first * _MILLISECOND).astimezone(ZoneInfo(schedule.zone))
    ticks = [start + count * schedule.every * _MILLISECOND for count in range(periods, periods + 3)]
    return next(tick for tick in map(_as_milliseconds, ticks) if tick > time)


def is_same_input(first: Enqueue, again: Enqueue, key: str) -> bool:
    """Who sent it does not count, and a schedule may be named by any of its ticks."""
    if split_key(key) is not None and first._is_timer and again._is_timer:
        again = attrs.evolve(again, at=first.at)  # A tool that is resumed works out "in an hour" anew.
    elif first.every is not None and first.at is not None and again.at is not None:
        is_a_tick = _tick_after(first, first.at, again.at - 1) == again.at
        again = attrs.evolve(again, at=first.at) if is_a_tick else again
    again = attrs.evolve(again, sender=first.sender, from_above=first.from_above, quiet=first.quiet)
    return is_stored_as(ENQUEUE, again, first)


def key_conflict(key: str, first: Event, seq: int | None) -> KeyConflictError:
    return KeyConflictError(first.type_name, seq, f"the key {key!r} is used for other content")


def queued_under(journal: Journal, key: str, again: Enqueue) -> Event | None:
    """The event that has queued this input before. Raises if the key was used for something else."""
    for first in journal.keyed(key):
        if first.is_a(ENQUEUE) and (
            is_same_input(first.read(ENQUEUE), again, key) or journal.was_erased(first)
        ):
            return first
        raise key_conflict(key, first, first.seq)
    return None


def plan_delivery(snapshot: Snapshot, opening: Literal["step", "turn"]) -> Drafts:
    """The input that joins the surface as a step or a turn opens."""
    seqs = tuple([each.seq for each in state_of(snapshot).work.inbox if opening in ("turn", each.when)])
    if not seqs:
        return []
    messages = [message for seq in seqs for message in snapshot.events[seq].read(ENQUEUE).messages]
    return [Draft(vocabulary.DEQUEUE, vocabulary.Dequeue(seqs)), *map(vocabulary.draft_of, messages)]


def plan_withdrawal(snapshot: Snapshot, *seqs: int) -> Drafts:
    work = state_of(snapshot).work
    waiting = {each.seq for each in work.inbox} | {timer.input.seq for timer in work.timers}
    found = tuple([seq for seq in seqs if seq in waiting])
    return [Draft(vocabulary.DEQUEUE, vocabulary.Dequeue(found, withdrawn=True))] if found else []


def plan_ticks(snapshot: Snapshot, until: int, now: int) -> Drafts:
    """Missed ticks collapse into one, and a tick is skipped while the last one's run is unfinished."""
    work, drafts = state_of(snapshot).work, []
    is_run_open = snapshot.status != "idle"  # One that waited may have had its call taken away.
    for timer in sorted((each for each in work.timers if each.at <= until), key=lambda each: each.at):
        seq = timer.input.seq
        queued = snapshot.events[seq].read(ENQUEUE)
        next_at = None
        if queued.every is not None:
            after = max(now, until)  # A post may have been stored since the clock was read.
            next_at = _tick_after(queued, queued.at or timer.at or now, after)
        is_unfinished = (timer.is_taken and is_run_open) or (work.rest is None and work.inbox.has(seq))
        drafts.append(Draft(vocabulary.TICK, vocabulary.Tick(seq, next_at, skipped=is_unfinished)))
    return drafts
