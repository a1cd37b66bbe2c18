"""Folds that users define, and the cache of their states."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import attrs

from tether_actors.errors import ArgumentError
from tether_actors.log.event import Event
from tether_actors.log.header import Header
from tether_actors.log.identity import check_label
from tether_actors.log.json_values import is_count

S = TypeVar("S")

_CACHED_STATES = 32


@attrs.frozen(eq=False)
class Reducer(Generic[S]):
    """A pure fold over a log. Raise `version` whenever `initial` or `step` changes its meaning."""

    key: str
    version: int
    initial: S
    step: Callable[[S, Event], S]
    own_only: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_label("reducer key", self.key)
        if not is_count(self.version):
            raise ArgumentError(f"the version of the reducer {self.key!r} must be an integer from 0 up")


def starting_point(reducer: Reducer[S], header: Header) -> tuple[int, S]:
    return header.inherited_event_count if reducer.own_only else 0, copy.deepcopy(reducer.initial)


def advance(reducer: Reducer[S], state: S, events: Iterable[Event]) -> S:
    for event in events:
        try:
            state = reducer.step(state, event)
        except Exception as error:
            error.add_note(f"in the reducer {reducer.key!r}, on {event.type_name!r} at seq {event.seq}")
            raise
    return state


class StateCache:
    """Recent states of one log's reducers. States are copied in and out, so no caller can spoil one."""

    __slots__ = ("_states",)

    def __init__(self) -> None:
        self._states: dict[tuple[Reducer[Any], int], Any] = {}

    def reduce(self, reducer: Reducer[S], header: Header, events: Sequence[Event]) -> S:
        usable = [
            offset for cached, offset in list(self._states) if cached is reducer and offset <= len(events)
        ]
        if usable:
            start = max(usable)
            state = copy.deepcopy(self._states[reducer, start])
        else:
            start, state = starting_point(reducer, header)
        if start < len(events):
            state = advance(reducer, state, events[start:])
            own = [entry for entry in self._states if entry[0] is reducer]
            if len(own) >= 4 or len(self._states) >= _CACHED_STATES:
                del self._states[next(iter(own or self._states))]
            self._states[reducer, len(events)] = copy.deepcopy(state)
        return state  # type: ignore[no-any-return]
