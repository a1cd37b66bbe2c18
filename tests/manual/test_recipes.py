"""The manual's agents give the right answer with a model that is slow and fails, and a process that dies."""

import sys

import pytest
import trio

from tests.manual.recipes import converse
from tests.support.outside import ROOT

# The file, how many of its blocks make the agent, the question, where the process dies, and the answer.
RECIPES = [
    ("agent-loops.md", 1, "Divide.", "tool/result", "It is two."),
    ("waiting.md", 2, "Pay it.", "assistant/message", "Result: paid"),
    ("waiting.md", 3, "Render it.", "tool/call", "Result: film.mp4"),
    ("sub-agents.md", 1, "Where?", "tool/call", "Kyoto is lovely. Oslo is lovely."),
    ("serving.md", 1, "Hi", "assistant/chunk", "Hello."),
    ("examples/approval.py", 0, "Refund it.", "tool/park", "Done. Refunded 20 euros."),
]


@pytest.mark.parametrize(("file", "blocks", "question", "die_at", "answer"), RECIPES)
async def test_a_recipe_outlasts_a_failing_model_and_a_kill(file, blocks, question, die_at, answer, tmp_path):
    path = tmp_path / "agents.db"
    command = [sys.executable, "-m", "tests.manual.recipes", path, file, str(blocks), question, die_at]
    killed = await trio.run_process(command, cwd=ROOT, check=False)
    assert killed.returncode == 9

    done = await converse(path, file, blocks, question)
    said = [message.text for message in done.messages()]
    assert done.answer().text == answer
    assert said.count(question) == 1
    assert not any("Half" in text for text in said)
