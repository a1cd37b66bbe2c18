"""What follows when a served agent raises."""

import email.message
import itertools
import urllib.error

import pytest
import trio

import tether_actors as ta
from tests.support import Rigged, calling, reports, results, texts
from tests.support.serving import Raising, looping, outcomes, refuse, served, start
from tether_actors import Message


def http_error(status, retry_after=None):
    headers = email.message.Message()
    if retry_after is not None:
        headers["Retry-After"] = retry_after
    return urllib.error.HTTPError("", status, "refused", headers, None)


def caused_by(cause):
    error = RuntimeError("a framework's")
    error.__cause__ = cause
    return error


class OddError(Exception):
    @property
    def response(self):
        raise RuntimeError("it has none")

    def __str__(self):
        raise RuntimeError("nor any text")


async def test_an_outage_is_waited_out_with_growing_pauses_and_uses_no_attempt(autojump_clock, host):
    model = Raising([ConnectionRefusedError()] * 12)
    snapshot = await served(host, looping(model), attempts=1)
    assert (snapshot.answer().text, snapshot.failure) == ("finished", None)
    assert model.pauses[:7] == sorted(model.pauses[:7]) and model.pauses[0] < 1
    assert all(40 <= pause <= 60.01 for pause in model.pauses[7:])
    assert len({round(pause, 1) for pause in model.pauses[7:]}) > 1


