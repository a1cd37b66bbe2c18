"""What people and webhooks do to runs from outside, and what they are promised in return."""

import contextlib
from datetime import timedelta

import attrs

import tether_actors as ta
from tests.simulation.runs.agent import in_seconds
from tether_actors import Message
from tether_actors.log.values.vocabulary import ATTEMPT_END

_AT_REST = "idle", "parked", "paused", "stopped", "failed"


def _ends_a_run(event):
    return event.is_a(ATTEMPT_END) and event.read(ATTEMPT_END).outcome == "finished"


class Clients:
    def __init__(self, world, host, nursery):
        self._world, self._host, self._nursery = world, host, nursery
        self._rng, self._audit = world.rng, world.audit
        # By text, which is also its key: the name that each acknowledged input was sent to.
        self.inputs = {}
        self.schedules = {}
        self.withdrawn = set()
        # Those whose withdrawal has raised.
        self.in_doubt = []
        self.answers = []
        self.busy = self.waits = 0

    def start(self, operation, *arguments):
        self.busy += 1
        self._nursery.start_soon(self._run, operation, arguments)

    async def _run(self, operation, arguments):
        with contextlib.suppress(ta.TetherError):
            await operation(*arguments)
        self.busy -= 1

    def _any_session(self):
        return self._rng.choice(self._audit.living() or [None])

    async def _enqueue(self, name, text, **options):
        await self._host.enqueue(
            name,
            Message.user(text),
            key=text,
            create=True,
            labels={"tenant": self._world.tenant_of(name)},
            budget=self._world.first_budgets[name],
            **options,
        )

    async def send(self, name=None, **options):
        name, text = name or self._rng.choice(self._world.names), self._world.numbered()
        when = self._rng.choice(["step", "step", "turn"])
        for _ in range(self._rng.choice([1, 1, 1, 1, 2])):
            await self._enqueue(name, text, when=when, **options)
            self.inputs[text] = name
        if self._rng.random() < 0.2:
            self.waits += 1
            self._nursery.start_soon(self._wait, name, self._rng.choice([text, text, None]))

    async def set_timer(self):
        await self.send(at=in_seconds(self._audit, self._rng.choice([-1, 0.5, 3, 86_400])))

    async def schedule(self):
        name, text = self._rng.choice(self._world.names), self._world.numbered()
        self.schedules[text] = name
        every = timedelta(seconds=self._rng.choice([3, 3600]))
        await self._enqueue(name, text, at=in_seconds(self._audit, 0.5), every=every)

    async def withdraw(self):
        sent = self.inputs | self.schedules
        if sent:
            text = self._rng.choice(list(sent)[-2:])
            self.in_doubt.append(text)
            if await self._host.withdraw(sent[text], text) and text in self.inputs:
                self.withdrawn.add(text)
            self.in_doubt.remove(text)

    async def _wait(self, name, key):
        with contextlib.suppress(ta.TetherError):
            snapshot = await self._host.wait(name, key=key)
            self._audit.seen["keyed wait" if key else "wait"] += 1
            taken_at = next((seq for seq, message in snapshot.transcript() if message.text == key), None)
            is_taken = taken_at is not None
            if is_taken:
                later = snapshot.events_between(taken_at, snapshot.next_offset - 1)
                self._audit.require(not any(map(_ends_a_run, later)), "a keyed wait gives a later run")
            is_held_up = snapshot.status in _AT_REST and not (key and snapshot.status == "idle")
            self._audit.require(is_taken or is_held_up, "a wait returns before its run")
            self._audit.require(snapshot.status != "running", "a wait returns during a run")
            self._audit.require(snapshot.answer().text.startswith("#"), "half a reply is an answer")
        self.waits -= 1

    async def decide(self):
        """Now and then twice at once, or with the wrong kind of decision."""
        for call in await self._host.parked_calls(self._rng.choice(self._world.names)):
            fitting = ["answered"] if call.waits_for == "answer" else ["approved", "approved", "denied"]
            self.start(self.give, call.key, self._rng.choice(fitting))
            if self._rng.random() < 0.3:
                self.start(self.give, call.key, self._rng.choice(["approved", "denied", "answered"]))

    def on_job(self, key):
        """The outside service may answer before the call has been parked."""
        if self._rng.random() < 0.4 and not self._world.is_calm:
            self.start(self.give, key, "answered")

    async def give(self, key, verdict):
        trail, text = self._audit.trails[key.partition(":")[0]], self._world.numbered()
        call = trail.call_with_key(key)
        self._audit.decisions_sent.setdefault((key, verdict), self._audit.now())
        if verdict == "answered":
            counts = await self._host.answer(key, text)
            self._audit.require(
                counts == (call.answer == text), "an answer is told wrongly whether it counts"
            )
            if counts:
                self.answers.append((trail, text))
        else:
            counts = await (self._host.approve(key) if verdict == "approved" else self._host.deny(key))
            self._audit.require(
                counts == (call.verdict == verdict), "a decision is told wrongly whether it counts"
            )

    async def stop(self):
        target = self._any_session()
        if target is not None:
            tree = [target]
            for trail in self._audit.living():
                if any(trail.header.parent_id == each.header.id for each in tree):
                    tree.append(trail)
            before = {trail: trail.stops for trail in tree}
            await self._host.cancel(target.id)
            for trail, stops in before.items():
                self._audit.require(
                    trail.stops > stops or trail.is_deleted, "a Stop misses a part of the tree"
                )

    async def delete_child(self):
        children = [trail for trail in self._audit.living() if trail.root is not trail]
        if children:
            await self._host.delete(self._rng.choice(children).id, cascade=True)

    async def hide_call(self):
        waiting = [trail for trail in self._audit.living() if trail.journal.fold.pending]
        if waiting:
            async with await self._host.open(self._rng.choice(waiting).id) as session:
                for call in (await session.snapshot()).pending_calls[:1]:
                    await session.rewind(call.seq)
                    self._audit.seen["hidden call"] += 1

    async def raise_budget(self):
        name = self._rng.choice(self._world.names)
        budget = self._audit.budgets[name]
        if budget is not None:
            steps, tokens = budget.steps and budget.steps + 1, budget.tokens and budget.tokens + 10
            await self.set_budget(name, attrs.evolve(budget, steps=steps, tokens=tokens))

    async def set_budget(self, name, budget):
        self._audit.budgets[name] = budget
        await self._host.update(name, budget=budget)

    async def wake(self):
        target = self._any_session()
        if target is not None:
            await self._host.enqueue(target.id)
