import os
import signal

import pytest

import tether_actors as ta
from tether_actors.stores import MemoryStore, SqliteStore

pytest_plugins = ["tests.support.postgres"]

SLOW_FOLDERS = ("tests/adapters/", "tests/benchmarks/", "tests/cli/", "tests/manual/")

# No framework may report on itself. Child processes inherit this.
os.environ.update(
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    AWS_EC2_METADATA_DISABLED="true",
)


def pytest_addoption(parser):
    parser.addoption("--seeds", default="500", help="simulation seeds: a count, or a range such as 17:18")
    parser.addoption("--kills", type=int, default=6, help="how many workers the chaos test kills")


def pytest_collection_modifyitems(items):
    """Whatever needs a server, a framework or the command line is slow."""
    for item in items:
        needs_postgres = "postgres" in item.nodeid or {"cluster", "postgres_server"} & {*item.fixturenames}
        if needs_postgres or item.nodeid.startswith(SLOW_FOLDERS):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_store")
    return MemoryStore() if request.param == "memory" else SqliteStore(tmp_path / "agents.db")


@pytest.fixture
async def host():
    async with ta.open_host() as host:
        yield host


@pytest.fixture
async def session(host):
    async with await host.create() as session:
        yield session


@pytest.fixture(autouse=True)
def ctrl_c_is_left_as_it_was():
    """Also where the tests run in the background, which has Ctrl-C ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
