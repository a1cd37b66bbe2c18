"""What every contender runs. A turn is a scripted model call, a tool call and a second model call."""

import json
import random
import statistics
import subprocess
import sys
import time

PRODUCERS = 20
WARM_UP = 20
ARGUMENTS = '{"query": "order 17"}'
FOUND = "result " * 60
ANSWER = "answer " * 60


def question():
    """It carries the time of its enqueue, by a clock that all processes share."""
    return f"{time.monotonic()} " + "question " * 20


def gap():
    return random.uniform(0.1, 0.3)


class Tally:
    def __init__(self):
        self.delays = []
        self.endings = []

    def begin(self, asked):
        self.delays.append(time.monotonic() - float(asked.split()[0]))

    def end(self):
        self.endings.append(None)  # Appending needs no lock, and some contenders use threads.


def start(job, **options):
    command = [sys.executable, "-m", "tests.benchmarks.turns", "--job", json.dumps(job)]
    return subprocess.Popen(command, text=True, **options)


async def run(job, worker):
    """The clock runs from the first enqueue until the store has every outcome."""

    async def until(count):
        deadline = time.monotonic() + 240
        while len(worker.tally.endings) < count or not await worker.is_quiet():
            assert time.monotonic() < deadline, "the turns did not end"
            await worker.sleep(0.005)

    await worker.enqueue_all([f"warm-{number}" for number in range(WARM_UP)])
    await until(WARM_UP)
    await worker.sleep(0.5)
    names = [f"chat-{number}" for number in range(job["turns"])]
    began, cpu = time.monotonic(), time.process_time()
    await worker.enqueue_all(names)
    await until(WARM_UP + len(names))
    rate, cpu = len(names) / (time.monotonic() - began), (time.process_time() - cpu) / len(names)
    await worker.verify(names)

    worker.tally.delays.clear()
    with start(job | {"role": "lone producer"}) as producer:
        while producer.poll() is None:
            await worker.sleep(0.25)
    assert producer.returncode == 0
    await until(WARM_UP + len(names) + job["lone"])
    return {"turns/s": rate, "CPU ms": 1e3 * cpu, "lone ms": 1e3 * statistics.median(worker.tally.delays)}
