"""The page that `view` writes, in headless Chromium."""

import base64
import contextlib
import json
import sqlite3

import pytest
from playwright.sync_api import expect

import tether_actors as ta
from tests.support.cli import add_turn, cli, family, new_log, save
from tether_actors import Message, ToolCall, events

ONE_PIXEL_GIF = base64.b64encode(
    b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"
).decode()


@pytest.fixture
def view(new_page, tmp_path):
    """Opens the first log's page."""
    db, path = tmp_path / "agents.db", tmp_path / "run.html"

    def open_page(*logs, tick=100, spoil=None, phone=False):
        save(db, *logs, tick=tick)
        if spoil:
            with contextlib.closing(sqlite3.connect(db)) as connection, connection:
                connection.execute(spoil)
        cli("view", db, logs[0].header.id, "-o", path)
        return new_page(path.as_uri(), phone=phone)

    return open_page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_the_tree_the_tokens_and_the_lanes(view):
    page = view(*family())
    lanes = page.get_by_role("treeitem")
    expect(lanes.locator(".name")).to_have_text(["root", "worker-1", "what-if"])
    assert [lane.get_attribute("aria-level") for lane in lanes.all()] == ["1", "2", "2"]
    expect(lanes.locator(".tokens")).to_have_text(["30", "15", "15"])
    expect(page.locator("#totals b")).to_have_text(["60", "800 ms", "100 ms", "400 ms"])
    expect(lanes.nth(1).locator(".badge:not(.count)")).to_have_text("cancelled")
    expect(lanes.nth(1).locator(".span.tool.error")).to_have_count(1)
    expect(lanes.nth(2).locator(".span")).to_have_count(2)
    model, tool = (lanes.first.locator(".span").nth(index) for index in (0, 1))
    first, second = model.bounding_box(), tool.bounding_box()
    assert first["width"] == pytest.approx(2 * second["width"], abs=3)
    assert second["x"] - first["x"] == pytest.approx(3 * second["width"], abs=5)
    model.hover()
    expect(page.get_by_role("status")).to_contain_text("m · 200 ms · first token after 100 ms")


def test_a_call_stands_beside_its_own_result_though_ids_repeat(view):
    calls = view(*family()).locator(".call")
    expect(calls.locator(".arguments .code")).to_contain_text(["first question", "second question"])
    expect(calls.locator(".result .code")).to_have_text(["first answer", "second answer"])
    left, right = (calls.first.locator(side).bounding_box() for side in (".arguments", ".result"))
    assert left["y"] == right["y"]
    assert left["x"] < right["x"]


def test_the_switch_between_everything_said_and_what_the_model_sees(view):
    page = view(*family())
    expect(page.locator(".row.user .text")).to_have_text(["first question", "second question"])
    expect(page.locator(".row.user").first).to_contain_text("hidden from the model")
    expect(page.locator(".row.summary")).to_contain_text("hides 3 messages, #1 to #6")
    page.get_by_text("What the model sees", exact=True).click()
    expect(page.locator(".row:is(.user, .summary) .text")).to_have_text(["a summary", "second question"])
    page.get_by_role("button", name="hides 3 messages").click()
    expect(page.locator(".row.current")).to_contain_text("first question")
    expect(page.get_by_label("Everything said")).to_be_checked()


def test_inherited_history_is_set_apart_and_the_address_keeps_the_session(view):
    page = view(*family())
    page.get_by_role("treeitem", name="what-if").locator(".name").click()
    page.reload()
    expect(page.locator(".inherited > summary")).to_contain_text("Inherited from root")
    expect(page.locator(".inherited .user .text")).to_have_text(["first question"])
    expect(page.locator(".user .text")).to_have_text(["first question", "other question"])


def test_a_fork_does_not_go_by_its_parents_title(view):
    log = ta.Log.create()
    log.append(events.SESSION_TITLE, events.Title("A trip"))
    fork = log.fork()
    expect(view(log, fork).locator(".lane .name")).to_have_text(["A trip", str(fork.header.id)[-12:]])


