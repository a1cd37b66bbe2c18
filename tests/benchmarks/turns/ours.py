"""Ours, with default settings: a hand-written loop on trio and on asyncio, and the ready-made agent."""

import asyncio
import sys
import time

import trio

import tether_actors as ta
from tests.benchmarks.turns import course
from tether_actors import Message, aio
from tether_actors.agents import Agent, tool


class Worker:
    def __init__(self, host, is_asyncio):
        self.tally = course.Tally()
        self.sleep = asyncio.sleep if is_asyncio else trio.sleep
        self._host = host
        self._is_asyncio = is_asyncio

    def reply_for(self, step):
        last = step.snapshot.messages()[-1]
        reply = Message.assistant(course.ANSWER)
        if last.role == "user":
            self.tally.begin(last.text)
            reply = Message.assistant(ta.ToolCall("c1", "search", course.ARGUMENTS))
        return reply

    async def loop(self, session):
        async def run_calls(scope, calls):
            for call in calls:
                async with scope.tool(call) as running:
                    await running.result(course.FOUND)

        async with session.turn() as turn:
            await run_calls(session, turn.calls)
            while await turn.needs_step():
                async with turn.step() as step:
                    reply = self.reply_for(step)
                    await step.reply(reply, usage=ta.Usage(100, 20), model="scripted")
                    await run_calls(step, reply.tool_calls)
        self.tally.end()

    def ready_made(self):
        async def model(step, instructions, tools):
            reply = self.reply_for(step)
            await step.reply(reply, usage=ta.Usage(100, 20), model="scripted")
            if not reply.tool_calls:
                self.tally.end()
            return reply

        @tool
        async def search(query: str) -> str:
            return course.FOUND

        return Agent(model, tools=[search])

    async def enqueue(self, name):
        await self._host.enqueue(name, Message.user(course.question()), create=True, key=name)

    async def enqueue_all(self, names):
        async def produce():
            for name in left:
                await self.enqueue(name)

        left = iter(names)
        if self._is_asyncio:
            await asyncio.gather(*[produce() for _ in range(course.PRODUCERS)])
            return
        async with trio.open_nursery() as nursery:
            for _ in range(course.PRODUCERS):
                nursery.start_soon(produce)

    async def is_quiet(self):
        return self._host.statistics().open_sessions == 0

    async def verify(self, names):
        for name in names:
            done = await self._host.read(name)
            texts = [message.text for message in done.messages()[-2:]]
            assert (done.status, texts) == ("idle", [course.FOUND, course.ANSWER])


async def _main(job, is_asyncio):
    async with (aio if is_asyncio else ta).open_host(job["place"]) as host:
        worker = Worker(host, is_asyncio)
        if job["role"] == "lone producer":
            for number in range(job["lone"]):
                await worker.sleep(course.gap())
                await worker.enqueue(f"lone-{number}")
            return None
        if job["role"] == "producer":
            await worker.enqueue_all([f"chat-{number}" for number in range(job["turns"])])
            while await host.list_sessions(status="due", limit=1) or await host.list_sessions(
                status="running", limit=1
            ):
                await worker.sleep(0.05)
            return None
        async with host.serve(worker.ready_made() if job["contender"] == "tether, Agent" else worker.loop):
            if job["role"] == "worker":
                return await course.run(job, worker)
            cpu = time.process_time()  # One of a crowd, which serves until its input is closed.
            print("ready", flush=True)
            await trio.to_thread.run_sync(sys.stdin.read)
            return {"cpu": time.process_time() - cpu, "turns": len(worker.tally.endings)}


def run(job):
    if job["contender"] == "tether, asyncio":
        return asyncio.run(_main(job, True))
    return trio.run(_main, job, False)
