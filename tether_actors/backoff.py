"""How long to pause before trying again."""

import random


def pause_after(failures: int, *, first: float, longest: float, jitter: bool = False) -> float:
    """It doubles with each failure. With `jitter` it is up to a third shorter, to spread a crowd."""
    pause = min(first * 2.0 ** min(failures - 1, 32), longest)
    return pause * random.uniform(2 / 3, 1) if jitter else pause