def test_the_keyboard_reaches_sessions_bars_messages_and_problems(view):
    page = view(*family())
    current = page.locator(".row.current")
    press(page, "s", *["ArrowRight"] * 4)
    expect(current).to_contain_text("second answer")
    press(page, "k", "m")
    expect(current).to_contain_text("second question")
    expect(current).to_be_focused()
    expect(page.get_by_label("What the model sees")).to_be_checked()
    press(page, "m", "s", "ArrowDown", "e")
    expect(current.locator(".result.error")).to_contain_text("it broke")
    press(page, "e")
    expect(current).to_have_text("Turn 1 ended: cancelled")
    press(page, "?")
    expect(page.locator("#keys")).to_be_visible()


def test_zooming_by_key_and_by_drag(view):
    page = view(*family())
    bar = page.locator(".span").first
    whole = bar.bounding_box()
    page.mouse.move(whole["x"] + 1, whole["y"] + 5)
    page.mouse.down()
    page.mouse.move(whole["x"] + whole["width"], whole["y"] + 5)
    page.mouse.up()
    assert bar.bounding_box()["width"] > 5 * whole["width"]
    press(page, "0")
    assert bar.bounding_box() == whole
    press(page, "s", "ArrowRight", "+")
    assert bar.bounding_box()["width"] == pytest.approx(2 * whole["width"], abs=3)


def test_a_long_idle_time_does_not_squeeze_the_bars(view):
    log = new_log("slow")
    add_turn(log, 1, "now", "a")
    for number in range(100):
        log.append(events.SESSION_TITLE, events.Title(f"title {number}"))
    add_turn(log, 2, "much later", "b")
    page = view(log)
    expect(page.locator(".cut")).to_have_count(1)
    assert page.locator(".span").first.bounding_box()["width"] > 150


def test_what_was_cut_short_is_marked(view):
    log = new_log("crashed")
    log.append(events.ASSISTANT_MESSAGE, events.AssistantMessage(Message.assistant("Half"), interrupted=True))
    log.add(Message.assistant(ToolCall("a", "pay", "{}"), ToolCall("b", "read", "{}")))
    log.append(events.TOOL_PARK, events.CallMark("a"))
    log.append(events.TOOL_CALL, events.CallMark("b"))
    log.append(events.TURN_START, events.TurnStart(1))
    log.append(events.STEP_START, events.StepBoundary(1, 1))
    log.append(events.ASSISTANT_CHUNK, events.Chunk("I was about to", turn=1, step=1))
    page = view(log)
    expect(page.locator("main .badge")).to_have_text(
        ["interrupted", "awaiting approval", "started, no result"]
    )
    expect(page.locator(".note")).to_contain_text("I was about to")
    expect(page.locator(".span.unfinished")).to_have_count(2)
    expect(page.locator(".lane .badge:not(.count)")).to_have_text("unfinished")


def test_a_damaged_descendant_does_not_hide_the_rest(view):
    page = view(*family(), spoil="DELETE FROM events_3 WHERE session = 2 AND seq = 3")
    press(page, "s", "ArrowDown")
    expect(page.locator(".note.error")).to_contain_text("damaged at seq 3")
    expect(page.get_by_role("treeitem")).to_have_count(3)


def test_an_empty_session(view):
    expect(view(new_log("empty")).locator("#conversation")).to_have_text("There are no messages.")


def test_a_logs_text_stays_text(view):
    text = "</script><!--<script><img src=x.png id=made>&amp;$style\u2028'\"</title></style>"
    log = new_log(text)
    add_turn(log, 1, text, text, reason=text)
    blocks = [ta.Reasoning(text), ta.Opaque(text, {text: 2**63 - 1}), ta.Media("image/png", url="remote.png")]
    log.add(
        Message.assistant(*blocks, ta.Media("image/svg+xml", data="PHN2Zy8+"), ToolCall(text, text, text))
    )
    page = view(log)
    assert page.locator("#made, img, a").count() == 0
    assert page.locator("script").count() == 2
    for selector in (
        "h1",
        ".name",
        ".user .text",
        ".result .code",
        ".aside .text",
        ".lane .badge:not(.count)",
    ):
        assert page.locator(selector).text_content() == text
    expect(page.locator(".aside .code")).to_contain_text(str(2**63 - 1))


