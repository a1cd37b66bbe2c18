"""The calls that no result answers, indexed so that dealing with one does not mean looking at all."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from tether_actors.log.fold.calls import PendingCall, meant_by
from tether_actors.log.values.messages import CallPlace

_Name: TypeAlias = tuple[str, str]


def _names(call: PendingCall) -> set[_Name]:
    names = {("id", call.id), ("origin", call.origin)}
    if call.child is not None:
        names.add(("child", call.child))
    return names


def _standing(call: PendingCall) -> str | None:
    if call.state == "parked":
        return call.child_state or "parked"
    return "cleared" if call.is_cleared_to_start else None


class Pending:
    """An immutable collection, in the order of the conversation."""

    __slots__ = ("_calls", "_expiries", "_places", "standings")

    def __init__(self, calls: Iterable[PendingCall] = ()) -> None:
        self._calls: dict[CallPlace, PendingCall] = {}
        self._places: dict[_Name, tuple[CallPlace, ...]] = {}
        self._expiries: dict[CallPlace, int] = {}
        # How many are "cleared" to start, "parked", or have a child that is "working" or "paused".
        self.standings: dict[str, int] = {}
        for call in calls:
            self._change(None, call)

    def __iter__(self) -> Iterator[PendingCall]:
        return iter(self._calls.values())

    def __len__(self) -> int:
        return len(self._calls)

    @property
    def next_expiry(self) -> int | None:
        return min(self._expiries.values(), default=None)

    def with_id(self, call_id: str) -> list[PendingCall]:
        return [self._calls[place] for place in self._places.get(("id", call_id), ())]

    def meant_by(self, call_id: str, place: CallPlace | None) -> list[PendingCall]:
        return meant_by(self.with_id(call_id), call_id, place)

    def place_if_shared(self, call: PendingCall) -> CallPlace | None:
        """What a mark or a result must say, besides the id, to mean this call and no other."""
        return call.place if len(self.with_id(call.id)) > 1 else None

    def named(self, name: _Name) -> PendingCall | None:
        places = self._places.get(name)
        return None if places is None else self._calls[places[0]]

    def changing(self, old: PendingCall, new: PendingCall | None) -> "Pending":
        """`new` has the place of `old`. None takes it out."""
        changed = Pending()
        changed._calls = self._calls.copy()
        changed._places = self._places.copy()
        changed._expiries = self._expiries.copy()
        changed.standings = self.standings.copy()
        changed._change(old, new)
        return changed

    def _change(self, old: PendingCall | None, new: PendingCall | None) -> None:
        old_names = set() if old is None else _names(old)
        new_names = set() if new is None else _names(new)
        if old is not None:
            self._count(old, -1)
            self._expiries.pop(old.place, None)
            for name in old_names - new_names:
                others = tuple([place for place in self._places.pop(name) if place != old.place])
                if others:
                    self._places[name] = others
            if new is None:
                del self._calls[old.place]
        if new is not None:
            self._count(new, 1)
            self._calls[new.place] = new
            if new.expires_at is not None:
                self._expiries[new.place] = new.expires_at
            for name in new_names - old_names:
                self._places[name] = (*self._places.get(name, ()), new.place)

    def _count(self, call: PendingCall, change: int) -> None:
        standing = _standing(call)
        if standing is not None:
            count = self.standings.pop(standing, 0) + change
            if count:
                self.standings[standing] = count


NONE_PENDING = Pending()
