"""Replacements, tool pairing, message projections and changes of catalog."""

import pytest

import tether_actors as ta
from tests.support import NOTE, Note, calling, catalog, texts, users
from tether_actors import Message, Replace, events
from tether_actors.events import AssistantMessage, MediaOffload, OffloadTarget, Retract, ToolMessage

REDACT = ta.EventType("test/redact", int, requires_message_projection=True)
IMAGE = ta.Media("image/png", data="AAAA")


def redaction(text):
    return ta.MessageProjection(REDACT, lambda seq, visible: {seq: Message(visible[seq].role, text)})


def log_of(*messages, **options):
    log = ta.Log.create(catalog=options.get("catalog") or catalog())
    log.add(*messages)
    return log


def summarise(log, first, last, sources):
    return log.append(events.USER_MESSAGE, Message.user("S"), replace=Replace(first, last), sources=sources)


def generations(log):
    surface = log.snapshot().surface
    return surface.revision, surface.replace_generation, surface.content_generation


def test_a_span_is_positional():
    log = log_of(*users("a", "b", "c", "d"))
    summarise(log, 0, 1, [1, 0])
    assert log.snapshot().surface.nodes == [4, 2, 3]
    with pytest.raises(ta.SurfaceError, match="lies after"):
        summarise(log, 2, 4, [2, 4])
    summarise(log, 4, 2, [4, 2, 0])
    snapshot = log.snapshot()
    assert (snapshot.surface.nodes, texts(snapshot.messages())) == ([5, 3], ["S", "d"])
    assert [event.seq for event in ta.fold_surface(snapshot.events)] == [5, 3]
    assert texts(ta.derive_messages(snapshot.events[:5])) == ["S", "c", "d"]
    assert [(seq, message.text) for seq, message in snapshot.transcript()] == list(enumerate("abcd"))
    assert generations(log) == (6, 2, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"replace": Replace(0, 2), "sources": [0, 1, 2]}, "seq 2 is not on the surface"),
        ({"replace": Replace(0, 1), "sources": [0]}, "lack seq 1"),
        ({"replace": Replace(0, 0)}, "lack seq 0"),
        ({"sources": [3]}, "not earlier"),
        ({"sources": [0, 0]}, "distinct"),
        ({"sources": [-1]}, "distinct"),
        ({"sources": 0}, "distinct"),
        ({"replace": (0, 1)}, "Replace"),
    ],
)
def test_bad_surface_fields_are_refused(options, cause):
    log = log_of(*users("a", "b"))
    log.append(NOTE, Note("log-only"))
    before = log.snapshot()
    with pytest.raises(ta.SurfaceError, match=cause):
        log.append(events.USER_MESSAGE, Message.user("x"), **options)
    assert log.snapshot() is before


@pytest.mark.parametrize("options", [{"sources": [0]}, {"replace": Replace(0, 0), "sources": [0]}])
def test_a_log_only_event_takes_no_surface_fields(options):
    with pytest.raises(ta.SurfaceError, match="log-only"):
        log_of(Message.user("a")).append(NOTE, Note("x"), **options)


def test_a_tool_result_may_change_only_its_own_content():
    log = log_of(calling("c1", "c2"), Message.tool("c1", "long"), Message.tool("c2", "long"))
    for message, first, last in [
        (Message.tool("c2", "short"), 1, 1),
        (Message.tool("c1", "short", is_error=True), 1, 1),
        (Message.tool("c1", "short"), 1, 2),
        (Message.tool("c1", "short"), 0, 0),
    ]:
        with pytest.raises(ta.SurfaceError):
            log.append(
                events.TOOL_RESULT, ToolMessage(message), replace=Replace(first, last), sources=[0, 1, 2]
            )
    log.append(
        events.TOOL_RESULT, ToolMessage(Message.tool("c1", "short")), replace=Replace(1, 1), sources=[1]
    )
    assert (texts(log.snapshot().messages()), log.snapshot().pending_calls) == (["", "short", "long"], ())


@pytest.mark.parametrize(
    ("type", "data"),
    [
        (events.USER_MESSAGE, Message.system("a")),
        (events.SYSTEM_MESSAGE, Message.developer("a")),
        (events.DEVELOPER_MESSAGE, Message.user("a")),
        (events.ASSISTANT_MESSAGE, AssistantMessage(Message.user("a"))),
        (events.ASSISTANT_MESSAGE, AssistantMessage(Message.assistant(ta.ToolResult("c")))),
        (events.ASSISTANT_MESSAGE, AssistantMessage(Message.assistant(), usage=ta.Usage(-1))),
        (events.USER_MESSAGE, Message.user(ta.ToolCall("c", "tool", ""))),
        (events.TOOL_RESULT, ToolMessage(Message.user("a"))),
        (events.TOOL_RESULT, ToolMessage(Message("tool", "a"))),
        (events.TOOL_RESULT, ToolMessage(Message("tool", [ta.ToolResult("c"), ta.ToolResult("c")]))),
    ],
)
def test_a_message_must_suit_its_event_type(type, data):
    with pytest.raises(ta.PayloadError, match=type.name):
        log_of(calling("c")).append(type, data)


