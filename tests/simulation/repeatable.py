"""Making all that the library takes from chance, the time or an address follow a seed."""

import contextlib
import itertools
import random
import secrets
import time
import uuid

import pytest
import trio
import uuid6

from tests.support.scheduling import seeded_scheduler
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.serving.job import Job
from tether_actors.stores.sql.database import Database

_START_MS = 1_800_000_000_000


@contextlib.contextmanager
def repeatable(seed):
    """The stores' time follows trio's. The hosts' does not, and is never twice the same."""
    rng, state, serial = random.Random(f"ids {seed}"), random.getstate(), itertools.count()
    with pytest.MonkeyPatch.context() as patch, seeded_scheduler(seed):
        patch.setattr(time, "time_ns", itertools.count(_START_MS * 10**6, 10**6).__next__)
        patch.setattr(Database, "now", lambda db: _START_MS + round(1000 * trio.current_time()))
        patch.setattr(secrets, "randbelow", rng.randrange)
        patch.setattr(secrets, "randbits", rng.getrandbits)
        patch.setattr(uuid, "uuid4", lambda: uuid.UUID(int=rng.getrandbits(128)))
        patch.setattr(uuid6, "_last_v7_timestamp", None)
        # These are kept in sets, whose order would follow their addresses.
        patch.setattr(Actor, "__hash__", lambda actor: actor.token)
        patch.setattr(Job, "__hash__", lambda job: vars(job).setdefault("serial", next(serial)))
        random.seed(f"jitter {seed}")
        try:
            yield
        finally:
            random.setstate(state)
