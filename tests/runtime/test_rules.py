"""Small promises of the log and the runtime that the larger tests do not reach."""

import time
import tracemalloc

import attrs
import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import tether_actors as ta
from tests.support import NOTE, Note, Rigged, calling, catalog, fail, results, slowly, texts, types, users
from tether_actors import Message, Replace, events

USER = events.USER_MESSAGE


def test_every_error_is_a_tether_error():
    errors = [getattr(ta, name) for name in ta.__all__ if name.endswith("Error")]
    assert errors
    assert [error for error in errors if not issubclass(error, ta.TetherError)] == []


def test_events_and_headers_are_stamped_in_unix_milliseconds(monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 1_700_000_000_123_456_789)
    log = ta.Log.create()
    assert log.header.created_at == log.append(USER, Message.user("a")).time == 1_700_000_000_123


def test_a_header_cannot_be_changed_through_its_metadata_or_otherwise():
    given = {"teams": ["a"]}
    header = ta.Header(metadata=given)
    given["teams"].append("b")
    for change in (lambda: header.metadata["teams"].append("c"), lambda: setattr(header, "name", "other")):
        with pytest.raises((TypeError, AttributeError)):
            change()
    assert header.metadata == {"teams": ["a"]}


async def test_a_new_log_or_child_takes_the_id_name_and_metadata_that_it_is_given(host, session):
    id = ta.SessionId.create()
    assert ta.Log.create(id).header.id == id
    makers = {
        "fork": session.fork,
        "fork by the host": lambda **given: host.fork(session.id, **given),
        "empty child": session.spawn,
        "heir": lambda **given: session.spawn(inherit=True, **given),
    }
    for name, make in makers.items():
        id = ta.SessionId.create()
        await make(id=id, name=name, metadata={"by": name})
        header = (await host.info(name)).header
        assert (header.id, header.metadata) == (id, {"by": name})


def test_neither_an_append_nor_a_view_copies_a_long_log():
    log, message, peaks = ta.Log.create(), Message.user("a"), []
    log.add(*[message] * 20_000)
    for _ in range(3):  # A list that grows is moved now and then, so the least of several counts.
        tracemalloc.start()
        log.add(message)
        snapshot = log.snapshot()
        views = snapshot.events, snapshot.events_between(1), snapshot.own_events(), snapshot.surface.nodes
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert min(map(len, views)) > 20_000
    assert min(peaks) < 8 * 20_000 / 4


def test_raw_json_is_checked_before_it_is_decoded():
    def canonical(data):
        raise ValueError("not canonical")

    checked = ta.EventType("test/checked", Note, validate_json=canonical)
    with pytest.raises(ta.PayloadError, match="not canonical"):
        ta.Log.create(seed=[ta.Event(checked.name, 0, 0, {"text": 5})], catalog=catalog(checked))


def test_the_surface_knows_how_much_of_the_log_it_has_folded():
    log = ta.Log.create(catalog=catalog())
    log.add(Message.user("a"))
    log.append(NOTE, Note("log-only"))
    surface = log.snapshot().surface
    assert (surface.nodes, surface.next_offset, surface.revision) == ([0], 2, 1)


def test_a_seed_cannot_mark_a_visible_event_as_one_to_skip():
    event = ta.Event(USER.name, 0, 0, {"role": "user", "content": ["a"]}, ignorable=True)
    with pytest.raises(ta.SurfaceError, match="ignorable"):
        ta.Log.create(seed=[event])


def test_a_new_definition_of_a_type_reinterprets_the_history_and_raises_every_generation():
    def shown_as(change):
        return ta.EventType("test/said", Note, project_message=lambda note: Message.user(change(note.text)))

    known, lower = ta.Catalog(), shown_as(str.lower)
    log = ta.Log.create(catalog=known)
    with known.register(lower):
        log.append(lower, Note("Ab"))
        before = log.snapshot()
    with pytest.raises(ta.UnknownEventTypeError, match="'test/said' at seq 0"):
        log.snapshot()
    known.register(shown_as(str.upper))
    after = log.snapshot()
    assert (texts(before.messages()), texts(after.messages())) == (["ab"], ["AB"])
    for counter in ("revision", "replace_generation", "content_generation"):
        assert getattr(after.surface, counter) > getattr(before.surface, counter)


async def test_a_stored_optional_event_is_kept_by_a_host_that_lacks_its_type(store):
    optional = ta.EventType("test/optional", Note, required_on_read=False)
    async with ta.open_host(store, catalog=catalog(optional)) as host:
        written = await (await host.create(name="s")).append(optional, Note("kept"))
    async with ta.open_host(store) as host:
        fork = await (await host.open("s")).fork()
        await fork.add(Message.user("a"))
        snapshot = await fork.snapshot()
    assert (snapshot.events[0], texts(snapshot.messages())) == (written, ["a"])


