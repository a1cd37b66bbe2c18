"""What a store must do to list, search and forget, as tests. They go through a host, with real logs."""

import json
from collections.abc import Sequence
from typing import Any

import pytest

import tether_actors as ta
from tether_actors import Message, events
from tether_actors.stores import Store

_ODD = "'; -- %s ? $ \" \\ 会话"
_SECRET = 'sk-Zq81/é"x7'


async def _saved(host: ta.Host, name: str, *said: str, time: int | None = None, **options: Any) -> None:
    seed = [
        ta.Event(events.USER_MESSAGE.name, seq, time or 1, {"role": "user", "content": [text]})
        for seq, text in enumerate(said)
    ]
    await (await host.create(name=name, seed=seed, **options)).aclose()


async def _forked(host: ta.Host, parent: str, at: int | None, name: str, *said: str, **labels: str) -> None:
    async with await host.fork(parent, at, name=name, labels=labels) as fork:
        await fork.add(*map(Message.user, said))


async def _names(host: ta.Host, **filters: Any) -> list[str | None]:
    return [info.name for info in await host.list_sessions(**filters)]


async def _found(host: ta.Host, text: str, **options: Any) -> list[tuple[str | None, int]]:
    return [((await host.info(hit.session_id)).name, hit.seq) for hit in await host.search(text, **options)]


async def _texts(host: ta.Host, name: str) -> Sequence[str]:
    return [message.text for message in (await host.read(name)).messages()]


class IndexingTests:
    async def test_labels_are_inherited_and_merged(self, store: Store) -> None:
        async with ta.open_host(store) as host, ta.open_host(store) as other:
            async with await host.create(name="root", labels={"user": _ODD, _ODD: "x"}) as root:
                await (await root.spawn(name="child", labels={_ODD: None, "kind": "helper"})).aclose()
                assert (await other.update("root", labels={_ODD: None, "a": "b"})).labels == {
                    "user": _ODD,
                    "a": "b",
                }
            assert (await host.info("child")).labels == {"user": _ODD, "kind": "helper"}
            assert await _names(other, labels={"user": _ODD}) == ["child", "root"]
            assert await _names(other, labels={"user": _ODD, "a": "b"}) == ["root"]
            assert await _names(other, labels={"user": "%"}) == []

    async def test_too_many_labels_change_nothing(self, store: Store) -> None:
        async with ta.open_host(store) as host:
            labels = {str(n): "x" for n in range(32)}
            await _saved(host, "full", labels=labels)
            for attempt in (host.update, host.fork):
                with pytest.raises(ta.ArgumentError, match="at most 32"):
                    await attempt("full", labels={"one": "more"})
            assert [info.labels for info in await host.list_sessions()] == [labels]

    async def test_the_title_is_the_given_one_or_the_logs_latest(self, store: Store) -> None:
        async with ta.open_host(store) as host, await host.create(name="s") as session:
            info = await host.info("s")
            assert (info.title, info.preview, info.updated_at) == (None, None, session.header.created_at)
            await session.add(Message.system("Be kind."), Message.user(" First\n\0" + "x" * 999))
            for title in ("old", "new"):
                await session.append(events.SESSION_TITLE, events.Title(title))
            (last,) = await session.add(Message.user("Second"))
            info = await host.info("s")
            assert (info.title, info.updated_at) == ("new", last.time)
            assert info.preview == "First \ufffd" + "x" * 193
            assert (await host.update("s", title=_ODD)).title == _ODD
            for at, expected in ((1, (None, None)), (3, ("old", info.preview)), (5, ("new", info.preview))):
                async with await session.fork(at) as fork:
                    forked = await host.info(fork.id)
                assert (forked.title, forked.preview) == expected
            assert (await host.update("s", title="")).title == "new"

    async def test_every_filter_and_order_pages(self, store: Store) -> None:
        async with ta.open_host(store) as host:
            for name, time in (("a", 30), ("b", 10), ("c", 20), ("d", 20)):
                await _saved(host, name, "Hi", time=time, cwd=f"/{time}\0", labels={"all": "yes"})
            await _forked(host, "a", None, "fork")
            assert await _names(host, cwd="/20\0") == ["d", "c"]
            assert await _names(host, roots=True, updated_before=30) == ["d", "c", "b"]
            async with await host.open("b") as session:
                await session.append(events.SESSION_TITLE, events.Title("Back"))
                for filters in ({}, {"labels": {"all": "yes"}}, {"roots": True}):
                    pages = await host.list_sessions(order="updated", limit=2, **filters)
                    while more := await host.list_sessions(
                        order="updated", limit=2, before=pages[-1], **filters
                    ):
                        pages += more
                    assert [info.name for info in pages if info.name != "fork"] == ["b", "a", "d", "c"]