def test_long_text_is_folded_whole_and_pictures_are_shown(view):
    log, long_texts = new_log("root"), ["a" + "😀" * 3000, "line\n" * 500, "some words " * 500]
    log.add(Message.user(ta.Media("image/gif", data=ONE_PIXEL_GIF)), *map(Message.user, long_texts))
    page = view(log)
    expect(page.locator("img")).to_have_js_property("naturalWidth", 1)
    for row, text in zip(page.locator(".row").all()[1:], long_texts, strict=True):
        shown, folded = row.locator(".text").all_text_contents()
        assert shown + folded == text
        expect(row.locator(".more .text")).to_be_hidden()


def test_the_theme_follows_the_system_and_the_button(view):
    page = view(new_log("root"))
    body, light, dark = page.locator("body"), "rgb(246, 247, 249)", "rgb(16, 19, 24)"
    expect(body).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    page.get_by_role("button", name="Theme").click()
    expect(body).to_have_css("background-color", light)


def test_the_one_error_in_ten_thousand_messages_is_drawn_and_reached(view):
    log = new_log("long")
    for turn in range(1, 3335):
        add_turn(
            log, turn, f"question {turn}", f"answer {turn}" + "\nmore" * (turn % 9), is_error=turn == 3000
        )
    page = view(log)
    assert page.locator(".row").count() + page.locator(".result").count() == 10_002
    page.locator(".span.error").click()
    expect(page.locator(".row.current")).to_contain_text("answer 3000")
    expect(page.locator(".row.current")).to_be_in_viewport(ratio=1)
    assert page.locator(".span").count() < 1000


def long_log(name, turns, *, errors=(), parent=None):
    log = new_log(name, parent=parent)
    for turn in range(1, turns + 1):
        add_turn(log, turn, f"question {turn}", f"answer {turn}", is_error=turn in errors)
    return log


def test_each_failed_call_of_one_message_is_a_stop(view):
    log = new_log("root")
    log.add(Message.assistant(*[ToolCall(f"c{n}", "read", "{}") for n in range(8)]))
    log.add(
        *[Message.tool(f"c{n}", f"result {n}" + "\nline" * 12, is_error=n in (2, 5, 7)) for n in range(8)]
    )
    page = view(log)
    expect(page.locator("#next-problem")).to_contain_text("3 problems")
    for number in (2, 5, 7, 2):
        press(page, "e")
        expect(page.locator(".result.current")).to_contain_text(f"result {number}")
        expect(page.locator(".result.current")).to_be_in_viewport(ratio=0.9)


def test_problems_in_late_sub_agents_are_marked_and_the_address_keeps_the_place(view):
    root = long_log("root", 1)
    page = view(root, *[long_log(f"w{n}", 20, errors=[15] * (n in (20, 28)), parent=root) for n in range(30)])
    expect(page.locator(".lane:has(.count) .name")).to_have_text(["w20", "w28"])
    press(page, "t", "m", "e", "e")
    for move, name in ((page.reload, "w28"), (page.go_back, "w20")):
        move()
        expect(page.locator("#session-name")).to_have_text(name)
        expect(page.locator(".result.current")).to_contain_text("answer 15")
        expect(page.locator(".result.current")).to_be_in_viewport()
        expect(page.get_by_role("treeitem", name=name)).to_be_in_viewport()
        expect(page.get_by_label("What the model sees")).to_be_checked()
        expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")


