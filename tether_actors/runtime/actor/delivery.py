"""Staging what came while nobody was asking: posts, the repair of a crash, and what the time has brought."""

from collections.abc import Callable, Sequence
from typing import Any

from tether_actors.errors import (
    CorruptSessionError,
    EventError,
    ProjectionError,
    TetherError,
    UnknownEventTypeError,
)
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.plans import attempts, children, decisions, inbox, repair
from tether_actors.log.plans.results import Drafts
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft, Prepared, prepare_all, unseal
from tether_actors.log.values.json_values import MAX_SAFE_INTEGER, copy_json
from tether_actors.log.values.records import has_type
from tether_actors.runtime.actor.activity import Activity
from tether_actors.stores.values import Post

# These come before any repair. Another post may add a message, which must not part a call from its result.
_BEFORE_REPAIR = [
    type.name
    for type in (
        vocabulary.REST,
        vocabulary.DECISION,
        vocabulary.CHILD,
        vocabulary.ENQUEUE,
        vocabulary.DEQUEUE,
    )
]


class Delivery:
    """One tail of events. What was acknowledged to a sender has no limit of size here."""

    def __init__(self, journal: Journal, activity: Activity, now: int) -> None:
        self._journal = journal
        self._activity = activity
        self._now = now
        self.taken: list[int] = []
        # The posts that were refused. Those that are not also taken wait for a catalog that can read them.
        self.refusals: dict[int, TetherError] = {}

    def stage(self, posts: Sequence[Post], *, must_repair: bool) -> None:
        try:
            self._journal.snapshot()  # Which takes in any change of the catalog.
        except EventError as refusal:
            if must_repair or not posts:
                raise
            self.refusals = {post.id: refusal for post in posts}
            return
        running, later = self._activity.running, []
        for post in posts:
            if must_repair and not has_type(post.record, *_BEFORE_REPAIR):
                later.append(post)
            else:
                self._take(post)
        is_stopping = self._journal.staged_fold.work.is_stopping
        if must_repair or (is_stopping and not self._activity.is_busy):
            self.plan(lambda log: repair.plan_recovery(log, running))
            if self._activity.service is None:
                self.plan(lambda log: attempts.plan_crash(log, self._now, running))
        for post in later:
            self._take(post)
        self.plan(lambda log: children.plan_finishing_stop(log, running))
        self._pass_time(self._now)

    def plan(self, plan: Callable[[Snapshot], Drafts], key: str | None = None) -> bool:
        """Gives whether it added anything."""
        drafts = plan(self._journal.staged_snapshot())
        if drafts:
            self._journal.stage(prepare_all(drafts, key, MAX_SAFE_INTEGER))
        return bool(drafts)

    def _pass_time(self, time: int) -> None:
        wake_at = self._journal.staged_fold.wake_at
        if wake_at is not None and wake_at <= time:
            while self.plan(lambda log: decisions.plan_next_expiry(log, time)):
                pass
            self.plan(lambda log: inbox.plan_ticks(log, time, self._now))

    def _take(self, post: Post) -> None:
        try:
            self._pass_time(post.time)  # So everything ranks by the store's time, however late this is.
            self._apply(post)
        except (EventError, CorruptSessionError) as refusal:
            self.refusals[post.id] = refusal
            if self._is_the_catalogs_fault(refusal):
                return
        self.taken.append(post.id)

    def _is_the_catalogs_fault(self, refusal: TetherError) -> bool:
        projections = self._journal.catalog._definitions.projections
        lacks_projection = isinstance(refusal, ProjectionError) and refusal.type_name not in projections
        return lacks_projection or isinstance(refusal, UnknownEventTypeError)

    def _apply(self, post: Post) -> None:
        journal = self._journal
        event, data = unseal(post.record, 0, journal.header.id)
        type, key = journal.catalog._definitions.types.get(event.type_name), event.key
        if type is None:
            raise UnknownEventTypeError(event.type_name, None, "the owner's catalog has no such type")
        if (
            type is vocabulary.ENQUEUE
            and key is not None
            and inbox.queued_under(journal, key, event.read(type))
        ):
            return
        planner = self._planner(event.type_name)
        if planner is None:
            # As JSON, since the sender's payload class may have fields that ours lacks.
            batch = [Prepared(type, data, key=key, max_bytes=MAX_SAFE_INTEGER, encode=copy_json)]
            if key is None or not journal.repeated(key, batch):
                journal.stage(batch)
        elif key is None or not journal.keyed(key):
            self.plan(lambda log: planner(log, event.read(type)), key)

    def _planner(self, type_name: str) -> Callable[[Snapshot, Any], Drafts] | None:
        """For the posts that ask for something, and are not appended as they are."""
        match type_name:
            case vocabulary.DECISION.name:
                return decisions.plan_decision
            case vocabulary.CHILD.name:
                return self._hear_child
            case vocabulary.REST.name:
                return self._rest
            case vocabulary.DEQUEUE.name:
                return self._withdraw
        return None

    def _hear_child(self, log: Snapshot, news: vocabulary.ChildNews) -> Drafts:
        service = self._activity.service
        return children.plan_hearing(log, news, service is not None and news.child in service.watched)

    def _rest(self, log: Snapshot, rest: vocabulary.Rest) -> Drafts:
        if rest.reason != "stopped":
            return [Draft(vocabulary.REST, rest)]
        return children.plan_stop(log, rest, self._activity.running)

    def _withdraw(self, log: Snapshot, request: vocabulary.Dequeue) -> Drafts:
        keyed = [] if request.key is None else self._journal.keyed(request.key)
        return inbox.plan_withdrawal(log, *request.seqs, *(event.seq for event in keyed))
