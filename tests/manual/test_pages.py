"""Every `python` block of the manual runs: a page's blocks in order, in one namespace, under trio."""

import ast
import inspect
import os
import re
import sqlite3
import subprocess
import sys
import types
from contextlib import closing

import pytest
import trio

from tests.manual.recipes import BLOCK
from tests.support.cli import cli_json
from tests.support.model_server import ModelServer, Reply
from tests.support.outside import ROOT
from tether_actors import open_host
from tether_actors.stores import Connection, Effects

TUTORIAL = ROOT / "docs/tutorial.md"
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


def test_each_step_of_the_tutorial_prints_what_the_page_shows(tmp_path):
    steps = re.findall(r"```python\n(.*?)```\n\n```console\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)
    assert len(steps) == 4
    program = ""
    for block, console in steps:
        program = program.replace("asyncio.run(main())", "") + block
        for setting, shown in re.findall(r"\$ (?:(\w+)=1 )?python agent.py\n([^$]*)", console):
            environment = os.environ | ({setting: "1"} if setting else {})
            command = [sys.executable, "-c", program]
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.stdout + done.stderr == shown
    assert len(cli_json("show", tmp_path / "agents.db", "trip")) == 4


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        prose = BLOCK.sub("", page.read_text())
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)", prose):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name} links to {path}#{anchor}"


def test_the_page_on_stores_names_every_method_and_effect():
    words = set(re.findall(r"`(\w+)`", (ROOT / "docs/custom-stores.md").read_text()))
    methods = {name for name in vars(Connection) if not name.startswith("_")}
    assert {*methods, *Effects._fields} - words == set()


async def test_the_storage_page_names_every_table_column_and_index(tmp_path):
    async with open_host(tmp_path / "agents.db"):
        pass
    with closing(sqlite3.connect(tmp_path / "agents.db")) as database:
        ours = "SELECT name FROM sqlite_master WHERE name NOT LIKE 'sqlite%' AND name NOT LIKE 'words_3_%'"
        columns = f"SELECT field.name FROM ({ours}) AS each, pragma_table_xinfo(each.name) AS field"
        names = {name for (name,) in database.execute(f"{ours} UNION {columns}")}
    assert names - set(re.findall(r"\w+", (ROOT / "docs/storage.md").read_text())) == set()
