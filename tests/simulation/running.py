"""Running seeds, each in a trio run of its own, under a mock clock."""

from collections import Counter

import trio
import trio.testing

from tests.simulation.repeatable import repeatable
from tests.simulation.runs import world as runs
from tests.simulation.sessions import world as sessions
from tests.simulation.stores import in_memory


async def _simulate(seed, open_store):
    """A world of hand-made turns and edits for one seed in four, and of served runs for the others."""
    world = sessions if seed % 4 == 0 else runs
    async with open_store(seed) as store:
        return await world.simulate(seed, store)


def run(seeds, open_store=in_memory):
    """Gives a count of what happened."""
    seen = Counter()
    for seed in seeds:
        try:
            with repeatable(seed):
                seen += trio.run(
                    _simulate, seed, open_store, clock=trio.testing.MockClock(autojump_threshold=0)
                )
        except BaseException as error:
            error.add_note(f"The simulation failed at seed {seed}. Repeat it with --seeds {seed}:{seed + 1}")
            raise
    return seen
