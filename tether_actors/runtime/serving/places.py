"""The places under one `serve` block's limit, and whose turn it is to have one."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence

import trio

from tether_actors.stores.values import Candidate


class Places:
    """A share is a value of the label `share_by`. An agent back from a wait comes before a new one."""

    def __init__(self, limit: int, limit_each: int | None, on_free: Callable[[], None]) -> None:
        self._limit = limit
        self._limit_each = limit_each or limit
        self._on_free = on_free
        self._taken = Counter[str | None]()
        self._is_claiming = False
        self._returning = Counter[str | None]()
        self._freed = trio.lowlevel.ParkingLot()
        self._turns = itertools.count()
        self._last_turn: dict[str | None, int] = {}

    @property
    def room(self) -> int:
        """For new sessions."""
        can_return = sum(min(count, self._room_for(share)) for share, count in self._returning.items())
        return max(0, self._limit - self._taken.total() - can_return)

    def _room_for(self, share: str | None) -> int:
        return self._limit_each - self._taken[share]

    def in_turn(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """The order in which to serve them, given that they come oldest first."""
        ahead, ranked = self._taken + self._returning, []
        # A share that is new joins at the back. At the front, a few that come and go would starve the rest.
        shares = dict.fromkeys(each.share for each in candidates)
        self._last_turn = {share: self._last_turn.get(share, next(self._turns)) for share in shares}
        for age, candidate in enumerate(candidates):
            share = candidate.share
            # Where all have one share, those past the limit stand in for any that another worker gets.
            if ahead[share] < self._limit_each or self._limit_each >= self._limit:
                ranked.append((ahead[share], self._last_turn[share], age, candidate))
                ahead[share] += 1
        return [candidate for *_, candidate in sorted(ranked)]

    def note_claiming(self, is_claiming: bool) -> None:
        """While a claim is on its way, no returning agent may take the places that it is for."""
        self._is_claiming = is_claiming
        self._freed.unpark_all()

    def take(self, share: str | None) -> None:
        self._taken[share] += 1
        self._last_turn[share] = next(self._turns)

    def leave(self, share: str | None) -> None:
        self._taken -= Counter([share])
        self._freed.unpark_all()
        self._on_free()

    async def take_again(self, share: str | None) -> None:
        self._returning[share] += 1
        try:
            while self._is_claiming or self._taken.total() >= self._limit or self._room_for(share) <= 0:
                await self._freed.park()
        finally:
            self._returning -= Counter([share])
        self._taken[share] += 1
