import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.outside import ROOT


@pytest.fixture(params=["native", "darwin"] if sys.platform == "linux" else ["native"])
def environment(request):
    """For a child process: on this system, and on Linux also with the locks of macOS simulated."""
    folders = [ROOT, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    if request.param == "darwin":
        folders.insert(0, Path(__file__).parent / "darwin")
    return os.environ | {"PYTHONPATH": os.pathsep.join(str(folder) for folder in folders if folder)}


@pytest.fixture
def folder(tmp_path):
    """Its name has what a URI, a glob or a code page could get wrong."""
    folder = tmp_path / "Zoë 会话 #%41[1]"
    folder.mkdir()
    return folder


@pytest.fixture
def start_python(environment, folder):
    started = []

    def start(*arguments):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, **pipes)
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def run_python(start_python):
    def run(*arguments, input=b"", code=0):
        process = start_python(*arguments)
        output, errors = process.communicate(input)
        assert process.returncode == code, errors.decode(errors="replace")
        return output.decode()

    return run
