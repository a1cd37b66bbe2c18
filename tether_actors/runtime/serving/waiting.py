"""Waiting until a session is at rest, or until the run that took an input has ended."""

import contextlib
import itertools
import math

import trio

from tether_actors.backoff import pause_after
from tether_actors.errors import (
    ArgumentError,
    ReentrantAppendError,
    RunFailedError,
    SessionBusyError,
    SessionNotFoundError,
    StoreError,
    TetherError,
)
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.plans.results import Drafts
from tether_actors.log.plans.runs import RunOfInput
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft
from tether_actors.log.values.vocabulary import ChildNews, ChildState
from tether_actors.runtime.actor.requests import Run
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.lifecycle.supervisor import Supervisor
from tether_actors.runtime.reading.loading import erased_since
from tether_actors.runtime.scopes.scope import DAMAGE
from tether_actors.runtime.serving.job import Job, calling_job, stepping_aside
from tether_actors.runtime.serving.workers import Workers
from tether_actors.stores.protocol import gone
from tether_actors.stores.values import SessionInfo

# A session that is due, and open here for this long with nothing to serve it, is being held.
_HELD_SECONDS = 0.5
_GOING_ON = "due", "running", "waiting"
_HELD_UP = "parked", "paused"


class Wait:
    """One call of `host.wait`."""

    def __init__(
        self, context: Context, supervisor: Supervisor, workers: Workers, info: SessionInfo, key: str | None
    ) -> None:
        self._context = context
        self._supervisor = supervisor
        self._workers = workers
        self._info = info
        self._key = key
        self._run: RunOfInput | None = None
        self._unserved_since: float | None = None
        self._told: ChildState | None = None

    async def until_done(self, *, through_approvals: bool) -> Snapshot:
        job, header = calling_job(self._context), self._info.header
        self._refuse_waiting_for_itself(job)
        is_own_child = job is not None and header.origin == "spawn" and header.parent_id == job.actor.life.id
        async with stepping_aside(self._context):
            if job is None or not is_own_child:
                return await self._until_at_rest(None, through_approvals=False)
            job.service.watched.add(str(header.id))
            try:
                snapshot = await self._until_at_rest(job, through_approvals=through_approvals)
            finally:
                if self._info.status != "failed":  # Of a later failure, the inbox must tell.
                    job.service.watched.discard(str(header.id))
                with contextlib.suppress(TetherError):
                    await self._tell(job, "answered")
        if snapshot.status in ("failed", "stopped"):
            snapshot.answer()  # Which raises, with the reason.
        return snapshot

    def _refuse_waiting_for_itself(self, job: Job | None) -> None:
        actor = self._supervisor.actor_of(self._info.token)
        if actor is None:
            return
        is_its_agent = job is not None and job.actor is actor
        if is_its_agent or actor.activity.is_in_turn_here() or self._context.observing.around() is actor.life:
            raise ReentrantAppendError(f"session {self._info.id} cannot be waited for from inside itself")

    async def _until_at_rest(self, parent: Job | None, *, through_approvals: bool) -> Snapshot:
        quiet_looks = itertools.count(1)
        with self._context.changes.watch(self._info.token) as changed:
            while True:
                try:
                    snapshot = await self._look()
                    is_held_up = snapshot is not None and snapshot.status in _HELD_UP
                    if snapshot is not None and not (is_held_up and through_approvals):
                        return snapshot
                    if parent is not None:
                        await self._tell(parent, _state_for_parent(snapshot))
                    is_in_the_log = self._info.status in ("waiting", "idle")
                except StoreError as error:  # A wait outlasts a server's restart, but not damage.
                    if isinstance(error, DAMAGE) and not await self._was_erased():
                        raise
                    is_in_the_log = False
                self._refuse_if_held()
                # Nothing announces that a handle has been opened, or that a descendant has gone on.
                pause = math.inf if is_in_the_log else pause_after(next(quiet_looks), first=0.02, longest=2)
                with trio.move_on_after(pause):
                    await changed.wait()
                    quiet_looks = itertools.count(1)

    async def _was_erased(self) -> bool:
        """Whether an erasure has overtaken the last look, and may have taken media from under it."""
        return bool(await erased_since(self._context, self._info, self._info.next_offset))

    async def _look(self) -> Snapshot | None:
        info = await self._supervisor.find(self._info.id)
        if info.token != self._info.token:
            raise gone()
        self._info = info
        if self._key is not None:
            return await self._look_for_run(self._key)
        return await self._if_at_rest(info)

    async def _if_at_rest(self, info: SessionInfo, snapshot: Snapshot | None = None) -> Snapshot | None:
        if info.status in _GOING_ON:
            return None
        snapshot = snapshot or await self._supervisor.inspect(info, info.next_offset, Journal.snapshot)
        if snapshot.status in _GOING_ON or (
            snapshot.status in _HELD_UP and not await self._is_held_up(snapshot)
        ):
            return None
        return snapshot

    async def _is_held_up(self, snapshot: Snapshot) -> bool:
        """A parent hears only later that its child has been approved, so the child itself is asked."""
        fold = state_of(snapshot)
        has_own_wait = fold.work.is_paused or any(
            call.waits_for in ("approval", "answer") for call in fold.pending
        )
        if has_own_wait and not fold.work.in_attempt:
            return True
        children = [call.child for call in fold.pending if call.child and call.child_state in _HELD_UP]
        children += [
            child.id for child in (*fold.work.background, *fold.work.awaited) if child.state in _HELD_UP
        ]
        for child in children:
            with contextlib.suppress(SessionNotFoundError):
                at_rest = await self._if_at_rest(await self._supervisor.find(child))
                if at_rest is not None and at_rest.status in _HELD_UP:
                    return True
        return False

    async def _look_for_run(self, key: str) -> Snapshot | None:
        info = self._info
        snapshot, keyed = await self._supervisor.inspect(
            info, info.next_offset, lambda journal: (journal.snapshot(), journal.keyed(key))
        )
        if not keyed or not keyed[0].is_a(vocabulary.ENQUEUE) or keyed[0].seq >= snapshot.next_offset:
            if info.status in ("due", "running"):  # It may not have been delivered yet.
                return None
            raise ArgumentError(f"no input of session {info.id} has the key {key!r}")
        run = self._run = self._run or RunOfInput(keyed[0].seq)
        end = run.end(snapshot)
        if end is not None:
            return snapshot if end == snapshot.next_offset else await self._supervisor.read_at(info, end)
        if run.is_withdrawn:
            raise RunFailedError(snapshot.status, f"the input with the key {key!r} was withdrawn")
        is_yet_to_come = not run.is_taken and not state_of(snapshot).work.inbox.has(run.seq)
        if is_yet_to_come or (not run.is_taken and snapshot.status == "idle"):
            return None
        return await self._if_at_rest(info, snapshot)

    def _refuse_if_held(self) -> None:
        info, actor = self._info, self._supervisor.actor_of(self._info.token)
        if (
            actor is None
            or not actor.life.holds  # It is closing, once its observers have finished.
            or actor.journal.fold.status != "due"
            or self._workers.would_serve(info.token, info.labels)
        ):
            self._unserved_since = None
        elif self._unserved_since is None:
            self._unserved_since = trio.current_time()
        elif trio.current_time() - self._unserved_since >= _HELD_SECONDS:
            raise SessionBusyError(
                f"session {info.id} is due, but this host holds it open and does not serve it"
            )

    async def _tell(self, parent: Job, state: ChildState) -> None:
        """Put in the parent's log how the child stands, so that a wait for the parent can end too."""
        child = str(self._info.id)

        def plan(snapshot: Snapshot) -> Drafts:
            fold = state_of(snapshot)
            reports_itself = fold.call_handed_to(child) or any(
                each.id == child for each in fold.work.background
            )
            return [] if reports_itself else [Draft(vocabulary.CHILD, ChildNews(child, state))]

        if state != (self._told or "answered"):
            await parent.actor.mailbox.call_uninterrupted(parent.actor.planned(Run(), plan))
            self._told = state


def _state_for_parent(held_up: Snapshot | None) -> ChildState:
    if held_up is None:
        return "working"
    return "parked" if held_up.status == "parked" else "paused"
