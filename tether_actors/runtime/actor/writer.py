"""Writing under a claim, and learning what became of a write that failed."""

import itertools
from collections.abc import Sequence

import trio

from tether_actors.backoff import pause_after
from tether_actors.errors import (
    ArgumentError,
    OutcomeUnknownError,
    SeedError,
    SessionExistsError,
    SessionLostError,
    SessionNotFoundError,
    StoreError,
)
from tether_actors.runtime.actor.life import Life
from tether_actors.runtime.common.context import Context
from tether_actors.stores.protocol import BudgetSpentError, NotStoredError, PostsWaitingError
from tether_actors.stores.values import Claim, Effects

# What a sound store says of a write's effects. Nothing was stored.
REFUSALS = PostsWaitingError, BudgetSpentError, SessionExistsError, ArgumentError, SeedError
# The rest of `store_timeout` is kept for finding out what happened.
_SHARE_FOR_THE_WRITE = 0.8


class Writer:
    __slots__ = ("_context", "_life", "claim")

    def __init__(self, context: Context, life: Life, claim: Claim) -> None:
        self._context = context
        self._life = life
        self.claim = claim

    async def write(self, start: int, records: Sequence[bytes], effects: Effects) -> Exception | None:
        """Gives None once the records are stored, and otherwise the error for their callers."""
        context = self._context
        timeout, began = context.settings.store_timeout, trio.current_time()
        try:
            await context.store.write(self.claim, start, records, effects, timeout * _SHARE_FOR_THE_WRITE)
            return None
        except REFUSALS as refusal:
            return refusal
        except Exception as error:
            cause = error
        verdict = await self._resolve(start, records, cause, began + timeout)
        context.reporter.report(self._life.id, start, "store", verdict or cause)
        return verdict

    async def _resolve(
        self, start: int, records: Sequence[bytes], cause: Exception, deadline: float
    ) -> Exception | None:
        if isinstance(cause, SessionLostError):
            return self._life.lose()
        landed: bool | None = False
        if not isinstance(cause, NotStoredError):
            landed = None
            with trio.move_on_at(deadline):
                landed = await self._find_out(start, records)
        if landed:
            return None
        place = f"session {self._life.id}, seq {start}"
        if landed is None:
            self._life.lose("the outcome of a write is unknown")
            verdict: Exception = OutcomeUnknownError(f"{place}: the write may or may not be stored: {cause}")
        else:
            verdict = self._life.loss or StoreError(f"{place}: nothing was stored: {cause}")
        verdict.__cause__ = cause
        return verdict

    async def _find_out(self, start: int, records: Sequence[bytes]) -> bool | None:
        store = self._context.store
        for failures in itertools.count(1):
            try:
                if (fenced := await store.fence(self.claim)) is not None:
                    self.claim = fenced
                    # A write of effects alone leaves no trace here, and does no harm if it is repeated.
                    return bool(records) and fenced.next_offset == start + len(records)
                self._life.lose()
                # The new owner's claim has fenced the write, and may have added events of its own.
                page = await store.read(self.claim.token, start, len(records))
                return bool(records) and list(page.records) == list(records)
            except SessionNotFoundError:
                return None
            except Exception:
                await trio.sleep(pause_after(failures, first=0.01, longest=0.5))
        return None
