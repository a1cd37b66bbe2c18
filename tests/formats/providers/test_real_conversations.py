"""Real dsh conversations, played one event at a time into live sessions."""

import json
from collections import defaultdict

import trio

import tether_actors as ta
from tests.support import reports
from tests.support.outside import dsh_folders, dsh_log
from tether_actors.formats import dsh


async def test_all_the_logs_at_once_give_the_same_surface_live(host):
    logs = {folder: dsh.read(dsh_log(folder)) for folder in dsh_folders()}
    types = {type.name: type for type in host.catalog.types}
    for name in {event.type_name for log in logs.values() for event in log.events} - types.keys():
        types[name] = ta.EventType(name, object, required_on_read=False)
        host.catalog.register(types[name])
    observed, followed, live = defaultdict(list), {}, {}
    host.observe(lambda session, event: observed[session.header.name].append(event))

    async def follow(session, task_status):
        async with session.follow() as feed:
            task_status.started()
            followed[session.header.name] = [event async for event in feed]

    async def play(folder):
        async with await host.create(name=folder.name) as session:
            await nursery.start(follow, session)
            for event in logs[folder].events:
                type = types[event.type_name]
                await session.append(type, event.read(type), replace=event.replace, sources=event.sources)
            live[folder] = await session.snapshot()

    async with trio.open_nursery() as nursery:
        for folder in logs:
            nursery.start_soon(play, folder)
    for folder, snapshot in live.items():
        assert snapshot.surface.nodes == json.loads((folder / "expected.json").read_text())["nodes"], folder
        assert snapshot.messages() == logs[folder].messages(), folder
        assert observed[folder.name] == followed[folder.name] == list(snapshot.events), folder
    assert (len(live), reports(host)) == (len(logs), [])
