"""Which sessions a worker had when it died."""

import trio

import tether_actors as ta

_MOST = 1000
_SECONDS_BETWEEN_LOOKS = 0.7


def _claim(info: ta.SessionInfo) -> tuple[int, int, int]:
    return info.token, info.epoch, info.next_offset


class DeadWorkers:
    """A live worker's session is unattended too, until it has taken a post. So it takes two looks to tell."""

    def __init__(self, host: ta.Host) -> None:
        self._host = host
        self._suspects: set[tuple[int, int, int]] = set()
        self._dead: dict[tuple[int, int, int], ta.SessionInfo] = {}

    def had(self, info: ta.SessionInfo) -> bool:
        return info.owner is not None and _claim(info) in self._dead

    @property
    def sessions(self) -> list[ta.SessionInfo]:
        return sorted(self._dead.values(), key=lambda info: info.updated_at, reverse=True)

    async def _look(self) -> None:
        infos = await self._host.list_sessions(unattended=True, order="updated", limit=_MOST)
        if len(infos) == _MOST:  # A long queue of input would hide them.
            infos += await self._host.list_sessions(unattended=True, status="running", limit=_MOST)
        at_rest = "idle", "stopped", "failed"
        found = {
            _claim(each): each for each in infos if each.owner is not None and each.status not in at_rest
        }
        self._dead = {claim: info for claim, info in found.items() if claim in self._suspects}
        self._suspects = set(found)

    async def find(self) -> None:
        await self._look()
        if self._suspects != set(self._dead):
            await self.find_later()

    async def find_later(self) -> None:
        await trio.sleep(_SECONDS_BETWEEN_LOOKS)
        await self._look()
