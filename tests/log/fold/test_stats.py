import random

import pytest

import tether_actors as ta
from tests.support import Rigged, calling
from tether_actors import Draft, Message, Stats, Usage, events
from tether_actors.events import AssistantMessage, CallMark, Chunk, StepBoundary, ToolMessage


def turn(number=1):
    return Draft(events.TURN_START, events.TurnStart(number))


def turn_end(number=1):
    return Draft(events.TURN_END, events.TurnEnd(number, "completed"))


def step(number=1, turn=1):
    return Draft(events.STEP_START, StepBoundary(turn, number))


def step_end(number=1, turn=1):
    return Draft(events.STEP_END, StepBoundary(turn, number))


def chunk(text="x", kind="text", turn=1, step=1, **more):
    return Draft(events.ASSISTANT_CHUNK, Chunk(text, kind, turn=turn, step=step, **more))


def reply(message=None, turn=1, step=1, **more):
    message = message or Message.assistant("hi")
    return Draft(events.ASSISTANT_MESSAGE, AssistantMessage(message, turn=turn, step=step, **more))


def call(id):
    return Draft(events.TOOL_CALL, CallMark(id))


def result(id, is_error=False, code=None):
    message = Message.tool(id, "out", is_error=is_error or code is not None)
    return Draft(events.TOOL_RESULT, ToolMessage(message, code=code))


def using(model):
    return Draft(events.REQUEST_CONTEXT, events.RequestContext("provider", model))


def spend(tokens, model=None):
    return Draft(events.MODEL_USAGE, events.ModelUsage(Usage(tokens), model))


def timed(*pairs):
    """The events of drafts, at the times given."""
    appended = ta.Log.create().append_many(draft for _, draft in pairs)
    return [
        ta.Event(event.type_name, event.seq, time, event.data, ignorable=event.ignorable)
        for (time, _), event in zip(pairs, appended, strict=True)
    ]


def stats(*pairs):
    return ta.Log.restore(ta.Header(), timed(*pairs)).snapshot().stats


def random_log(rng):
    """Turns, steps, strays and reused call ids, under a clock that also runs backwards."""
    drafts = []
    for t in range(1, rng.randint(2, 4)):
        drafts.append(turn(t))
        for s in range(1, rng.randint(1, 4)):
            ids = rng.choices("ab", k=rng.randint(0, 3))
            usage = rng.choice([None, Usage(*rng.choices(range(50), k=5))])
            first = rng.choice([None, rng.randrange(1000)])
            body = [
                using(rng.choice("mn")),
                *[chunk(rng.choice(["", "x"]), turn=t, step=rng.choice([s, 9])) for _ in range(2)],
                spend(rng.randrange(50), rng.choice([None, "o"])),
            ]
            drafts += [step(s, t), *rng.sample(body, rng.randint(0, 4))]
            if rng.random() < 0.8:
                drafts.append(
                    reply(calling(*ids), t, rng.choice([s, s, 9]), usage=usage, first_token_time=first)
                )
                drafts += [call(id) for id in ids if rng.random() < 0.8]
                codes = [None, None, "outcome_unknown"]
                drafts += [
                    result(id, rng.random() < 0.3, rng.choice(codes)) for id in ids if rng.random() < 0.8
                ]
            drafts.append(step_end(s, t))
        drafts.append(turn_end(t))
    return timed(*[(10 * seq + rng.randrange(40), draft) for seq, draft in enumerate(drafts)])


def test_an_empty_log():
    assert stats() == Stats()


def test_a_whole_step():
    usage = Usage(10, 7, cache_read_tokens=3, cache_write_tokens=2, reasoning_tokens=4)
    assert stats(
        (0, turn()),
        (100, step()),
        (130, chunk()),
        (150, chunk()),
        (200, reply(calling("a", "b", "c"), usage=usage, model="m")),
        (210, call("a")),
        (220, call("b")),
        (230, call("c")),
        (250, result("a")),
        (300, result("b", is_error=True)),
        (310, step_end()),
    ) == Stats(
        turns=1,
        steps=1,
        llm_ms=100,
        ttft_ms=30,
        ttft_steps=1,
        decode_ms=70,
        decode_tokens=7,
        tool_ms=40 + 80,
        tool_calls_ok=1,
        tool_calls_error=1,
        tool_calls_dangling=1,
        usage_by_model={"m": usage},
    )


def test_a_turn_counts_at_its_first_closed_step():
    drafts = [turn(1), turn_end(1), turn(2), step(1, 2), step_end(1, 2), step(2, 2), step_end(2, 2)]
    counts = [stats(*enumerate(drafts[:stop])) for stop in range(1, 8)]
    assert [(s.turns, s.steps) for s in counts] == [(0, 0)] * 4 + [(1, 1), (1, 1), (1, 2)]


