"""What a payload may be, and that what goes in comes out."""

import dataclasses
import datetime
import enum
import json
import math
import pickle
import random
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NewType, NotRequired, TypedDict

import attrs
import pytest

import tether_actors as ta
from tests.support import ANY, NOTE, Note, calling, catalog, texts
from tether_actors import Message, events


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def cyclic():
    value = {"a": []}
    value["a"].append(value)
    return value


class Colour(enum.Enum):
    RED = "red"


class Options(TypedDict):
    size: int
    tags: NotRequired[list[str]]


@dataclasses.dataclass
class Cat:
    kind: Literal["cat"]


@attrs.define
class Dog:
    kind: Literal["dog"]
    friends: list["Dog"] = attrs.Factory(list)


@attrs.define
class Everything:
    count: int = 0
    ratio: float = 0.5
    flag: bool = False
    name: NewType("Name", str) = ""
    maybe: str | None = None
    either: int | str | list[int] = 0
    colour: Colour = Colour.RED
    pair: tuple[int, str] = (1, "a")
    rows: Sequence[Mapping[str, float]] = ()
    options: Options | None = None
    pet: Cat | Dog | None = None
    free: Any = None
    said: Message | None = None


EVERYTHING = ta.EventType("test/everything", Everything)


@pytest.mark.parametrize(
    ("value", "path", "cause"),
    [
        ({"x": math.nan}, "$.x", "nan"),
        ({"x": [1, math.inf]}, "$.x[1]", "inf"),
        (-0.0, "$", "-0.0"),
        ({"a b": "x\ud83d"}, "$['a b']", "surrogate"),
        ({"\udcff": 1}, "$['\\udcff']", "surrogate"),
        ({"x": {1: 2}}, "$.x", "key of type int"),
        ([2**64], "$[0]", "64 bits"),
        ([-(2**63) - 1], "$[0]", "64 bits"),
        ({"x": 10**5000}, "$.x", "64 bits"),
        ({"when": datetime.datetime(2020, 1, 1)}, "$.when", "datetime"),
        ({"error": ValueError("x")}, "$.error", "ValueError"),
        ({"note": Note("x")}, "$.note", "Note"),
        ([b"x"], "$[0]", "bytes"),
        ([{1}], "$[0]", "set"),
        (cyclic(), "$.a[0]", "cycle"),
        (nested(129), "$" + "[0]" * 128, "128 levels"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
async def test_what_is_not_lossless_json_is_refused_with_its_path(value, path, cause):
    async with ta.open_host(catalog=catalog()) as host:
        session = await host.create()
        await session.add(calling("c1"))
        before = await session.snapshot()
        with pytest.raises(ta.PayloadError, match=cause) as refusal:
            await session.append(ANY, value)
        assert (refusal.value.type_name, refusal.value.path) == ("test/any", path)
        assert str(refusal.value).encode()
        assert await session.snapshot() is before
        await session.append(ANY, ta.sanitize(value))
        await session.add(Message.tool("c1", "the open call can still be closed"))


async def test_awkward_values_come_back_exactly_from_every_store(store):
    value = {
        "a\x00b": "a\x00b",
        "\\u0000": ["\\u0000", 2**53 + 1, 2**64 - 1, -(2**63), 5e-324, 1.0, "😀\u2028"],
    }
    async with ta.open_host(store, catalog=catalog()) as host:
        session = await host.create(name="values")
        await session.append_many([ta.Draft(ANY, value), ta.Draft(ANY, nested(128))])
    async with ta.open_host(store, catalog=catalog()) as host:
        first, second = (await host.read("values")).events
    assert repr(first.read(ANY)) == repr(value)
    assert second.data == nested(128)


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"count": 1.9}, "$.count"),
        ({"count": True}, "$.count"),
        ({"count": "1"}, "$.count"),
        ({"ratio": "1"}, "$.ratio"),
        ({"flag": 1}, "$.flag"),
        ({"name": None}, "$.name"),
        ({"maybe": 1}, "$.maybe"),
        ({"either": [1, "a"]}, "$.either[1]"),
        ({"colour": "blue"}, "$.colour"),
        ({"pair": [1]}, "$.pair"),
        ({"pair": [1, 2]}, "$.pair[1]"),
        ({"rows": "abc"}, "$.rows"),
        ({"rows": [{"a": None}]}, "$.rows[0].a"),
        ({"rows": [[]]}, "$.rows[0]"),
        ({"options": {}}, "$.options.size"),
        ({"options": {"size": 1, "tags": "ab"}}, "$.options.tags"),
        ({"pet": {"kind": "fish"}}, "$.pet"),
        ({"said": "hello"}, "$.said"),
    ],
)
def test_nothing_is_coerced_on_the_way_in_or_out(fields, path):
    with pytest.raises(ta.PayloadError) as appended:
        ta.Log.create(catalog=catalog(EVERYTHING)).append(EVERYTHING, Everything(**fields))
    with pytest.raises(ta.PayloadError, match="at seq 0") as seeded:
        ta.Log.create(seed=[ta.Event(EVERYTHING.name, 0, 0, fields)], catalog=catalog(EVERYTHING))
    assert appended.value.path == seeded.value.path == path


