"""The asyncio classes follow the trio ones."""

import asyncio
import inspect
import re

import pytest
import trio

import tether_actors as ta
from tests.support import calling, outcome, texts
from tests.support.asyncio_tests import on_asyncio
from tether_actors import aio
from tether_actors.aio._deriving import Face

METHODS = [
    pytest.param(getattr(getattr(aio, owner), name), original, id=f"{owner}.{name}")
    for owner in ["Host", "Session", "Turn", "Step", "Tool", "Feed"]
    for name, original in inspect.getmembers(getattr(ta, owner), inspect.isfunction)
    if not name.startswith("_") or name in ("__aenter__", "__aexit__", "__aiter__", "__anext__")
]


def shape(parameter):
    return parameter.name, parameter.kind, parameter.default


@pytest.mark.parametrize(("method", "original"), METHODS)
def test_each_method_is_current(method, original):
    assert (method.__doc__, inspect.signature(method)) == (original.__doc__, inspect.signature(original))
    assert inspect.iscoroutinefunction(method) == inspect.iscoroutinefunction(original)
    signature = inspect.signature(original)
    if method.__code__.co_filename.endswith("_deriving.py"):
        advice = "spell this method out in aio/_faces.py"
        assert not re.search(r"Awaitable|Callable\[\[[^]]*\bSession\b", str(signature)), advice
        assert not (inspect.iscoroutinefunction(method) and "data" in signature.parameters), advice
        return
    spelled = inspect.signature(method, follow_wrapped=False).parameters
    expected = [
        parameter
        for parameter in signature.parameters.values()
        if parameter.name in spelled or "options" not in spelled or parameter.kind != parameter.KEYWORD_ONLY
    ]
    assert [shape(each) for each in spelled.values() if each.name != "options"] == list(map(shape, expected))


class Leave(BaseException):
    pass


class Job:
    """A trio class that the package has never seen."""

    def __init__(self, host):
        self.host = host
        self.note = None

    async def __aenter__(self):
        return self

    async def __aexit__(self, type, error, traceback):
        await trio.lowlevel.checkpoint()
        return isinstance(error, Leave)

    async def leave(self, *output, labels):
        self.note = output, labels
        await trio.lowlevel.checkpoint()
        raise Leave

    async def child(self):
        return await self.host.create()


class AsyncioJob(Face[Job], of=Job):
    pass


@on_asyncio
async def test_a_new_method_crosses_with_its_arguments_its_result_and_its_way_out_of_a_scope():
    def change():
        output["rows"].append("changed")
        labels.clear()

    output, labels = {"rows": [1]}, {"a": "b"}
    async with aio.open_host() as host:
        job = AsyncioJob(host._bridge, inner := Job(host._inner))
        async with job as entered:
            asyncio.get_running_loop().call_soon(change)
            await job.leave(output, labels=labels)
            pytest.fail("it returned")
        assert (entered, job.note) == (job, (({"rows": [1]},), {"a": "b"}))
        job.note = "set"
        assert (inner.note, type(await job.child())) == ("set", aio.Session)


@on_asyncio
async def test_a_tool_scope_is_given_any_exception_that_leaves_it(monkeypatch):
    monkeypatch.setattr(ta.Tool, "_absorbs", lambda self, error: isinstance(error, Leave))
    async with aio.open_host() as host, await host.create() as session:
        async with session.turn() as turn, turn.step() as step:
            await step.reply(calling("a"))
            async with step.tool("a"):
                raise Leave
        await session.add(ta.Message.user("went on"))
        assert texts(await session.messages())[-1] == "went on"


@on_asyncio
async def test_a_value_that_cannot_be_stored_is_refused_as_on_trio():
    cycle, deep, shared = {}, {}, "x" * 2**20
    cycle["self"] = cycle
    for _ in range(5000):
        deep = {"a": deep}
    for _ in range(60):
        shared = [shared, shared]
    async with aio.open_host() as host:
        for metadata, why in [(cycle, "a cycle"), (deep, "nested deeper"), ({"a": shared}, "larger than")]:
            error = await outcome(lambda metadata=metadata: host.create(metadata=metadata))
            assert (type(error), why in str(error)) == (ta.PayloadError, True)
