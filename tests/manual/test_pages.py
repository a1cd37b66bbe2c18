"""Every `python` block of the manual runs: a page's blocks in order, in one namespace, under trio."""

import ast
import inspect
import os
import re
import subprocess
import sys
import types

import pytest
import trio

from tests.support.cli import cli_json
from tests.support.model_server import ModelServer, Reply
from tests.support.outside import ROOT

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())
]


@pytest.fixture
def scripted_providers(monkeypatch):
    with ModelServer(*[Reply("Hello")] * 9) as server:
        for name, url in [("OPENAI", server.openai_url), ("ANTHROPIC", server.anthropic_url)]:
            monkeypatch.setenv(f"{name}_BASE_URL", url)
            monkeypatch.setenv(f"{name}_API_KEY", "none")
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.gemini_url)
        monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
        monkeypatch.setenv("GOOGLE_API_KEY", "none")
        monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "false")
        yield


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
async def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch, scripted_providers):
    module = types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, "manual", module)
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    for block in BLOCK.finditer(text):
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        code = compile(source, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if code.co_flags & inspect.CO_COROUTINE:
            await eval(code, vars(module))
        else:
            # In a thread, so that a block may start an event loop of its own.
            await trio.to_thread.run_sync(eval, code, vars(module))


def test_the_tutorial_as_its_reader_follows_it(tmp_path):
    def run(steps, **variables):
        program = "".join(block.replace("trio.run(main)", "") for block in blocks[:steps]) + "trio.run(main)"
        command, environment = [sys.executable, "-c", program], os.environ | variables
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    blocks, found = BLOCK.findall((ROOT / "docs/tutorial.md").read_text()), "I found this: 9 C and raining\n"
    assert [run(1).count("'H") for _ in range(2)] == [2, 4]
    assert [run(2), run(3), run(4, CRASH="1"), run(4)] == [found, found, "", found]
    assert len(cli_json("show", tmp_path / "agents.db", "trip")) == 4
    assert run(5) == f"I found this: {found}"


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name} links to {path}#{anchor}"
