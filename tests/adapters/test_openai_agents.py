"""`TetherSession` under the SDK's real `Runner`, and beside its `SQLiteSession`."""

import asyncio
import copy
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from unittest import mock

import agents
import pytest
import trio
from agents import Agent, OpenAIResponsesCompactionSession, OpenAIResponsesModel, Runner, SQLiteSession
from openai import AsyncOpenAI

import tether_actors as ta
from tests.support import Rigged, calling, crash_after, provider_rules, texts
from tests.support.asyncio_tests import on_asyncio
from tests.support.model_server import Call, ModelServer, Reply
from tether_actors import Message, aio
from tether_actors.adapters.openai_agents import TetherSession
from tether_actors.formats import anthropic
from tether_actors.stores import MemoryStore

agents.set_tracing_disabled(True)


@agents.function_tool
def weather(city: str) -> str:
    return f"Sunny in {city}"


@asynccontextmanager
async def served(*replies):
    with ModelServer(*replies) as server:
        async with AsyncOpenAI(base_url=server.openai_url, api_key="none") as client, aio.open_host() as host:
            yield server, client, host
    assert (server.rejections, list(server.replies)) == ([], [])


def said(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize("streamed", [False, True])
@on_asyncio
async def test_tools_and_a_hand_off_send_what_they_would_with_the_sdks_own_session(streamed):
    async def converse(session_in):
        script = [
            Reply("Let me look.", [Call("weather", '{"city": "Oslo"}')], reasoning="Look it up."),
            Reply(calls=[Call("transfer_to_poet")]),
            Reply("Sun on the fjord."),
            Reply("You are welcome."),
        ]
        async with served(*script) as (server, client, host):
            model, session = OpenAIResponsesModel("scripted", client), session_in(host)
            agent = Agent("guide", model=model, tools=[weather], handoffs=[Agent("poet", model=model)])
            for text in ("Oslo?", "Thanks."):
                if streamed:
                    assert [
                        event
                        async for event in Runner.run_streamed(agent, text, session=session).stream_events()
                    ]
                else:
                    await Runner.run(agent, text, session=session)
            if isinstance(session, TetherSession):
                fork = await host.fork(session.ref, name="fork")
                assert await TetherSession(host, "fork").get_items() == await session.get_items()
                request = anthropic.render(await fork.snapshot())
                provider_rules.check_anthropic({"model": "m", "max_tokens": 1, **request})
                assert "Sunny in Oslo" in str(request)
            return server.requests, await session.get_items()

    with closing(SQLiteSession("s")) as theirs:
        assert await converse(lambda host: TetherSession(host, "s")) == await converse(lambda host: theirs)


@on_asyncio
async def test_the_sdks_compaction_wrapper_hides_and_erases_nothing():
    async with served(Reply("Hi."), Reply("summary"), Reply("Again.")) as (server, client, host):
        inner = TetherSession(host, "s")
        session = OpenAIResponsesCompactionSession("s", inner, client=client, compaction_mode="input")
        agent = Agent("guide", model=OpenAIResponsesModel("scripted", client))
        await Runner.run(agent, "Hello", session=session)
        await session.run_compaction({"force": True})
        await Runner.run(agent, "More", session=session)
        assert [item.get("type") for item in server.requests[-1]["input"]] == ["compaction", None]
        transcript = (await host.read("s")).transcript()
    assert texts(message for _, message in transcript) == ["Hello", "Hi.", "", "More", "Again."]


def any_item(rng):
    text, id = rng.choice(["", " ", "hello", "é\0\n😀"]), rng.choice(["a", "b", ""])
    part = rng.choice(
        [
            {"type": "input_text", "text": text},
            {"type": "output_text", "text": text, "annotations": [], "logprobs": [{"logprob": -0.0}]},
            {"type": "refusal", "refusal": text},
            {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"},
            {"type": "input_image", "image_url": "https://example.com/a.png", "file_id": None},
            {"type": "input_file", "file_id": "file_1"},
            {"type": "input_file", "file_data": "data:application/pdf;base64,AAAA", "filename": "a.pdf"},
            {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
        ]
    )
    role, content = (
        rng.choice(["user", "assistant", "system", "developer"]),
        rng.choice([text, [], [part], [part, part]]),
    )
    hosted = rng.choice(
        [
            "web_search",
            "file_search",
            "computer",
            "shell",
            "local_shell",
            "apply_patch",
            "mcp",
            "code_interpreter",
            "image_generation",
        ]
    )
    return rng.choice(
        [
            {"role": role, "content": content},
            {"type": "message", "id": "msg_1", "status": "completed", "role": role, "content": content},
            {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": text}]},
            {
                "type": "function_call",
                "call_id": id,
                "name": "f",
                "arguments": text,
                "provider_data": {"a": 1},
            },
            {"type": "function_call_output", "call_id": id, "output": content},
            {"type": "custom_tool_call", "call_id": id, "name": "f", "input": text},
            {"type": "custom_tool_call_output", "call_id": id, "output": content},
            {"type": f"{hosted}_call", "id": id, "action": {"x": 1.5, "y": [None, True]}},
            {"type": f"{hosted}_call_output", "call_id": id, "output": part},
            {"type": "mcp_approval_request", "id": id, "arguments": text},
            {"type": "mcp_approval_response", "approval_request_id": id, "approve": False},
            {"type": "compaction", "encrypted_content": text},
            {"type": rng.choice(["item_reference", None]), "id": id},
            {"id": id},
            {},
        ]
    )


def spoil(value):
    for member in value.values() if isinstance(value, dict) else value:
        if isinstance(member, dict | list):
            spoil(member)
    value.clear()


@pytest.mark.parametrize("seed", range(12))
def test_any_sequence_of_calls_gets_the_answers_of_sqlite_session(seed):
    async def main(theirs, rng):
        async with aio.open_host() as host:
            ours = [TetherSession(host, "s", hold=rng.choice([0, 10])) for _ in range(2)]
            for _ in range(150):
                method, *arguments = rng.choices(
                    [
                        ("add_items", [any_item(rng) for _ in range(rng.randint(0, 4))]),
                        ("get_items", rng.choice([None, None, None, -1, 0, 1, 3, 1000])),
                        ("pop_item",),
                        ("clear_session",),
                    ],
                    [10, 8, 5, 1],
                )[0]
                given = copy.deepcopy(arguments)
                answer = await getattr(rng.choice(ours), method)(*given)
                assert answer == await getattr(theirs, method)(*arguments)
                spoil([given, answer])
            assert await TetherSession(host, "s").get_items() == await theirs.get_items()

    with closing(SQLiteSession("s")) as theirs:
        asyncio.run(main(theirs, random.Random(seed)))


@on_asyncio
async def test_any_string_is_a_session_of_its_own(store):
    id = str(ta.SessionId.create())
    ids = ["", "a", "A", "a\0", "\ud800", "x" * 600, "x" * 601, id, id.upper(), id.replace("-", "")]
    async with aio.open_host(store) as host:
        ids.append(TetherSession(host, "").ref)
        for index, each in enumerate(ids):
            await TetherSession(host, each).add_items([said(str(index))])
        for index, each in enumerate(ids):
            assert await TetherSession(host, each).get_items() == [said(str(index))]
        assert isinstance(TetherSession(host, "a"), agents.Session)


@on_asyncio
async def test_only_adding_creates_a_session_and_the_settings_give_the_limit():
    async with aio.open_host() as host:
        session = TetherSession(host, "s", session_settings=agents.SessionSettings(limit=1))
        await session.add_items([])
        await session.clear_session()
        assert (await session.get_items(), await session.pop_item(), await host.list_sessions()) == (
            [],
            None,
            [],
        )
        await session.add_items([said("a"), said("b")])
        assert (await session.get_items(), len(await session.get_items(5))) == ([said("b")], 2)


@on_asyncio
async def test_workers_take_turns_and_a_burst_of_writes_claims_once():
    async with aio.open_host(rig := Rigged()) as first, aio.open_host(rig.store) as second:
        await TetherSession(second, "s", hold=0.01).add_items([said("a")])
        session = TetherSession(first, "s", hold=1000)
        await session.add_items([said("b")])
        rig.calls.clear()
        await session.add_items([said("c")])
        assert [name for name, *_ in rig.calls if name != "find"] == ["write"]
        assert await TetherSession(second, "s").get_items() == list(map(said, "abc"))


def test_a_crash_adds_no_item_and_a_message_of_several_items_pops_one_at_a_time():
    async def main():
        async with aio.open_host(store) as host:
            session = TetherSession(host, "s")
            assert (await session.pop_item())["call_id"] == "b"
            assert [item.get("call_id") for item in await session.get_items()] == [None, "a"]

    trio.run(crash_after, store := MemoryStore(), "s", Message.user("go"), calling("a", "b"))
    asyncio.run(main())


@on_asyncio
async def test_closing_ends_the_hold():
    store = MemoryStore()
    async with aio.open_host(store) as host, aio.open_host(store) as other:
        session = TetherSession(host, "s", hold=3600)
        await session.add_items([said("one")])
        session.close()
        await TetherSession(other, "s", hold=0).add_items([said("two")])

        await session.add_items([said("three")])
        assert await session.get_items() == [said("one"), said("two"), said("three")]
        await session.aclose()
        await other.delete(session.ref)
        await session.add_items([said("anew")])
        assert await session.get_items() == [said("anew")]
    session.close()
    await session.aclose()


@on_asyncio
async def test_another_thread_may_close_it():
    store = MemoryStore()
    async with aio.open_host(store) as host, aio.open_host(store) as other:
        session = TetherSession(host, "s", hold=3600)
        await session.add_items([said("one")])
        await asyncio.to_thread(session.close)
        await TetherSession(other, "s", hold=0).add_items([said("two")])


def test_with_a_path_it_works_under_run_sync_from_any_thread(tmp_path):
    def ask(question):
        model = OpenAIResponsesModel("m", AsyncOpenAI(base_url=server.openai_url, api_key="none"))
        return Runner.run_sync(Agent("a", model=model), question, session=session).final_output

    session = TetherSession(tmp_path / "agents.db", "chat")
    with ModelServer(Reply("one"), Reply("two")) as server:
        for question, answer in [("a", "one"), ("b", "two")]:
            with ThreadPoolExecutor(1) as pool:
                assert pool.submit(ask, question).result() == answer
    assert len(asyncio.run(TetherSession(str(tmp_path / "agents.db"), "chat").get_items())) == 4


@on_asyncio
async def test_settings_as_a_dict_and_values_that_json_lacks_are_as_with_the_sdks_own():
    items = [said("a"), said("half \ud83d"), {"role": "user", "content": "c", "score": float("nan")}]
    with (
        ta.BackgroundHost() as background,
        closing(SQLiteSession("s", session_settings={"limit": 2})) as theirs,
    ):
        ours = TetherSession(background, "s", session_settings={"limit": 2})
        for session in (ours, theirs):
            await session.add_items(items)
        assert ours.session_settings == theirs.session_settings
        assert ascii(await ours.get_items()) == ascii(await theirs.get_items()) == ascii(items[1:])
        assert ascii(await ours.pop_item()) == ascii(items[2])


@on_asyncio
async def test_a_limit_under_the_compaction_wrapper_sends_no_output_without_its_call():
    async with served(
        Reply(calls=[Call("weather", '{"city": "Oslo"}')]), Reply("Sun."), Reply("Yes.")
    ) as found:
        _, client, host = found
        limited = TetherSession(host, "s", session_settings={"limit": 2})
        session = OpenAIResponsesCompactionSession(
            "s", limited, client=client, should_trigger_compaction=lambda _: False
        )
        agent = Agent("a", model=OpenAIResponsesModel("m", client), tools=[weather])
        await Runner.run(agent, "Oslo?", session=session)
        assert (await Runner.run(agent, "Sure?", session=session)).final_output == "Yes."


class Killed(BaseException):
    pass


@pytest.mark.parametrize("automatic", [False, True])
@on_asyncio
async def test_a_compaction_is_one_commit(automatic):
    async with served(Reply("Hi."), Reply("summary")) as (_, client, host):
        inner = TetherSession(host, "s")
        session = OpenAIResponsesCompactionSession(
            "s", inner, client=client, compaction_mode="input", should_trigger_compaction=lambda _: automatic
        )
        with mock.patch.object(inner, "clear_session", side_effect=Killed):
            await Runner.run(Agent("a", model=OpenAIResponsesModel("m", client)), "Hello", session=session)
            if not automatic:
                await session.run_compaction({"force": True})
        assert [item.get("type") for item in await inner.get_items()] == ["compaction"]


@on_asyncio
async def test_a_compaction_replaces_only_the_items_that_it_read():
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c", "output": "done"}
    async with aio.open_host(rig := Rigged()) as host:
        session = TetherSession(host, "s", hold=1000)
        await session.add_items([said("a"), call])
        stale = await session._get_compaction_snapshot(5)
        await session.add_items([said("late")])
        assert not await stale.replace_suffix(0, [said("summary")])
        fresh = await session._get_compaction_snapshot(2)
        assert (stale.complete, fresh.complete, fresh.items) == (True, False, [call, said("late")])
        rig.calls.clear()
        assert await fresh.replace_suffix(0, [said("summary"), output])
        assert [name for name, *_ in rig.calls].count("write") == 1
        assert await session.get_items() == [said("a"), said("summary"), output]


@on_asyncio
async def test_a_limit_reads_only_the_end_of_the_log_and_sees_what_is_hidden():
    async with aio.open_host(rig := Rigged()) as writer, aio.open_host(rig.store) as reader:
        session = TetherSession(writer, "s")
        await session.add_items([said(str(number)) for number in range(50)])
        assert await TetherSession(reader, "s").get_items(2) == [said("48"), said("49")]
        assert reader.statistics().cached_sessions == 0
        await session.pop_item()
        await session.add_items([said("new")])
        assert await TetherSession(reader, "s").get_items(2) == [said("48"), said("new")]


@on_asyncio
async def test_an_item_that_is_replaced_by_an_equal_one_of_another_type_changes():
    async with aio.open_host() as host:
        session = TetherSession(host, "s")
        for value in (1, 1, True, 1.0, 2**70):
            await session.pop_item()
            await session.add_items([said("a") | {"n": value}])
            assert repr((await session.get_items())[0]["n"]) == repr(value)


@on_asyncio
async def test_a_long_hold_ends_when_another_host_waits():
    store = MemoryStore()
    async with aio.open_host(store) as host, aio.open_host(store) as other:
        await TetherSession(host, "s", hold=3600).add_items([said("one")])
        await TetherSession(other, "s").add_items([said("two")])
        assert await TetherSession(host, "s").get_items() == [said("one"), said("two")]
