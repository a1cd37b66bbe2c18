"""Getting the sessions that are open here to take their posts, and to see the time."""

import trio

from tether_actors.backoff import pause_after
from tether_actors.errors import StoreError, TetherError
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.actor.requests import Deliver
from tether_actors.runtime.common.chores import Chore
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.lifecycle.supervisor import Supervisor


class Postman:
    """One query covers all the host's sessions. It also shows which served ones another host has taken."""

    def __init__(self, context: Context, supervisor: Supervisor) -> None:
        self._context = context
        self._supervisor = supervisor
        self._round = Chore(context, self._make_round)
        self._retry = Chore(context, self._try_later)
        self._failures = 0
        self._named: set[int] = set()
        self._delivering: set[Actor] = set()
        self._again: set[Actor] = set()
        # The actors whose agents are being called.
        self.served: set[Actor] = set()
        context.listeners.append(self._notice)

    def _notice(self, token: int | None) -> None:
        if token is None and self._supervisor.has_actors:
            self._round.call()
        elif token is not None and self._supervisor.actor_of(token) is not None:
            self._named.add(token)
            self._round.call()

    def stop(self) -> None:
        self._round.stop()
        self._retry.stop()

    async def _try_later(self) -> None:
        self._failures += 1
        await trio.sleep(pause_after(self._failures, first=0.05, longest=1))
        self._round.call()

    async def _make_round(self) -> None:
        context, served = self._context, set(self.served)
        try:
            has_posts = await context.ask(context.store.owned)
            for actor in served:
                if actor.token not in has_posts and actor.life.loss is None:
                    await self._supervisor.check_claim(actor)
        except TetherError as error:
            context.reporter.report(None, None, "post", error)
            self._retry.call()
            return
        posted = {token for token, has_any in has_posts.items() if has_any}
        named, self._named = self._named, set()
        if not posted:
            self._failures = 0
        for actor in filter(None, map(self._supervisor.actor_of, posted | named)):
            if actor.token in posted:
                actor.note_posts()
            if actor in self._delivering:
                self._again.add(actor)
            elif actor.is_behind:
                self._delivering.add(actor)
                context.start_soon(self._deliver, actor)

    @trio.lowlevel.enable_ki_protection
    async def _deliver(self, actor: Actor) -> None:
        try:
            await actor.mailbox.call(Deliver(fetch=False))
            if actor.has_unreadable_posts:
                self._retry.call()
        except Exception as error:  # One session's trouble must not end the host.
            if isinstance(error, StoreError) or not isinstance(error, TetherError):
                self._context.reporter.report(actor.life.id, None, "post", error)
            if actor.life.is_serving and actor.life.loss is None:  # Otherwise they are its next owner's.
                self._named.add(actor.token)
                self._retry.call()
        finally:
            self._delivering.remove(actor)
        if actor in self._again:
            self._again.remove(actor)
            self._notice(actor.token)