@pytest.mark.parametrize(
    ("error", "calls"),
    [
        *[(http_error(status), 5) for status in (408, 409, 429, 500, 529)],
        *[(http_error(status), 1) for status in (400, 401, 404, 422)],
        (TimeoutError(), 5),
        (trio.TooSlowError(), 5),
        (caused_by(caused_by(http_error(503))), 5),
        (caused_by(http_error(400)), 1),
        (ExceptionGroup("", [ConnectionError(), ExceptionGroup("", [http_error(429)])]), 5),
        (ExceptionGroup("", [ConnectionError(), ValueError()]), 3),
        (ExceptionGroup("", [ConnectionError(), ta.GiveUp("no")]), 1),
        (ta.GiveUp("no"), 1),
        (ValueError(), 3),
        (OddError(), 3),
        (ta.StoreError("down"), 5),
        (ta.UnsupportedFormatError("too new"), 3),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_an_errors_kind_says_how_often_it_is_tried(autojump_clock, host, error, calls):
    model = Raising([error] * 4)
    snapshot = await served(host, looping(model))
    assert (len(model.times), snapshot.status) == (calls, "idle" if calls == 5 else "failed")


@pytest.mark.parametrize(
    "error", [ta.RetryLater(900), http_error(429, "900"), caused_by(http_error(503, "900"))]
)
async def test_a_pause_that_is_named_is_spent_in_the_log(autojump_clock, host, error):
    model = Raising([error])
    await start(host, "s")
    async with host.serve(looping(model)):
        await trio.sleep(800)
        info = await host.info("s")
        assert (info.status, info.owner, host.statistics().open_sessions) == ("waiting", None, 0)
        assert (await host.wait("s")).status == "idle"
    assert model.pauses == [pytest.approx(900, abs=0.1)]


@pytest.mark.parametrize("retry_after", ["soon", "-1", "nan", "inf", "Mon, 01 Jan 2001 00:00:00 GMT"])
async def test_a_retry_after_that_makes_no_sense_gets_the_usual_pause(autojump_clock, host, retry_after):
    model = Raising([http_error(429, retry_after)])
    assert (await served(host, looping(model))).status == "idle"
    assert 0.3 < model.pauses[0] < 1


@pytest.mark.parametrize("error", [ConnectionError(), ta.RetryLater(50)])
async def test_patience_bounds_passing_errors(autojump_clock, host, error):
    model = Raising(itertools.repeat(error))
    snapshot = await served(host, looping(model), patience=300)
    assert (snapshot.status, snapshot.failure.type) == ("failed", type(error).__name__)
    assert 249 < sum(model.pauses) < 361


@pytest.mark.parametrize("error", [ValueError(), ta.RetryLater(50)])
async def test_a_tools_result_forgives_the_errors_before_it(autojump_clock, host, error):
    model = Raising([error, None] * 5)
    snapshot = await served(host, looping(model, calls=5), attempts=2, patience=60)
    assert snapshot.answer().text == "finished"


async def test_the_result_of_a_tool_that_raised_forgives_nothing(autojump_clock, host):
    model, tool = Raising([ValueError(), None] * 5), Raising(itertools.repeat(KeyError()))
    assert outcomes(await served(host, looping(model, tool, calls=5))) == ["error"] * 3


async def test_an_agent_that_raises_after_each_answer_fails(autojump_clock, host):
    async def agent(session):
        async with session.turn() as turn, turn.step() as step:
            await step.reply(Message.assistant("finished"))
        raise ValueError

    snapshot = await served(host, agent)
    assert (snapshot.status, outcomes(snapshot)) == ("failed", ["error"] * 3)


async def test_an_agent_that_writes_to_itself_is_not_forgiven_by_that(autojump_clock, host):
    async def agent(session):
        async with session.turn():
            await host.enqueue("s", Message.user("again"))
            await session.enqueue(Message.user("and again"))
            raise ValueError

    with trio.fail_after(20):
        assert outcomes(await served(host, agent)) == ["error"] * 3


@pytest.mark.parametrize(("error", "attempts"), [(ValueError(), 1), (ValueError(), 3), (ta.GiveUp("no"), 1)])
async def test_input_during_the_last_attempt_gets_an_attempt_of_its_own(
    autojump_clock, host, error, attempts
):
    calls, is_last = itertools.count(1), trio.Event()

    async def model(session):
        number = next(calls)
        if number == attempts:
            is_last.set()
        await trio.sleep(1)
        if number <= attempts:
            raise error

    await start(host, "s")
    async with host.serve(looping(model), attempts=attempts):
        await is_last.wait()
        await host.enqueue("s", Message.user("more"))
        assert texts((await host.wait("s")).messages()) == ["go", "more", "finished"]


@pytest.mark.parametrize(
    ("error", "resumable", "ends", "codes"),
    [
        (ta.RetryLater(5), True, ["passing", "finished"], [None]),
        (ta.RetryLater(5), False, ["finished"], ["exception"]),
        (ConnectionError(), True, ["finished"], ["exception"]),
        (ta.GiveUp("no"), False, ["error"], ["exception"]),
    ],
)
async def test_what_gets_out_of_a_tools_scope(autojump_clock, host, error, resumable, ends, codes):
    snapshot = await served(host, looping(tool=Raising([error]), calls=1, resumable=resumable))
    assert (outcomes(snapshot), [code for _, code in results(snapshot)]) == (ends, codes)


async def test_a_failure_before_any_turn_is_in_the_log_and_a_wake_up_tries_again(autojump_clock, host):
    set_up = Raising([KeyError("no such setting")] * 5)

    async def agent(session):
        await set_up(session)
        await looping()(session)

    failure = (await served(host, agent)).failure
    assert (failure.type, failure.text) == ("KeyError", "'no such setting'")
    assert "await set_up(session)" in failure.traceback
    async with host.serve(agent):
        await host.enqueue("s")
        snapshot = await host.wait("s")
    assert (snapshot.answer().text, snapshot.failure) == ("finished", None)


@pytest.mark.parametrize("seconds", [8, 100])
@pytest.mark.parametrize("good_writes", range(9))
async def test_a_store_that_refuses_writes_for_a_while_fails_no_run(autojump_clock, good_writes, seconds):
    writes, down_until, tool = itertools.count(), 0, Raising([])

    async def write(call):
        nonlocal down_until
        if next(writes) == good_writes:
            down_until = trio.current_time() + seconds
        return await (refuse(call) if trio.current_time() < down_until else call())

    async with ta.open_host(Rigged(write=write)) as host:
        snapshot = await served(host, looping(tool=tool, calls=1), attempts=1)
    assert down_until and snapshot.answer().text == "finished" and len(tool.times) == 1
    assert set(outcomes(snapshot)) <= {"suspended", "finished"}
    assert results(snapshot) == [("c0", None)]


async def test_an_outage_of_the_store_is_logged_once_by_each_part_that_meets_it(autojump_clock, caplog):
    async def tool(session):
        store.hooks["write"] = refuse
        raise ValueError("the card was declined")

    async with ta.open_host(store := Rigged()) as host, host.serve(looping(tool=tool, calls=1)):
        await start(host, "s")
        await trio.sleep(100)
        store.hooks.clear()
        assert "the card was declined" in (await host.wait("s")).messages()[2].text
        assert len(reports(host)) > 50
    assert [record.levelname for record in caplog.records] == ["ERROR"]


async def test_an_agent_that_pauses_over_an_approved_call_is_not_called_without_end(autojump_clock, host):
    async def agent(session):
        await trio.sleep(1)
        async with session.turn() as turn:
            if turn.number > 1:
                turn.reason = "paused"
                return
            async with turn.step() as step:
                await step.reply(calling("c"))
                await step.park("c")

    (call,) = (await served(host, agent)).pending_calls
    await host.approve(call.key)
    with trio.fail_after(20):
        async with host.serve(agent):
            assert (await host.wait("s")).failure.type == "NoProgress"


async def test_trouble_with_the_store_is_not_a_resumable_calls_result(autojump_clock):
    store = Rigged()

    async def agent(session):
        async def delegate(scope, call):
            async with scope.tool(call, resumable=True) as tool:
                await (await session.spawn(call=tool.call)).aclose()
                await tool.result("spawned")

        async with session.turn() as turn:
            if turn.calls:
                await delegate(session, *turn.calls)
                return
            async with turn.step() as step:
                await step.reply(calling("c"))
                store.once("create", refuse)
                await delegate(step, "c")

    async with ta.open_host(store) as host:
        snapshot = await served(host, agent, attempts=1)
        assert (results(snapshot), len(await host.tree("s"))) == ([("c", None)], 2)


async def test_a_served_turn_with_one_tool_takes_nine_writes():
    """The ends of its two steps and of its turn ride with the writes after them."""
    async with ta.open_host(store := Rigged()) as host:
        snapshot = await served(host, looping(tool=Raising([]), calls=1))
    assert snapshot.answer().text == "finished"
    assert [name for name, *_ in store.calls].count("write") == 9


@pytest.mark.parametrize("said", [["Do "], []])
async def test_a_reply_that_broke_off_is_hidden_and_asked_for_again(autojump_clock, host, said):
    replies = [Message.assistant(*said, extra={"stop": "failed"}), Message.assistant("Do not pay.")]

    async def agent(session):
        async with session.turn() as turn:
            while await turn.needs_step():
                async with turn.step() as step:
                    await step.reply(replies.pop(0))

    snapshot = await served(host, agent, attempts=1)
    assert (texts(snapshot.messages())[1:], outcomes(snapshot)) == (["Do not pay."], ["passing", "finished"])


async def test_an_error_that_will_pass_is_one_line_in_the_log_until_patience_runs_out(
    autojump_clock, host, caplog
):
    errors = [ConnectionError("no\nroute"), KeyError("bug"), ta.RetryLater(40), ta.RetryLater(40)]
    assert (await served(host, looping(Raising(errors)), patience=60)).status == "failed"
    logged = [(record.levelname, bool(record.exc_info)) for record in caplog.records]
    assert logged == [("WARNING", False), ("ERROR", True)] * 2
    assert caplog.messages[0].endswith(r"after ConnectionError: 'no\nroute'")
    assert [report.exception for report in reports(host)] == errors
