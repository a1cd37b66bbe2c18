"""A session of the OpenAI Agents SDK, kept as one of ours."""

import contextlib
import itertools
import operator
import sys
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar, TypeVarTuple, runtime_checkable

from agents import SessionSettings, TResponseInputItem
from agents.memory import SessionABC
from agents.memory.session import _CompactionSnapshot

import tether_actors as ta
from tether_actors import events
from tether_actors.adapters._claim import Create, LingeringClaim, Plan, read_if_any
from tether_actors.crossing.background import Place, host_at
from tether_actors.formats._agents_items import (
    items_of,
    messages_of,
    newest_items,
    plan_adding,
    plan_replacing,
    ref_of,
)
from tether_actors.log.values.identity import id_and_name
from tether_actors.log.values.sources import from_text, message_in, to_text

T = TypeVar("T")
Args = TypeVarTuple("Args")

# Up to this limit, reading the log's end event by event is quicker than loading the log.
_SHORT_LIMIT = 200
_MESSAGE_TYPES = {
    type.name
    for type in (
        events.SYSTEM_MESSAGE,
        events.DEVELOPER_MESSAGE,
        events.USER_MESSAGE,
        events.ASSISTANT_MESSAGE,
        events.TOOL_RESULT,
    )
}


@runtime_checkable
class _AsyncHost(Protocol):
    """An `aio.Host` or a `BackgroundHost`."""

    async def acall(self, function: Callable[[ta.Host, *Args], Awaitable[T]], *args: *Args) -> T: ...


async def _items_at_the_end(host: ta.Host, ref: str, limit: int) -> list[Any] | None:
    """The latest items, if the log's last events are those. Only a later event can hide a message."""
    last: list[ta.Event] = []
    with contextlib.suppress(ta.SessionNotFoundError):
        info = await host.info(ref)
        async with host.follow(info.id, max(0, info.next_offset - limit), live=False) as feed:
            last = [event async for event in feed]
    if any(event.type_name not in _MESSAGE_TYPES or event.replace is not None for event in last):
        return None
    items = [item for event in last for item in items_of(message_in(event))]
    return items[-limit:] if len(items) >= limit else None


