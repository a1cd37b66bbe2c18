"""What turns, steps and tool runs share: each closes what it opened, however it is left."""

import abc
import itertools
from collections.abc import Callable
from typing import Any, Self

import trio

from tether_actors.backoff import pause_after
from tether_actors.errors import (
    CorruptSessionError,
    StoreError,
    TetherError,
    TurnError,
    UnsupportedFormatError,
)
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.event import Draft, Event, Prepared
from tether_actors.log.values.event_type import EventType
from tether_actors.log.values.sanitize import sanitize
from tether_actors.runtime.actor.handle import Handle
from tether_actors.runtime.actor.requests import Request, Run

_MAX_ERROR_TEXT = 10_000
# The errors of a store that no waiting cures.
DAMAGE = CorruptSessionError, UnsupportedFormatError


def contains(error: BaseException | None, *kinds: type[BaseException]) -> bool:
    return error is not None and BaseExceptionGroup("", [error]).subgroup(kinds) is not None


def is_failure(error: BaseException | None) -> bool:
    """As against a cancellation or a Ctrl-C."""
    return contains(error, Exception)


def describe(error: BaseException | None) -> str:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return str(sanitize(error))[:_MAX_ERROR_TEXT]


class Scope(abc.ABC):
    """Entering is a checkpoint. Leaving is not: it waits for any commit even under cancellation."""

    def __init__(self, handle: Handle, turn_number: int | None = None) -> None:
        self._turn_number = turn_number
        self._handle = handle
        self._actor = handle.actor
        self._entered = self._is_open = False
        # The request in which its end rides with a later commit.
        self._ride: Request | None = None

    @abc.abstractmethod
    async def _open(self) -> None: ...

    @abc.abstractmethod
    def _closers(self, snapshot: Snapshot, error: BaseException | None) -> list[Draft[Any]]: ...

    def _bare_end(self) -> Prepared | None:
        """The scope's end, if that is all that there is to write after a block that raised nothing."""
        return None

    def _after(self) -> None:  # noqa: B027
        """Called last, whether or not the scope could be opened or closed."""

    def _absorbs(self, error: BaseException) -> bool:
        return False

    @trio.lowlevel.enable_ki_protection
    async def __aenter__(self) -> Self:
        if self._entered:
            raise RuntimeError("a scope can be entered only once")
        self._entered = True
        try:
            await self._open()
        except BaseException:
            self._after()
            raise
        self._is_open = True
        self._actor.life.begin(self)
        return self

    @trio.lowlevel.enable_ki_protection
    async def _leave(self, error: BaseException | None) -> bool:
        self._is_open, actor = False, self._actor
        try:
            end = self._bare_end() if error is None and actor.activity.service is not None else None
            self._ride = None if end is None else actor.let_ride(end)
            if error is not None and self._absorbs(error):  # It is a result.
                await self._commit_finished(lambda snapshot: self._closers(snapshot, error))
            elif self._ride is None:
                closing = actor.planned(Run(), lambda snapshot: self._closers(snapshot, error))
                await actor.mailbox.call_uninterrupted(closing)
            actor.life.finish(*filter(self._has_closed, actor.life.unfinished))
        except TetherError:
            if error is None or self._absorbs(error):
                raise
        finally:
            self._after()
        return error is not None and self._absorbs(error)

    async def _hold_back(self) -> None:
        if self._actor.activity.service is not None:
            await self._actor.activity.service.hold_back()

    def _has_closed(self, scope: object) -> bool:
        """Whether this scope's closers leave nothing of that one to repair."""
        return scope is self

    def _check_open(self, type: EventType[Any]) -> None:
        if not self._is_open:
            raise TurnError(type.name, None, f"the {self.__class__.__name__.lower()} scope is not open")

    async def _commit_finished(self, plan: Callable[[Snapshot], list[Draft[Any]]]) -> list[Event]:
        """Commit finished work, whatever has been cancelled or has failed before it."""
        actor = self._actor
        actor.refuse_reentry()
        for failures in itertools.count(1):
            try:
                events: list[Event] = await actor.mailbox.call_uninterrupted(actor.planned(Run(), plan))
                break
            except StoreError as error:
                # Nobody can repeat the call for a served agent, so its work is held until it is cancelled.
                service = actor.activity.service
                if service is None or service.is_cancelled or isinstance(error, DAMAGE):
                    raise
            with trio.CancelScope(shield=True):
                await trio.sleep(pause_after(failures, first=0.05, longest=1))
        return events
