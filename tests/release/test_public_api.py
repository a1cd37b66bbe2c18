"""What is released must keep working. `python -m tests.release.test_public_api` prints today's list."""

import importlib
import inspect
import re
import subprocess
import sys

import attrs
import pytest

from tests.support.outside import ROOT

MODULES = [
    "",
    ".adapters.claude_agent_sdk",
    ".adapters.langgraph",
    ".adapters.openai_agents",
    ".adapters.pydantic_ai",
    ".agents",
    ".agents.models",
    ".aio",
    ".aio.openai_agents",
    ".events",
    ".formats.ag_ui",
    ".formats.anthropic",
    ".formats.claude_code",
    ".formats.codex",
    ".formats.dsh",
    ".formats.gemini",
    ".formats.jsonl",
    ".formats.openai_chat",
    ".formats.openai_responses",
    ".stores",
    ".stores.postgres",
    ".telemetry",
    ".testing",
]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("tether_actors")


class Shown(str):
    __repr__ = str.__str__


def parameters_of(function):
    """Names, kinds and default values. Annotations print differently in each Python."""

    def default(value):
        if value is inspect.Parameter.empty:
            return value
        return Shown(re.sub(r" at 0x\w+", "", repr(value)).replace(", ", ","))

    bare = [
        each.replace(annotation=each.empty, default=default(each.default))
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(bare))


def describe(name, thing):
    if inspect.isroutine(thing):
        yield f"{name}{parameters_of(thing)}{' async' * inspect.iscoroutinefunction(thing)}"
    elif not (inspect.isclass(thing) and is_ours(thing)) or name.endswith("Contract"):
        yield name
    elif issubclass(thing, BaseException):
        yield f"{name} < {', '.join(base.__name__ for base in thing.__bases__)}"
    else:
        built_by_users = attrs.has(thing) or re.search(
            r"\.(Catalog|Event|\w+Store|Tether\w+|BackgroundHost|Encoder)$", name
        )
        yield f"{name}{parameters_of(thing) if built_by_users else ''}"
        ours = [cls for cls in thing.__mro__ if is_ours(cls)]
        members = {member for cls in ours for member in (*vars(cls), *inspect.get_annotations(cls))}
        for member in sorted(member for member in members if not member.startswith("_")):
            value = getattr(thing, member, None)
            yield from describe(f"{name}.{member}", value if is_ours(value) else None)


def public_api():
    for suffix in MODULES:
        module = importlib.import_module(f"tether_actors{suffix}")
        for name in sorted(module.__all__):
            yield from describe(f"ta{suffix}.{name}", getattr(module, name))


def test_the_public_names_are_the_pinned_ones():
    assert list(public_api()) == (ROOT / "tests/release/public_api.txt").read_text().splitlines()


def test_the_api_page_names_all_that_is_exported():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    exported = {name for m in MODULES for name in importlib.import_module(f"tether_actors{m}").__all__}
    assert exported - words == set()


@pytest.mark.slow
def test_a_type_checker_sees_the_payload_types(tmp_path):
    """Strict mode reports an `ignore` that is not needed, so each one there asserts a refusal."""
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--cache-dir",
        tmp_path,
        "tests/release/typed_use.py",
    ]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


if __name__ == "__main__":
    print(*public_api(), sep="\n")
