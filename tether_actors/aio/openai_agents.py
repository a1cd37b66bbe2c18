"""A session of the OpenAI Agents SDK, kept as one of ours. Needs the `openai-agents` extra."""

import contextlib
import hashlib
from collections.abc import Callable
from typing import Any

import orjson
import trio

import tether_actors as ta
from tether_actors.aio._host import Host
from tether_actors.events import draft_of
from tether_actors.extras import needs_extra
from tether_actors.formats.openai_responses import parse, parse_opaque, to_items
from tether_actors.log.plans.editing import plan_rewind
from tether_actors.log.values.identity import id_and_name

with needs_extra("openai-agents"):
    from agents import SessionSettings, TResponseInputItem

__all__ = ["TetherSession"]

_HASHED = "sha256:"


def _ref_of(session_id: str) -> str:
    """The string itself, unless it cannot be a name or could mean the same session as another string."""
    with contextlib.suppress(ta.ArgumentError):
        id, _ = id_and_name(session_id)
        if not session_id.startswith(_HASHED) and (id is None or str(id) == session_id):
            return session_id
    return _HASHED + hashlib.sha256(session_id.encode(errors="surrogatepass")).hexdigest()


def _plan_adding(snapshot: ta.Snapshot, messages: list[ta.Message]) -> list[ta.Draft[Any]]:
    """The SDK may add an output that answers no call. A log takes that only as an opaque block."""
    pending, drafts = [call.id for call in snapshot.pending_calls], []
    for message in messages:
        if (result := message.tool_result) is None:
            pending += [call.id for call in message.tool_calls]
        elif result.call_id in pending:
            pending.remove(result.call_id)
        else:
            (message,) = parse_opaque(to_items(message))
        drafts.append(draft_of(message))
    return drafts


class TetherSession:
    """Stands in for the SDK's `SQLiteSession`. `ref` is what the host knows the session by.

    A write claims the session, and keeps it for `hold` seconds so that a burst of writes claims it once.
    """

    def __init__(
        self,
        host: Host,
        session_id: str,
        *,
        session_settings: SessionSettings | None = None,
        hold: float = 0.25,
    ) -> None:
        if type(session_id) is not str or not hold >= 0:
            raise ta.ArgumentError("session_id must be a str, and hold a number of seconds from 0 up")
        self.session_id = session_id
        self.session_settings = session_settings
        self.ref = _ref_of(session_id)
        self._host = host
        self._hold = hold
        self._held: ta.Session | None = None
        self._holds: dict[ta.Session, tuple[trio.CancelScope, trio.lowlevel.TrioToken]] = {}
        self._lock = trio.Lock()
        self._converted: list[ta.Message] = []
        self._items_as_json: list[bytes] = []

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The latest `limit` items, oldest first. As with `SQLiteSession`, a negative limit is none."""
        if limit is None and self.session_settings is not None:
            limit = self.session_settings.limit
        messages = await self._host.acall(self._messages)
        if limit is not None and limit >= 0:
            newest: list[TResponseInputItem] = []
            while messages and len(newest) < limit:
                newest += reversed(to_items(messages.pop()))
            return newest[:limit][::-1]
        # Parsing kept JSON is the quickest way to items that the caller may change.
        if messages[: len(self._converted)] != self._converted:
            self._converted, self._items_as_json = [], []
        for message in messages[len(self._converted) :]:
            self._items_as_json += map(orjson.dumps, to_items(message))
        self._converted = messages
        return list(map(orjson.loads, self._items_as_json))

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        if messages := parse(items):
            await self._host.acall(self._write, lambda log: _plan_adding(log, messages), True)

    async def pop_item(self) -> TResponseInputItem | None:
        """Hide the latest item, and return it."""
        popped: list[TResponseInputItem] = []

        def plan(snapshot: ta.Snapshot) -> list[ta.Draft[Any]]:
            for seq, message in reversed(snapshot.entries()):
                if items := to_items(message):
                    popped.append(items.pop())
                    return plan_rewind(snapshot, seq) + list(map(draft_of, parse(items)))
            return []

        await self._host.acall(self._write, plan, False)
        return popped[0] if popped else None

    async def clear_session(self) -> None:
        """Hide every item. `host.delete` erases them."""

        def plan(snapshot: ta.Snapshot) -> list[ta.Draft[Any]]:
            return plan_rewind(snapshot, snapshot.surface.nodes[0]) if snapshot.messages() else []

        await self._host.acall(self._write, plan, False)

    def close(self) -> None:
        """Start to let go of the claim, without waiting out `hold`. A later write claims again."""
        # As with `SQLiteSession`, any thread may call this, also after the loop has ended.
        with contextlib.suppress(trio.RunFinishedError):
            for hold, token in list(self._holds.values()):
                token.run_sync_soon(hold.cancel)

    async def aclose(self) -> None:
        """`close`, and wait until it is done."""
        self.close()
        for session in list(self._holds):
            await self._host.acall(self._release, session)

    async def _messages(self, host: ta.Host) -> list[ta.Message]:
        async with self._lock:
            try:
                return (await host.read(self.ref)).messages()
            except ta.SessionNotFoundError:
                return []

    async def _write(
        self, host: ta.Host, plan: Callable[[ta.Snapshot], list[ta.Draft[Any]]], create: bool
    ) -> None:
        async with self._lock:
            if self._held is None:
                try:
                    # Not repaired: a call that awaits approval is pending, and the SDK will answer it.
                    self._held = await host.open(self.ref, create=create, repair=False, on_busy="wait")
                except ta.SessionNotFoundError:
                    return
                self._holds[self._held] = (hold := trio.CancelScope()), trio.lowlevel.current_trio_token()
                # It outlives this call. If the host is left first, the host lets go itself.
                trio.lowlevel.spawn_system_task(self._let_go, host, self._held, hold)
            try:
                await self._held.transact(plan)
            except (ta.SessionLostError, ta.OutcomeUnknownError):
                self._held = None  # It can store nothing more, so the next write claims afresh.
                raise

    async def _let_go(self, host: ta.Host, session: ta.Session, hold: trio.CancelScope) -> None:
        with hold:
            await trio.sleep(self._hold)
        await self._release(host, session)

    async def _release(self, host: ta.Host, session: ta.Session) -> None:
        async with self._lock:
            if self._held is session:
                self._held = None
        with contextlib.suppress(ta.TetherError):  # `host.errors` has it.
            await session.aclose()
        self._holds.pop(session, None)
