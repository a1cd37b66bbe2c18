"""Listing and searching: the databases' indexes against the memory store's reading, and the limits."""

import itertools
import random

import pytest

import tether_actors as ta
from tests.support import users
from tests.support.small import shrink
from tether_actors import Message
from tether_actors.stores import Selection, SqliteStore
from tether_actors.stores.sql import index, searching, words

WORDS = ["pear", "plum", "figTree", "退款", "x"]


async def fill(host, rng):
    """Gives the sessions that are left open."""
    names, held = [], []
    for number in range(40):
        labels = {"user": rng.choice("abc")} if rng.random() < 0.6 else {}
        if names and rng.random() < 0.5:
            parent = await host.info(rng.choice(names))
            session = await host.fork(parent.id, rng.randint(0, parent.next_offset), labels=labels)
        else:
            session = await host.create(labels=labels, cwd=rng.choice([None, "/a", "/b"]))
        names.append(session.id)
        for _ in range(rng.choice([0, 2, 20])):
            await session.add(*users(" ".join([*rng.choices(WORDS, k=3), str(rng.random())])))
        if rng.random() < 0.3:
            await host.search("pear", labels=labels)
        held.append(session)
        if rng.random() < 0.8:
            await held.pop().aclose()
        if number % 7 == 0:
            await host.enqueue(rng.choice(names), Message.user("plum waits"))
        if held:
            await rng.choice(held).add(*users(f"plum {number}"))
    for session in held:
        await (await host.open(session.id)).aclose()
    return held


def selection_of(due=False, **filters):
    return Selection(status="due" if due else None, **filters)


async def search_a_copy_in_memory(host, infos, text, **scope):
    async with ta.open_host() as copy:
        for info in sorted(infos, key=lambda info: info.token):
            snapshot = await host.read(info.id)
            await (await copy.restore(snapshot.header, snapshot.events)).aclose()
            await copy.update(info.id, labels={"user": info.labels.get("user")})
        return await copy.search(text, limit=1000, **scope)


@pytest.mark.slow
@pytest.mark.parametrize("few", [0, 2000])
@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
async def test_the_indexes_agree_with_reading_everything(store, few, monkeypatch):
    shrink(monkeypatch)
    monkeypatch.setattr(index, "_FEW", few)
    monkeypatch.setattr(searching, "_MOST_SESSION_TERMS", few)
    monkeypatch.setattr(words, "_STEP_BYTES", 500)
    async with ta.open_host(store) as host:
        held = await fill(host, rng := random.Random(few))
        await host.enqueue("due", create=True)
        everything = await host.list_sessions(limit=None)
        middle = sorted(info.updated_at for info in everything)[20]
        filters = {"labels": {"user": "a"}, "cwd": "/a", "roots": True, "due": True, "updated_before": middle}
        for names, order in itertools.product(
            [names for size in range(3) for names in itertools.combinations(filters, size)],
            ["created", "updated"],
        ):
            chosen = {name: filters[name] for name in names} | {"order": order}
            found = await host.list_sessions(limit=6, **chosen)
            while found and (more := await host.list_sessions(limit=6, before=found[-1], **chosen)):
                found += more
            assert found == selection_of(**chosen).choose(everything), chosen
        for text, user in itertools.product(["pear", "tree plum", "退款 x"], [None, "a", "b"]):
            scope = {"labels": user and {"user": user}, "within": rng.choice([None, None, everything[-1].id])}
            indexed = await host.search(text, limit=1000, **scope)
            slow = await search_a_copy_in_memory(host, everything, text, **scope)
            assert sorted(map(repr, indexed)) == sorted(map(repr, slow))
            assert indexed or scope["within"]
        del held


async def test_a_host_that_only_reads_finds_what_is_not_indexed(tmp_path):
    async with ta.open_host(path := tmp_path / "a.db") as host, await host.create() as session:
        await session.add(*users("pear one"))
        await host.search("pear")
        await session.add(*users("pear two"))
        async with ta.open_host(SqliteStore(path, read_only=True)) as reader:
            assert [hit.snippet for hit in await reader.search("pear")] == ["pear two", "pear one"]


async def test_a_snippet_is_a_line_around_the_words(host, session):
    await session.add(*users("word\n" * 500 + "the Needle is here " + "word " * 500))
    (hit,) = await host.search("needle")
    assert hit.snippet.startswith("…") and hit.snippet.endswith("…")
    assert "word the Needle is here word" in hit.snippet and len(hit.snippet) <= 162


async def test_open_gives_labels_only_to_what_it_creates(host):
    for user in ("ada", "bo"):
        await (
            await host.open("s", create=True, labels={"user": user}, metadata={"by": user}, cwd="/a")
        ).aclose()
    info = await host.info("s")
    assert (info.labels, info.header.metadata, info.header.cwd) == ({"user": "ada"}, {"by": "ada"}, "/a")


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda host: host.search("x" * 1025), "1024 characters"),
        (lambda host: host.search("x " * 65), "64 words"),
        (lambda host: host.search("x", limit=1001), "0 to 1000"),
        (lambda host: host.search("x", labels={"user": None}), "non-empty str"),
        (lambda host: host.list_sessions(labels={"user": None}), "non-empty str"),
        (lambda host: host.list_sessions(labels={"user": "x" * 513}), "512 bytes"),
        (lambda host: host.list_sessions(order="name"), "order"),
        (lambda host: host.list_sessions(updated_before=1.5), "milliseconds"),
        (lambda host: host.update("s", title="x" * 513), "512 characters"),
        (lambda host: host.update("s", labels={"": "x"}), "non-empty str"),
        (lambda host: host.open("s", labels={"a": "b"}), "create=True"),
        (lambda host: host.erase_text("s", " "), "not blank"),
    ],
)
async def test_what_is_past_a_limit_is_refused(host, call, reason):
    with pytest.raises(ta.ArgumentError, match=reason):
        await call(host)
