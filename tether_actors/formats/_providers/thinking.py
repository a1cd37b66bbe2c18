"""Which replies still follow the history that they were written for.

Anthropic binds a thinking block to everything before it. The log alone says whether that has changed: an
edit has a higher seq than the messages that stood after it.
"""

from itertools import accumulate
from typing import Any, TypeAlias

from tether_actors.log.fold.reducer import Reducer
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.event import Event
from tether_actors.log.values.vocabulary import ASSISTANT_MESSAGE, REQUEST_HEADER, STEP_END, STEP_START

_Tools: TypeAlias = tuple[frozenset[Any] | None, int]

_STEP_BOUNDARIES = (STEP_START.name, STEP_END.name)


def _track_tools(state: _Tools, event: Event) -> _Tools:
    if not event.is_a(REQUEST_HEADER):
        return state
    tools = frozenset(event.read(REQUEST_HEADER).tools)
    return tools, state[1] if state[0] in (None, tools) else event.seq


_TOOLS: Reducer[_Tools] = Reducer("tether/last-change-of-tools", 1, (None, -1), _track_tools)


class Prefixes:
    def __init__(self, snapshot: Snapshot) -> None:
        self._events = snapshot.events
        self._has_steps = snapshot.latest(STEP_START) is not None
        self._tools_changed = snapshot.reduce(_TOOLS)[1] if snapshot.latest(REQUEST_HEADER) else -1
        nodes = list(snapshot.surface.nodes)
        self._projected_at = projected_at = snapshot.surface.projected_at
        written = [projected_at.get(seq, seq) for seq in nodes] if projected_at else nodes
        self._newest_before = dict(zip(nodes, accumulate(written, max, initial=-1), strict=False))

    def is_intact(self, seq: int) -> bool:
        """Whether the message, the tools and all before the message are as they were when it was added."""
        return (
            self._newest_before[seq] < seq > self._tools_changed
            and seq not in self._projected_at
            and self._events[seq].replace is None
        )

    def was_overtaken(self, seq: int) -> bool:
        """Whether the history changed between the start of the reply's step and the reply."""
        if not self._has_steps:
            return False
        events = self._events
        for between in range(self._newest_before[seq] + 1, seq):
            if events[between].type_name in _STEP_BOUNDARIES:
                return False
        return events[seq].is_a(ASSISTANT_MESSAGE) and events[seq].read(ASSISTANT_MESSAGE).step is not None
