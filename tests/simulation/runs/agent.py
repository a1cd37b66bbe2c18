"""A loop that keeps no state, with a scripted model and a tool of each kind."""

from datetime import UTC, datetime

import trio

import tether_actors as ta
from tether_actors import Message

TOOLS = "once", "resumable", "guarded", "asking", "job", "delegate", "background", "remind", "write"
EXPIRIES = None, None, 1, 4, 86_400


class ScriptedError(Exception):
    """One that uses up an attempt."""


def in_seconds(audit, seconds):
    return datetime.fromtimestamp(audit.now() / 1000 + seconds, UTC)


class Agent:
    def __init__(self, world, worker, session):
        self._world, self._worker, self._session = world, worker, session
        self._rng, self._audit = world.rng, world.audit
        self._trail = world.audit.trails[str(session.id)]

    async def run(self):
        self._perhaps_raise(0.3)
        async with self._session.turn() as turn:
            await self._run_calls(self._session, turn.calls)
            while await turn.needs_step():
                was_leaving = self._worker.is_leaving
                async with turn.step() as step:
                    self._audit.require(not was_leaving, "a step starts on a worker that is leaving")
                    reply = await self._ask(step)
                    await step.reply(reply, usage=ta.Usage(8, 2))
                    await self._run_calls(step, reply.tool_calls)
        self._perhaps_raise(0.3)

    def _perhaps_raise(self, weight=1):
        if not self._world.is_calm and self._rng.random() < weight * self._world.error_rate:
            errors = ConnectionError(), ta.RetryLater(3), ta.GiveUp("no"), ScriptedError(), ScriptedError()
            raise self._rng.choice(errors)

    async def _take_time(self):
        seconds = self._rng.choice([0, 0, 0.3, 2])
        if seconds:
            await trio.sleep(seconds)
        await self._worker.line.outlast_stall()

    async def _ask(self, step):
        world = self._world
        if self._rng.random() < 0.15:
            await step.stream("Half ")
        await self._take_time()
        self._perhaps_raise()
        count = min(world.calls_left, self._rng.choice([1, 1, 2]))
        if not count:
            return Message.assistant(world.numbered())
        world.calls_left -= count
        names = self._rng.choices(world.tools, k=count)
        return Message.assistant(*[ta.ToolCall(f"c{next(world.serial)}", name, "{}") for name in names])

    async def _run_calls(self, scope, calls):
        if len(calls) > 1 and self._world.runs_calls_together:
            async with trio.open_nursery() as nursery:
                for call in calls:
                    nursery.start_soon(self._run_call, scope, call)
        else:
            for call in calls:
                await self._run_call(scope, call)

    async def _run_call(self, scope, call):
        known = self._trail.calls.get(call.id)
        self._audit.require(known is not None, "an inherited call is taken up")
        if call.name == "guarded" and await scope.park(call, expires=self._expiry(known.key)):
            return
        may_resume = call.name == "resumable" or (
            call.name in ("delegate", "background") and self._world.resumes
        )
        was_leaving = self._worker.is_leaving
        async with scope.tool(call, resumable=may_resume) as tool:
            self._audit.require(not was_leaving, "a tool starts on a worker that is leaving")
            self._audit.require(tool.key == known.key, "a call's key has changed")
            if call.name == "asking":
                await tool.park(approval=True, expires=self._expiry(tool.key))
            self._take_effect(call, known, may_resume)
            await self._work(may_resume)
            await self._finish(call.name, tool)

    def _expiry(self, key):
        seconds = self._rng.choice(EXPIRIES)
        self._audit.note_expiry(key, seconds)
        return seconds

    def _take_effect(self, call, known, may_resume):
        effects = self._world.effects
        effects[call.id] += 1
        self._audit.seen["resumed call"] += effects[call.id] > 1
        self._audit.require(may_resume or effects[call.id] == 1, "a call that cannot be resumed runs twice")
        is_allowed = known.verdict == "approved" or call.name not in ("guarded", "asking")
        self._audit.require(is_allowed, "a call runs without its approval")
        if call.name == "job":
            self._world.clients.on_job(known.key)

    async def _work(self, may_resume):
        try:
            await self._take_time()
        except trio.Cancelled:
            has_excuse = self._trail.stops or self._world.runs_calls_together
            is_cut = self._worker.is_draining and self._world.is_orderly and not (may_resume or has_excuse)
            self._audit.require(not is_cut, "a call is cut short during the drain")
            raise
        self._audit.seen["drained call"] += self._worker.is_leaving
        self._perhaps_raise()

    async def _finish(self, name, tool):
        world = self._world
        if name == "job":
            await tool.park(expires=self._expiry(tool.key))
        elif name in ("delegate", "background"):
            task, inherit = Message.user(world.numbered()), self._rng.random() < 0.15
            await tool.delegate(task, inherit=inherit, background=name == "background")
        elif name == "remind":
            at = in_seconds(self._audit, self._rng.choice([1, 5, 86_400]))
            await self._session.enqueue(Message.user(world.numbered()), at=at)
        elif name == "write":
            await self._worker.host.enqueue(self._rng.choice(world.names), Message.user(world.numbered()))
        await tool.result("Done.")