def test_random_typed_values_come_back_equal():
    rng, log = random.Random(1), ta.Log.create(catalog=catalog(EVERYTHING))
    blocks = [
        "plain",
        ta.Text("marked", extra={"cache": [1]}),
        ta.Reasoning("", extra={"signature": "s"}),
        ta.Media("image/png", data="AA==", name="a.png"),
        ta.ToolCall("c", "tool", '{"a": "x'),
        ta.ToolResult("c", ["x", ta.Media("image/png", url="u")], True),
        ta.Opaque("new", {"type": "new", "x": None}),
    ]
    for _ in range(200):
        value = Everything(
            count=rng.randrange(-(2**63), 2**64),
            ratio=rng.choice([rng.random() * 10 ** rng.randrange(-300, 300), 3]),
            name=chr(rng.randrange(0xD800)),
            either=rng.choice([1, "1", [1]]),
            rows=tuple({"x": rng.random()} for _ in range(rng.randrange(3))),
            options=rng.choice([None, {"size": 1}, {"size": 2, "tags": ["a"]}]),
            pet=rng.choice([None, Cat("cat"), Dog("dog", [Dog("dog")])]),
            free=rng.choice([None, {"a": [1, {"b": False}]}]),
            said=Message.assistant(*rng.sample(blocks, rng.randrange(4)), extra=rng.choice([{}, {"a": 1}])),
        )
        assert log.append(EVERYTHING, value).read(EVERYTHING) == value


def test_a_lookalike_or_a_subclass_is_not_the_declared_class():
    @attrs.frozen
    class Longer(Note):
        more: int = 0

    for value in ({"text": "x"}, Longer("x")):
        with pytest.raises(ta.PayloadError, match="expected Note"):
            ta.Log.create(catalog=catalog()).append(NOTE, value)


@pytest.mark.parametrize(
    ("message", "path"),
    [
        (Message.user("x\ud83d"), "$.content[0]"),
        (Message.user("fine", object()), "$.content[1]"),
        (Message.user(ta.Text(5)), "$.content[0]"),
        (Message("wizard", "x"), "$.role"),
        (Message.assistant(ta.ToolCall("c", "tool", {})), "$.message.content[0].arguments"),
        (Message.tool("c", "\udcff"), "$.message.content[0].content[0]"),
        ({"role": "user"}, "$"),
    ],
)
def test_a_bad_message_is_refused_with_its_path(message, path):
    with pytest.raises(ta.PayloadError) as refusal:
        ta.Log.create().add(message)
    assert refusal.value.path == path


@pytest.mark.parametrize("declared", [datetime.datetime, set[int], dict[int, str], bytes, list[bytes]])
def test_a_class_with_no_lossless_form_is_refused_when_it_is_declared(declared):
    with pytest.raises(ta.CatalogError, match="cannot be part of a payload"):
        ta.EventType("test/bad", declared)


def test_reading_ignores_unknown_fields_and_fills_in_defaults():
    message = {"role": "user", "content": ["a", {"type": "hologram", "x": 1}], "later": 1}
    seed = [
        ta.Event(EVERYTHING.name, 0, 0, {"count": 3, "later": 1}),
        ta.Event("user/message", 1, 0, message),
    ]
    snapshot = ta.Log.create(seed=seed, catalog=catalog(EVERYTHING)).snapshot()
    assert snapshot.events[0].read(EVERYTHING) == Everything(count=3)
    assert snapshot.events[0].data["later"] == 1
    assert snapshot.messages() == [Message.user("a", ta.Opaque("hologram", {"type": "hologram", "x": 1}))]


async def test_the_copy_is_taken_before_the_call_yields(nursery):
    seen = []
    checked = ta.EventType("test/checked", dict[str, list[int]], validate=seen.append)
    value = {"items": [1]}

    async def meddle():
        value["items"].append(2)

    async with ta.open_host(catalog=catalog(checked)) as host:
        session = await host.create()
        nursery.start_soon(meddle)
        event = await session.append(checked, value)
    assert value == {"items": [1, 2]}
    assert seen == [event.data] == [{"items": [1]}]


def test_a_value_that_changes_as_it_is_read_is_read_once():
    class Shifty(Mapping):
        values = iter([1, math.nan])

        def __getitem__(self, key):
            return next(self.values)

        def __iter__(self):
            return iter("x")

        def __len__(self):
            return 1

    assert ta.Log.create(catalog=catalog()).append(ANY, Shifty()).data == {"x": 1}


