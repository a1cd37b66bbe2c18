"""Importing and exporting a folder of Claude Code's files: python -m tests.benchmarks.importing [FILES]"""

import os
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from tests.benchmarks.measuring import clock, text
from tests.support.cli import PROGRAM
from tests.support.transcripts import claude_line, write_lines

FILE_BYTES = 1_000_000


def session():
    """Replies of three lines, each with a 5 kB result that its line has twice. Every tenth has a prompt."""
    common = {"sessionId": str(uuid.uuid4()), "version": "2.0.28", "gitBranch": "main", "isSidechain": False}
    parent = None
    for number in range(FILE_BYTES // 13_300):
        call, output = uuid.uuid4().hex, "\n".join(text() for _ in range(5000 // len(text())))
        said = [("user", text())] * (number % 10 == 0) + [
            ("assistant", [{"type": "thinking", "thinking": text(), "signature": os.urandom(100).hex()}]),
            ("assistant", [{"type": "text", "text": text()}]),
            ("assistant", [{"type": "tool_use", "id": call, "name": "Read", "input": {"path": "a.py"}}]),
            ("user", [{"type": "tool_result", "tool_use_id": call, "content": output}]),
        ]
        for role, content in said:
            line = claude_line(str(number), parent, role, content, reply=call) | common
            parent = line["uuid"] = str(uuid.uuid4())
            yield line | ({"toolUseResult": {"stdout": output}} if content is said[-1][1] else {})


def run(what, size, *arguments):
    start = clock()
    process = subprocess.Popen([*PROGRAM, *arguments], stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    print(f"{what}: {size / (clock() - start):.1f} MB/s, in {used.ru_maxrss / 1000:.0f} MB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder, store, count = Path(name, "projects"), Path(name, "agents.db"), int([*sys.argv, 1000][1])
        paths = [
            write_lines(folder / f"p{n % 20}" / f"{uuid.uuid4()}.jsonl", session()) for n in range(count)
        ]
        size = sum(path.stat().st_size for path in paths) / 1e6
        run(f"import of {count} files, {size:.0f} MB", size, "import", store, folder)
        print(f"store: {store.stat().st_size / 1e6:.0f} MB")
        run("again", size, "import", store, folder)
        for format in ("tether", "openai-chat", "atif"):
            run(f"export as {format}", size, "export", store, "--format", format)
