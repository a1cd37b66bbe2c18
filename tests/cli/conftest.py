import pytest
from playwright.sync_api import expect

from tests.support.browser import CHROMIUM, open_browser
from tests.support.outside import missing

# The page takes seconds to learn of a death or a deletion, and more on a busy machine.
expect.set_options(timeout=7_000)
_NETWORK_NOISE = "Failed to load", "WebSocket connection to"


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        missing("there is no chromium on the PATH")
    with open_browser() as browser:
        yield browser


@pytest.fixture(params=["file", "postgres"])
def place(request, tmp_path):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else tmp_path / "agents.db"


@pytest.fixture
def new_page(browser):
    """Opens an address, and checks afterwards that the page asked nobody else and raised nothing."""
    contexts, complaints = [], []

    def open_page(address, *, phone=False):
        size = {"width": 390, "height": 760} if phone else {"width": 1200, "height": 800}
        contexts.append(browser.new_context(viewport=size, has_touch=phone, is_mobile=phone))
        page, own = contexts[-1].new_page(), address.partition("#")[0]
        page.set_default_timeout(20_000)
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda line: line.text.startswith(_NETWORK_NOISE) or complaints.append(line.text))
        page.on("request", lambda request: request.url.startswith(own) or complaints.append(request.url))
        page.goto(address)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert complaints == []
