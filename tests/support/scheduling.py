"""Making trio's order of tasks follow a seed."""

import contextlib

import trio
import trio.testing


@contextlib.contextmanager
def seeded_scheduler(seed):
    run = trio._core._run
    run._ALLOW_DETERMINISTIC_SCHEDULING = True
    run._r.seed(seed)
    try:
        yield
    finally:
        run._ALLOW_DETERMINISTIC_SCHEDULING = False
