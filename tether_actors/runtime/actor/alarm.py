"""Waking a session that is open. No worker can claim it, so its own host must keep its time."""

import trio

from tether_actors.runtime.common.context import Context

# The store's clock and trio's may drift apart.
_LONGEST_SLEEP = 600


class Alarm:
    def __init__(self, context: Context, token: int, at: int) -> None:
        self.at = at
        self._scope = trio.CancelScope()
        context.start_soon(self._run, context, token)

    def cancel(self) -> None:
        self._scope.cancel()

    @trio.lowlevel.enable_ki_protection
    async def _run(self, context: Context, token: int) -> None:
        with self._scope:
            while (left := self.at - context.store.now()) > 0:  # noqa: ASYNC110
                await trio.sleep(min(left / 1000, _LONGEST_SLEEP))
            context.announce(token)
