"""Claims that a worker has made for several sessions at once, and that no actor has been given yet."""

from collections.abc import Sequence

import trio

from tether_actors.errors import StoreError
from tether_actors.log.values.identity import SessionId
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.lifecycle.locks import SessionLocks
from tether_actors.runtime.lifecycle.stray_claims import StrayClaims
from tether_actors.stores.protocol import NotStoredError
from tether_actors.stores.values import Candidate, Claim, SessionInfo


class BatchClaims:
    """Whoever opens such a session first takes its claim. A second claim would look like a crash."""

    def __init__(self, context: Context, locks: SessionLocks, strays: StrayClaims) -> None:
        self._context = context
        self._locks = locks
        self._strays = strays
        self._asked: dict[int, trio.Event] = {}
        self._claims: dict[int, tuple[SessionId, Claim]] = {}

    async def claim(self, candidates: Sequence[Candidate], limit: int) -> list[SessionInfo]:
        context, answered = self._context, trio.Event()
        free = [
            each for each in candidates if each.token not in self._asked and not self._locks.is_taken(each.id)
        ]
        if not free:
            return []
        self._asked.update((each.token, answered) for each in free)
        try:
            claimed = await context.ask(context.store.claim_due, free, limit, shield=True)
        except StoreError as error:
            for each in () if isinstance(error, NotStoredError) else free:
                self._strays.suspect(each.id, None, may_land_later=True)
            raise
        finally:
            for each in free:
                del self._asked[each.token]
            answered.set()
        self._claims.update((info.token, (info.id, claim)) for info, claim in claimed)
        return [info for info, _ in claimed]

    async def settle(self, token: int) -> None:
        if token in self._asked:
            await self._asked[token].wait()

    def take(self, token: int) -> Claim | None:
        return self._claims.pop(token)[1] if token in self._claims else None

    def has(self, id: SessionId) -> bool:
        return any(claimed == id for claimed, _ in self._claims.values())
