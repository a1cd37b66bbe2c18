"""The simulation's checks can fail: each fault that is put into the library here is found."""

from operator import attrgetter

import pytest

from tests.simulation.running import run
from tests.simulation.runs.world import RunsWorld
from tests.simulation.sessions.on_host import OnHost
from tests.simulation.sessions.on_session import OnSession
from tests.simulation.sessions.world import SessionsWorld
from tether_actors.log.fold import work_rules
from tether_actors.log.plans import attempts, children, decisions, runs
from tether_actors.log.values import vocabulary
from tether_actors.runtime.actor import actor
from tether_actors.runtime.actor.activity import Service
from tether_actors.runtime.actor.delivery import Delivery
from tether_actors.runtime.lifecycle.stray_claims import StrayClaims
from tether_actors.runtime.reading import loading
from tether_actors.runtime.scopes import step
from tether_actors.runtime.scopes.tool import Tool
from tether_actors.runtime.serving.places import Places
from tether_actors.stores.memory.connection import MemoryConnection

pytestmark = pytest.mark.slow

SESSIONS = range(0, 16_000, 4)
RUNS = [seed for seed in range(4000) if seed % 4]


def narrow(monkeypatch, tool, operation):
    """A world with one tool and one operation meets a rare fault sooner."""
    monkeypatch.setattr(RunsWorld, "choose_tools", lambda world: [tool])
    monkeypatch.setattr(RunsWorld, "operations", lambda world: [attrgetter(operation)(world)])


def narrow_to_sessions(monkeypatch, *operations):
    monkeypatch.setattr(SessionsWorld, "fault_rates", [0])
    monkeypatch.setattr(OnHost, "errands", (10, 10))
    monkeypatch.setattr(OnHost, "operations", lambda self: [self.use])
    monkeypatch.setattr(OnSession, "operations", lambda self: [getattr(self, name) for name in operations])


def believe_the_cache(monkeypatch):
    narrow_to_sessions(monkeypatch, "append")
    monkeypatch.setattr(SessionsWorld, "failovers", 1)
    read_pages = loading.read_pages
    monkeypatch.setattr(loading, "read_pages", lambda *arguments: read_pages(*arguments[:4]))


def drop_late_outcomes(monkeypatch):
    narrow_to_sessions(monkeypatch, "take_turn", "edit")
    outcome = Tool._outcome

    def only_if_pending(self, snapshot, payload):
        return outcome(self, snapshot, payload) if self._still_pending(snapshot) or not payload.code else []

    monkeypatch.setattr(Tool, "_outcome", only_if_pending)


def forget_unanswered_claims(monkeypatch):
    monkeypatch.setattr(SessionsWorld, "fault_rates", [0.25])
    suspect = StrayClaims.suspect
    monkeypatch.setattr(StrayClaims, "suspect", lambda self, id, clean_at, **_: suspect(self, id, clean_at))


def skip_parking(monkeypatch):
    async def do_nothing(*arguments):
        return None

    monkeypatch.setattr(step, "park", do_nothing)


def start_again_after_a_crash(monkeypatch):
    narrow(monkeypatch, "once", "crash")

    def start_unmarked(fold, event, mark):
        pass

    monkeypatch.setitem(work_rules.RULES, vocabulary.TOOL_CALL.name, start_unmarked)
    monkeypatch.setattr(Tool, "_still_pending", lambda self, log: log._fold.call_from(self._origin))


def approve_any_call(monkeypatch):
    narrow(monkeypatch, "job", "clients.decide")
    plan = decisions.plan_decision

    def whatever_it_waits_for(snapshot, decision):
        is_pending = snapshot._fold.call_from(decision.origin) is not None
        drafts = plan(snapshot, decision)
        return drafts or ([decisions.Draft(vocabulary.DECISION, decision)] if is_pending else [])

    monkeypatch.setattr(decisions, "plan_decision", whatever_it_waits_for)


def keep_the_outcome_from_the_parent(monkeypatch):
    stage = actor.stage_consequences
    monkeypatch.setattr(
        actor, "stage_consequences", lambda log: [each for each in stage(log) if each.is_stop]
    )