def test_a_first_token_is_held_until_its_message_and_lost_without_one():
    failed = [(0, turn()), (0, step()), (5, chunk())]
    assert stats(*failed) == Stats()
    assert stats(*failed, (9, step_end()), (10, step(2)), (30, reply(step=2))) == Stats(
        turns=1, steps=1, llm_ms=20
    )


@pytest.mark.parametrize("place", [{"turn": 2}, {"step": 2}, {"turn": None, "step": None}])
def test_windows_match_on_the_exact_turn_and_step(place):
    stray = reply(usage=Usage(1, 1), **place)
    found = stats((0, turn()), (0, step()), (5, chunk(**place)), (7, stray), (20, reply()))
    assert found == Stats(llm_ms=20, usage_by_model={"unknown": Usage(1, 1)})


@pytest.mark.parametrize(
    ("first", "ttft"),
    [
        (chunk(""), 9),
        (chunk("x", "other"), 9),
        (chunk(" "), 5),
        (chunk("x", "reasoning"), 5),
        (chunk("", "tool_call", name="search"), 5),
    ],
)
def test_what_counts_as_a_token(first, ttft):
    assert stats((0, turn()), (0, step()), (5, first), (9, chunk()), (20, reply())).ttft_ms == ttft


def test_a_reply_can_give_the_first_tokens_time_but_a_chunk_wins():
    start, end = [(0, turn()), (10, step())], (50, reply(first_token_time=25, usage=Usage(0, 3)))
    found = stats(*start, end)
    assert (found.ttft_ms, found.decode_ms, found.decode_tokens) == (15, 25, 3)
    assert stats(*start, (12, chunk()), end).ttft_ms == 2


def test_a_message_with_only_usage_adds_its_tokens_and_a_second_reply_adds_no_time():
    empty = reply(Message.assistant(), usage=Usage(5, 1))
    found = stats((0, turn()), (0, step()), (10, empty), (99, empty))
    assert found == Stats(llm_ms=10, usage_by_model={"unknown": Usage(10, 2)})


def test_durations_are_never_negative():
    answer = reply(calling("a"), usage=Usage())
    found = stats((99, turn()), (90, step()), (80, chunk()), (70, answer), (60, call("a")), (50, result("a")))
    assert (found.llm_ms, found.ttft_ms, found.decode_ms, found.tool_ms, found.ttft_steps) == (0, 0, 0, 0, 1)


def test_usage_goes_to_the_model_named_or_else_the_one_in_use():
    found = stats(*enumerate([spend(1), using("m"), spend(2), spend(4, "n"), reply(usage=Usage(8))]))
    assert found.usage_by_model == {"unknown": Usage(1), "m": Usage(10), "n": Usage(4)}
    assert found.usage == Usage(15)


def test_calls_that_share_an_id_or_were_never_marked_as_started():
    asked = (0, reply(calling("a", "a", "b")))
    found = stats(
        asked, (1, call("a")), (2, call("a")), (10, result("a")), (20, result("a")), (30, result("b"))
    )
    assert found == Stats(tool_calls_ok=3, tool_ms=27)


def test_a_repair_leaves_the_call_dangling_and_adds_no_downtime():
    log = ta.Log.restore(
        ta.Header(), timed((0, turn()), (0, step()), (5, reply(calling("a", "b"))), (6, call("a")))
    )
    log.append_many(ta.plan_repair(log.snapshot()))
    assert log.snapshot().stats == Stats(turns=1, steps=1, llm_ms=5, tool_calls_dangling=1)


async def test_edits_and_rewinds_change_nothing(session):
    asked, _, answered = await session.append_many(
        [reply(calling("a"), usage=Usage(5)), call("a"), result("a")]
    )
    before = (await session.snapshot()).stats
    await session.shorten(answered.seq, "less")
    again = asked.read(events.ASSISTANT_MESSAGE)
    edit = await session.append(events.ASSISTANT_MESSAGE, again, replace=ta.Replace(0, 0), sources=[0])
    await session.rewind(edit.seq)
    assert (await session.snapshot()).stats == before
    assert (before.tool_calls, before.usage) == (1, Usage(5))


@pytest.mark.slow
async def test_live_cold_and_checkpointed_stats_agree_for_any_log_and_cut(store):
    rig = Rigged(store)
    async with ta.open_host(rig) as host:
        for seed in range(25):
            rng = random.Random(seed)
            log = random_log(rng)
            cut, inherited = rng.randint(0, len(log)), rng.randint(0, len(log))
            inherited = rng.choice([0, min(cut, inherited)])
            header = ta.Header(is_seeded=True, inherited_event_count=inherited)
            async with await host.restore(header, log[:cut]) as session:
                for drafts in (), [Draft(*typed(event)) for event in log[cut:]]:
                    for draft in drafts:
                        await session.append_many([draft])
                        assert (await session.snapshot()).own_stats.tool_calls_dangling >= 0
                    live = await session.snapshot()
                    cold = ta.Log.restore(header, live.events).snapshot()
                    assert live.stats == cold.stats, seed
                    assert live.own_stats == cold.own_stats == (await host.roll_up(session.id)).own, seed
                    rig.calls.clear()
                    assert (await host.roll_up(session.id)).own == cold.own_stats, seed
                    assert all(call[3] == 1 for call in rig.calls if call[0] == "read"), seed


