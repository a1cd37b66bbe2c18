"""The page tells an operator the truth about what they decide, and keeps what they type."""

import json

from playwright.sync_api import expect

import tether_actors as ta
from tests.support.browser import serving
from tests.support.cli import with_host
from tests.support.waiting import agent, start


def store_with(folder, runs, **options):
    async def fill(host):
        async with host.serve(agent):
            for name, words in runs.items():
                await start(host, words, name, **options)

    with_host(folder / "agents.db", fill)
    return folder / "agents.db"


def test_arguments_hide_no_character_from_whoever_approves(tmp_path, new_page):
    ordinary = "张伟 👩\u200d💻 می\u200cروم\r\n\tend"
    arguments = {"file": "a\u202efdp.exe", "t\u200bo": "ad\u200da\U000e0041\rb", "note": ordinary}
    call = ta.ToolCall("c", "pay", json.dumps(arguments, ensure_ascii=False))

    async def park(host):
        async with await host.create(name="bill") as session:
            await session.add(ta.Message.user("Pay"), ta.Message.assistant(call))
            await session.park(call)

    with_host(tmp_path / "agents.db", park)
    with serving(tmp_path / "agents.db") as address:
        page = new_page(f"{address}#bill")
        shown = ["filea⟦U+202E⟧fdp.exe", "t⟦U+200B⟧oad⟦U+200D⟧a⟦U+E0041⟧⟦U+000D⟧b", f"note{ordinary}"]
        for fields in page.locator(".card .field"), page.locator(".call .field"):
            expect(fields).to_have_count(3)
            assert fields.all_text_contents() == shown
        expect(page.locator(".card details")).to_contain_text("a⟦U+202E⟧fdp.exe")


def test_it_says_whose_budget_holds_a_run_up(tmp_path, new_page):
    db = store_with(tmp_path, {"boss": "ask_look"}, budget=ta.Budget(steps=2))
    child = with_host(db, lambda host: host.tree("boss"))[1]
    with serving(db, "--control") as address:
        page = new_page(f"{address}#{child.id}")
        outcome = page.locator("#outcome")
        expect(page.locator("#standing")).to_contain_text("The budget of boss is used up: 2 of 2 steps")
        page.get_by_role("button", name="Retry").click()
        expect(outcome).to_contain_text("Not tried again, since a budget that it shares is used up.")

        page.locator("#standing").get_by_role("button", name="boss").click()
        expect(page.get_by_label("Most steps")).to_have_value("2")
        expect(page.get_by_text("Most steps")).to_be_visible()
        page.get_by_label("A message", exact=True).fill("Go on")
        page.get_by_role("button", name="Send").click()
        expect(outcome).to_have_text("Sent. The session cannot go on, since its budget is used up.")
        page.get_by_label("Most steps").fill("1")
        page.keyboard.press("Enter")
        expect(outcome).to_have_text(
            "The budget is set. The session cannot go on, since its budget is used up."
        )


def test_deciding_by_keyboard_among_more_waits_than_come_first(tmp_path, new_page):
    db = store_with(tmp_path, {"film": "job", "rent": "pay", "gas": "pay", "water": "pay"})
    with serving(db, "--control") as address:
        page = new_page(f"{address}#film")
        outcome, draft = page.locator("#outcome"), page.get_by_label("A message", exact=True)
        page.get_by_role("button", name="Show all 4 parked").click()
        expect(page.locator(".entry")).to_contain_text(["awaits an"] * 4)
        draft.fill("草稿")

        page.locator(".entry a", has_text="rent").click()
        reason = page.get_by_label("Reason for a denial")
        reason.fill("tai")
        expect(draft).to_have_value("")
        reason.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
        reason.fill("太贵了")
        reason.press("Enter")
        expect(page.locator(".result.error")).to_contain_text("太贵了")

        page.locator(".entry a", has_text="film").click()
        expect(draft).to_have_value("草稿")
        page.get_by_role("button", name="Answer", exact=True).press("Enter")
        expect(page.get_by_label("The answer")).to_be_focused()
        page.keyboard.type("film.mp4")
        page.keyboard.press("Enter")
        expect(outcome).to_have_text("Answered.")
        expect(page.locator(".result .code")).to_have_text("film.mp4")

        page.locator(".entry a", has_text="gas").click()
        page.get_by_role("button", name="Approve").click()
        expect(page.locator(".call .badge")).to_have_text("approved, awaiting a worker")
        expect(page.locator("#next-problem")).to_be_hidden()
