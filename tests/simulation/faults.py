"""An unreliable store: each of its calls may be slow, refused, lost or late, and it may lose its tail."""

import contextlib
import copy
import inspect

import trio

import tether_actors as ta
from tests.support import Rigged
from tether_actors.stores import (
    Connection,
    Forgetting,
    Indexing,
    MemoryStore,
    NotStoredError,
    Packed,
    Rows,
    Scheduling,
)

METHODS = [
    name
    for name, method in (vars(Connection) | vars(Scheduling) | vars(Indexing) | vars(Forgetting)).items()
    if inspect.iscoroutinefunction(method)
]


def _passed_on(name):
    return lambda self, *arguments: getattr(self._inner, name)(*arguments)


class _Able:
    def __init__(self, inner):
        self._inner = inner

    def __getattr__(self, name):
        return getattr(self._inner, name)

    @contextlib.asynccontextmanager
    async def connect(self, host_id, notify):
        async with self._inner.connect(host_id, notify) as connection:
            yield _Able(connection)

    lengths, list_due, write_marked, post_waking, create_labelled = map(
        _passed_on, ["lengths", "list_due", "write_marked", "post_waking", "create_labelled"]
    )

    update, select, delete_some, posts_for, rewrite = map(
        _passed_on, ["update", "select", "delete_some", "posts_for", "rewrite"]
    )

    async def pack(self, token):
        """The host asks until there are none, so give the first page one time in two."""
        self._has_packed = not vars(self).get("_has_packed")
        runs, _ = await self.read_runs(token, 0, 8)
        return [run for run in runs if isinstance(run, Packed) and self._has_packed]

    async def read_runs(self, token, start, stop):
        first = start - start % 8
        records, length = await self._inner.read(token, first, min(stop - first, 20))
        pages = [Packed.pack(first + at, records[at : at + 8]) for at in range(0, len(records) - 7, 8)]
        rest = records[8 * len(pages) :]
        return [*pages, *[Rows(first + 8 * len(pages), rest)] * bool(rest)], length


class Faults:
    def __init__(self, rng, network):
        self.rng = rng
        self.network = network
        self.store = MemoryStore()
        self.rate = rng.choice([0, 0.02, 0.1, 0.25])
        self.is_able = rng.random() < 0.6  # Whether the store has the optional abilities.
        self._era = 0
        self._standby = None

    def rigged(self):
        rig = Rigged(self.store, **dict.fromkeys(METHODS, self._unreliable))
        return _Able(rig) if self.is_able else rig

    async def _unreliable(self, real):
        rng, era = self.rng, self._era

        async def call():
            if era != self._era:
                raise OSError("the server has gone")
            return await real()

        await trio.sleep(rng.choice([0, 0, 0.01, 0.3]))
        faults = ["refuse", "fail", "lose", "hang", "hang after", "late", "late and silent"]
        fault = rng.choice(faults) if rng.random() < self.rate else ""
        if fault.startswith("late"):
            self.network.start_soon(self._arrive_late, call, rng.choice([0.01, 1, 9, 20]))
        if fault in ("refuse", "fail", "late"):
            raise NotStoredError("refused") if fault == "refuse" else OSError("failed")
        if fault in ("hang", "late and silent"):
            await trio.sleep_forever()
        result = await call()
        await trio.sleep(float("inf") if fault == "hang after" else rng.choice([0, 0.01]))
        if fault == "lose" or era != self._era:
            raise OSError("the answer was lost")
        return result

    async def _arrive_late(self, call, delay):
        await trio.sleep(delay)
        with contextlib.suppress(ta.TetherError, OSError):
            await call()

    def stop_replicating(self):
        state = {name: value for name, value in vars(self.store).items() if name not in ("_hosts", "_serial")}
        headers = {id(session.header): session.header for session in self.store._by_token.values()}
        self._standby = copy.deepcopy(state, headers)

    def fail_over(self):
        """Go back to the standby's state. The calls on their way die with the old server."""
        tokens = set(self.store._by_token)
        vars(self.store).update(self._standby)
        self._era += 1
        for notify in self.store._hosts.values():
            for token in tokens:
                notify(token)

    def records(self):
        """Each session's whole log, by id, as the store has it now."""

        def whole(session):
            return [*(whole(session.base)[: session.shared] if session.shared else ()), *session.records]

        return {session.header.id: whole(session) for session in self.store._by_token.values()}
