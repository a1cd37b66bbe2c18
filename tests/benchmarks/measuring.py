"""What the workloads share."""

import gc
import random
import time
import uuid
from pathlib import Path

import attrs
import trio

clock = time.perf_counter

_rng = random.Random(0)
_WORDS = ["".join(_rng.choices("etaoinshrdlu", k=_rng.randint(2, 9))) for _ in range(5000)]


@attrs.frozen
class Job:
    """`scale` is 1 for a real run, and far less for the one that only checks that everything works."""

    folder: str
    scale: float
    postgres: str | None

    def size(self, full):
        return max(2, round(full * self.scale))

    def new_file(self):
        return str(Path(self.folder) / f"{uuid.uuid4().hex}.db")


def text():
    return " ".join(_rng.choices(_WORDS, k=90))[:400].ljust(400, ".")


def conversation(length):
    return [(("user", "assistant")[index % 2], text()) for index in range(length)]


async def seconds_each(step, items, at_most=1.5):
    """The mean time of `await step(item)`. A slow contender is stopped after `at_most` seconds."""
    gc.collect()
    start, done = clock(), 0
    for item in items:
        await step(item)
        done += 1
        if done % 4 == 0 and clock() - start > at_most:
            break
    return (clock() - start) / done


class LongestStep(trio.abc.Instrument):
    """From the end of one wait for I/O to the start of the next, nothing new can be served."""

    longest = longest_collection = 0
    since = None

    def on_collection(self, phase, info):
        if phase == "start":
            self.collecting_since = clock()
        else:
            self.longest_collection = max(self.longest_collection, clock() - self.collecting_since)

    def after_io_wait(self, timeout):
        self.since = clock()

    def before_io_wait(self, timeout):
        if self.since is not None:
            self.longest = max(self.longest, clock() - self.since)