def test_a_key_is_bound_to_the_type_and_the_surface_fields_too():
    twin = attrs.evolve(NOTE, name="test/twin")
    log = ta.Log.create(catalog=catalog(twin))
    log.append(USER, Message.user("a"), key="message")
    log.append(NOTE, Note("a"), key="note")
    with pytest.raises(ta.KeyConflictError):
        log.append(twin, Note("a"), key="note")
    with pytest.raises(ta.KeyConflictError):
        log.append(USER, Message.user("a"), replace=Replace(0, 0), sources=[0], key="message")


async def test_conditional_and_unawaited_appends_can_replace_and_be_repeated(session):
    await session.add(*users("a", "b"))
    for _ in range(2):
        await session.append_if(
            USER, Message.user("A"), lambda snapshot: True, replace=Replace(0, 0), sources=[0], key="if"
        )
        session.append_nowait(USER, Message.user("B"), replace=Replace(1, 1), sources=[1], key="nowait")
    snapshot = await session.snapshot()
    assert (snapshot.next_offset, texts(snapshot.messages())) == (4, ["A", "B"])


async def test_the_host_reads_and_forks_an_open_session_after_its_queued_appends(autojump_clock):
    async with ta.open_host(Rigged(write=slowly)) as host:
        session = await host.create(name="s")
        session.append_nowait(USER, Message.user("a"))
        assert texts((await host.read("s")).messages()) == ["a"]
        session.append_nowait(USER, Message.user("b"))
        assert texts(await (await host.fork("s")).messages()) == ["a", "b"]


async def test_a_follower_never_sees_an_event_that_is_not_stored(autojump_clock):
    rig = Rigged()
    async with ta.open_host(rig) as host:
        session = await host.create()
        async with session.follow() as feed:
            rig.once("write", fail)
            (await host.open(session.id)).append_nowait(USER, Message.user("lost"))
            await wait_all_tasks_blocked()
            with trio.move_on_after(2) as waiting:
                await anext(feed)
            assert waiting.cancelled_caught
            assert await session.add(Message.user("kept")) == [await anext(feed)]


async def test_a_follower_of_a_displaced_session_is_told_so():
    rig = Rigged()
    async with ta.open_host(rig) as first, ta.open_host(rig) as second:
        session = await first.create(name="s")
        async with session.follow() as feed:
            await second.open("s", on_busy="takeover")
            with pytest.raises(ta.SessionLostError):
                await session.add(Message.user("a"))
            with pytest.raises(ta.SessionLostError), trio.fail_after(5):
                await anext(feed)


async def test_a_live_session_can_be_repaired_and_its_call_gets_an_error(session):
    await session.append(events.TURN_START, events.TurnStart(1))
    await session.add(calling("c"))
    assert types(await session.repair()) == ["tool/result", "turn/end"]
    snapshot = await session.snapshot()
    assert results(snapshot) == [("c", "not_started")]
    assert snapshot.messages()[-1].tool_result.is_error
    assert await session.repair() == []


async def test_an_heir_stops_before_the_first_of_several_messages_with_pending_calls(session):
    await session.add(Message.user("task"), calling("first"), Message.user("later"), calling("second"))
    assert await (await session.spawn(inherit=True)).messages() == users("task")


async def test_a_subscription_to_one_session_ends_with_its_block(host, session):
    seen = []
    await session.add(Message.user("before"))
    with session.observe(lambda session, event: seen.append(event.seq)):
        await session.add(Message.user("a"))
        await (await host.create()).add(Message.user("elsewhere"))
    await session.add(Message.user("after"))
    assert seen == [1]


async def test_a_hosts_observer_that_is_stuck_in_one_session_goes_on_in_another(host, session):
    released, seen = trio.Event(), []

    async def observer(observed, event):
        if observed.id == session.id:
            await released.wait()
        seen.append(event.read(USER).text)

    host.observe(observer)
    await session.add(Message.user("stuck"))
    await (await host.create()).add(Message.user("free"))
    assert seen == ["free"]
    released.set()


async def test_a_bad_payload_is_refused_before_re_entry_is():
    async with ta.open_host(catalog=catalog()) as host, await host.create() as session:

        async def write_back(borrowed, event):
            await borrowed.append(NOTE, Note(float("nan")))

        session.observe(write_back)
        await session.add(Message.user("a"))
        assert type((await host.errors.receive()).exception) is ta.PayloadError


async def test_a_takeover_repairs_what_the_displaced_owner_left_open(store):
    async with ta.open_host(store) as first, ta.open_host(store) as second:
        displaced = await first.create(name="s")
        await displaced.add(calling("c1"))
        taken = await second.open("s", on_busy="takeover")
        assert results(await taken.snapshot()) == [("c1", "not_started")]
