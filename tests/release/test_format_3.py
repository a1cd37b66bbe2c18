"""What format 3 stored opens whole, and its runs go on. Never write released fixtures again."""

import asyncio
import gzip

import pytest

import tether_actors as ta
from tests.release import story_3
from tests.support import results
from tests.support.cli import cli
from tests.support.fixtures import FIXTURES, answers, upgraded
from tether_actors import aio

pytestmark = pytest.mark.slow


async def answer_of(host, name):
    return (await host.wait(name)).answer().text


async def approve_all(host, name):
    (call,) = await host.parked_calls(name)
    assert await host.approve(call.key)


async def check_pictures(host):
    (result,) = (await host.read("photograph")).messages()[2].content
    assert list(result.content) == [story_3.PICTURE]
    (offloaded,) = (await host.read("fork")).messages()[2].content[0].content
    assert offloaded.data is None
    assert await host.load(offloaded) == story_3.PICTURE


async def check_our_runs(host):
    async with host.serve(story_3.our_agent(is_healthy=True), labels={"agent": "ours"}):
        await approve_all(host, "pay")
        await approve_all(host, "cashier")
        (call,) = await host.parked_calls("render")
        assert await host.answer(call.key, "film")
        await host.update("budgeted", budget=ta.Budget(steps=2))

        assert await answer_of(host, "pay") == "saw(paid)"
        assert await answer_of(host, "cashier") == "saw(saw(paid))"
        assert await answer_of(host, "render") == "saw(film)"
        assert await answer_of(host, "flaky") == "saw(mended)"
        assert await answer_of(host, "scheduled") == "saw(mended)"
        assert await answer_of(host, "hang") == "saw(resumed)"
        assert await answer_of(host, "budgeted") == "saw()"
        assert [reason for _, reason in results(await host.wait("pay_soon"))] == ["expired"]
        assert (await host.wait("give_up")).failure.text == "no such account"
        assert [info.status for info in await host.tree("stopped")] == ["stopped", "stopped"]
        assert [timer.key for timer in (await host.read("scheduled")).timers] == ["daily"]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_database_reads_as_it_did_and_its_runs_go_on(kind, request):
    async def check(store):
        async with aio.open_host(store) as host:
            assert await story_3.answers_of(host) == answers(kind, 3)
            await check_pictures(host)
            await check_our_runs(host)
            for framework in story_3.FRAMEWORKS:
                agent = story_3.durable_agent(framework, has_asked=True)
                async with host.serve(agent, labels={"agent": framework}):
                    await approve_all(host, framework)
                    assert await answer_of(host, framework) == "Paid."

    asyncio.run(check(upgraded(f"format-3-{kind}", request)))


def test_an_export_is_imported_with_its_pictures(tmp_path):
    path, db = tmp_path / "export.jsonl", tmp_path / "agents.db"
    path.write_bytes(gzip.decompress((FIXTURES / "format-3-export.jsonl.gz").read_bytes()))
    cli("import", db, path)

    async def check():
        async with aio.open_host(db) as host:
            await check_pictures(host)
            imported = await story_3.answers_of(host)
        for name, expected in answers("sqlite", 3).items():
            got = imported[name]["transcript"]
            assert got[: len(expected["transcript"])] == expected["transcript"], name

    asyncio.run(check())
