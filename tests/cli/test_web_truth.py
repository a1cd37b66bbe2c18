"""The page says what is so: after a kill, a restart, an erasure or a deletion."""

import base64
import random
import stat
import subprocess
import sys

import httpx
import pytest
from playwright.sync_api import expect

import tether_actors as ta
from tests.cli import doomed_worker
from tests.cli.test_view import ONE_PIXEL_GIF
from tests.support.browser import serving
from tests.support.cli import cli, family, new_log, save, with_host
from tether_actors import Message


@pytest.fixture
def db(tmp_path):
    return save(tmp_path / "agents.db", *family())


def test_a_killed_worker_and_a_resumed_call(place, new_page, tmp_path):
    for name in ("tool", "stream"):
        with_host(place, lambda host, name=name: host.enqueue(name, Message.user(name), create=True))
    command = [sys.executable, "-m", doomed_worker.__name__, place]
    with serving(place) as address:
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:
            try:
                assert [worker.stdout.readline() for _ in range(2)] == ["hanging\n"] * 2
                page, other = new_page(f"{address}#tool"), new_page(f"{address}#stream")
                expect(page.locator(".span.tool.running")).to_have_count(1)
                expect(other.locator(".streaming")).to_contain_text("I was about to")
            finally:
                worker.kill()
        expect(page.locator(".reason")).to_contain_text("Its worker died in build")
        expect(page.locator(".span.running")).to_have_count(0)
        expect(page.locator("#attention button")).to_have_text(["2 worker died"])
        expect(other.locator("#next-problem")).to_contain_text("1 problem")
        other.keyboard.press("e")
        expect(other.locator(".note.current")).to_contain_text("I was about to")

        cli("view", place, "tool", "-o", tmp_path / "run.html")
        file = new_page((tmp_path / "run.html").as_uri())
        expect(file.locator(".lane .badge:not(.count)")).to_have_text("its worker died")

        async def resume(host):
            await host.cancel("stream")
            async with host.serve(doomed_worker.agent):
                await host.wait("tool")

        with_host(place, resume)
        expect(page.locator(".call .badge")).to_have_text("interrupted, then resumed")
        bars = [page.locator(f".span.{look}") for look in ("tool.interrupted", "wait", "tool.ok")]
        expect(bars[2]).to_have_count(1)
        killed, gap, resumed = (bar.evaluate("(bar) => bar.span") for bar in bars)
        assert (killed["end"], gap["name"], gap["end"]) == (gap["start"], "a worker", resumed["start"])
        expect(page.locator("#attention button")).to_have_count(0)


def test_it_reconnects_after_a_restart_and_links_last(db, new_page, tmp_path):
    with serving(db, settings=tmp_path) as address:
        page = new_page(f"{address}#root")
        expect(page.get_by_role("treeitem")).to_have_count(3)
    expect(page.get_by_role("alert")).to_contain_text("connection was lost")
    cli("label", db, "root", "--title", "Meanwhile")
    with serving(db, settings=tmp_path) as again:
        assert again == address
        expect(page.locator("#session-facts")).to_contain_text("Meanwhile")
        expect(page.get_by_role("alert")).to_be_hidden()
    with serving(db, "--control", settings=tmp_path) as controlling:
        page.reload()
        expect(page.get_by_role("treeitem")).to_have_count(3)
        expect(page.locator("#actions button")).to_have_count(0)
        origin = {"Origin": f"http://127.0.0.1:{httpx.URL(address).port}"}
        assert httpx.post(f"{address}act", json={}, headers=origin, trust_env=False).status_code == 403
        console = new_page(f"{controlling}#root")
        console.get_by_label("A message", exact=True).fill("Hello")
    with serving(db, settings=tmp_path):
        console.get_by_role("button", name="Send").click()
        expect(console.locator("#outcome")).to_contain_text("Not done: this address only reads")
    assert with_host(db, lambda host: host.info("root")).inbox_size == 0
    with serving(db, "--port", str(httpx.URL(address).port)):  # With another secret.
        expect(page.get_by_role("alert")).to_contain_text("no longer valid")
    assert stat.S_IMODE((tmp_path / "tether-actors/web-secret").stat().st_mode) == 0o600