class TetherSession(SessionABC):
    """Stands in for the SDK's `SQLiteSession`. `ref` is what the host knows the session by.

    A write claims the session, and keeps it for `hold` seconds so that a burst of writes claims it once.
    """

    def __init__(
        self,
        host: "_AsyncHost | Place",
        session_id: str,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
        hold: float = 0.25,
    ) -> None:
        if type(session_id) is not str or not hold >= 0:
            raise ta.ArgumentError("session_id must be a str, and hold a number of seconds from 0 up")
        self.session_id = session_id
        if isinstance(session_settings, dict):
            session_settings = SessionSettings().resolve(session_settings)
        self.session_settings = session_settings or SessionSettings()
        self.ref = ref_of(session_id)
        self._host = host if isinstance(host, _AsyncHost) else host_at(host)
        self._hold = hold
        self._claim: LingeringClaim | None = None
        self._claims_host: ta.Host | None = None
        # The messages last read, and their items as JSON. Threads may share it, so it is only ever replaced.
        self._converted: tuple[list[ta.Message], list[str]] | None = None

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The latest `limit` items, oldest first. As with `SQLiteSession`, a negative limit is none."""
        if limit is None:
            limit = SessionSettings().resolve(self.session_settings).limit
        # It is how the SDK learns that a limit may have parted a call from its output.
        window = self._take_history_window()
        if window is not None:
            window.limit = limit
        if limit is not None and 0 < limit <= _SHORT_LIMIT and self._claim is None:
            items = await self._host.acall(_items_at_the_end, self.ref, limit)
            if items is not None:
                return items
        snapshot = await self._host.acall(read_if_any, self.ref)
        messages = [] if snapshot is None else snapshot.messages()
        if limit is None or limit < 0:
            return self._all_items(messages)
        newest: list[TResponseInputItem] = []
        while messages and len(newest) < limit:
            newest += reversed(items_of(messages.pop()))
        return newest[:limit][::-1]

    def _all_items(self, messages: list[ta.Message]) -> list[Any]:
        """After the first time, parsing kept JSON is the quickest way to items that a caller may change."""
        if self._converted is None:
            self._converted = [], []
            return [item for message in messages for item in items_of(message)]
        known, texts = self._converted
        # By identity, since messages that are equal may differ as 1 does from True.
        if len(known) > len(messages) or not all(map(operator.is_, known, messages)):
            known, texts = [], []
        texts = texts + [to_text(item) for message in messages[len(known) :] for item in items_of(message)]
        self._converted = messages, texts
        return list(map(from_text, texts))

    _windowed_get_items = get_items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        if messages := messages_of(items):
            await self._host.acall(self._write, lambda log: plan_adding(log, messages), self._create)

    async def pop_item(self) -> TResponseInputItem | None:
        """Hide the latest item, and return it."""
        popped: list[TResponseInputItem] = []

        def plan(snapshot: ta.Snapshot) -> list[ta.Draft[Any]]:
            popped.extend(item for _, item in itertools.islice(newest_items(snapshot), 1))
            return plan_replacing(snapshot, len(popped), [])

        await self._host.acall(self._write, plan, None)
        return popped[0] if popped else None

    async def clear_session(self) -> None:
        """Hide every item. `host.delete` erases them."""
        await self._host.acall(self._write, lambda log: plan_replacing(log, sys.maxsize, []), None)

    @property
    def _stores_items_as_given(self) -> bool:
        """Compaction must not bypass a subclass that changes items on their way."""
        cls = type(self)
        return cls.add_items is TetherSession.add_items and cls.get_items is TetherSession.get_items

    async def _atomic_replace_items(self, items: list[TResponseInputItem]) -> bool:
        """The SDK calls this for a compaction that the user asks for. On False it clears, and then adds."""
        if not self._stores_items_as_given:
            return False
        messages = messages_of(items)
        await self._host.acall(
            self._write, lambda log: plan_replacing(log, sys.maxsize, messages), self._create
        )
        return True

    async def _get_compaction_snapshot(
        self, limit: int, *, prune_prefix: object = None
    ) -> _CompactionSnapshot | None:
        """The SDK calls this for a compaction of its own. Expired items, which it offers to prune, stay."""
        snapshot = await self._host.acall(read_if_any, self.ref) if self._stores_items_as_given else None
        if snapshot is None:
            return None
        newest = list(itertools.islice(newest_items(snapshot), limit + 1))
        is_complete = len(newest) <= limit
        del newest[limit:]

        async def replace_suffix(start: int, output: list[TResponseInputItem]) -> bool:
            """False if the items from `start` on are no longer the latest."""
            expected = [seq for seq, _ in newest[::-1][start:]][::-1]
            messages = messages_of(output)

            def plan(log: ta.Snapshot) -> list[ta.Draft[Any]]:
                latest = [seq for seq, _ in itertools.islice(newest_items(log), len(expected))]
                if not expected or (log.header.id, latest) != (snapshot.header.id, expected):
                    return []
                return plan_replacing(log, len(expected), messages)

            return bool(await self._host.acall(self._write, plan, None))

        return _CompactionSnapshot([item for _, item in reversed(newest)], is_complete, replace_suffix)

    def close(self) -> None:
        """Start to let go of the claim, without waiting out `hold`. A later write claims again."""
        if self._claim is not None:
            self._claim.release_soon()

    async def aclose(self) -> None:
        """`close`, and wait until it is done."""
        self.close()
        if self._claim is not None and self._claim.is_claimed:
            await self._host.acall(lambda host: self._claim_on(host).release())

    def _claim_on(self, host: ta.Host) -> LingeringClaim:
        # A place has a new host after it was idle, and in a forked process.
        if self._claim is None or self._claims_host is not host:
            self._claim = LingeringClaim(self.ref, linger=self._hold)
            self._claims_host = host
        return self._claim

    async def _create(self, host: ta.Host) -> ta.Session:
        id, name = id_and_name(self.ref)
        return await host.create(id=id, name=None if id else name)

    async def _write(self, host: ta.Host, plan: Plan, create: Create | None) -> list[ta.Event] | None:
        return await self._claim_on(host).write(host, plan, create)
