"""One session's log, judged event by event as the store takes it, by rules that do not use the fold."""

import math
from dataclasses import dataclass

from tests.support import catalog
from tether_actors.log.fold.journal import Journal
from tether_actors.log.values import vocabulary as types

ATTEMPTS = 2
PATIENCE = 20
_ONGOING = "working", "parked", "paused"
_MOVES = {type.name for type in (types.TURN_START, types.STEP_START, types.TOOL_CALL, types.DELEGATE)}
_CATALOG = catalog()


@dataclass
class Call:
    name: str
    key: str
    waits_for: str | None = None
    expires_at: float = math.inf
    has_started: bool = False
    has_result: bool = False
    verdict: str | None = None
    answer: str | None = None
    # How its child ended, if it waited for one.
    outcome: str | None = None


@dataclass
class Timer:
    not_before: int
    every: int | None
    is_of_this_run: bool
    is_over: bool = False


class Trail:
    def __init__(self, audit, header, parent):
        self._audit = audit
        self.header = header
        self.id = str(header.id)
        self.root = self if parent is None else parent.root
        self.journal = Journal(header, _CATALOG)
        self.head = None
        self.is_deleted = False
        self.calls = {}
        self.timers = {}
        # By id, the children whose outcome has not come, each with the call that waits for it, if any.
        self.delegations = {}
        self.reported = None
        self.stops = 0
        self.was_edited = False
        # For a root, what its whole tree has used.
        self.steps = self.tokens = 0
        self._is_stopped = False
        self._retry_at = 0
        self._errors = 0
        self._first_passing_at = None
        self._last_end = None

    def take(self, decoded, now):
        self.journal.load(decoded)
        is_stop_waiting = self.head is not None and self.head.has_stop_waiting
        for event, _ in decoded:
            if event.seq < self.header.inherited_event_count:
                continue
            self.was_edited |= event.replace is not None or event.is_a(types.CHECKOUT)
            if event.type_name in _MOVES:
                assert not (self._is_stopped or is_stop_waiting), f"{event.type_name} comes after a Stop"
            if event.type_name in _RULES:
                type, rule = _RULES[event.type_name]
                rule(self, event, event.read(type), now)

    def call_with_key(self, key):
        return next(call for call in self.calls.values() if call.key == key)

    def _reply(self, event, reply, now):
        self.root.tokens += 0 if reply.usage is None else reply.usage.total_tokens
        for index, call in enumerate(reply.message.tool_calls):
            self.calls[call.id] = Call(call.name, f"{self.id}:{event.seq}:{index}:{event.time}")

    def _step(self, event, boundary, now):
        root = self.root
        budget = self._audit.budgets[root.header.name]
        if budget is not None:
            assert budget.steps is None or root.steps < budget.steps, "a step starts past the budget"
            assert budget.tokens is None or root.tokens < budget.tokens, "a step starts past the budget"
        root.steps += 1

    def _start(self, event, mark, now):
        call = self.calls[mark.call_id]
        assert call.name != "guarded" or call.verdict == "approved", "a call starts without its approval"
        assert call.waits_for is None, "a call starts while it is parked"
        assert not call.has_result, "a call starts after its result"
        call.has_started = True

    def _park(self, event, mark, now):
        call = self.calls[mark.call_id]
        assert call.waits_for is None and call.verdict in (None, "answered"), "a call is parked twice"
        assert call.answer is None or mark.waits_for == "approval", "an early answer is not kept"
        call.waits_for, call.expires_at = mark.waits_for, mark.expires_at or math.inf

    def _decision(self, event, decision, now):
        call, verdict = self.call_with_key(f"{self.id}:{decision.origin}"), decision.verdict
        assert not call.has_result, "a parking has two decisions"
        if verdict == "expired":
            assert now >= self._audit.earliest_expiries[call.key], "an expiry comes early"
            assert call.waits_for is not None, "a parking has two decisions"
        else:
            sent_at = self._audit.decisions_sent.get((call.key, verdict))
            assert sent_at is not None, "nobody made this decision"
            assert call.waits_for is None or sent_at <= call.expires_at, "a decision counts after the expiry"
        if verdict == "answered":
            is_early = call.waits_for is None and call.has_started
            assert call.waits_for == "answer" or is_early, "an answer counts for a call that takes none"
            assert call.answer is None, "a parking has two decisions"
            call.answer = decision.output.text
            self._audit.seen["early answer"] += is_early
        elif verdict != "expired":
            assert call.waits_for == "approval", "a parking has two decisions"
        if verdict != "expired" and call.waits_for is not None:
            self._retry_at = 0
        if call.waits_for is not None:
            call.verdict, call.waits_for = verdict, None
        self._audit.seen[verdict] += 1

    def _result(self, event, payload, now):
        result = payload.message.tool_result
        call = self.calls.get(result.call_id)
        if call is None:  # It was inherited.
            return
        assert not call.has_result, "a call has two results"
        call.has_result, call.waits_for = True, None
        if call.verdict in ("denied", "expired"):
            assert result.is_error, "a call that was denied or has expired looks like a success"
        if call.outcome is not None:
            assert result.is_error == (call.outcome != "answered"), "a child's outcome is misreported"

    def _delegate(self, event, delegation, now):
        call = self.call_with_key(f"{self.id}:{delegation.origin}")
        assert delegation.child in self._audit.trails, "a delegation has no child"
        assert call.key not in self._audit.delegated, "a call is delegated twice"
        self._audit.delegated.add(call.key)
        self.delegations[delegation.child] = None if delegation.background else call
        self._audit.seen["background child" if delegation.background else "foreground child"] += 1

    def _child(self, event, news, now):
        assert news.child in self.delegations, "a child is heard of after its outcome"
        self._audit.seen[f"child {news.state}"] += 1
        if news.state in _ONGOING:
            return
        call, child = self.delegations.pop(news.child), self._audit.trails[news.child]
        if call is not None:
            call.outcome = news.state
        if news.state == "stopped":
            is_stopped = child.stops or child.is_deleted or self._audit.heads_now[child].has_stop_waiting
            assert is_stopped, "a child that is given up goes on"
        elif news.state == "deleted":
            assert child.is_deleted, "a child's outcome is made up"
        else:
            assert child.reported == news.state, "a child's outcome is made up"

    def _report(self, event, report, now):
        assert self.reported in (None, *_ONGOING), "a child reports after its outcome"
        assert report.state != "answered" or not self.delegations, "a child ends before its own children"
        self.reported = report.state

    def _enqueue(self, event, queued, now):
        if queued._is_timer:
            self.timers[event.seq] = Timer(queued.at or 0, queued.every, queued.sender == self.id)
            self.timers[event.seq].is_over = self._is_stopped and queued.sender == self.id
        elif queued.sender is None:
            self._wake()
        elif queued.from_above and not queued.quiet:
            self._is_stopped = False

    def _wake(self):
        self._is_stopped, self._retry_at = False, 0

    def _tick(self, event, tick, now):
        timer = self.timers[tick.seq]
        assert not timer.is_over, "a timer fires that has fired, or was withdrawn or stopped"
        assert now >= timer.not_before, "a timer fires early"
        if timer.every is None:
            timer.is_over = True
        else:
            assert tick.next_at >= timer.not_before + timer.every, "a schedule's next tick is early"
            timer.not_before = tick.next_at
        if not tick.skipped:
            self._wake()
        self._audit.seen["skipped tick" if tick.skipped else "tick"] += 1

    def _dequeue(self, event, dequeue, now):
        if dequeue.withdrawn:
            self._audit.seen["withdrawal"] += 1
            for seq in self.timers.keys() & dequeue.seqs:
                self.timers[seq].is_over = True

    def _attempt_start(self, event, notice, now):
        assert not self._is_stopped, "the agent is called after a Stop"
        assert now >= self._retry_at, "a retry comes early"

    def _attempt_end(self, event, end, now):
        self._audit.seen[f"attempt {end.outcome}"] += 1
        self._last_end, self._retry_at = end, end.retry_at or 0
        self._errors += end.outcome == "error"
        if end.outcome == "passing" and self._first_passing_at is None:
            self._first_passing_at = end.at
        if end.outcome == "finished":
            self._end_run()
        is_idle = end.failure is not None and end.failure.type == "NoProgress"
        assert not is_idle, f"a right agent is blamed: {end.failure.text}"

    def _end_run(self):
        for timer in self.timers.values():
            timer.is_of_this_run = False

    def _rest(self, event, rest, now):
        self._audit.seen[rest.reason] += 1
        if rest.reason == "stopped":
            self.stops += 1
            self._is_stopped = True
            for timer in self.timers.values():
                timer.is_over |= timer.is_of_this_run
        elif rest.reason == "failed":
            assert self._may_fail(self._last_end, now), "a run fails that should have been tried again"
        self._retry_at = 0
        self._end_run()

    def _may_fail(self, end, now):
        if end.outcome == "passing":
            # A `RetryLater` fails at once if its pause would end too late.
            return end.failure.type == "RetryLater" or now - self._first_passing_at >= 1000 * PATIENCE
        return end.failure.type in ("GiveUp", "Crash") or self._errors >= ATTEMPTS


_RULES = {
    type.name: (type, rule)
    for type, rule in [
        (types.ASSISTANT_MESSAGE, Trail._reply),
        (types.STEP_START, Trail._step),
        (types.TOOL_CALL, Trail._start),
        (types.TOOL_PARK, Trail._park),
        (types.DECISION, Trail._decision),
        (types.TOOL_RESULT, Trail._result),
        (types.DELEGATE, Trail._delegate),
        (types.CHILD, Trail._child),
        (types.REPORT, Trail._report),
        (types.ENQUEUE, Trail._enqueue),
        (types.TICK, Trail._tick),
        (types.DEQUEUE, Trail._dequeue),
        (types.ATTEMPT_START, Trail._attempt_start),
        (types.ATTEMPT_END, Trail._attempt_end),
        (types.REST, Trail._rest),
    ]
}
