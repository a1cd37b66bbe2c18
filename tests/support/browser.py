"""Headless Chromium, for the page of `view` and `web`."""

import contextlib
import os
import shutil
import subprocess
import tempfile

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
def serving(store, *options, settings=None):
    """Runs `web`, and gives its address. It keeps its secret in the folder `settings`, not in the user's."""
    command = [*PROGRAM, "web", store, "--no-open", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | dict.fromkeys(("XDG_CONFIG_HOME", "APPDATA"), str(settings or folder))
        with subprocess.Popen(command, env=environment, **pipes) as server:
            try:
                yield server.stdout.readline().split()[-1]
            finally:
                server.terminate()
                complaints = server.communicate(timeout=30)[1]
    assert (server.returncode, complaints) == (0, "")
