"""Large media on an unreliable store: whatever comes into view is the picture that was appended there."""

import base64
import contextlib
import random

import pytest
import trio
import trio.testing

import tether_actors as ta
from tests.simulation.faults import Faults
from tests.simulation.stores import InMemory
from tether_actors import Media, Message

pytestmark = pytest.mark.slow

PICTURES = [Media("image/png", data=base64.b64encode(bytes([n]) * 50_000).decode()) for n in range(12)]
NAMES = "abc"


def check(messages):
    for message in messages:
        media = message.content[1]
        assert media.offloaded or media == PICTURES[int(message.text)]
    return len(messages)


async def operate(host, rng):
    """Gives the number of messages that it has checked."""
    name, number = rng.choice(NAMES), rng.randrange(len(PICTURES))
    shot = Message.user(str(number), PICTURES[number])
    kind = rng.choice(["add", "add", "post", "offload", "rewind", "checkout", "fork", "delete", "read"])
    if kind == "post":
        await host.enqueue(name, shot)
    elif kind == "delete":
        await host.delete(name, keep_forks=True)
    elif kind == "fork":
        await (await host.fork(name, name=rng.choice(NAMES))).aclose()
    elif kind == "read":
        return check((await host.read(name, rng.randint(0, (await host.info(name)).next_offset))).messages())
    async with await host.open(name, create=True) as session:
        async with session.turn(*[shot] if kind == "add" else []) as turn, turn.step() as step:
            check(step.snapshot.messages())
        snapshot = await session.snapshot()
        if kind == "offload":
            await session.offload_media(keep=rng.randint(0, 1))
        elif kind == "rewind" and snapshot.transcript():
            await session.rewind(rng.choice(snapshot.transcript()).seq)
        elif kind == "checkout":
            await session.checkout(rng.randint(0, snapshot.next_offset))
        return check(await session.messages())


async def simulate(seed):
    rng, store, checked = random.Random(seed), InMemory(is_paged=True), []

    async def use_a_host(faults):
        with contextlib.suppress(ta.StoreError):
            async with ta.open_host(faults.rigged(), cache_bytes=rng.choice([0, 10**8])) as host:
                for _ in range(25):
                    try:
                        with trio.move_on_after(rng.choice([0.3, 100, 100])):
                            checked.append(await operate(host, rng))
                    except (ta.CorruptSessionError, ta.PayloadError):
                        raise
                    except ta.TetherError:
                        pass

    async with trio.open_nursery() as network:
        for _ in range(2):
            network.start_soon(use_a_host, Faults(rng, network, store, rate=0.03))
    async with ta.open_host(store) as host:
        for info in await host.list_sessions():
            snapshot = await host.read(info.id, media_from=0)
            checked.append(check([entry.message for entry in snapshot.transcript() + snapshot.inbox]))
            await host.delete(info.id, keep_forks=True)
    assert not store._store._blobs.contents, "a blob has outlived its sessions"
    return sum(checked)


def test_no_picture_is_lost_or_mistaken():
    clocks = {seed: trio.testing.MockClock(autojump_threshold=0) for seed in range(20)}
    assert sum(trio.run(simulate, seed, clock=clock) for seed, clock in clocks.items()) > 200
