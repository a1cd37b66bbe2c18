"""The examples, run as a user would run them."""

import subprocess
import sys

import pytest

import tether_actors as ta
from tests.support.model_server import Call, ModelServer, Reply
from tests.support.outside import ROOT, dsh_folders, dsh_log


@pytest.fixture
def run(tmp_path):
    def run(name, *arguments):
        command = [sys.executable, ROOT / "docs" / "examples" / f"{name}.py", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


def test_orchestrate(run, tmp_path):
    for _ in range(2):
        output = run("orchestrate")
        for expected in (
            "The model is scripted",
            "A worker was killed",
            "The weather service is down",
            "Approving book",
            "tool: 'It will be 18 C and clear.'",
            "tool: 'Booked a flight to Lisbon.'",
            "The answer: 'Lisbon is the warmest",
        ):
            assert output.count(expected) == 1, output
    assert (tmp_path / "agents.db").exists()


def test_orchestrate_starts_from_a_dsh_log_that_was_cut_short(run):
    (folder,) = [folder for folder in dsh_folders() if folder.name == "v4-killtool"]
    output = run("orchestrate", dsh_log(folder))
    assert output.index("This tool call was started") < output.index("Book me") < output.index("The answer")


def test_orchestrate_says_in_one_line_what_is_wrong_with_a_log(run, tmp_path):
    (tmp_path / "bad.jsonl").write_text("hello\n")
    for name in ("bad.jsonl", "missing.jsonl"):
        last = run("orchestrate", name).splitlines()[1:]
        assert (len(last), last[0].startswith("error:"), name in last[0]) == (1, True, True)


def test_approval(run):
    assert "Parked refund" in run("approval")
    assert run("approval") == "Done. Refunded 20 euros.\n"


def test_best_of_n(run):
    assert run("best_of_n") == "Kept 'Tether: it holds.'. The 3 forks spent 30 tokens.\n"


def test_auto_compact(run):
    lines = run("auto_compact").splitlines()
    assert (lines[0].split()[0], "A summary" in lines[1], lines[-1]) == ("20", True, "  assistant: Answer 10")
    assert len(lines) < 12


def test_orchestrate_talks_to_an_openai_compatible_server(run):
    asking = Reply("Let me look.", [Call("Oslo_scout", '{"task": "Look"}')])
    with ModelServer(asking, *[Reply("Served.")] * 2) as server:
        output = run("orchestrate", "--base-url", server.openai_url, "--model", "scripted")
    assert (server.rejections, len(server.requests), "The answer: 'Served.'" in output) == ([], 3, True)


def test_mcp_tools(run):
    failed, *rest = run("mcp_tools").splitlines()
    assert (failed.startswith("error:"), rest) == (True, ["result: 42.0", "It is 42.0."])


def test_asyncio_agent(run):
    lines = run("asyncio_agent").splitlines()
    assert lines[:3] == ["user: Sing a line.", "assistant: la la la", "user: Sing an opera."]
    assert lines[3].startswith("assistant: la")


async def test_an_approval_of_the_agents_sdk_is_resumed_in_a_new_process(run, monkeypatch, tmp_path):
    with ModelServer(Reply(calls=[Call("refund", '{"order": 7}')]), Reply("Done."), Reply("Bye.")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.openai_url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        outputs = [
            run("agents_sdk", "scripted", said) for said in ("Refund order 7.", "--approve", "Thanks.")
        ]
    assert (outputs, server.rejections) == (["Waiting for --approve.\n", "Done.\n", "Bye.\n"], [])
    async with ta.open_host(tmp_path / "agents.db") as host:
        said = [message.text for message in (await host.read("support-42")).messages()]
    assert said == ["Refund order 7.", "", "Refunded order 7.", "Done.", "Thanks.", "Bye."]
