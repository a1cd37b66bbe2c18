"""The long run: what an agent's session is really like."""

import functools
import random
import re
from pydoc_data.topics import topics

from tether_actors import Message, ToolCall, Usage


@functools.cache
def _prose():
    return re.findall(r"[A-Za-z]+[,.]?", " ".join(topics.values()))


def turns(count):
    """Each is a question of 30 words, a call, a result of 600 words, and an answer in 200 deltas."""
    rng = random.Random(0)
    for number in range(count):
        question, result, answer = (rng.choices(_prose(), k=words) for words in (30, 600, 200))
        call = ToolCall(f"call_{number}", "search", f'{{"query": "{question[0]}"}}')
        yield " ".join(question), call, " ".join(result), [f"{word} " for word in answer]


async def _summarise(messages):
    return " ".join(message.text[:20] for message in messages[:100])


async def take_turn(session, question, call, result, deltas, key=None):
    async with session.turn(Message.user(question), key=key) as turn:
        async with turn.step() as step:
            await step.reply(Message.assistant(call), usage=Usage(900, 20), model="m")
            async with step.tool(call) as tool:
                await tool.result(result)
        async with turn.step() as step:
            for delta in deltas:
                await step.stream(delta)
            await step.reply(Message.assistant("".join(deltas)), usage=Usage(1700, 200), model="m")


async def write(session, count, compact_every=50):
    for number, turn in enumerate(turns(count), 1):
        await take_turn(session, *turn, key=f"request {number}")
        if compact_every and number % compact_every == compact_every // 2:
            await session.compact(_summarise, keep=8)