def test_what_is_erased_or_deleted_goes_from_everywhere(db, new_page):
    with serving(db) as address:
        page = new_page(f"{address}#root&q=second")
        expect(page.locator("#found")).to_contain_text("second question")
        page.get_by_role("button", name="Request").last.click()
        expect(page.locator("#request-body")).to_contain_text("second question")
        cli("erase-text", db, "root", input="second question\n")
        expect(page.locator("#request-body")).to_contain_text("⟦erased⟧")
        expect(page.locator("#finder")).not_to_contain_text("second question")
        expect(page.locator("#stage")).not_to_contain_text("second question")

        page.keyboard.press("Escape")
        page.get_by_role("treeitem", name="what-if").locator(".name").click()
        with_host(db, lambda host: host.delete("worker-1"))
        expect(page.locator(".lane .name")).to_have_text(["root", "what-if"])
        with_host(db, lambda host: host.delete("root", keep_forks=True))
        expect(page.locator(".lane .name")).to_have_text(["what-if"])
        expect(page.locator(".user .text")).to_have_text(["first question", "other question"])
        expect(page.locator(".note.error")).to_have_count(0)

        page.get_by_label("Search all messages").fill("")
        for file in db.parent.glob("agents.db*"):
            if file.is_file():
                file.unlink()
        expect(page.get_by_role("alert")).to_contain_text("removed")
        expect(page.locator("#stage")).not_to_contain_text("other question")
        save(db, new_log("successor"))
        expect(page.locator("#found .name")).to_have_text(["successor"])


def test_a_long_list_a_heading_and_an_inbox_follow_the_store(tmp_path, new_page):
    db = save(tmp_path / "agents.db", *[new_log(f"chat-{number}") for number in range(110)])
    with_host(db, lambda host: host.enqueue("inbox", Message.user("my key is sk-leaked"), create=True))

    async def deliver(host):
        await (await host.open("inbox")).aclose()

    with_host(db, deliver)
    with serving(db) as address:
        page = new_page(f"{address}#inbox")
        names, more = page.locator("#found .name"), page.get_by_role("button", name="More")
        expect(page.locator(".row.waiting")).to_contain_text("sk-leaked")
        more.press("Enter")
        expect(names).to_have_count(100)
        renamed, deleted = [name for name in names.all_text_contents() if name != "inbox"][-2:]
        with_host(db, lambda host: host.delete(deleted))
        cli("label", db, renamed, "--title", "新名字")
        cli("label", db, "inbox", "--title", "About sk-leaked")
        expect(page.locator("#session-facts")).to_contain_text("About sk-leaked")
        cli("erase-text", db, "inbox", input="sk-leaked\n")
        expect(page.locator("body")).not_to_contain_text("sk-leaked")
        expect(page.get_by_text("新名字")).to_have_count(1)
        expect(page.get_by_text(deleted, exact=True)).to_have_count(0)
        expect(more).to_be_focused()
        page.keyboard.press("Enter")
        expect(names).to_have_count(110)


