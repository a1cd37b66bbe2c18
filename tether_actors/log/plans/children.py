"""What a parent and its children tell each other, and what a Stop does to a session."""

from typing import NamedTuple

import attrs

from tether_actors.errors import RunFailedError
from tether_actors.log.fold.calls import PendingCall
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.fold.work import ONGOING, Work
from tether_actors.log.plans.inbox import plan_withdrawal
from tether_actors.log.plans.results import Drafts, Running, giving_up, not_running, result
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft
from tether_actors.log.values.messages import Block, Media, Message, Text
from tether_actors.log.values.vocabulary import CHILD, REPORT, ChildNews, ChildState, Report

_ENDINGS = {
    "answered": "has finished:\n\n",
    "failed": "failed: ",
    "stopped": "was stopped.",
    "deleted": "was deleted.",
}
_CHILD_STATES: dict[str, ChildState] = {"parked": "parked", "paused": "paused", "stopped": "stopped"}


def _output(news: ChildNews) -> tuple[Block, ...]:
    return () if news.output is None else news.output.content


def _in_words(news: ChildNews) -> list[Block | str]:
    return [f"The sub-agent {news.name or news.child} {_ENDINGS[news.state]}", *_output(news)]


def _note(news: ChildNews, *, quiet: bool = False) -> Draft[vocabulary.Enqueue]:
    note = vocabulary.Enqueue((Message.user(*_in_words(news)),), sender=news.child, quiet=quiet)
    return Draft(vocabulary.ENQUEUE, note)


def plan_hearing(snapshot: Snapshot, news: ChildNews, is_watched: bool) -> Drafts:
    """What the parent makes of a child's post. If it `is_watched`, the agent learns of it by `host.wait`."""
    fold = state_of(snapshot)
    call = fold.call_handed_to(news.child)
    if call is None and not any(child.id == news.child for child in fold.work.background):
        return [_note(news)] if news.state == "failed" and not is_watched else []
    heard = Draft(CHILD, attrs.evolve(news, output=None))
    if news.state in ONGOING:
        return [heard]
    if call is None:
        return [heard, _note(news)]
    if news.state == "answered":
        return [heard, result(snapshot, call, _output(news), is_error=False, code=None)]
    return [heard, result(snapshot, call, _in_words(news), is_error=True, code=f"child_{news.state}")]


def news_of(snapshot: Snapshot) -> ChildNews:
    """How a session stands, for its parent."""
    status, output = snapshot.status, None
    state = _CHILD_STATES.get(status, "working")
    if status in ("idle", "failed"):
        try:
            # Reasoning, and a provider's own fields, mean something only in the child's conversation.
            shown = [block for block in snapshot.answer().content if isinstance(block, Text | Media)]
            state, output = "answered", Message.user(*[attrs.evolve(block, extra={}) for block in shown])
        except RunFailedError as error:
            state, output = "failed", Message.user(error.reason)
    return ChildNews(str(snapshot.header.id), state, output, name=snapshot.header.name)


class Consequences(NamedTuple):
    """What must be stored together with a write, so that no crash can part them."""

    drafts: Drafts
    for_parent: ChildNews | None
    to_stop: tuple[str, ...]


def consequences(before: Work, after: Snapshot) -> Consequences:
    work, news = state_of(after).work, None
    drafts: Drafts = [Draft(CHILD, ChildNews(child, "stopped")) for child in work.orphans]
    if work.reported is not None:
        news = news_of(after)
        if news.state == work.reported:
            news = None
        else:
            drafts.append(Draft(REPORT, Report(news.state)))
    elif work.rest == "failed" and before.rest != "failed" and after.header.parent_call is not None:
        news = news_of(after)
    return Consequences(drafts, news, work.orphans)


def _timers_of_the_run(snapshot: Snapshot, *, from_above: bool) -> list[int]:
    work, seqs = state_of(snapshot).work, []
    for timer in work.timers:
        seq = timer.input.seq
        queued = snapshot.events[seq].read(vocabulary.ENQUEUE)
        is_own = (
            queued.sender == str(snapshot.header.id) and work.run_start is not None and seq > work.run_start
        )
        if is_own or (from_above and queued.from_above):
            seqs.append(seq)
    return seqs


def plan_stop(snapshot: Snapshot, stop: vocabulary.Rest, running: Running) -> Drafts:
    """The children have their own Stops, so this session writes their outcomes itself."""
    work = state_of(snapshot).work
    from_above = stop.root not in (None, str(snapshot.header.id))
    calls = not_running(snapshot, running)
    drafts = plan_withdrawal(snapshot, *_timers_of_the_run(snapshot, from_above=from_above))
    drafts += [Draft(CHILD, ChildNews(call.child, "stopped")) for call in calls if call.child is not None]
    drafts += giving_up(snapshot, calls, "stopped")
    for child in work.background:
        news = ChildNews(child.id, "stopped")
        drafts += Draft(CHILD, news), _note(news, quiet=True)
    if from_above and work.reported is not None:
        drafts.append(Draft(REPORT, Report("stopped")))
    return [*drafts, Draft(vocabulary.REST, stop)]


def left_by_a_stop(snapshot: Snapshot, call: PendingCall) -> bool:
    """A Stop of format 2 left parked calls pending."""
    rest, parking = snapshot.latest(vocabulary.REST), snapshot.latest(vocabulary.TOOL_PARK)
    if rest is None or parking is None or call.waits_for != "approval" or call.seq > rest.seq:
        return False
    has_come_since = state_of(snapshot).work.rest == "stopped" or parking.seq < rest.seq
    return has_come_since and rest.read(vocabulary.REST).reason == "stopped"


def plan_finishing_stop(snapshot: Snapshot, running: Running) -> Drafts:
    if snapshot.latest(vocabulary.REST) is None or "parked" not in state_of(snapshot).pending.standings:
        return []
    left = [call for call in not_running(snapshot, running) if left_by_a_stop(snapshot, call)]
    return giving_up(snapshot, left, "stopped")
