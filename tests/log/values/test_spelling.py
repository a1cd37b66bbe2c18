"""Equal values are one content, no field is dropped in silence, and doubtful ones are refused."""

import copy
import dataclasses
import pickle
import random
import threading

import attrs
import pytest

import tether_actors as ta
from tests.support import calling
from tether_actors import Message, events

RICH = Message.assistant("a", ta.Reasoning("r"), ta.Opaque("o"), ta.Media("image/png"), *calling("c").content)


@pytest.mark.parametrize("again", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize(
    "draft",
    [*map(events.draft_of, [Message.user("a"), RICH]), ta.Draft(events.ASSISTANT_CHUNK, events.Chunk("a"))],
)
def test_a_copy_is_the_same_content(draft, again):
    log = ta.Log.create()
    first = log.append(draft.type, draft.data, key="k")
    assert log.append(draft.type, again(draft.data), key="k") == first
    assert log.append(draft.type, again(draft.data)).data == first.data


def test_a_stored_default_that_is_spelled_out_is_the_same_content():
    spelled = ta.Event("user/message", 0, 0, {"role": "user", "content": ["a"], "extra": {}}, key="k")
    log = ta.Log.create(seed=[spelled])
    assert log.add(Message.user("a"), key="k") == [spelled]
    with pytest.raises(ta.KeyConflictError):
        log.add(Message.user("b"), key="k")


@dataclasses.dataclass
class Job:
    name: str
    tries: list[int] = dataclasses.field(init=False, default_factory=list)
    unset: int = dataclasses.field(init=False)


@attrs.frozen
class Stamped:
    stamp: int = attrs.field(init=False, factory=iter(range(99)).__next__)


@dataclasses.dataclass
class Locked:
    name: str
    lock: object = dataclasses.field(init=False, default_factory=threading.Lock)


def stored(value):
    kind = ta.EventType("test/value", type(value))
    return ta.Log.create(catalog=ta.Catalog([kind])).append(kind, value).read(kind)


def test_a_field_that_init_does_not_take_is_kept():
    job, stamped = Job("a"), Stamped()
    job.tries.append(3)
    assert (vars(stored(job)), stored(stamped)) == ({"name": "a", "tries": [3]}, stamped)


def test_such_a_field_that_json_cannot_hold_is_warned_of():
    with pytest.warns(UserWarning, match="Locked.lock is not stored"):
        assert stored(Locked("a")).name == "a"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: events.ToolMessage(Message.tool("c", "fine"), code="oops"), "error code 'oops'"),
        (events.RequestHeader, "empty field: config"),
        (lambda: events.RequestHeader({"model": ""}), "empty field: config.'model'"),
        (lambda: events.RequestHeader({"model": "m"}, []), "empty field: tools"),
        (lambda: events.RequestHeader({"model": "m"}, [{}]), "empty field: tools"),
        (lambda: ta.Header(is_seeded=True), "needs an inherited_event_count"),
    ],
)
def test_a_doubtful_value_is_refused_where_it_is_made(make, cause):
    with pytest.raises((ta.PayloadError, ta.SeedError), match=cause):
        make()


async def test_stored_doubtful_values_open_and_can_be_edited(host):
    log = ta.Log.create()
    log.add(calling("c"))
    result = log.append(events.TOOL_RESULT, events.ToolMessage(Message.tool("c", "fine")))
    stored = [
        log.snapshot().events[0],
        ta.Event("tool/result", 1, 0, {**result.data, "code": "oops"}),
        ta.Event("request/header", 2, 0, {}),
        ta.Event("request/header", 3, 0, {"config": {"model": ""}, "tools": [], "reason": ""}),
    ]
    fields = {"format_version": 1, "id": str(log.header.id), "created_at": 0, "is_seeded": True}
    header = ta.Header.from_json(fields)
    assert header.inherited_event_count == 0

    await host.restore(header, stored)
    async with await host.open(header.id) as session:
        await session.shorten(1, "ok")
        snapshot = await session.snapshot()
    assert snapshot.latest(events.REQUEST_HEADER).read(events.REQUEST_HEADER).config == {"model": ""}
    shortened = snapshot.latest(events.TOOL_RESULT).read(events.TOOL_RESULT)
    assert (shortened.message.text, shortened.code) == ("ok", "oops")


def any_block(rng, role):
    extra = rng.choice([{}, {}, {"a": [1, 2.5, None, {"b": "é"}]}, {"t": (1,)}])
    text = rng.choice(["", "a", "会话", "\0\n"])
    blocks = [
        ta.Text(text, extra=extra),
        text,
        ta.Reasoning(text, extra=extra),
        ta.Media("image/png", data=text or None, offloaded=rng.random() < 0.5, extra=extra),
        ta.Opaque(rng.choice(["text", "new"]), extra, extra=extra),
    ]
    return rng.choice(blocks + [ta.ToolCall("c", text, text, extra=extra)] * (role == "assistant"))


@pytest.mark.parametrize("seed", range(5))
def test_a_message_that_is_taken_as_it_is_equals_its_decoded_copy(seed):
    rng, log = random.Random(seed), ta.Log.create()
    for role in rng.choices(["system", "user", "assistant", "tool"], k=200):
        content = [any_block(rng, role) for _ in range(rng.randint(0, 3))]
        if role == "tool":
            log.add(calling("c"))
            content = [ta.ToolResult("c", content, rng.random() < 0.5, call_place=rng.choice([None, [0, 0]]))]
        log.add(Message(role, content, extra=rng.choice([{}, {"k": [{}]}])))
    live = log.snapshot()
    assert repr(live.messages()) == repr(ta.derive_messages(live.events))
