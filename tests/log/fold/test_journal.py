"""Ids, headers, snapshots, seeds, turn nesting and repair."""

import uuid

import pytest

import tether_actors as ta
from tests.support import NOTE, Note, calling, catalog, results, texts, types, users
from tether_actors import Draft, Message, events
from tether_actors.events import CallMark, StepBoundary, TurnEnd, TurnStart


def test_the_core_vocabulary_is_pinned():
    assert [(t.name, t.surface_eligible, t.required_on_read) for t in events.ALL] == [
        ("turn/start", False, True),
        ("turn/end", False, True),
        ("step/start", False, True),
        ("step/end", False, True),
        ("system/message", True, True),
        ("developer/message", True, True),
        ("user/message", True, True),
        ("assistant/chunk", False, True),
        ("assistant/message", True, True),
        ("tool/call", False, True),
        ("tool/park", False, True),
        ("tool/result", True, True),
        ("request/header", False, True),
        ("request/context", False, True),
        ("model/usage", False, False),
        ("session/title", False, False),
        ("session/end-seed", False, True),
        ("history/retract", True, True),
        ("media/offload", False, True),
        ("tether/late-result", False, False),
        ("tether/erasure", False, False),
        ("tether/source", False, False),
        ("tether/enqueue", False, True),
        ("tether/dequeue", False, True),
        ("tether/attempt", False, True),
        ("tether/rest", False, True),
        ("tether/checkout", False, True),
        ("tether/attempt-start", False, True),
        ("tether/attempt-end", False, True),
        ("tether/budget-change", False, True),
        ("tether/child", False, True),
        ("tether/decision", False, True),
        ("tether/delegate", False, True),
        ("tether/report", False, True),
        ("tether/tick", False, True),
    ]


@pytest.mark.parametrize("value", [uuid.uuid4(), uuid.UUID(int=0), "", "support-42", None, 7])
def test_a_session_id_is_a_version_7_uuid(value):
    with pytest.raises(ValueError, match="not a session id"):
        ta.SessionId(value)


@pytest.mark.parametrize("label", ["", "a\0b", "é" * 257, "\ud800", 5])
def test_names_and_keys_fit_every_store(label):
    with pytest.raises(ta.ArgumentError):
        ta.Header(name=label)
    with pytest.raises(ta.ArgumentError):
        ta.Log.create().add(Message.user("a"), key=label)


@pytest.mark.parametrize(("seq", "time"), [(2**53, 0), (-1, 0), (0, 2**53), (0, 1.0), (True, 0)])
def test_seqs_and_times_are_safe_integers(seq, time):
    with pytest.raises(ta.EventError):
        ta.Event("user/message", seq, time, {})


def test_an_event_is_read_only_as_its_own_type():
    event = ta.Log.create(catalog=catalog()).append(NOTE, Note("a"), key="k" * 512)
    assert (event.is_a(NOTE), event.is_a(events.USER_MESSAGE), event.read(NOTE)) == (True, False, Note("a"))
    with pytest.raises(TypeError, match="test/note"):
        event.read(events.USER_MESSAGE)


def test_ranges_are_half_open_and_clamped_across_segments():
    log = ta.Log.create()
    log.add(*users(*map(str, range(2500))))
    snapshot = log.snapshot()
    log.add(Message.user("later"))
    assert [event.seq for event in snapshot.events] == list(range(2500))
    assert [event.seq for event in snapshot.events_between(1022, 1026)] == [1022, 1023, 1024, 1025]
    assert (
        len(snapshot.events_between(-5, 9999))
        == len(snapshot.messages())
        == len(snapshot.surface.nodes)
        == 2500
    )
    assert snapshot.events_between(7, 3) == snapshot.events_between(2500) == []
    assert snapshot.events[-1] is snapshot.event_at(2499) is snapshot.latest(events.USER_MESSAGE)
    assert snapshot.event_at(2500) is snapshot.event_at(-1) is snapshot.latest(events.TURN_END) is None
    with pytest.raises(IndexError):
        snapshot.events[2500]