def let_an_orphan_go_on(monkeypatch):
    narrow(monkeypatch, "delegate", "clients.hide_call")
    stage = actor.stage_consequences
    monkeypatch.setattr(
        actor, "stage_consequences", lambda log: [each for each in stage(log) if not each.is_stop]
    )


def write_past_a_stop(monkeypatch):
    narrow(monkeypatch, "once", "clients.stop")
    guarded = actor.Actor._guarded
    monkeypatch.setattr(
        actor.Actor,
        "_guarded",
        lambda self, **how: guarded(self, **how)._replace(seen_post=2**62, heeds_stop=False),
    )


def keep_a_stopped_runs_timers(monkeypatch):
    narrow(monkeypatch, "remind", "clients.stop")
    monkeypatch.setattr(children, "_timers_of_the_run", lambda *arguments, **_: [])


def run_ahead_of_the_clock(monkeypatch):
    pass_time = Delivery._pass_time
    monkeypatch.setattr(Delivery, "_pass_time", lambda self, time: pass_time(self, time + 1000))


def leave_the_time_out_of_the_mark(monkeypatch):
    mark_of = actor.mark_of
    monkeypatch.setattr(actor, "mark_of", lambda *fold, **how: mark_of(*fold, **how)._replace(wake_at=None))


def find_one_place_more(monkeypatch):
    room = Places.room.fget
    monkeypatch.setattr(Places, "room", property(lambda self: room(self) + 1))


def never_be_spent(monkeypatch):
    monkeypatch.setattr(MemoryConnection, "_is_spent", lambda self, session: False)


def leave_without_a_drain(monkeypatch):
    narrow(monkeypatch, "once", "deploy")
    monkeypatch.setattr(Service, "count_once_only_call", lambda self, change: None)


def have_no_patience(monkeypatch):
    raised = attempts._raised
    monkeypatch.setattr(
        attempts, "_raised", lambda log, end, policy, now: raised(log, end, policy._replace(patience=-1), now)
    )


def wait_past_the_run(monkeypatch):
    narrow(monkeypatch, "once", "clients.send")
    monkeypatch.setattr(runs.RunOfInput, "_end_at", lambda self, event: None)


FAULTS = [
    (believe_the_cache, SESSIONS, "not a prefix"),
    (drop_late_outcomes, SESSIONS, "outcome is nowhere"),
    (forget_unanswered_claims, SESSIONS, "busy with no handle"),
    (skip_parking, RUNS, "without its approval"),
    (start_again_after_a_crash, RUNS, "cannot be resumed runs twice"),
    (approve_any_call, RUNS, "two decisions"),
    (keep_the_outcome_from_the_parent, RUNS, "outcome never comes"),
    (let_an_orphan_go_on, RUNS, "given up goes on"),
    (write_past_a_stop, RUNS, "comes after a Stop"),
    (keep_a_stopped_runs_timers, RUNS, "was withdrawn or stopped"),
    (run_ahead_of_the_clock, RUNS, "early"),
    (leave_the_time_out_of_the_mark, RUNS, "mark is not the log's"),
    (find_one_place_more, RUNS, "limit is passed"),
    (never_be_spent, RUNS, "past the budget"),
    (leave_without_a_drain, RUNS, "during the drain"),
    (wait_past_the_run, RUNS, "gives a later run"),
    (have_no_patience, RUNS, "should have been tried again"),
]


def _findings(error):
    if isinstance(error, BaseExceptionGroup):
        return [finding for each in error.exceptions for finding in _findings(each)]
    return [str(error).partition("\n")[0]]


@pytest.mark.parametrize(("put_back", "seeds", "finding"), FAULTS, ids=[each[0].__name__ for each in FAULTS])
def test_it_finds_a_fault(monkeypatch, put_back, seeds, finding):
    put_back(monkeypatch)
    with pytest.raises((AssertionError, BaseExceptionGroup)) as caught:
        run(seeds)
    assert any(finding in each for each in _findings(caught.value)), caught.value.__notes__[-1]
