"""Once the faults have stopped, every run ends or waits for something that can come. Then that comes."""

import contextlib
from collections import Counter

import trio

import tether_actors as ta
from tests.simulation.stores import at_once
from tests.support.provider_samples import checked
from tether_actors import Message
from tether_actors.log.values import vocabulary
from tether_actors.stores import Selection

_PAUSES = 0.5, 2, 2, 4, 8, 16, 32, 64, 128


class Ending:
    def __init__(self, world, host):
        self._world, self._host = world, host
        self._audit, self._clients = world.audit, world.clients

    def _infos(self):
        return at_once(self._world.store.onlooker.list_sessions(Selection()))

    async def _until(self, is_done, finding):
        for pause in _PAUSES:
            self._audit.raise_finding()
            if is_done():
                return
            await trio.sleep(pause)
        raise AssertionError(finding)

    def _is_quiet(self):
        now = self._audit.now()
        heads = self._world.store.heads().values()
        if any(head.has_work or (head.wake_at is not None and head.wake_at <= now) for head in heads):
            return False
        return all(info.status not in ("due", "running") and not info.is_stopping for info in self._infos())

    async def _come_to_rest(self):
        """The clock jumps to each time for which something waits."""
        for _ in range(30):
            await self._until(self._is_quiet, "work is left that no worker takes")
            times = [head.wake_at for head in self._world.store.heads().values() if head.wake_at is not None]
            if not times:
                return
            await self._end_schedules()
            self._world.jump(max(0, min(times) - self._audit.now()) / 1000)
        raise AssertionError("the runs do not end")

    async def _end_schedules(self):
        for trail in self._audit.living():
            for timer in trail.journal.snapshot().timers:
                if timer.every is not None:
                    with contextlib.suppress(ta.TetherError):
                        await self._host.withdraw(trail.id, timer.key)

    async def run(self):
        await self._end_schedules()
        await self._until(lambda: not self._clients.busy, "a client's call does not return")
        for _ in range(10):
            await self._end_schedules()
            await self._come_to_rest()
            self._check_waits()
            if not await self._give_what_is_awaited():
                break
        await self._until(lambda: not self._clients.waits, "a wait does not return")

    def _check_waits(self):
        spent = {str(info.id): info.spent for info in self._infos() if info.budget is not None}
        used_up = {str(info.id) for info in self._infos() if info.budget and info.spent._uses_up(info.budget)}
        for trail in self._audit.living():
            snapshot = trail.journal.snapshot()
            children = [self._audit.trails[id] for id in trail.delegations]
            for child in children:
                is_held_up = not child.is_deleted and child.head.status in ("parked", "paused")
                assert is_held_up, "a child's outcome never comes"
            reasons = {child.head.status for child in children}
            if any(call.waits_for in ("approval", "answer") for call in snapshot.pending_calls):
                reasons.add("parked")
            if trail.root.id in used_up:
                reasons.add("paused")
            assert snapshot.status in ("idle", "stopped", "failed", *reasons), "a run waits for nothing"
            assert trail.id not in spent or spent[trail.id].steps == trail.steps, "a budget has miscounted"

    async def _give_what_is_awaited(self):
        """Gives whether there was anything."""
        has_given = False
        for trail in self._audit.living():
            for call in trail.journal.fold.pending:
                if call.waits_for in ("approval", "answer"):
                    has_given = True
                    verdict = "answered" if call.waits_for == "answer" else "approved"
                    self._clients.start(self._clients.give, call.key, verdict)
        for root in {trail.root.id: trail.root for trail in self._paused()}.values():
            has_given = True
            self._clients.start(self._clients.set_budget, root.header.name, ta.Budget())
        await self._until(lambda: not self._clients.busy, "a client's call does not return")
        return has_given

    def _paused(self):
        return [trail for trail in self._audit.living() if trail.head.status == "paused"]

    def check(self):
        said, queued = Counter(), set()
        for trail in self._audit.living():
            snapshot = trail.journal.snapshot()
            self._check_ended(trail, snapshot)
            if trail.root is trail:
                said.update(message.text for _, message in snapshot.transcript())
                queued.update(message.text for _, message in snapshot.inbox)
        for text in self._clients.inputs.keys() - self._clients.withdrawn - set(self._clients.in_doubt):
            assert said[text] + (text in queued) == 1, "an input is lost or doubled"
        assert not any(said[text] for text in self._clients.withdrawn), "withdrawn input is delivered"
        for trail, text in self._clients.answers:
            assert trail.is_deleted or trail.was_edited or text in _results_in(trail), "an answer is lost"

    def _check_ended(self, trail, snapshot):
        assert snapshot.status in ("idle", "stopped", "failed"), "a run does not end"
        if snapshot.status != "failed" and snapshot.pending_calls:  # A rewind may have hidden their results.
            answered = {said.tool_result.call_id for _, said in snapshot.transcript() if said.tool_result}
            for call in snapshot.pending_calls:
                assert trail.was_edited and call.id in answered, "a call is left without a result"
                assert call.waits_for is None, "a call waits again for what has come"
        if snapshot.status == "idle" and trail.steps and not trail.was_edited and not trail.stops:
            assert snapshot.answer().text.startswith("#"), "half a reply is an answer"
        if self._world.rng.random() < 0.1:  # Rendering costs as much as a turn.
            copy = ta.Log.restore(trail.header, snapshot.events)
            copy.add(Message.user("Go on."))
            checked(copy.snapshot())


def _results_in(trail):
    return {
        block.text
        for event in trail.journal.snapshot().events
        for type in (vocabulary.TOOL_RESULT, vocabulary.LATE_RESULT)
        if event.is_a(type)
        for block in event.read(type).message.tool_result.content
    }
