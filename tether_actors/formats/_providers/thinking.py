"""Which replies still follow the history that they were written for.

Anthropic binds a thinking block to everything before it. The log alone says whether that has changed: an
edit has a higher seq than the messages that stood after it.
"""

from itertools import accumulate

from tether_actors.formats._providers.history import put_replies_first
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.values.vocabulary import STEP_START


class Prefixes:
    def __init__(self, snapshot: Snapshot) -> None:
        self._state = state_of(snapshot)
        nodes, messages = self._state.nodes.between(0, self._state.nodes.size)
        put_replies_first(self._state, nodes, messages)
        self._projected_at = projected_at = snapshot.surface.projected_at
        written = [projected_at.get(seq, seq) for seq in nodes] if projected_at else nodes
        self._newest_before = dict(zip(nodes, accumulate(written, max, initial=-1), strict=False))

    def is_intact(self, seq: int) -> bool:
        """Whether the message, the tools and all before the message are as they were when it was added."""
        return (
            self._newest_before[seq] < seq
            and self._state.tools.changed_at < seq
            and seq not in self._projected_at
            and seq not in self._state.nodes.origins
        )

    def was_overtaken(self, seq: int) -> bool:
        """Whether the history changed between the start of the reply's step and the reply."""
        place = self._state.replies.get(seq)
        if place is None or place.boundary is None or STEP_START.name not in self._state.latest:
            return False
        return place.boundary <= self._newest_before[seq]
