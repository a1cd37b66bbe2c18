"""A session's life on one host, as a state machine. It does no I/O, and nothing else changes its state."""

import enum

from tether_actors.errors import SessionLostError, TetherError
from tether_actors.log.values.identity import SessionId


class State(enum.Enum):
    CLAIMING = enum.auto()
    LOADING = enum.auto()
    REPAIRING = enum.auto()
    OPEN = enum.auto()
    LOST = enum.auto()  # The claim is gone. Requests are refused until the handles are closed.
    CLOSING = enum.auto()  # The mailbox is shut, and then the claim is released.
    ENDED = enum.auto()


_NEXT = {
    State.CLAIMING: (State.LOADING, State.ENDED),
    State.LOADING: (State.REPAIRING, State.OPEN, State.ENDED),
    State.REPAIRING: (State.OPEN, State.LOST, State.CLOSING),
    State.OPEN: (State.LOST, State.CLOSING),
    State.LOST: (State.CLOSING,),
    State.CLOSING: (State.ENDED,),
    State.ENDED: (),
}


class Reference:
    """One handle's share in keeping a session open, and the failure of its closing, if any."""

    __slots__ = ("error", "opener", "since")

    def __init__(self, since: float, opener: object) -> None:
        self.opener = opener
        self.since = since
        self.error: TetherError | None = None


class Life:
    __slots__ = ("_holds", "_last_to_leave", "_unfinished", "id", "loss", "state")

    def __init__(self, id: SessionId) -> None:
        self.id = id
        self.state = State.CLAIMING
        # Why nothing more may be written, once that is so.
        self.loss: SessionLostError | None = None
        self._holds: dict[Reference, None] = {}
        self._last_to_leave: Reference | None = None
        # What has begun in the log and has not been ended there: scopes, and a crash.
        self._unfinished: list[object] = []

    def _move(self, to: State) -> None:
        if to not in _NEXT[self.state]:
            raise RuntimeError(f"session {self.id} cannot go from {self.state.name} to {to.name}")
        self.state = to

    def claimed(self) -> None:
        self._move(State.LOADING)

    def loaded(self, *, must_repair: bool) -> None:
        self._move(State.REPAIRING if must_repair else State.OPEN)
        if must_repair:
            self.begin(State.REPAIRING)

    def repaired(self) -> None:
        if self.state is State.REPAIRING:
            self._move(State.OPEN)
            self.finish(State.REPAIRING)

    def lose(self, why: str = "another host has claimed it") -> SessionLostError:
        if self.state in (State.REPAIRING, State.OPEN):
            self._move(State.LOST)
        self.loss = SessionLostError(f"session {self.id} is no longer this host's: {why}; open it again")
        return self.loss

    def close(self) -> None:
        self._move(State.CLOSING)

    def end(self) -> None:
        self._move(State.ENDED)

    @property
    def is_serving(self) -> bool:
        return self.state is State.OPEN or self.state is State.REPAIRING or self.state is State.LOST

    @property
    def holds(self) -> int:
        return len(self._holds)

    @property
    def held_since(self) -> float:
        """When the oldest of its handles was opened."""
        return next((hold.since for hold in self._holds), float("inf"))

    def is_held_by(self, opener: object) -> bool:
        return any(hold.opener is opener for hold in self._holds)

    def hold(self, now: float, opener: object) -> Reference:
        self._holds[hold := Reference(now, opener)] = None
        self._last_to_leave = None
        return hold

    def let_go(self, hold: Reference) -> None:
        del self._holds[hold]
        if not self._holds:
            self._last_to_leave = hold

    def is_left_to(self, hold: Reference) -> bool:
        """Whether it falls to this hold to close the session: it left last, and nobody has come since."""
        return self._last_to_leave is hold

    @property
    def unfinished(self) -> tuple[object, ...]:
        """While there is any, the session is released as unclean, and its next opener repairs it."""
        return tuple(self._unfinished)

    def begin(self, work: object) -> None:
        self._unfinished.append(work)

    def finish(self, *work: object) -> None:
        self._unfinished = [each for each in self._unfinished if each not in work]
