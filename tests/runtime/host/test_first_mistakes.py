"""The slips of a first program get an error that says what was meant."""

import asyncio
import socket
import subprocess
import sys

import pytest
import trio

import tether_actors as ta
from tests.support import NOTE, users
from tether_actors import Message, aio
from tether_actors.formats import anthropic, openai_chat, openai_responses

TELEMETRY = """
import trio
from tether_actors.telemetry import open_telemetry
async def main():
    async with tether_actors.open_host() as host, open_telemetry(host, "http://127.0.0.1:{port}"):
        pass
trio.run(main)
"""


@pytest.mark.parametrize(
    ("missing", "extra", "code"),
    [
        ("psycopg", "postgres", "tether_actors.open_host('postgresql://')"),
        ("psycopg", "postgres", "import tether_actors.stores.postgres"),
        ("agents", "openai-agents", "import tether_actors.aio.openai_agents"),
        ("pytest", "testing", "from tether_actors.testing import StoreContract"),
        ("httpx", "otlp", TELEMETRY),
    ],
)
@pytest.mark.slow
def test_a_missing_extra_is_named(missing, extra, code):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        code = code.format(port=unused.getsockname()[1])
        program = f"import sys; sys.modules[{missing!r}] = None; import tether_actors\n{code}"
        result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert f"with its {extra!r} extra" in result.stderr.splitlines()[-1]


def test_each_open_host_names_the_other_on_the_wrong_event_loop():
    async def enter(opener):
        async with opener():
            pass

    with pytest.raises(RuntimeError, match=r"use tether_actors\.aio\.open_host"):
        asyncio.run(enter(ta.open_host))
    with pytest.raises(RuntimeError, match=r"use tether_actors\.open_host"):
        trio.run(enter, aio.open_host)


async def test_a_name_is_not_an_event_type(session):
    (event,) = await session.add(Message.user("a"))
    for call in (event.is_a, event.read, (await session.snapshot()).latest):
        with pytest.raises(ta.ArgumentError, match="expected an EventType"):
            call("user/message")
    with pytest.raises(ta.ArgumentError, match="expected an EventType"):
        await session.append("user/message", Message.user("b"))


def test_a_list_is_not_a_catalog():
    for call in (ta.open_host, ta.Log.create):
        with pytest.raises(ta.CatalogError, match="expected a Catalog"):
            call(catalog=[NOTE])


async def test_a_handle_is_neither_a_ref_nor_a_snapshot(host, session):
    with pytest.raises(ta.ArgumentError, match="by its id or its name"):
        await host.read(session)
    for format in (openai_chat, openai_responses, anthropic):
        with pytest.raises(ta.ArgumentError, match="takes a Snapshot"):
            format.render(session)


async def test_a_summariser_must_be_async(session):
    await session.add(*users("a", "b", "c"))
    with pytest.raises(ta.ArgumentError, match="async function"):
        await session.compact(lambda messages: "summary", keep=1)
