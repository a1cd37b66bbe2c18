"""What a log means at one offset, as a plain value: seqs, numbers and messages, and no events."""

from typing import NamedTuple

import attrs

from tether_actors.log.fold.calls import PendingCall
from tether_actors.log.fold.catalog import Definitions
from tether_actors.log.fold.nodes import Nodes
from tether_actors.log.fold.pending import NONE_PENDING, Pending
from tether_actors.log.fold.tokens import Counted
from tether_actors.log.fold.work import NO_WORK, Status, Work
from tether_actors.log.values.identity import SessionId
from tether_actors.log.values.messages import Message

_NOTHING_COUNTED = Counted()


@attrs.frozen
class Position:
    """The open turn and step, if any, and the last numbers used."""

    turn: int | None = None
    step: int | None = None
    last_turn: int = -1
    last_step: int = -1


class ReplyPlace(NamedTuple):
    """Where an assistant message came among the requests to a model. -1 stands for no such event."""

    # The last event before it after which a model is asked again: a step's start, or a parked call.
    request: int
    # For a message that a step wrote, the last start or end of a step before it.
    boundary: int | None
    # It is sent ahead of the messages that were added after that boundary.
    overtaken: bool = False


@attrs.frozen
class Tools:
    """A digest of the latest request header's tools and instructions, and the seq of their last change."""

    digest: str | None = None
    changed_at: int = -1


@attrs.define(eq=False, weakref_slot=False)
class Fold:
    """The state after `length` events.

    A fold is changed only while it is private, and a refused event leaves it unusable: apply events to a
    `copy()`. Copies share `replies`, `projections` and `blobs`, which only grow, by seq.
    """

    definitions: Definitions
    session_id: SessionId
    length: int = 0
    nodes: Nodes = attrs.Factory(Nodes)
    # The seq of the last event of each type.
    latest: dict[str, int] = attrs.Factory(dict)
    pending: Pending = NONE_PENDING
    position: Position = Position()
    replies: dict[int, ReplyPlace] = attrs.Factory(dict)
    # For each event that a projection applied to, the messages that it changed; None for offloaded media.
    projections: dict[int, dict[int, Message | None]] = attrs.Factory(dict)
    tools: Tools = Tools()
    work: Work = NO_WORK
    counted: Counted = _NOTHING_COUNTED
    revision: int = 0
    replace_generation: int = 0
    content_generation: int = 0
    # The digests of the blobs that each event names, for those that name any.
    blobs: dict[int, tuple[str, ...]] = attrs.Factory(dict)

    def copy(self) -> "Fold":
        return Fold(
            self.definitions,
            self.session_id,
            self.length,
            self.nodes.copy(),
            self.latest.copy(),
            self.pending,
            self.position,
            self.replies,
            self.projections,
            self.tools,
            self.work,
            self.counted,
            self.revision,
            self.replace_generation,
            self.content_generation,
            self.blobs,
        )

    def branch(self, session_id: SessionId) -> "Fold":
        """A copy that can go another way, as another session."""
        fold = self.copy()
        fold.session_id = session_id
        fold.pending = Pending(attrs.evolve(call, session_id=session_id) for call in self.pending)
        fold.nodes.unshare()
        fold.replies, fold.projections = self.replies.copy(), self.projections.copy()
        fold.blobs = self.blobs.copy()
        fold.forget_later()
        return fold

    def forget_later(self) -> None:
        """Drop what abandoned copies added to the shared parts."""
        self.nodes.forget_from(self.length)
        for by_seq in (self.replies, self.projections, self.blobs):
            while by_seq and next(reversed(by_seq)) >= self.length:
                by_seq.popitem()

    @property
    def status(self) -> Status:
        return self.work.status(self.position.turn is not None, self.pending)

    @property
    def wake_at(self) -> int | None:
        """The earliest time at which a timer, an expiry or a retry is due."""
        times = [self.pending.next_expiry, self.work.retry_at, *[timer.at for timer in self.work.timers]]
        return min([time for time in times if time is not None], default=None)

    def call_from(self, origin: str) -> PendingCall | None:
        return self.pending.named(("origin", origin))

    def call_handed_to(self, child: str) -> PendingCall | None:
        return self.pending.named(("child", child))

    def change_call(self, old: PendingCall, new: PendingCall) -> None:
        self.pending = self.pending.changing(old, new)

    def projected_at(self) -> dict[int, int]:
        return {seq: at for at, seqs in self.projections.items() if at < self.length for seq in seqs}
