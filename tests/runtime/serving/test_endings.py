"""How a run ends: what `wait` and `answer` give, half replies, and calls that were kept from starting."""

import pytest
import trio

import tether_actors as ta
from tests.runtime.serving.errands import Errands, answer_of, ask, codes, serving
from tests.support import calling, texts
from tether_actors import Message


async def test_a_key_gives_the_end_of_the_run_that_took_its_input(autojump_clock):
    async with serving() as (host, _):
        for errand in ("look", "child:hi", "fail"):
            await ask(host, errand, key=errand)
        assert (await host.wait("s", key="look")).answer().text == "saw(look done)"
        assert (await host.wait("s", key="child:hi")).answer().text == "saw(ok)"
        with pytest.raises(ta.RunFailedError, match="no such model") as raised:
            (await host.wait("s", key="fail")).answer()
        assert raised.value.status == "failed"
        with pytest.raises(ta.ArgumentError, match="no input"):
            await host.wait("s", key="never used")


@pytest.mark.parametrize("errand", ["fail", "hang"])
async def test_a_key_never_gives_the_answer_to_later_input(errand, autojump_clock):
    async with serving() as (host, _):
        await host.enqueue("s", Message.user(errand), create=True, key="first")
        await trio.sleep(1)
        if errand == "hang":
            await host.cancel("s")
        await ask(host, "look")
        with pytest.raises(ta.RunFailedError):
            (await host.wait("s", key="first")).answer()


async def test_a_key_does_not_wait_for_later_runs(nursery, autojump_clock):
    async def type_ahead(tool):
        await host.enqueue("s", Message.user("hang"), when="turn")

    async with serving(look=type_ahead) as (host, _):
        await host.enqueue("s", Message.user("look"), create=True, key="k")
        assert (await host.wait("s", key="k")).answer().text == "saw(look done)"


async def test_a_key_gives_a_run_that_is_parked_or_was_stopped_before_it_began(host, autojump_clock):
    async with host.serve(Errands()):
        await ask(host, "hi")
        await host.enqueue("p", Message.user("pay"), create=True, key="k")
        assert (await host.wait("p", key="k")).status == "parked"
    await host.enqueue("s", Message.user("look"), key="k")
    await host.cancel("s")
    with pytest.raises(ta.RunFailedError, match="stopped"):
        (await host.wait("s", key="k")).answer()


class Stammering:
    """Its first reply breaks off after "Do ", in the way that `trouble` has it."""

    def __init__(self, trouble, **options):
        self.trouble, self.options, self.requests = trouble, options, []

    async def __call__(self, session):
        async with session.turn() as turn:
            while await turn.needs_step():
                async with turn.step(**self.options) as step:
                    self.requests.append(texts(step.snapshot.messages()))
                    await step.stream("Do ")
                    if len(self.requests) == 1:
                        await self.trouble()
                    await step.reply(Message.assistant("Do not pay."))


async def break_off():
    raise ConnectionError


@pytest.mark.parametrize("how", ["error", "suspension", "timeout"])
async def test_half_a_reply_is_in_the_transcript_and_no_later_request(host, how, autojump_clock):
    async def agent(session):
        with trio.fail_after(5):
            try:
                await model(session)
            finally:
                with trio.CancelScope(shield=True):
                    await trio.sleep(0.02)

    model = Stammering(break_off if how == "error" else trio.sleep_forever)
    await host.enqueue("s", Message.user("Pay?"), create=True)
    if how == "suspension":
        async with host.serve(agent):
            await trio.sleep(1)
    async with host.serve(agent):
        done = await host.wait("s")
    assert (model.requests, done.answer().text) == ([["Pay?"], ["Pay?"]], "Do not pay.")
    assert [entry.message.text for entry in done.transcript()] == ["Pay?", "Do ", "Do not pay."]


