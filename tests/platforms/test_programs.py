"""The README's examples and the command line, each in a process of its own, on any system."""

import json
import re
import sys
import urllib.request

import pytest

import tether_actors as ta
from tests.support.cli import with_host
from tests.support.outside import ROOT

pytestmark = pytest.mark.slow

TEXT = "Zoë 会话 🙂"
COMMAND = "-m", "tether_actors.cli"

ASYNCIO_PROGRAM = """
import asyncio
import tether_actors as ta
from tether_actors import aio

async def main():
    async with aio.open_host("agents.db") as host, await host.open("chat", create=True) as session:
        await session.add(ta.Message.user("Hello"))
        print(await session.messages())

asyncio.run(main())
"""


def test_the_readmes_first_example_runs_and_its_conversation_is_kept(run_python):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    program = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    assert [run_python("-c", program).strip() for _ in range(2)] == ["Take a coat."] * 2
    assert run_python("-c", ASYNCIO_PROGRAM).count("Take a coat.") == 2


def test_the_readmes_agents_are_killed_and_go_on(run_python):
    output = run_python(ROOT / "docs" / "examples" / "orchestrate.py")
    assert "A worker was killed" in output
    assert "tool: 'It will be 18 C and clear.'" in output
    assert "The answer: 'Lisbon is the warmest" in output


@pytest.mark.parametrize("environment", ["native"], indirect=True)
class TestTheCommandLine:
    @pytest.fixture
    def cli(self, folder, run_python):
        async def fill(host):
            async with await host.create(name="chat", cwd=folder / "work") as session:
                await session.add(ta.Message.user(TEXT), ta.Message.assistant("The key is hunter2."))

        with_host(folder / "agents.db", fill)
        return lambda *arguments, **options: run_python(*COMMAND, *arguments, **options)

    def test_any_text_reaches_a_pipe_as_utf_8(self, cli):
        cli("fork", "agents.db", "chat", "--name", "other")
        assert "└─ other" in cli("tree", "agents.db")
        assert TEXT in cli("show", "agents.db", "chat")
        assert TEXT in cli("search", "agents.db", "Zoë")

    def test_a_session_moves_by_files_and_is_deleted(self, cli, folder):
        cli("export", "agents.db", "-o", "all.jsonl")
        assert (folder / "all.jsonl").read_bytes() == cli("export", "agents.db").encode()
        cli("import", "copy.db", "all.jsonl")
        assert "1 sound" in cli("verify", "copy.db")
        cli("view", "copy.db", "chat", "-o", "run.html")
        assert TEXT.encode() in (folder / "run.html").read_bytes()
        cli("rm", "copy.db", "chat", input=b"y\r\n")
        assert json.loads(cli("ls", "copy.db", "--json")) == []
        assert b"hunter2" not in (folder / "copy.db").read_bytes()

    @pytest.mark.parametrize("title", ["*", "%PATH% and $PATH"])
    def test_an_argument_is_not_taken_for_a_pattern_or_a_variable(self, cli, title):
        assert json.loads(cli("label", "agents.db", "chat", "--title", title, "--json"))["title"] == title

    def test_a_relative_folder_is_written_as_this_system_writes_it(self, cli):
        assert "chat" in cli("ls", "agents.db", "--cwd", ".\\work" if sys.platform == "win32" else "./work")

    def test_a_text_to_erase_may_come_from_notepad(self, cli):
        cli("erase-text", "agents.db", "chat", input="hunter2\r\n".encode("utf-8-sig"))
        assert "hunter2" not in cli("show", "agents.db", "chat")

    def test_a_closed_pipe_ends_quietly(self, cli, start_python):
        process = start_python(*COMMAND, "show", "agents.db", "chat")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)

    def test_the_page_is_served(self, cli, start_python):
        process = start_python(*COMMAND, "web", "agents.db", "--no-open")
        address = process.stdout.readline().decode().split()[-1]
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(f"{address}sessions") as response:
            assert [session["label"] for session in json.load(response)["sessions"]] == ["chat"]

    @pytest.mark.skipif(sys.platform != "win32", reason="elsewhere the shell does it")
    def test_a_tilde_is_the_home_folder(self, cli, environment, folder):
        environment["USERPROFILE"] = str(folder)
        assert "chat" in cli("ls", "~/agents.db")
