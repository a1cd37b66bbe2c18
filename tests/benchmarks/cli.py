"""How long `ls` takes, and how long the page takes to open: python -m tests.benchmarks.cli"""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import trio

from tests.support.browser import open_browser
from tests.support.cli import PROGRAM, add_turn, cli, new_log, save, with_host
from tether_actors import Message

_PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def _seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def ls_seconds(sessions, runs=5):
    """The median time of `ls` on a SQLite file, from the start of the process to its end."""

    async def fill(host):
        async def create(numbers):
            for number in numbers:
                async with await host.create(name=f"session-{number}") as session:
                    await session.add(Message.user("Hello"))

        async with trio.open_nursery() as nursery:
            for first in range(50):
                nursery.start_soon(create, range(first, sessions, 50))

    def ls():
        output = subprocess.run([*PROGRAM, "ls", store], capture_output=True, check=True).stdout
        assert output.count(b"\n") == sessions + 1

    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "agents.db")
        with_host(store, fill)
        return statistics.median(_seconds(ls) for _ in range(runs))


def page_seconds(messages, runs=5):
    """The median time from navigation to a painted page, in a new tab of a running Chromium.

    The session has at least this many messages, in turns of a question, a tool call and a 500-byte result.
    """
    log, turns = new_log("long"), -(-messages // 3)
    for turn in range(1, turns + 1):
        add_turn(log, turn, f"Question {turn}: " + "what about this? " * 8, "a line of the result\n" * 24)

    def load(browser):
        page = browser.new_page()
        seconds = _seconds(lambda: (page.goto(path.as_uri()), page.evaluate(_PAINTED)))
        assert page.locator(".row").count() + page.locator(".result").count() == 3 * turns
        page.close()
        return seconds

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.html")
        cli("view", save(Path(folder, "agents.db"), log), "long", "-o", path)
        with open_browser() as browser:
            return statistics.median(load(browser) for _ in range(runs))


if __name__ == "__main__":
    print(f"ls, 10,000 sessions: {ls_seconds(10_000):.2f} s")
    print(f"the page, 10,000 messages: {page_seconds(10_000):.2f} s")
