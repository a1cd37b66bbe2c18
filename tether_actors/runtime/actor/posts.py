"""Events sent to a session from outside. Each has a key, which makes a second delivery harmless."""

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
from tether_actors.log.values.event import Event, Prepared, record_of, seal, unseal
from tether_actors.log.values.event_type import EventType, decode_payload
from tether_actors.log.values.identity import now_ms
from tether_actors.log.values.json_values import copy_json
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.actor.life import State
from tether_actors.runtime.actor.requests import Run, Write
from tether_actors.runtime.common.chores import Chore
from tether_actors.runtime.common.context import Context

_RETRY_SECONDS = 1


def post_record(type: EventType[Any], data: object, key: str | None, max_bytes: int) -> bytes:
    new = Prepared(type, data, key=f"post:{uuid.uuid4().hex}" if key is None else key, max_bytes=max_bytes)
    decode_payload(type, new.data, None)
    return record_of(seal(Event.__new__(Event), type.name, 0, now_ms(), new.text, new.options))


class Postman:
    def __init__(self, context: Context, actors: dict[int, Actor]) -> None:
        self._context = context
        self._actors = actors
        self._delivering = trio.Lock()
        self._chore = Chore(context, self._deliver_all)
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

    async def _deliver_all(self) -> None:
        try:
            await self.deliver()
        except TetherError as error:
            self._context.reporter.report(None, None, "post", error)
            await self._call_later()

    async def deliver(self, only: int | None = None) -> None:
        """The posts of one session, by its token, or of all."""
        context = self._context
        async with self._delivering:
            failures: dict[int, StoreError] = {}
            posts = await context.ask(context.store.posts)
            self._waiting &= {post.id for post in posts}
            for post in posts:
                actor = self._actors.get(post.token)
                is_open = actor is not None and actor.life.state is State.OPEN
                if actor is None or not is_open or post.token in failures or only not in (None, post.token):
                    continue
                try:
                    await self._append(actor, post.record)
                except (EventError, CorruptSessionError) as refusal:
                    must_wait = self._is_the_catalogs_fault(actor, refusal)
                    if not (must_wait and post.id in self._waiting):
                        context.reporter.report(actor.life.id, None, "post", refusal)
                    if must_wait:
                        self._waiting.add(post.id)
                        self._retry.call()
                        continue
                except StoreError as error:
                    failures[post.token] = error
                    continue
                except TetherError:  # The session is closed or lost, so the post is its next owner's.
                    continue
                await context.ask(context.store.drop_post, post.id)
            for failure in failures.values():
                raise failure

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
        await actor.mailbox.call(Write(Run(), [new], event.key))
