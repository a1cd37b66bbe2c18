"""Behind the appends: saving checkpoints, and packing settled history into pages."""

from tether_actors.errors import SessionNotFoundError
from tether_actors.log.fold import checkpoint
from tether_actors.log.fold.journal import Journal
from tether_actors.runtime.common.chores import Chore
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.reading.loading import with_pauses


class Upkeep:
    """One session at a time. None of it needs a claim, and any of it may be cut short."""

    def __init__(self, context: Context) -> None:
        self._context = context
        # By token: the log, and whether its session has been closed.
        self._due: dict[int, tuple[Journal, bool]] = {}
        self.chore = Chore(context, self._work)

    def note(self, token: int, journal: Journal, *, closing: bool = False) -> None:
        if self._context.packing is not None and (not closing or checkpoint.due_state(journal, closing=True)):
            self._due[token] = journal, closing
            self.chore.call()

    async def _work(self) -> None:
        while self._due:
            journal, closing = self._due.pop(token := next(iter(self._due)))
            try:
                await self._save(token, journal, closing)
                await self._pack(token, journal)
            except SessionNotFoundError:
                pass
            except Exception as error:
                self._context.reporter.report(journal.header.id, None, "upkeep", error)

    async def _save(self, token: int, journal: Journal, closing: bool) -> None:
        if (state := checkpoint.due_state(journal, closing=closing)) is not None:
            saved = await with_pauses(checkpoint.make(journal, state))
            await self._context.ask(self._context.store.save_checkpoint, token, checkpoint.KEY, saved)

    async def _pack(self, token: int, journal: Journal) -> None:
        assert self._context.packing is not None
        while pages := await self._context.ask(self._context.packing.pack, token):
            for page in pages:
                last = page.stop - 1
                if last < journal.fold.length and page.record(last) == journal.events.record(last):
                    journal.events.adopt(page)
