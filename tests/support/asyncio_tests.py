"""Running a test on asyncio and on uvloop."""

import asyncio
import inspect

import pytest
import trio
import uvloop


def on_asyncio(test):
    @pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
    def running(run, **fixtures):
        async def main():
            await test(**fixtures)
            assert (asyncio.all_tasks(), trio.lowlevel.in_trio_run()) == ({asyncio.current_task()}, False)

        run(main())

    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
        for name in ["run", *inspect.signature(test).parameters]
    ]
    running.__signature__ = inspect.Signature(parameters)
    return running


class Gate:
    """Holds the store's next write until it is opened."""

    def __init__(self, rig):
        self.reached, self._opened = asyncio.Event(), trio.Event()
        self.open = self._opened.set
        rig.once("write", self._hold)

    async def _hold(self, call):
        self.reached.set()
        await self._opened.wait()
        return await call()
