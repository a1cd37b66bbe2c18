"""Headless Chromium, for the page that `view` writes."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium")
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextlib.contextmanager
def open_browser():
    with sync_playwright() as playwright:
        with contextlib.closing(playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)) as browser:
            yield browser
