"""Events sent to a session from outside. Each has a key, which makes a second delivery harmless."""

import copy
import uuid
from typing import Any

import trio

from tether_actors.errors import (
    CorruptSessionError,
    EventError,
    ProjectionError,
    StoreError,
    TetherError,
    UnknownEventTypeError,
)
from tether_actors.log.fold.journal import Journal
from tether_actors.log.plans.inbox import plan_abandoning
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event, Prepared, prepare_all, record_of, seal, unseal
from tether_actors.log.values.event_type import EventType, decode_payload
from tether_actors.log.values.identity import now_ms
from tether_actors.log.values.json_values import copy_json
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.actor.life import State
from tether_actors.runtime.actor.requests import Plan, Run, Write
from tether_actors.runtime.common.chores import Chore
from tether_actors.runtime.common.context import Context
from tether_actors.stores.values import Post

_RETRY_SECONDS = 1


def post_record(type: EventType[Any], data: object, key: str | None, max_bytes: int) -> bytes:
    new = Prepared(type, data, key=f"post:{uuid.uuid4().hex}" if key is None else key, max_bytes=max_bytes)
    decode_payload(type, new.data, None)
    return record_of(seal(Event.__new__(Event), type.name, 0, now_ms(), new.text, new.options))


class _Round:
    """One look at the store's posts. What failed in it is kept by token, or under None for all."""

    def __init__(self) -> None:
        self.done = trio.Event()
        self.failures: dict[int | None, TetherError] = {}
        self.awaited: set[int] = set()


class Postman:
    def __init__(self, context: Context, actors: dict[int, Actor]) -> None:
        self._context = context
        self._actors = actors
        self._next = _Round()
        self._chore = Chore(context, self._make_round)
        self._retry = Chore(context, self._call_later)
        # Lets an opener tell whether a notice came before its actor was there to be noticed.
        self.next_notice = trio.Event()
        # The posts that this host's catalog cannot read yet.
        self._waiting: set[int] = set()

    def notice(self, token: int | None) -> None:
        self.next_notice.set()
        self.next_notice = trio.Event()
        if token in self._actors or (token is None and self._actors):
            self.call()

    def call(self) -> None:
        self._chore.call()

    def stop(self) -> None:
        self._chore.stop()
        self._retry.stop()

    async def _call_later(self) -> None:
        await trio.sleep(_RETRY_SECONDS)
        self.call()

    async def deliver(self, token: int) -> None:
        """Wait until the posts that a session has now are delivered."""
        round = self._next
        round.awaited.add(token)
        self.call()
        await round.done.wait()
        if (failure := round.failures.get(token) or round.failures.get(None)) is not None:
            raise copy.copy(failure) from failure.__cause__

    async def _make_round(self) -> None:
        context, round, self._next = self._context, self._next, _Round()
        by_token: dict[int, list[Post]] = {}
        try:
            for post in await context.ask(context.store.posts, None):
                by_token.setdefault(post.token, []).append(post)
            self._waiting &= {post.id for posts in by_token.values() for post in posts}
        except TetherError as error:
            round.failures[None] = error
        async with trio.open_nursery() as nursery:
            for token in by_token.keys() & self._actors.keys():
                nursery.start_soon(self._deliver, self._actors[token], by_token[token], round)
        for failed, failure in round.failures.items():
            if failed not in round.awaited:
                context.reporter.report(None, None, "post", failure)
            self._retry.call()
        round.done.set()

    @trio.lowlevel.enable_ki_protection
    async def _deliver(self, actor: Actor, posts: list[Post], round: _Round) -> None:
        try:
            for post in posts if actor.life.state is State.OPEN else ():
                if await self._settle(actor, post):
                    await self._context.ask(self._context.store.drop_post, post.id)
        except StoreError as error:
            round.failures[actor.token] = error
        except TetherError:  # The session is closed or lost, so its posts are its next owner's.
            pass

    async def _settle(self, actor: Actor, post: Post) -> bool:
        """Gives whether the post is done with: appended, or bad."""
        try:
            await self._append(actor, post.record)
        except (EventError, CorruptSessionError) as refusal:
            must_wait = self._is_the_catalogs_fault(actor, refusal)
            if not (must_wait and post.id in self._waiting):
                self._context.reporter.report(actor.life.id, None, "post", refusal)
            if must_wait:
                self._waiting.add(post.id)
                self._retry.call()
            return not must_wait
        return True

    def _is_the_catalogs_fault(self, actor: Actor, refusal: TetherError) -> bool:
        lacks_projection = (
            isinstance(refusal, ProjectionError)
            and refusal.type_name not in self._context.catalog._definitions.projections
        )
        # A journal stays stale only if the catalog cannot read the log itself.
        return lacks_projection or isinstance(refusal, UnknownEventTypeError) or actor.journal.is_stale

    async def _append(self, actor: Actor, record: bytes) -> None:
        event, data = unseal(record, 0, actor.life.id)
        type = self._context.catalog._definitions.types.get(event.type_name)
        if type is None:
            raise UnknownEventTypeError(event.type_name, None, "the owner's catalog has no such type")
        # As JSON, since the sender's payload class may have fields that ours lacks.
        limit = self._context.settings.max_event_bytes
        new = Prepared(type, data, key=event.key, max_bytes=limit, encode=copy_json)
        if type is not vocabulary.REST:
            await actor.mailbox.call(Write(Run(), [new], event.key))
            return

        def stop(journal: Journal) -> list[Prepared]:
            if journal.keyed(event.key or ""):
                return []
            return [
                new,
                *prepare_all(
                    plan_abandoning(journal.snapshot(), "stopped", actor.running_calls), None, limit
                ),
            ]

        await actor.mailbox.call(Plan(Run(), stop))
