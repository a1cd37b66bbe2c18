"""Folds that users define, and the cache of their states."""

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import attrs

from tether_actors.errors import ArgumentError
from tether_actors.log.values.event import Event
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import check_label
from tether_actors.log.values.json_values import is_count

S = TypeVar("S")

_CACHED_REDUCERS = 16
_STATES_PER_REDUCER = 4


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
        if not callable(self.step) or inspect.iscoroutinefunction(self.step):
            raise ArgumentError(f"the step of the reducer {self.key!r} must be a plain function")

    def _start(self, header: Header) -> tuple[int, S]:
        """The offset to fold from, and a state that is the caller's to change."""
        return header.inherited_event_count if self.own_only else 0, copy.deepcopy(self.initial)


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
        # By reducer, least recently used first, and then by offset, oldest entry first.
        self._states: dict[Reducer[Any], dict[int, Any]] = {}

    def seed(self, reducer: Reducer[S], offset: int, state: S) -> None:
        self._states.setdefault(reducer, {})[offset] = state

    def reduce(self, reducer: Reducer[S], header: Header, events: Sequence[Event]) -> S:
        states = self._states.get(reducer, {})
        start = max((offset for offset in states if offset <= len(events)), default=None)
        if start is None:
            start, state = reducer._start(header)
        else:
            state = copy.deepcopy(states[start])
        if start < len(events):
            state = advance(reducer, state, events[start:])
            states[len(events)] = copy.deepcopy(state)
        if len(states) > _STATES_PER_REDUCER:
            # The furthest stays, so that a look at old snapshots does not cost the live session a refold.
            del states[next(offset for offset in states if offset != max(states))]
        self._states.pop(reducer, None)
        self._states[reducer] = states
        if len(self._states) > _CACHED_REDUCERS:
            del self._states[next(iter(self._states))]
        return state
