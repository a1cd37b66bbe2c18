"""Finding which followed sessions have changed, when the store says only that some session may have."""

from collections.abc import Mapping

import trio

from tether_actors.errors import TetherError
from tether_actors.runtime.common.chores import Chore
from tether_actors.runtime.common.context import Context

# It rests for this many times as long as a look took, which bounds its share of a core.
_REST = 80
_LONGEST_REST_SECONDS = 1
_FEW = 8


class LengthWatcher:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lengths: Mapping[int, int] = {}
        self.chore = Chore(context, self._look)

    def notify(self, token: int | None) -> None:
        context = self._context
        if token is None and len(context.changes.watched) > _FEW:
            self.chore.call()
        else:
            context.changes.notify(token)

    async def _look(self) -> None:
        context, began = self._context, trio.current_time()
        watched, before = context.changes.watched, self._lengths
        try:
            self._lengths = await context.ask(context.store.lengths, watched)
        except TetherError:  # Each feed will meet the failure for itself.
            self._lengths = {}
        for token in watched:
            if self._lengths.get(token, -1) != before.get(token):
                context.changes.notify(token)
        await trio.sleep(min(_REST * (trio.current_time() - began), _LONGEST_REST_SECONDS))
