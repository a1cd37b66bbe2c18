"""Random operations on live sessions, against a naive model that recomputes everything."""

import random

import pytest

import tether_actors as ta
from tests.support import NOTE, Note, calling, catalog
from tests.support.small import shrink
from tether_actors import Message, Replace, events

TAG = ta.EventType("test/tag", int, requires_message_projection=True)


@pytest.fixture(autouse=True)
def small(monkeypatch):
    shrink(monkeypatch)


def tagged(message, tag):
    return Message(message.role, message.content, extra={"tags": message.extra.get("tags", "") + tag})


def visible(history, tag):
    """`history` has ("say", message, span), ("tag", seq) and ("note",)."""
    surface = []
    for seq, (kind, *details) in enumerate(history):
        if kind == "say":
            message, span = details
            nodes = [node for node, _ in surface]
            place = (
                slice(len(nodes), None)
                if span is None
                else slice(nodes.index(span[0]), nodes.index(span[1]) + 1)
            )
            surface[place] = [(seq, message if message.content else None)]
        elif kind == "tag":
            surface = [(node, tagged(m, tag) if node == details[0] else m) for node, m in surface]
    return surface


def unanswered(surface):
    calls = []
    for _, message in surface:
        if message is not None:
            calls += [call.id for call in message.tool_calls]
            if message.tool_result is not None and message.tool_result.call_id in calls:
                calls.remove(message.tool_result.call_id)
    return calls


def state(snapshot):
    return list(snapshot.surface.nodes), snapshot.messages(), [call.id for call in snapshot.pending_calls]


def expected(history, tag):
    surface = visible(history, tag)
    return [seq for seq, _ in surface], [m for _, m in surface if m is not None], unanswered(surface)


async def say(rng, session, history, tag, serial):
    nodes, _, pending = expected(history, tag)
    answer = rng.choice([*pending, "nobody"])
    message = rng.choice(
        [
            Message.user(serial),
            Message.assistant(),
            calling(serial, serial + "b"),
            Message.tool(answer, serial),
        ]
    )
    span, sources = None, []
    allowed = message.role != "tool" or answer in pending
    if message.role != "tool" and nodes and rng.random() < 0.3:
        first, last = rng.randrange(len(nodes)), rng.randrange(len(nodes))
        span, sources = (nodes[first], nodes[last]), nodes[first + (rng.random() < 0.1) : last + 1]
        allowed = first <= last and span[0] in sources
    draft = events.draft_of(message)
    try:
        await session.append(draft.type, draft.data, replace=span and Replace(*span), sources=sources)
    except (ta.SurfaceError, ta.ToolCallError):
        assert not allowed
    else:
        assert allowed
        history.append(("say", message, span))


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
async def test_live_state_pure_fold_and_restored_log_agree_with_the_model(seed):
    rng, types, tag = random.Random(seed), catalog(TAG), "a"

    def projection(tag):
        return ta.MessageProjection(TAG, lambda seq, shown: {seq: tagged(shown[seq], tag)})

    registration, kept = types.register(projection(tag)), []
    async with ta.open_host(catalog=types) as host:
        sessions = [(await host.create(), [])]
        for serial in range(70):
            session, history = rng.choice(sessions)
            operation = rng.choices(["say", "tag", "notes", "fork", "catalog"], [30, 5, 1, 3, 2])[0]
            if operation == "say":
                await say(rng, session, history, tag, str(serial))
            elif operation == "tag" and (shown := [seq for seq, m in visible(history, tag) if m is not None]):
                history.append(("tag", rng.choice(shown)))
                await session.append(TAG, history[-1][1])
            elif operation == "notes":
                history += [("note",)] * len(await session.append_many([ta.Draft(NOTE, Note("n"))] * 200))
            elif operation == "fork":
                at = rng.choice([len(history), rng.randint(0, len(history))])
                session, history = await session.fork(at), [*history[:at], ("note",)]
                closers = [
                    e.read(events.TOOL_RESULT).message for e in (await session.snapshot()).events[at + 1 :]
                ]
                assert [m.tool_result.call_id for m in closers] == expected(history, tag)[2]
                history += [("say", message, None) for message in closers]
                sessions.append((session, history))
            elif operation == "catalog":
                registration.close()
                tag = rng.choice("abc")
                registration = types.register(projection(tag))
            snapshot, model = await session.snapshot(), expected(history, tag)
            assert state(snapshot) == model
            kept.append((snapshot, model, list(snapshot.events)))
        for session, history in sessions:
            snapshot, model = await session.snapshot(), expected(history, tag)
            assert state(snapshot) == state(
                ta.Log.restore(session.header, snapshot.events, catalog=types).snapshot()
            )
            assert [event.seq for event in ta.fold_surface(snapshot.events, types)] == model[0]
            assert ta.derive_messages(snapshot.events, types) == model[1]
    for snapshot, model, old_events in kept:
        assert (state(snapshot), snapshot.events) == (model, old_events)
