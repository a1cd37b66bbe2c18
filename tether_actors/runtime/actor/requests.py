"""What may be asked of an actor: a read, a write, a plan or a delivery."""

import contextvars
import enum
from collections.abc import Callable
from typing import Any

import trio
from trio.lowlevel import Abort, reschedule

from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.plans.results import Drafts
from tether_actors.log.values.event import Prepared
from tether_actors.stores.values import NewSession


class Run:
    """Requests that must have no hole among them: once an unawaited write fails, the rest are refused."""

    __slots__ = ("failure", "raised")

    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self.raised = False


class Progress(enum.Enum):
    QUEUED = enum.auto()  # A cancellation withdraws it.
    BOUND = enum.auto()  # It will be seen through: the actor has taken it, or it holds finished work.
    UNAWAITED = enum.auto()  # It will be seen through, and nobody waits.
    OVER = enum.auto()  # Answered or withdrawn.


QUEUED, BOUND, UNAWAITED, OVER = Progress


class Request:
    __slots__ = ("error", "progress", "result", "run", "task")

    def __init__(self, run: Run) -> None:
        self.run = run
        self.progress = QUEUED
        self.task: trio.lowlevel.Task | None = None
        self.result: Any = None
        self.error: BaseException | None = None

    def answer(self) -> None:
        self.progress = OVER
        if self.task is not None:
            reschedule(self.task)

    def withdraw(self, _: object) -> Abort:
        # Trio calls this at the moment of cancellation, so a request is withdrawn or taken, never both.
        if self.progress is not QUEUED:
            return Abort.FAILED
        self.progress, self.task = OVER, None
        return Abort.SUCCEEDED


class Read(Request):
    """Its answer is what `inspect` makes of the stored log."""

    __slots__ = ("inspect",)

    def __init__(self, run: Run, inspect: Callable[[Journal], Any]) -> None:
        Request.__init__(self, run)
        self.inspect = inspect


class Write(Request):
    """Its answer is the batch's events, or those that were first written under its key."""

    __slots__ = ("batch", "key")

    def __init__(self, run: Run, batch: list[Prepared], key: str | None = None) -> None:
        Request.__init__(self, run)
        self.batch = batch
        self.key = key


class Plan(Request):
    """A write of what `decide` makes of the stored log. That runs with its caller's context variables."""

    __slots__ = ("children", "decide", "joins_tail", "key", "on_staged", "variables")

    def __init__(self, run: Run, decide: Callable[[Journal], list[Prepared]], key: str | None = None) -> None:
        Request.__init__(self, run)
        self.decide = decide
        # It reads the staged log, and so can share a commit with what is queued before it.
        self.joins_tail = False
        # To be created with its events, if it has any.
        self.children: tuple[NewSession, ...] = ()
        self.key = key
        self.on_staged: Callable[[Journal], object] | None = None
        self.variables = contextvars.copy_context()


class Deliver(Request):
    """One write of the waiting posts, of what the time has brought, and last of what `then` makes of that.

    With `repair`, it closes what no scope stands behind. Its answer is whether `then` added anything.
    """

    __slots__ = ("fetch", "repair", "then")

    def __init__(
        self, *, fetch: bool = True, repair: bool = False, then: Callable[[Snapshot], Drafts] | None = None
    ) -> None:
        Request.__init__(self, Run())
        self.fetch = fetch
        self.repair = repair
        self.then = then
