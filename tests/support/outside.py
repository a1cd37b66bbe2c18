"""Things that a clone may lack. Tests skip without them, except in CI, where they must run."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DSH_LOGS = ROOT.parent / "shared" / "dsh" / "logs"


def missing(why):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def dsh_folders():
    """Each folder has one log that dsh wrote, and dsh's own answers in expected.json."""
    if not DSH_LOGS.is_dir():
        missing("the folder of dsh logs is not beside this clone")
    return sorted(path for path in DSH_LOGS.iterdir() if path.is_dir())


def dsh_log(folder):
    return next(folder.glob("session*.jsonl*"))


def transcript(name):
    """A public sample of Claude Code's or Codex's files."""
    if not (path := ROOT.parent / "shared" / "transcripts" / name).exists():
        missing("the folder of transcripts is not beside this clone")
    return path
