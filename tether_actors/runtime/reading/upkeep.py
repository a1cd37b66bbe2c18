"""Behind the appends: saving checkpoints, and packing settled history into pages."""

import math

import trio

from tether_actors.errors import SessionNotFoundError
from tether_actors.log.fold import checkpoint
from tether_actors.log.fold.journal import Journal
from tether_actors.runtime.common.chores import Chore
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.reading.loading import with_pauses

_HEAD_START_SECONDS = 0.25
_REST_SECONDS = 0.002
_BACKLOG_BYTES = 8 << 20
_PATIENCE_SECONDS = 1


class Upkeep:
    """One session at a time. None of it needs a claim, and any of it may be cut short."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._due: dict[int, Journal] = {}
        # The weights of those whose sessions have been closed, since nothing else need be holding them.
        self._backlog: dict[int, int] = {}
        self._backlog_bytes = 0
        self._progress = trio.Event()
        self._worked_at = -math.inf
        self._is_leaving = trio.Event()
        self.chore = Chore(context, self._work)

    def note(self, token: int, journal: Journal, *, closing: bool = False) -> None:
        if not self._context.store.is_durable:
            return
        if not closing or token in self._due or checkpoint.due_state(journal, closing=True):
            self._due[token] = journal
            self._drop_from_backlog(token)
            if closing:
                self._backlog[token] = journal.events.weight
                self._backlog_bytes += self._backlog[token]
            self.chore.call()

    def _drop_from_backlog(self, token: int) -> None:
        self._backlog_bytes -= self._backlog.pop(token, 0)

    async def keep_pace(self, token: int) -> None:
        """Holds back a closer whose log waits behind too many others, or memory would grow without end."""
        if token not in self._backlog:
            return
        with trio.move_on_after(_PATIENCE_SECONDS):
            while token in self._backlog and self._backlog_bytes - self._backlog[token] > _BACKLOG_BYTES:
                await self._progress.wait()

    async def finish(self) -> None:
        self._is_leaving.set()
        await self.chore.wait_idle()

    async def _work(self) -> None:
        # A burst of writes is often followed at once by a read or a fork, which should not wait behind this.
        if trio.current_time() - self._worked_at > _HEAD_START_SECONDS:
            with trio.move_on_after(_HEAD_START_SECONDS):
                await self._is_leaving.wait()
        while self._due:
            journal = self._due.pop(token := next(iter(self._due)))
            closing = token in self._backlog
            self._drop_from_backlog(token)
            self._progress.set()
            self._progress = trio.Event()
            try:
                await self._save(token, journal, closing)
                await self._pack(token, journal)
            except SessionNotFoundError:
                pass
            except Exception as error:
                self._context.reporter.report(journal.header.id, None, "upkeep", error)
        self._worked_at = trio.current_time()

    async def _rest(self) -> None:
        """A call takes several rounds of the scheduler, and should not meet this work in each."""
        is_urgent = self._is_leaving.is_set() or self._backlog_bytes > _BACKLOG_BYTES
        await trio.sleep(0 if is_urgent else _REST_SECONDS)

    async def _save(self, token: int, journal: Journal, closing: bool) -> None:
        if (state := checkpoint.due_state(journal, closing=closing)) is not None:
            saved = await with_pauses(checkpoint.make(journal, state), self._rest)
            await self._context.ask(
                self._context.store.save_checkpoint, token, checkpoint.KEY, saved, journal.fold.length
            )

    async def _pack(self, token: int, journal: Journal) -> None:
        while pages := await self._context.ask(self._context.store.pack, token):
            for page in pages:
                last = page.stop - 1
                if last < journal.fold.length and page._record(last) == journal.events.record(last):
                    journal.events.adopt(page)