def test_a_refused_batch_that_crosses_a_segment_leaves_nothing():
    log = ta.Log.create()
    log.add(*users(*["a"] * 1023))
    before = log.snapshot()
    with pytest.raises(ta.ToolCallError):
        log.add(*users("b", "c"), Message.tool("nobody"), key="k")
    assert log.snapshot() is before
    assert [event.seq for event in log.add(*users("d", "e"), key="k")] == [1023, 1024]
    assert texts(log.snapshot().messages()[-3:]) == texts(ta.derive_messages(log.snapshot().events)[-3:])
    assert texts(log.snapshot().messages()[-3:]) == ["a", "d", "e"]


def test_appends_and_reads_never_replay_the_log():
    checked = []
    type = ta.EventType(
        "test/t", Note, validate=checked.append, project_message=lambda n: Message.user(n.text)
    )
    log = ta.Log.create(catalog=catalog(type))
    for count in range(1, 600):
        log.append(type, Note("a"))
        snapshot = log.snapshot()
        assert snapshot is log.snapshot()
        assert (
            len(snapshot.messages()) == len(snapshot.surface.nodes) == snapshot.latest(type).seq + 1 == count
        )
    log.fork()
    assert len(checked) == 599
    log.fork(590)
    assert len(checked) < 599 + 256


def test_a_seed_is_a_whole_log_that_passes_the_checks_of_an_append():
    first, second = ta.Log.create().add(*users("a", "b"))
    orphan = ta.Event(
        "tool/result",
        1,
        0,
        {"message": {"role": "tool", "content": [{"type": "tool_result", "call_id": "c"}]}},
    )
    for build in (lambda seed: ta.Log.create(seed=seed), lambda seed: ta.Log.restore(ta.Header(), seed)):
        assert build([first, second]).snapshot().own_events() == [first, second]
        for seed in ([second], [first, first], [first, {"seq": 1}]):
            with pytest.raises(ta.SeedError):
                build(seed)
        with pytest.raises(ta.ToolCallError, match="at seq 1"):
            build([first, orphan])


def test_a_seed_is_not_held_by_reference():
    data = {"role": "user", "content": ["a"]}
    seed = [ta.Event("user/message", 0, 0, data)]
    log = ta.Log.create(seed=seed)
    data["content"].clear()
    seed.clear()
    assert log.snapshot().events[0].read(events.USER_MESSAGE) == Message.user("a")


def test_a_header_and_its_seed_must_fit():
    seed = ta.Log.create().add(*users("a", "b"))
    with pytest.raises(ta.SeedError, match="unseeded"):
        ta.Header(inherited_event_count=1)
    with pytest.raises(ta.SeedError, match="needs a seed"):
        ta.Log.create(header=ta.Header(is_seeded=True, inherited_event_count=0))
    with pytest.raises(ta.SeedError, match="inherits 3"):
        ta.Log.restore(ta.Header(is_seeded=True, inherited_event_count=3), seed)
    with pytest.raises(ta.UnsupportedFormatError):
        ta.Header(format_version=2)
    header = ta.Header(is_seeded=True, inherited_event_count=2)
    created = ta.Log.create(seed=seed, header=header).snapshot()
    assert types(created.own_events()) == ["session/end-seed"]
    assert [created.is_own_seq(seq) for seq in range(4)] == [False, False, True, False]
    assert ta.Log.create(seed=created.events, header=header).snapshot().events == created.events