@pytest.mark.parametrize("how", ["stop", "return"])
async def test_half_a_reply_is_shown_when_the_run_ends_and_is_no_answer(host, how, autojump_clock):
    async def agent(session):
        with trio.move_on_after(5):
            await Stammering(trio.sleep_forever)(session)

    async with host.serve(agent):
        await host.enqueue("s", Message.user("Pay?"), create=True)
        if how == "stop":
            await trio.sleep(1)
            await host.cancel("s")
        done = await host.wait("s")
    assert texts(done.messages()) == ["Pay?", "Do "]
    with pytest.raises(ta.RunFailedError):
        done.answer()


@pytest.mark.parametrize(("keep_partial", "shown"), [(None, []), (False, []), (True, ["Do "])])
async def test_an_error_hides_the_half_also_where_nothing_serves(
    session, keep_partial, shown, autojump_clock
):
    await session.add(Message.user("Pay?"))
    with pytest.raises(ConnectionError):
        await Stammering(break_off, keep_partial=keep_partial)(session)
    assert texts(await session.messages())[1:] == shown


async def leave_unstarted(host):
    async def broken(session):
        async with session.turn() as turn, turn.step() as step:
            await step.reply(Message.assistant(ta.ToolCall("c", "pay", '{"of": ""}')))
            raise ConnectionError

    await host.enqueue("s", Message.user("pay"), create=True)
    async with host.serve(broken):
        await trio.sleep(0.1)


async def test_a_call_that_an_error_kept_from_being_parked_still_asks_for_approval(host, autojump_clock):
    await leave_unstarted(host)
    async with host.serve(agent := Errands()):
        assert ((await host.wait("s")).status, agent.ran, agent.requests) == ("parked", [], [])
        await host.approve((await host.parked_calls("s"))[0].key)
        assert await answer_of(host) == "saw(pay done)"


@pytest.mark.parametrize("then", ["step", "repair", "failure"])
async def test_an_unstarted_call_is_entered_only_from_turn_calls_and_else_is_answered(
    host, then, autojump_clock
):
    async def agent(session):
        async with session.turn() as turn:
            with pytest.raises(ta.ToolCallError, match=r"turn\.calls"):
                await session.tool("c").__aenter__()
            if then == "failure":
                raise ta.GiveUp
            async with turn.step():
                pass

    await leave_unstarted(host)
    if then == "repair":
        async with await host.open("s") as session:
            await session.repair()
    else:
        async with host.serve(agent):
            await host.wait("s")
    assert codes(await host.read("s")) == ["not_started"]


async def test_a_resumable_call_is_abandoned_only_once_the_agent_has_returned(host, autojump_clock):
    async def agent(session):
        with trio.move_on_after(1):
            async with session.turn() as turn, turn.step() as step:
                await step.reply(calling("c"))
                async with step.tool("c", resumable=True):
                    await trio.sleep_forever()
        seen.extend((await session.snapshot()).pending_calls)

    seen = []
    async with host.serve(agent):
        assert (codes(await ask(host, "go")), len(seen)) == (["outcome_unknown"], 1)


async def test_a_key_follows_a_failed_run_that_is_woken_up(host, autojump_clock):
    async def give_up():
        raise ta.GiveUp

    async with host.serve(Stammering(give_up)):
        assert (await ask(host, "Pay?", key="k")).status == "failed"
        await host.enqueue("s")
        assert (await host.wait("s", key="k")).answer().text == "Do not pay."


async def test_a_reply_whose_stream_had_no_ending_is_no_answer(session):
    await session.add(
        Message.user("How much?"), Message("assistant", "The dose is 1", extra={"stop": "failed"})
    )
    with pytest.raises(ta.RunFailedError):
        (await session.snapshot()).answer()


async def test_a_failure_does_not_vanish_with_input_that_is_withdrawn(host, autojump_clock):
    async with host.serve(Errands()):
        await ask(host, "fail")
    await host.enqueue("s", Message.user("no"), key="k")
    await host.withdraw("s", "k")
    async with host.serve(Errands()):
        assert (await host.wait("s")).status == "failed"
