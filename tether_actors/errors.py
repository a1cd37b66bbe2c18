"""What can go wrong. docs/errors.md says what to do about each."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep in the library the cause was found."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tether_actors."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class TetherError(Exception):
    """The base of every error that this library raises on purpose."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses build their message from their arguments, which pickle would do a second time.
        return BaseException.__new__, (type(self), *self.args), self.__dict__


class ArgumentError(TetherError, ValueError):
    """An id, name, key, offset or setting is not acceptable."""


def check_seconds(what: str, seconds: object) -> None:
    if not isinstance(seconds, int | float) or isinstance(seconds, bool) or not seconds >= 0:
        raise ArgumentError(f"{what} must be a number of seconds from 0 up, got {seconds!r:.40}")


class CatalogError(TetherError, ValueError):
    """An event type or a message projection cannot be defined or registered."""


class SeedError(TetherError, ValueError):
    """A seed is not a whole log, or does not fit its header."""


class EventError(TetherError, ValueError):
    """An event was refused. `seq` is None if it was refused before it had one."""

    def __init__(self, type_name: str, seq: int | None, reason: str) -> None:
        place = "" if seq is None else f" at seq {seq}"
        super().__init__(f"{type_name!r}{place}: {reason}")
        self.type_name = type_name
        self.seq = seq
        self.reason = reason


class PayloadError(EventError):
    """A value is not lossless JSON, is past a limit, or is not what its type declares."""

    def __init__(self, type_name: str, seq: int | None, reason: str, path: str = "$") -> None:
        super().__init__(type_name, seq, f"{path}: {reason}")
        self.path = path


class UnknownEventTypeError(EventError):
    """The catalog does not have the event's type."""


class SurfaceError(EventError):
    """`replace` or `sources` does not fit the visible history."""


class ToolCallError(EventError):
    """The tool call is not pending, or has already started."""


class TurnError(EventError):
    """Turns and steps do not nest, or their numbers do not rise."""


class ProjectionError(EventError):
    """A message projection refused the event, or is missing."""


class KeyConflictError(EventError):
    """The key was used before, for other content."""


class ReentrantAppendError(TetherError):
    """An observer, condition or validator made a call that would have it wait for itself."""


class DuplicateTurnError(TetherError):
    """A turn with this key began at `seq`. `reason` is how it ended, or None while it is open."""

    def __init__(self, key: str, turn: int, seq: int, reason: str | None) -> None:
        ending = "is still open" if reason is None else f"ended as {reason!r}"
        super().__init__(f"the key {key!r} belongs to turn {turn}, which began at seq {seq} and {ending}")
        self.key = key
        self.turn = turn
        self.seq = seq
        self.reason = reason


class CompactionConflictError(TetherError):
    """The messages that were being summarised changed meanwhile."""


class RunFailedError(TetherError):
    """A run has no answer. `status` is its session's, and `reason` says why."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(f"the run has no answer (its session is {status}): {reason}")
        self.status = status
        self.reason = reason


class RetryLater(Exception):
    """Raise it in a served agent to be called again after so many seconds. It uses up no attempt."""

    def __init__(self, seconds: float) -> None:
        check_seconds("RetryLater's pause", seconds)
        super().__init__(seconds)
        self.seconds = seconds


class GiveUp(Exception):
    """Raise it in a served agent, or in its tool, to fail the run at once."""


class DelegationDepthError(TetherError):
    """A spawn would go deeper than the host allows."""


class MissedEventsError(TetherError):
    """An observer was cancelled before it had finished with the events from `start` up to `stop`."""

    def __init__(self, start: int, stop: int) -> None:
        super().__init__(f"the observer's grace period ended; it missed seqs {start} to {stop - 1}")
        self.start = start
        self.stop = stop


class SessionNotFoundError(TetherError, LookupError):
    """The store has no such session."""


class SessionExistsError(TetherError):
    """The id or the name is taken."""


class SessionBusyError(TetherError):
    """A live host has the session open."""


class SessionLostError(TetherError):
    """This host no longer owns the session, and has written nothing since."""


class HasDescendantsError(TetherError):
    """The session has forks or spawned children. `descendants` holds their ids, as text."""

    def __init__(self, session: str, descendants: Sequence[str]) -> None:
        named = ", ".join(descendants[:20]) + (", ..." if len(descendants) > 20 else "")
        super().__init__(f"session {session} has {len(descendants)} descendant(s): {named}")
        self.descendants: tuple[str, ...] = tuple(descendants)


class StoreError(TetherError):
    """The store failed. From an append, it means that nothing was stored."""


class UnsupportedFormatError(StoreError):
    """The data is a newer release's, or must be upgraded first. It was left untouched."""


class CorruptSessionError(StoreError):
    """A stored record is damaged or missing. The events before `seq` are sound."""

    def __init__(self, session_id: object, seq: int, reason: str) -> None:
        super().__init__(f"session {session_id} is damaged at seq {seq}: {reason}")
        self.session_id = session_id
        self.seq = seq


class OutcomeUnknownError(TetherError):
    """A write may or may not have landed. Not a `StoreError`, so that no retry loop doubles it."""


class FormatError(TetherError, ValueError):
    """A file or a provider's message cannot be read."""