def typed(event):
    type = next(type for type in events.ALL if event.is_a(type))
    return type, event.read(type)


async def spending(opening, tokens):
    session = await opening
    await session.append_many([reply(usage=Usage(tokens))])
    return session


async def test_a_tree_counts_each_token_once_through_compaction_and_reopening(store):
    async def summarise(messages):
        return "summary"

    async with ta.open_host(store) as host:
        parent = await spending(host.create(name="root"), 100)
        fork = await spending(parent.fork(), 10)
        grandchild = await spending(fork.spawn(inherit=True), 1)
        before = await host.roll_up("root")
        assert (await fork.snapshot()).stats.usage == Usage(110)
        assert await parent.compact(summarise, keep=0)
        assert await fork.compact(summarise, keep=0)
    tokens = {id: own.usage.input_tokens for id, own in before.by_session.items()}
    assert tokens == {parent.id: 100, fork.id: 10, grandchild.id: 1}
    assert before.total.usage == Usage(111)
    async with ta.open_host(store) as host, await host.open("root"):
        assert await host.roll_up("root") == before


async def test_a_childs_group_takes_in_its_descendants(host):
    root = await spending(host.create(), 1)
    fork, worker = await spending(root.fork(), 2), await spending(root.spawn(), 4)
    await spending(fork.spawn(), 8)
    await spending(worker.fork(), 16)
    await spending(host.create(), 32)
    tree = await host.roll_up(root.id)
    assert [group.usage for group in (tree.own, tree.forks, tree.spawned)] == [Usage(1), Usage(10), Usage(20)]
    assert tree.forks == (await host.roll_up(fork.id)).total


async def test_children_cut_in_mid_step_count_none_of_it(host, session):
    await session.append_many([turn(), step(), reply(calling("a", "b")), call("a")])
    await session.fork()
    await session.spawn(inherit=True)
    await session.append_many([result("a"), result("b"), step_end(), turn_end()])
    tree = await host.roll_up(session.id)
    assert len(tree.by_session) == 3
    assert tree.forks == tree.spawned == Stats()
    assert (tree.total.turns, tree.total.steps, tree.total.tool_calls) == (1, 1, 2)


async def test_a_fork_bills_the_model_that_it_inherited(host, session):
    await session.append_many([using("m"), spend(100)])
    fork = await spending(session.fork(), 10)
    assert (await fork.snapshot()).own_stats.usage_by_model == {"m": Usage(10)}
    assert (await host.roll_up(session.id)).total.usage_by_model == {"m": Usage(110)}


@pytest.mark.slow
async def test_a_roll_up_reads_own_events_when_cold_one_each_when_warm_and_then_the_tail(store):
    async with ta.open_host(store) as host:
        root = await host.create(name="root")
        await root.append_many([spend(1, "m")] * 50)
        for number in range(120):
            async with await root.fork(name=f"fork {number}") as fork:
                await fork.append_many([spend(1, "m")])
    rig = Rigged(store)

    async def tokens_and_records_read():
        rig.calls.clear()
        tree = await host.roll_up("root")
        return tree.total.usage.input_tokens, sum(call[3] for call in rig.calls if call[0] == "read")

    async with ta.open_host(rig) as host:
        assert await tokens_and_records_read() == (170, 50 + 2 * 120)
    async with ta.open_host(rig) as host:
        assert await tokens_and_records_read() == (170, 121)
        assert len(rig.calls) <= 1 + 3 * 121
        await spending(host.open("root"), 5)
        assert await tokens_and_records_read() == (175, 121 + 2)


async def test_a_child_deleted_during_a_roll_up_is_left_out(store):
    async def then_delete(call):
        listed = await call()
        await host.delete(child.id)
        return listed

    rig = Rigged(store)
    async with ta.open_host(rig) as host:
        root = await spending(host.create(), 1)
        child = await spending(root.spawn(), 2)
        await child.aclose()
        rig.once("tree", then_delete)
        tree = await host.roll_up(root.id)
        assert (list(tree.by_session), tree.total.usage) == ([root.id], Usage(1))


async def test_restored_sessions_that_name_each_other_as_parent_count_once(host):
    a, b = ta.SessionId.create(), ta.SessionId.create()
    for id, parent in (a, b), (b, a):
        await host.restore(ta.Header(id=id, parent_id=parent, origin="spawn"), timed((0, spend(1))))
    assert (await host.roll_up(a)).total.usage == Usage(2)