class SearchingTests:
    @pytest.mark.parametrize(
        ("text", "seqs"),
        [
            ("REFUND", [0]),
            ("straße", [0]),
            ("退款", [1]),
            ("款", [1]),
            ("款退", []),
            ("invoice", [2]),
            ("findinvoice", [2]),
            ("user_id", [2]),
            ("http", [2]),
            ('refund" OR "user', []),
            ("NOT (refund*) & | ! : ' \\ \0", [0]),
            ("?", []),
        ],
    )
    async def test_the_text_is_plain_words(self, store: Store, text: str, seqs: list[int]) -> None:
        async with ta.open_host(store) as host:
            said = "Not a refund, STRASSE.", "我想申请退款。", "findInvoiceViaHTTP(get_user_id)"
            await _saved(host, "s", *said)
            assert await _found(host, text) == [("s", seq) for seq in seqs]

    async def test_an_append_is_found_at_once_and_the_best_comes_first(self, store: Store) -> None:
        async with ta.open_host(store) as host, ta.open_host(store) as other:
            async with await host.create(name="s") as session:
                await session.add(Message.user("The order was late, so no refund. " + "More. " * 50))
                assert await _found(other, "refund order") == [("s", 0)]
                call = ta.ToolCall("c", "look", json.dumps({"q": "a\nrefund order 订单"}))
                await session.add(Message.assistant(ta.Reasoning("hidden"), call))
                await session.add(Message.tool("c", "Order 7: refund"))
            assert await _found(other, "refund order") == [("s", 1), ("s", 2), ("s", 0)]
            assert await _found(other, "hidden") == []
            assert await other.search("订单") == [
                ta.Hit(session.id, 1, "assistant", 'look {"q": "a refund order 订单"}')
            ]

    async def test_shared_history_is_one_hit_and_never_another_tenants(self, store: Store) -> None:
        async with ta.open_host(store) as host:
            await _saved(host, "ada", "pear shared", "pear private", labels={"user": "ada"})
            await _forked(host, "ada", 1, "bo", "pear own", user="bo")
            await _forked(host, "bo", None, "bo again")
            await _forked(host, "ada", 0, "cy", user="cy")
            assert sorted(await _found(host, "pear")) == [("ada", 0), ("ada", 1), ("bo", 2)]
            assert sorted(await _found(host, "pear", labels={"user": "ada"})) == [("ada", 0), ("ada", 1)]
            for scope in (
                {"labels": {"user": "bo"}},
                {"within": "bo"},
                {"labels": {"user": "bo"}, "within": "ada"},
            ):
                assert sorted(await _found(host, "pear", **scope)) == [("bo", 0), ("bo", 2)]
            for user in ("cy", "nobody"):
                assert await _found(host, "pear", labels={"user": user}) == []
            await host.delete("bo", cascade=True)
            assert await _found(host, "own") == []


class ForgettingTests:
    async def test_forks_that_are_kept_stay_whole(self, store: Store) -> None:
        async with ta.open_host(store) as host:
            await _saved(host, "top", "zero")
            await _forked(host, "top", None, "gone", "one", "two")
            await _forked(host, "gone", 3, "kept", "own")
            await _forked(host, "gone", 3, "twin")
            await _forked(host, "kept", 3, "below")
            async with await host.open("gone") as gone:
                await (await gone.spawn(name="helper")).aclose()
            before = {name: list((await host.read(name)).events) for name in ("kept", "twin", "below")}
            with pytest.raises(ta.HasDescendantsError):
                await host.delete("gone", keep_forks=True)
            async with await host.open("kept"):
                with pytest.raises(ta.SessionBusyError):
                    await host.delete("gone", keep_forks=True, cascade=True)
            assert len(await _found(host, "two")) == 1
            await host.delete("gone", keep_forks=True, cascade=True)
            await host.delete("top")
        async with ta.open_host(store) as host:
            assert await _names(host, roots=True) == ["twin", "kept"]
            assert {
                name: list((await host.read(name)).events) for name in await _names(host) if name
            } == before
            assert (await host.info("kept")).header.inherited_event_count == 3
            assert (len(await _found(host, "one")), await _found(host, "two")) == (1, [])

    async def test_a_tree_with_a_later_append_is_not_deleted(self, store: Store) -> None:
        async with ta.open_host(store) as host:
            await _saved(host, "old", "Hi", time=10)
            await _forked(host, "old", None, "new")
            with pytest.raises(ta.SessionBusyError, match="written to"):
                await host.delete("old", cascade=True, updated_before=11)
            await host.delete("old", keep_forks=True, updated_before=11)
            assert await _names(host) == ["new"]

    async def test_a_text_is_erased_for_all_who_hold_it(self, store: Store) -> None:
        async with ta.open_host(store) as host, ta.open_host(store) as warm:
            await _saved(host, "top", f"shared {_SECRET}", f"top's own {_SECRET}")
            await _forked(host, "top", 1, "target", _SECRET * 2)
            await _forked(host, "top", 1, "sibling")
            await _forked(host, "top", 0, "stranger")
            await host.update("target", title=f"On {_SECRET}")
            await host.post("target", events.USER_MESSAGE, Message.user(_SECRET))
            for name in ("top", "target", "sibling"):
                await warm.read(name)
            assert len(await _found(warm, _SECRET)) == 3
            async with await warm.open("sibling"):
                with pytest.raises(ta.SessionBusyError):
                    await host.erase_text("target", _SECRET)
            async with await warm.open("stranger"):
                assert await host.erase_text("target", _SECRET) == 3
            assert await _texts(warm, "top") == ["shared ⟦erased⟧", f"top's own {_SECRET}"]
            assert (await warm.read("sibling", 1)).messages() == [Message.user("shared ⟦erased⟧")]
            await (await warm.open("target")).aclose()
            assert await _texts(warm, "target") == ["shared ⟦erased⟧", "⟦erased⟧" * 2, "⟦erased⟧"]
            assert {info.preview for info in await warm.list_sessions()} == {"shared ⟦erased⟧", None}
            assert (await warm.info("target")).title == "On ⟦erased⟧"
            assert await _found(warm, _SECRET) == [("top", 1)]
            assert await host.erase_text("target", _SECRET) == 0
