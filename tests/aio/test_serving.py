"""What web servers do to a host: they drop results, and their clients hang up."""

import asyncio
import re
import socket
import subprocess

import httpx
import pytest
import uvicorn

from tests.support.asyncio_tests import on_asyncio
from tests.support.outside import ROOT, missing
from tether_actors import aio


@on_asyncio
async def test_no_handle_is_left_open_by_a_cancelled_wait_for_or_gather():
    async def wait_for(name):
        await asyncio.wait_for(host.open(name, create=True), 10)

    async def gather(name):
        await asyncio.gather(host.open(name, create=True), asyncio.sleep(10))

    async with aio.open_host() as host:
        for turns in range(40):
            for way in (wait_for, gather):
                task = asyncio.create_task(way(f"{way.__name__} {turns}"))
                for _ in range(turns):
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])
        del task
        async with asyncio.timeout(5):
            while host.statistics().open_sessions:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        assert len(await host.list_sessions()) > 20


@on_asyncio
@pytest.mark.slow
async def test_the_released_manuals_way_of_streaming_ends_its_turn_when_the_client_hangs_up(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    manual = {"__name__": "manual"}
    page = subprocess.run(
        ["git", "show", "ee1f8fb:docs/asyncio.md"], cwd=ROOT, capture_output=True, text=True
    )
    if page.returncode:
        missing("this copy lacks the history with commit ee1f8fb")
    for block in re.findall(r"```python\n(.*?)```", page.stdout, re.DOTALL):
        if "asyncio.run" not in block:
            exec(block.partition("with TestClient")[0], manual)
    app = manual["app"]
    app.middleware("http")(lambda request, call_next: call_next(request))
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with httpx.AsyncClient(base_url=address, trust_env=False, timeout=20) as client:

            async def hang_up_and_go_on(name):
                async with client.stream(
                    "POST", f"/chats/{name}/stream", params={"text": "a " * 20}
                ) as response:
                    await anext(lines := response.aiter_raw())
                await lines.aclose()
                assert (await client.post(f"/chats/{name}/stream", params={"text": "b c"})).text == "b c "
                return (await app.state.host.read(name)).stats.steps

            assert await asyncio.gather(*map(hang_up_and_go_on, map(str, range(25)))) == [2] * 25
        server.should_exit = True
        await serving