def test_checks_run_in_order_and_any_of_them_can_refuse():
    order = []

    def validate(note):
        order.append(note)
        if note.text == "bad":
            raise ValueError("no bad notes")

    def project(note):
        order.append("surface")

    type = ta.EventType(
        "test/t", Note, validate_json=order.append, validate=validate, project_message=project
    )
    log = ta.Log.create(catalog=catalog(type))
    log.append(type, Note("good"))
    assert order == [{"text": "good"}, Note("good"), "surface"]
    with pytest.raises(TypeError):
        order[0]["text"] = "changed"
    with pytest.raises(ta.PayloadError, match=r"'test/t' at seq 1.*no bad notes"):
        log.append(type, Note("bad"))
    assert log.snapshot().next_offset == 1


def test_nothing_that_is_read_can_change_the_log():
    log, extra = ta.Log.create(catalog=catalog()), {"list": [1]}
    event = log.append(ANY, {"list": [1]})
    log.add(Message.user("a", extra=extra))
    extra["list"].append(2)
    event.read(ANY)["list"].append(2)
    log.snapshot().messages().clear()
    (message,) = log.snapshot().messages()
    for change in (
        lambda: event.data["list"].append(2),
        lambda: event.data.update(a=1),
        lambda: message.extra["list"].clear(),
        lambda: setattr(event, "seq", 5),
        lambda: setattr(message, "role", "system"),
    ):
        with pytest.raises((TypeError, AttributeError)):
            change()
    assert json.dumps(event.data) == json.dumps(message.extra) == '{"list": [1]}'


def test_size_is_limited_even_when_a_small_value_stands_for_a_huge_one():
    log, bomb = ta.Log.create(catalog=catalog(), max_event_bytes=1000), ["x"]
    for _ in range(100):
        bomb = [bomb, bomb]
    log.append(ANY, "x" * 998)
    for value in ("x" * 999, "é" * 600, bomb):
        with pytest.raises(ta.PayloadError, match="limit of 1000 bytes"):
            log.append(ANY, value)
    with pytest.raises(ta.PayloadError, match="limit of 10 bytes"):
        ta.Log.create(seed=log.snapshot().events, catalog=catalog(), max_event_bytes=10)
    with pytest.raises(ta.PayloadError, match=f"limit of {32 * 2**20} bytes"):
        ta.Log.create().add(Message.user("x" * 32 * 2**20))


def test_sanitize_loses_visibly():
    class Unprintable:
        def __str__(self):
            raise RuntimeError

    messy = {
        1: math.nan,
        "1": -0.0,
        "s": "x\ud83d",
        "b": b"\xff",
        "e": KeyError("k"),
        "n": Note("x"),
        "i": 2**64,
    }
    assert repr(ta.sanitize(messy)) == repr(
        {
            "1": "nan",
            "1_": 0.0,
            "s": "x�",
            "b": "�",
            "e": "KeyError: 'k'",
            "n": {"text": "x"},
            "i": str(2**64),
        }
    )
    assert ta.sanitize([cyclic(), Unprintable(), Colour.RED]) == [{"a": ["<cycle>"]}, "<Unprintable>", "red"]
    assert texts([ta.sanitize(Message.tool("c", "\udcff!"))]) == ["�!"]


def test_values_and_errors_can_be_pickled():
    log = ta.Log.create()
    values = [*log.add(Message.user("a", extra={"a": [1]})), *log.snapshot().messages(), log.header]
    assert pickle.loads(pickle.dumps(values)) == values
    with pytest.raises(ta.PayloadError) as refusal:
        log.append(events.SESSION_TITLE, None)
    copy = pickle.loads(pickle.dumps(refusal.value))
    assert (str(copy), copy.path) == (str(refusal.value), "$")


@attrs.frozen
class Signed(Message):
    by: str = "nobody"


@pytest.mark.parametrize("value", [Signed("user", "hi"), Signed("user", "hi", by="me")])
async def test_a_subclass_of_message_comes_back_as_itself(value):
    signed = ta.EventType("test/signed", Signed)
    async with ta.open_host(catalog=ta.Catalog([signed])) as host:
        event = await (await host.create()).append(signed, value)
    assert event.read(signed) == value


async def test_a_plain_message_meets_the_size_limit_where_any_other_does():
    async def refusal(text, limit):
        async with ta.open_host(max_event_bytes=limit) as host:
            with pytest.raises(ta.PayloadError) as caught:
                await (await host.create()).add(Message.user(text))
        return str(caught.value)

    for limit in range(95, 110):
        assert await refusal("e" * 100, limit) == await refusal("é" * 100, limit)
