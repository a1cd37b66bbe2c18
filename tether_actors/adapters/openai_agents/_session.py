"""A session of the OpenAI Agents SDK, kept as one of ours."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar, TypeVarTuple, runtime_checkable

from agents import SessionSettings, TResponseInputItem
from agents.memory import SessionABC

import tether_actors as ta
from tether_actors.adapters._claim import Create, LingeringClaim, Plan
from tether_actors.crossing.background import Place, host_at
from tether_actors.events import draft_of
from tether_actors.formats._agents_items import items_of, messages_of, plan_adding, ref_of
from tether_actors.log.plans.editing import plan_rewind
from tether_actors.log.values.identity import id_and_name
from tether_actors.log.values.sources import from_text, to_text

T = TypeVar("T")
Args = TypeVarTuple("Args")


@runtime_checkable
class _AsyncHost(Protocol):
    """An `aio.Host` or a `BackgroundHost`."""

    async def acall(self, function: Callable[[ta.Host, *Args], Awaitable[T]], *args: *Args) -> T: ...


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
        self._converted: tuple[list[ta.Message], list[str]] = [], []

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The latest `limit` items, oldest first. As with `SQLiteSession`, a negative limit is none."""
        if limit is None:
            limit = SessionSettings().resolve(self.session_settings).limit
        # It is how the SDK learns that a limit may have parted a call from its output.
        window = self._take_history_window()
        if window is not None:
            window.limit = limit
        messages = await self._host.acall(self._messages)
        if limit is not None and limit >= 0:
            newest: list[TResponseInputItem] = []
            while messages and len(newest) < limit:
                newest += reversed(items_of(messages.pop()))
            return newest[:limit][::-1]
        # Parsing kept JSON is the quickest way to items that the caller may change.
        known, texts = self._converted
        if messages[: len(known)] != known:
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
            for seq, message in reversed(snapshot.entries()):
                if items := items_of(message):
                    popped.append(items.pop())
                    return plan_rewind(snapshot, seq) + list(map(draft_of, messages_of(items)))
            return []

        await self._host.acall(self._write, plan, None)
        return popped[0] if popped else None

    async def clear_session(self) -> None:
        """Hide every item. `host.delete` erases them."""

        def plan(snapshot: ta.Snapshot) -> list[ta.Draft[Any]]:
            return plan_rewind(snapshot, snapshot.surface.nodes[0]) if snapshot.messages() else []

        await self._host.acall(self._write, plan, None)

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
            self._claim = LingeringClaim(self.ref, linger=self._hold, longest=self._hold)
            self._claims_host = host
        return self._claim

    async def _messages(self, host: ta.Host) -> list[ta.Message]:
        claim = self._claim_on(host)
        async with claim.lock:
            snapshot = await claim.read(host)
        return [] if snapshot is None else snapshot.messages()

    async def _create(self, host: ta.Host) -> ta.Session:
        id, name = id_and_name(self.ref)
        return await host.create(id=id, name=None if id else name)

    async def _write(self, host: ta.Host, plan: Plan, create: Create | None) -> None:
        claim = self._claim_on(host)
        async with claim.lock:
            await claim.write(host, plan, create)