def test_the_place_is_kept_and_a_deep_hit_is_shown(db, new_page):
    logs = [new_log(f"chat-{number}") for number in range(120)]
    for log in logs:
        log.add(Message.user("a common word"))
    logs[0].add(*[Message.user(f"line {number}") for number in range(80)])
    logs[1].add(Message.user("hay\n" * 400 + "the needle\n" + "hay\n" * 400))
    save(db, *logs)
    with serving(db) as address:
        page = new_page(address)
        entries, more = page.locator(".entry"), page.get_by_role("button", name="More")
        page.get_by_label("Filter by a label").fill("bo")
        page.keyboard.press("Enter")
        expect(page.locator("#label-hint")).to_be_visible()
        page.get_by_label("Search all messages").fill("common")
        expect(page.locator(".entry:has(mark)")).to_have_count(50)
        more.press("Enter")
        expect(entries).to_have_count(100)
        expect(more).to_be_focused()
        page.locator("#found").evaluate("(list) => (list.scrollTop = 2000)")
        page.wait_for_function("() => history.state?.list === 2000")
        page.reload()
        expect(entries).to_have_count(100)
        expect(page.locator("#found")).to_have_js_property("scrollTop", 2000)

        page.get_by_label("Search all messages").fill("needle")
        page.locator("#found a", has_text="needle").click()
        page.wait_for_function("""() => [...CSS.highlights.get("found") ?? []].some((range) => {
          const { top, height } = range.getBoundingClientRect();
          return String(range) === "needle" && height > 0 && top > 0 && top < innerHeight;
        })""")
        page.get_by_label("Search all messages").fill("chat-0")
        page.locator("#found a", has_text="chat-0").click()
        expect(page.get_by_text("line 79")).to_be_in_viewport()
        page.keyboard.press("k")
        expect(page.locator(".row.current")).to_contain_text("line 79")
        # The page repeats its own scroll for a few frames, while rows take their heights.
        page.evaluate("async () => { for (let n = 0; n < 5; n++) await new Promise(requestAnimationFrame); }")
        page.locator("#conversation").evaluate("(pane) => (pane.scrollTop = 0)")
        page.wait_for_function("() => history.state?.conversation?.seq === 0")
        page.reload()
        expect(page.get_by_text("line 0")).to_be_in_viewport()

        for _ in range(7):
            tab = page.context.new_page()
            tab.goto(f"{address}#root")
            expect(tab.get_by_role("treeitem")).to_have_count(3)
        phone = new_page(f"{address}#nobody", phone=True)
        phone.get_by_role("button", name="Show the sessions").tap()
        expect(phone.locator(".entry").first).to_be_visible()


@pytest.mark.parametrize("phone", [False, True])
def test_back_and_forward_keep_the_list_and_the_theme(db, new_page, phone):
    save(db, *[new_log(f"chat-{number}") for number in range(40)])
    with serving(db) as address:
        page = new_page(address, phone=phone)
        page.get_by_label("Which sessions").select_option("roots")
        expect(page.locator(".entry")).to_have_count(41)
        page.locator(".entry a").nth(30).focus()
        page.wait_for_function("() => history.state?.list > 0")
        scrolled = page.locator("#found").evaluate("(list) => list.scrollTop")
        page.keyboard.press("Enter")
        expect(page.get_by_role("treeitem")).to_have_count(1)
        page.keyboard.press("t")
        page.go_back()
        expect(page.locator("#found")).to_have_js_property("scrollTop", scrolled)
        page.reload()
        expect(page.get_by_label("Which sessions")).to_have_value("roots")
        expect(page.locator("html")).to_have_css("color-scheme", "dark")
        expect(page.locator("#found")).to_have_js_property("scrollTop", scrolled)
        page.go_forward()
        expect(page.locator("#session-name")).to_contain_text("chat-")


def test_large_pictures_are_shown_though_the_model_no_longer_sees_them(tmp_path, new_page):
    db = tmp_path / "agents.db"

    async def add_and_offload(host):
        padded = base64.b64decode(ONE_PIXEL_GIF) + random.randbytes(60_000)
        async with await host.open("chat", create=True) as session:
            await session.add(Message.user(ta.Media("image/gif", data=base64.b64encode(padded).decode())))
            await session.offload_media(keep=0)

    with_host(db, add_and_offload)
    with serving(db) as address:
        page = new_page(f"{address}#chat")
        expect(page.locator("figure img")).to_have_js_property("naturalWidth", 1)
        with_host(db, add_and_offload)
        expect(page.locator("figure img").nth(1)).to_have_js_property("naturalWidth", 1)
    cli("view", db, "chat", "-o", tmp_path / "run.html")
    expect(new_page((tmp_path / "run.html").as_uri()).locator("figure img")).to_have_count(2)