def test_empty_messages_stay_nodes_and_only_a_users_is_shown():
    log = log_of(Message.system(), Message.developer(), Message.assistant(), Message.user())
    log.append(events.HISTORY_RETRACT, Retract())
    assert log.snapshot().surface.nodes == [0, 1, 2, 3, 4]
    assert log.snapshot().entries() == [(3, Message.user())]
    assert log.snapshot().messages() == [Message.user()]


def test_pending_calls_follow_the_visible_history():
    log = log_of(calling("c1", "c2"), Message.tool("c1", "ok"))
    log.append(events.HISTORY_RETRACT, Retract(), replace=Replace(1, 1), sources=[1])
    assert [(call.id, call.state) for call in log.snapshot().pending_calls] == [
        ("c1", "started"),
        ("c2", "waiting"),
    ]
    summarise(log, 0, 0, [0])
    with pytest.raises(ta.ToolCallError):
        log.add(Message.tool("c2", "its call is hidden"))
    with pytest.raises(ta.ToolCallError):
        log.append(events.TOOL_PARK, events.CallMark("c2"))


def test_a_reused_call_id_means_the_latest_call():
    log = log_of(calling("c"), calling("c", "c"), Message.tool("c"), Message.tool("c"))
    assert [call.seq for call in log.snapshot().pending_calls] == [0]


def test_offloading_changes_messages_and_no_event():
    log = log_of(Message.user(IMAGE, "and", IMAGE), calling("c"), Message.tool("c", IMAGE))
    before = log.snapshot()
    log.append(events.MEDIA_OFFLOAD, MediaOffload((OffloadTarget(0, (1,)), OffloadTarget(2, (0,)))))
    gone, after = ta.Media("image/png", offloaded=True), log.snapshot()
    assert after.surface.projected == {0: Message.user(IMAGE, "and", gone), 2: Message.tool("c", gone)}
    assert after.messages()[::2] == list(after.surface.projected.values())
    assert (
        before.messages()[0] == after.events[0].read(events.USER_MESSAGE) == Message.user(IMAGE, "and", IMAGE)
    )
    assert generations(log) == (4, 0, 1)
    for targets in (
        [],
        [(0, ())],
        [(0, (1,))],
        [(0, (2,))],
        [(0, (-1,))],
        [(3, (0,))],
        [(0, (0,)), (0, (0,))],
    ):
        with pytest.raises(ta.ProjectionError, match="'media/offload' at seq 4"):
            log.append(
                events.MEDIA_OFFLOAD, MediaOffload(tuple(OffloadTarget(*target) for target in targets))
            )
    assert log.snapshot() is after


@pytest.mark.parametrize("changes", [{5: Message.user("x")}, {0: Message.system("x")}, {0: "x"}, None])
def test_a_projection_may_change_only_the_content_of_visible_messages(changes):
    log = log_of(Message.user("a"), catalog=catalog(REDACT, ta.MessageProjection(REDACT, lambda *_: changes)))
    with pytest.raises(ta.EventError, match="test/redact"):
        log.append(REDACT, 0)
    assert texts(log.snapshot().messages()) == ["a"]


async def test_a_session_fails_closed_without_its_projection_and_refolds_with_a_new_one(host, session):
    host.catalog.register(REDACT)
    await session.add(Message.user("secret"))
    with pytest.raises(ta.ProjectionError, match="no message projection"):
        await session.append(REDACT, 0)
    with host.catalog.register(redaction("***")):
        await session.append(REDACT, 0)
        first = await session.snapshot()
    for call in (session.messages, lambda: session.add(Message.user("b")), session.fork):
        with pytest.raises(ta.ProjectionError, match="'test/redact' at seq 1"):
            await call()
    with pytest.raises(ta.ProjectionError):
        ta.derive_messages(first.events, host.catalog)
    host.catalog.register(redaction("[gone]"))
    second = await session.snapshot()
    assert (texts(first.messages()), texts(second.messages())) == (["***"], ["[gone]"])
    assert second.surface.content_generation > first.surface.content_generation
    assert second.surface.revision > first.surface.revision


def test_a_projection_is_refused_if_a_reader_could_do_without_it():
    with pytest.raises(ta.CatalogError, match="requires_message_projection"):
        catalog().register(ta.MessageProjection(NOTE, lambda note, visible: {0: Message.user(note.text)}))


def test_an_unrelated_registration_changes_nothing_and_a_duplicate_raises():
    types = ta.Catalog()
    log = log_of(Message.user("a"), catalog=types)
    before = generations(log)
    registration = types.register(NOTE)
    for duplicate in (
        NOTE,
        ta.EventType("user/message", Note),
        ta.MessageProjection(events.MEDIA_OFFLOAD, print),
    ):
        with pytest.raises(ta.CatalogError, match="already"):
            types.register(duplicate)
    assert generations(log) == before
    registration.close()
    types.register(NOTE)
    registration.close()
    assert types.types == (*events.ALL, NOTE)