def test_an_unknown_type_refuses_the_log_unless_it_was_written_as_optional():
    optional = ta.EventType("test/optional", Note, required_on_read=False)
    log = ta.Log.create(catalog=catalog(optional))
    assert log.append(optional, Note("kept")).ignorable
    log.add(Message.user("a"))
    forked = ta.Log.restore(log.header, log.snapshot().events).fork().snapshot()
    assert (forked.events[0].data, texts(forked.messages())) == ({"text": "kept"}, ["a"])
    log.append(NOTE, Note("required"))
    with pytest.raises(ta.UnknownEventTypeError, match="'test/note' at seq 2"):
        ta.Log.restore(log.header, log.snapshot().events)
    with pytest.raises(ta.UnknownEventTypeError, match="register it"):
        ta.Log.create().append(optional, Note("unregistered"))
    with pytest.raises(ta.CatalogError):
        ta.EventType("test/bad", Message, project_message=lambda message: message, required_on_read=False)


def brackets(text):
    """`T1 S1.1 s1.1 t1` is turn 1 with step 1 inside it."""
    for word in text.split():
        numbers = [int(number) for number in word[1:].split(".")]
        yield {
            "T": lambda turn: Draft(events.TURN_START, TurnStart(turn)),
            "t": lambda turn: Draft(events.TURN_END, TurnEnd(turn, "completed")),
            "S": lambda turn, step: Draft(events.STEP_START, StepBoundary(turn, step)),
            "s": lambda turn, step: Draft(events.STEP_END, StepBoundary(turn, step)),
        }[word[0]](*numbers)


@pytest.mark.parametrize(
    "text",
    [
        "T1 T2",
        "t1",
        "S1.1",
        "T1 t2",
        "T2 t2 T2",
        "T1 S2.1",
        "T1 S1.1 S1.2",
        "T1 S1.1 t1",
        "T1 S1.1 s1.2",
        "T1 s1.1",
        "T1 S1.2 s1.2 S1.2",
        "T-1",
    ],
)
def test_turns_and_steps_nest_and_rise(text):
    *good, bad = brackets(text)
    log = ta.Log.create()
    log.append_many(good)
    with pytest.raises(ta.TurnError):
        log.append_many([bad])


def mid_step():
    log = ta.Log.create()
    log.append_many(brackets("T1 S1.1 s1.1 t1 T3 S3.1 s3.1 S3.5"))
    log.add(calling("done", "started", "waiting", "parked", "approved"), Message.tool("done", "ok"))
    log.append(events.TOOL_CALL, CallMark("started"))
    log.append(events.TOOL_PARK, CallMark("parked"))
    log.append(events.TOOL_PARK, CallMark("approved"))
    log.append(events.TOOL_CALL, CallMark("approved"))
    return log


def test_repair_answers_calls_then_closes_the_step_and_the_turn():
    log = mid_step()
    added = log.append_many(ta.plan_repair(log.snapshot()))
    snapshot = log.snapshot()
    assert results(snapshot)[1:] == [
        ("started", "outcome_unknown"),
        ("waiting", "not_started"),
        ("approved", "outcome_unknown"),
    ]
    assert "outcome is unknown" in snapshot.messages()[2].text
    assert [event.data for event in added[-2:]] == [
        {"turn": 3, "step": 5},
        {"turn": 3, "reason": "interrupted"},
    ]
    assert [(call.id, call.state) for call in snapshot.pending_calls] == [("parked", "parked")]
    assert ta.plan_repair(snapshot) == []


def test_a_real_result_that_comes_after_the_repair_is_refused():
    log = mid_step()
    log.append_many(ta.plan_repair(log.snapshot()))
    with pytest.raises(ta.ToolCallError, match="'started' is not pending"):
        log.add(Message.tool("started", "late"))
    assert [call_id for call_id, _ in results(log.snapshot())].count("started") == 1


def test_a_fork_answers_parked_calls_too_after_its_marker():
    fork = mid_step().fork().snapshot()
    assert types(fork.own_events()) == ["session/end-seed", *["tool/result"] * 4, "step/end", "turn/end"]
    assert (fork.events[-1].read(events.TURN_END).reason, fork.pending_calls) == ("forked", ())
