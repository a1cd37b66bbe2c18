"""Headless Chromium, for the page of `view` and `web`."""

import contextlib
import shutil
import subprocess

from playwright.sync_api import sync_playwright

from tests.support.cli import PROGRAM

CHROMIUM = shutil.which("chromium")
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextlib.contextmanager
def open_browser():
    with sync_playwright() as playwright:
        with contextlib.closing(playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)) as browser:
            yield browser


@contextlib.contextmanager
def serving(store, port=0):
    """Runs `web`, and gives its address."""
    command = [*PROGRAM, "web", store, "--no-open", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()
            complaints = server.communicate(timeout=30)[1]
    assert (server.returncode, complaints) == (0, "")