def test_on_a_phone_the_controls_stay_in_reach(view):
    log = long_log("a session with a name", 200, errors=[100, 190])
    log.append(events.TURN_START, events.TurnStart(201))
    page = view(log, phone=True)
    for turn in (100, 190):
        page.locator("#next-problem").tap()
        expect(page.locator(".result.current")).to_contain_text(f"answer {turn}")
        expect(page.locator(".result.current")).to_be_in_viewport()
        expect(page.locator("#next-problem")).to_be_in_viewport(ratio=1)
    assert page.locator(".lane .name").bounding_box()["width"] > 60
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_figures_count_what_was_cut_short(view):
    log = new_log("root")
    log.append(events.TURN_START, events.TurnStart(1))
    log.append(events.STEP_START, events.StepBoundary(1, 1))
    log.append(events.STEP_END, events.StepBoundary(1, 1))
    log.append(events.TURN_END, events.TurnEnd(1, "error"))
    log.add(Message.assistant(ToolCall("a", "hang", "{}"), ToolCall("b", "killed", "{}")))
    log.append(events.TOOL_CALL, events.CallMark("a"))
    log.append(
        events.TOOL_RESULT, events.ToolMessage(Message.tool("a", "?", is_error=True), code="outcome_unknown")
    )
    log.append(events.TOOL_CALL, events.CallMark("b"))
    page = view(log, tick=1000)
    expect(page.locator("#totals b")).to_have_text(["0", "1 s", "\N{EN DASH}", "1 s"])
    expect(page.locator(".span.model.error")).to_have_count(1)
    assert page.locator(".span.unfinished").bounding_box()["width"] >= 6


def test_a_change_of_view_keeps_the_place_or_goes_to_its_summary(view):
    log = long_log("root", 60)
    hidden = [entry.seq for entry in log.snapshot().entries()[30:60]]
    log.append(
        events.USER_MESSAGE,
        Message.user("in short"),
        replace=ta.Replace(hidden[0], hidden[-1]),
        sources=hidden,
    )
    page = view(log)
    for turn, expected in ((40, "question 40"), (15, "in short")):
        page.get_by_text(f"question {turn}", exact=True).first.click()
        press(page, "m")
        expect(page.locator(".row.current")).to_contain_text(expected)
        expect(page.locator(".row.current")).to_be_in_viewport()
        press(page, "m")


def test_the_small_things(view):
    log = long_log("root", 2)
    log.add(
        Message.user(ta.Media("image/gif", data=ONE_PIXEL_GIF)), Message.assistant(ToolCall("t", "f", "{}"))
    )
    log.add(Message.tool("t", "Traceback\n" + "  a frame of the stack\n" * 90 + "KeyError: 7", is_error=True))
    page = view(log)
    expect(page.get_by_text("KeyError: 7")).to_be_visible()
    page.get_by_label("Enlarge the picture").click()
    expect(page.locator("#picture img")).to_be_visible()
    press(page, "Escape", *"++++++", "?")
    ticks, keys = page.locator("#axis > *").all_text_contents(), page.locator("#keys").bounding_box()
    assert len(set(ticks)) == len(ticks) > 2
    assert keys["x"] + keys["width"] / 2 == pytest.approx(600, abs=2)
    press(page, "?", "f")
    expect(page.locator("#lanes")).to_be_hidden()
    page.goto(page.url.partition("#")[0] + "#nobody")
    expect(page.get_by_role("alert")).to_contain_text("no session nobody")


def test_the_file_searches_all_its_sessions(view):
    page = view(*family())
    press(page, "/")
    page.keyboard.type("BROKE it")
    page.locator("#found a").click()
    expect(page.locator("#session-name")).to_have_text("worker-1")
    expect(page.locator(".result.current")).to_contain_text("it broke")


def test_markdown_is_drawn_and_can_neither_run_nor_fetch(view):
    log = new_log("root")
    links = (
        "[safe](https://example.org/a) [unsafe](javascript:alert(1)) ![picture](https://example.org/p.png)"
    )
    log.add(Message.assistant(f"# Plan\n- **one** <img src=x>\n\n{links}\n```python\nreturn '<b>'\n```"))
    drawn = view(log).locator(".markdown")
    expect(drawn.locator("h3, li strong, pre .keyword")).to_have_text(["Plan", "one", "return"])
    expect(drawn.locator("a")).to_have_text(["safe", "picture"])
    expect(drawn.locator("img, b")).to_have_count(0)


