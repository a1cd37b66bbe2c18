"""How soon `web` paints, and shows a new event: python -m tests.benchmarks.web"""

import statistics
import tempfile
import time
from pathlib import Path

import trio

import tether_actors as ta
from tests.benchmarks.finding import fill
from tests.support import long_run
from tests.support.browser import open_browser, serving

# Gives the time of the frame after the one in which an element has the text.
_WHEN_SHOWN = """([selector, text]) => new Promise((done) => {
  const look = () => [...document.querySelectorAll(selector)].at(-1)?.textContent.includes(text)
    ? requestAnimationFrame(() => done(Date.now() / 1000)) : requestAnimationFrame(look);
  look();
})"""


def _first_paint(browser, store, place, selector):
    """With a server that has read nothing yet."""
    with serving(store) as address:
        page, start = browser.new_page(), time.time()
        page.goto(address + place, wait_until="commit")
        seconds = page.evaluate(_WHEN_SHOWN, [selector, ""]) - start
        page.close()
        return seconds


def _delays(browser, store):
    async def say(host, text):
        async with await host.open("long") as session:
            await session.add(ta.Message.user(text))
            return time.time()

    with serving(store) as address, ta.BackgroundHost(store) as background:
        page = browser.new_page()
        page.goto(f"{address}#long")
        page.locator(".row").nth(1000).wait_for(state="attached")
        for number in range(20):
            time.sleep(0.3 + number / 100)
            page.evaluate(f"(given) => {{ window.shown = ({_WHEN_SHOWN})(given) }}", [".row", f"<{number}>"])
            stored = background.call(say, f"<{number}>")
            yield page.evaluate("window.shown") - stored


async def _write(store):
    await fill(store, range(1000), 100)
    async with ta.open_host(store) as host, await host.create(name="long") as session:
        await long_run.write(session, 1000)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trio.run(_write, store := Path(folder, "agents.db"))
        with open_browser() as browser:
            for what, place, selector in (
                ("100,000 sessions", "", ".entry"),
                ("the long run", "#long", ".row"),
            ):
                seconds = statistics.median(_first_paint(browser, store, place, selector) for _ in range(5))
                print(f"first paint, {what}: {1000 * seconds:.0f} ms")
            delays = [1000 * each for each in _delays(browser, store)]
            print(f"a new event: median {statistics.median(delays):.0f} ms, slowest {max(delays):.0f} ms")
