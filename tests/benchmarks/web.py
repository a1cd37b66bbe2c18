"""How soon `web` paints, and shows a new event: python -m tests.benchmarks.web"""

import argparse
import logging
import statistics
import tempfile
import time
from pathlib import Path

import trio

import tether_actors as ta
from tests.benchmarks.finding import fill
from tests.support import long_run
from tests.support.browser import open_browser, serving
from tests.support.waiting import agent, start

# Gives the time of the frame after the one in which an element has the text.
_WHEN_SHOWN = """([selector, text]) => new Promise((done) => {
  const look = () => [...document.querySelectorAll(selector)].at(-1)?.textContent.includes(text)
    ? requestAnimationFrame(() => done(Date.now() / 1000)) : requestAnimationFrame(look);
  look();
})"""


def _first_paint(browser, store, place, selector):
    """With a server that has read nothing yet."""
    with serving(store) as address:
        page, began = browser.new_page(), time.time()
        page.goto(address + place, wait_until="commit")
        seconds = page.evaluate(_WHEN_SHOWN, [selector, ""]) - began
        page.close()
        return seconds


def _delays(browser, store, place, count):
    """The list beside the conversation goes on being refreshed meanwhile."""

    async def say(host, text):
        async with await host.open("long") as session:
            await session.add(ta.Message.user(text))
            return time.time()

    with serving(store) as address, ta.BackgroundHost(store) as background:
        page = browser.new_page()
        page.goto(address + place)
        page.locator(".entry").first.wait_for()
        page.locator(".row").first.wait_for(state="attached")
        page.get_by_text("Loading earlier messages").wait_for(state="detached")
        for number in range(count):
            text = f"<{place} {number}>"
            time.sleep(0.3 + number / 100)
            page.evaluate(f"(given) => {{ window.shown = ({_WHEN_SHOWN})(given) }}", [".row", text])
            stored = background.call(say, text)
            yield page.evaluate("window.shown") - stored
        page.close()


async def _write(store, users, turns):
    await fill(store, range(users), 100)
    async with ta.open_host(store) as host, await host.create(name="long") as session:
        await long_run.write(session, turns)
    async with ta.open_host(store) as host, host.serve(agent):
        for number in range(60):
            await start(host, "broken", f"failed-{number}")


def main(users, turns, repeats):
    many = f"{100 * users:,} sessions"
    filters = {many: "", f"{many}, by a label": "&label=user%3D0", f"{many}, by a status": "&only=failed"}
    paints = [(what, f"#{filter}", ".entry") for what, filter in filters.items()]
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "agents.db")
        trio.run(_write, store, users, turns)
        with open_browser() as browser:
            for what, place, selector in [*paints, ("the long run", "#long", ".row")]:
                times = [_first_paint(browser, store, place, selector) for _ in range(repeats)]
                print(f"first paint, {what}: {1000 * statistics.median(times):.0f} ms")
            for what, filter in filters.items():
                delays = [1000 * each for each in _delays(browser, store, f"#long{filter}", 4 * repeats)]
                median, slowest = statistics.median(delays), max(delays)
                print(f"a new event, {what}: median {median:.0f} ms, slowest {slowest:.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1000, help="each has 100 sessions")
    parser.add_argument("--turns", type=int, default=1000, help="of the long run")
    parser.add_argument("--repeats", type=int, default=5)
    logging.disable()  # The sessions that are made to fail would each print a traceback.
    main(**vars(parser.parse_args()))