def test_arguments_go_by_field_and_a_users_text_is_never_changed(view):
    log, asked = new_log("root"), "Fix pkg/__init__.py, *now*:\n```\nx = 1\n```\n"
    edit = '{"path":"\\u4f60.py","n":12345678901234567890,"old_string":"a\\nb","new_string":"a\\nc"}'
    log.add(Message.user(asked), Message.user("好 " + "长" * 3000))
    log.add(Message.assistant("**注意：**这个 pkg/__init__.py", ToolCall("c", "Edit", edit)))  # noqa: RUF001
    log.add(Message.tool("c", "\x1b[31mred\x1b[0m"))
    page = view(log)
    assert page.locator(".user .text").first.text_content() == asked
    assert len(page.locator(".user .text").nth(1).text_content()) > 1000
    expect(page.locator(".assistant strong")).to_have_text(["注意："])  # noqa: RUF001
    expect(page.locator(".assistant .markdown")).to_contain_text("pkg/__init__.py")
    expect(page.locator(".field .code")).to_have_text(["你.py", "12345678901234567890"])
    expect(page.locator(".removed, .added")).to_have_text(["- b", "+ c"])
    expect(page.locator(".result .code")).to_have_text("red")
    page.get_by_role("button", name="Raw").last.click()
    assert page.locator("#raw .code").all_text_contents()[1:] == [edit, "\x1b[31mred\x1b[0m"]


def test_a_failed_command_and_a_refusal_are_problems_whose_text_is_shown(view):
    log = new_log("root")
    log.add(Message.assistant(ToolCall("c", "shell", json.dumps({f"k{n}": n for n in range(90)}))))
    log.append(events.TOOL_CALL, events.CallMark("c", "shell"))
    log.add(Message.tool("c", "Exit code: 1\nWall time: 0.1 seconds\nOutput:\nno such target"))
    log.add(Message.assistant(extra={"stop": "refused"}))
    page = view(log)
    expect(page.locator("#next-problem")).to_contain_text("2 problems")
    expect(page.locator(".span.tool.error")).to_have_count(1)
    for words in ("no such target", "refused"):
        press(page, "e")
        expect(page.get_by_text(words)).to_be_in_viewport(ratio=1)


def test_lanes_sort_and_a_fork_alone_names_its_parent(view, new_page, tmp_path):
    root = long_log("root", 2)
    page = view(root, long_log("dear", 5, parent=root), root.fork(name="copy"))
    page.get_by_label("Order of the lanes").select_option("tokens")
    page.reload()
    expect(page.locator(".lane .name")).to_have_text(["dear", "root", "copy"])
    cli("view", tmp_path / "agents.db", "copy", "-o", tmp_path / "copy.html")
    alone = new_page((tmp_path / "copy.html").as_uri())
    expect(alone.locator(".inherited > summary")).to_contain_text("Inherited from root")


def test_an_imported_sub_agent_goes_by_its_own_words(view):
    root = new_log("claude/project/demo")
    helpers = [new_log(f"claude/project/demo/subagents/agent-{name}", parent=root) for name in "ab"]
    for helper, task in zip(helpers, ("Map the themes", "Find the tests"), strict=True):
        helper.add(Message.user(task))
    names = view(root, *helpers).locator(".lane .name").all_text_contents()
    assert sorted(names) == ["Find the tests", "Map the themes", "claude/project/demo"]


def test_a_patch_is_a_difference_and_a_checkout_is_called_one(view):
    patch = "*** Begin Patch\n*** Update File: a.py\n-old\n+new\n+more\n*** End Patch"
    log = new_log("root")
    log.add(Message.user("Edit it"), Message.assistant(ToolCall("c", "apply_patch", patch)))
    log.add(Message.tool("c", "Done"))
    log.append(events.CHECKOUT, events.Checkout(1, kept=1, nodes=(), hidden=(1, 2)))
    page = view(log)
    assert page.locator(".removed, .added").all_text_contents() == ["-old\n", "+new\n+more\n"]
    assert page.locator(".difference").text_content() == patch
    expect(page.locator(".assistant footer")).to_contain_text("by the checkout")


def test_a_summary_counts_only_messages(view):
    log = new_log("root")
    log.add(*map(Message.user, "abc"))
    log.append(events.HISTORY_RETRACT, events.Retract(), replace=ta.Replace(2, 2), sources=[2])
    log.add(Message.user("d"))
    log.append(events.USER_MESSAGE, Message.user("in short"), replace=ta.Replace(0, 4), sources=[0, 1, 3, 4])
    expect(view(log).locator(".row.summary")).to_contain_text("hides 3 messages")
