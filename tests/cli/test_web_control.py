"""The page as an operator's console."""

import httpx
from playwright.sync_api import expect

import tether_actors as ta
from tests.support.browser import serving
from tests.support.cli import with_host
from tests.support.waiting import agent, start


async def fill(host):
    async with host.serve(agent):
        await start(host, "pay job", "bill")
        await start(host, "broken", "broken")
        await start(host, "look", "thrifty", budget=ta.Budget(steps=1))


def work_on(store, name):
    async def work(host):
        async with host.serve(agent):
            return await host.wait(name)

    return with_host(store, work)


def test_an_operator_finds_what_needs_attention_and_acts(place, new_page):
    with_host(place, fill)
    with serving(place, "--control") as address:
        page = new_page(address)
        outcome = page.locator("#outcome")

        def press(name):
            page.get_by_role("button", name=name, exact=True).press("Enter")

        expect(page.locator("#attention button")).to_have_text(["1 failed", "1 parked", "1 paused"])
        press("1 failed")
        expect(page.locator(".entry")).to_have_count(1)
        expect(page.locator(".entry")).to_contain_text(["the password is wrong"])
        page.locator(".entry a").click()
        expect(page.locator(".note.error").locator(".code")).to_be_visible()
        expect(page.locator(".note.error")).to_contain_text(["Traceback (most recent call last)"])
        press("Retry")
        expect(outcome).to_have_text("A worker will try it again.")
        expect(outcome).to_be_focused()
        expect(page.locator(".lane .badge:not(.count)")).to_have_text("waiting to run")
        press("Stop")
        expect(page.locator(".lane .badge:not(.count)")).to_have_text("stopped")

        page.goto(f"{address}#thrifty")
        expect(page.locator("#standing p")).to_contain_text(["Its budget is used up", "1 of 1 steps"])
        page.get_by_label("Most steps").fill("5")
        press("Set the budget")
        expect(page.locator("#standing")).to_contain_text("1 of 5 steps")
        page.get_by_label("A message", exact=True).fill("再试一次 <b>")
        page.get_by_role("button", name="Send").dblclick()
        expect(outcome).to_have_text("Sent.")
        assert [each.text for each in work_on(place, "thrifty").messages()].count("再试一次 <b>") == 1

        page = new_page(f"{address}#bill", phone=True)
        expect(page.locator(".card .field")).to_have_text(["n1", "n1"])
        page.get_by_label("The answer").fill("film.mp4")
        page.get_by_role("button", name="Approve").tap()
        expect(page.locator("#outcome")).to_have_text("Approved.")
        page.get_by_role("button", name="Answer", exact=True).tap()
        expect(page.locator("#outcome")).to_have_text("Answered.")
        work_on(place, "bill")
        expect(page.locator(".result .code")).to_have_text(["pay done", "film.mp4"])
        expect(page.locator(".span.wait.ok")).to_have_count(2)
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_orders_that_are_late_repeated_or_not_from_the_page(tmp_path):
    db = tmp_path / "agents.db"
    with_host(db, fill)
    call = with_host(db, lambda host: host.parked_calls("bill"))[0]
    approval = {"action": "approve", "key": call.key, "arguments": call.arguments}
    with serving(db, "--control") as address, httpx.Client(base_url=address, trust_env=False) as http:
        own = {"Origin": f"http://127.0.0.1:{httpx.URL(address).port}"}

        def outcome(order):
            return http.post("act", json=order, headers=own).json()["outcome"]

        for headers in ({}, {"Origin": "null"}, {"Origin": "http://elsewhere.test"}):
            assert http.post("act", json=approval, headers=headers).status_code == 403
        for order in ([], {}, {"action": "stop"}, {"action": "budget", "session": "bill", "steps": -1}):
            assert http.post("act", json=order, headers=own).status_code == 400
        assert outcome(approval | {"arguments": "{}"}).startswith("Not approved")
        assert outcome({"action": "deny", "key": call.key, "text": "No"}) == "Denied."
        assert outcome(approval).startswith("Too late")
        stop = {"action": "stop", "session": "thrifty"}
        assert [outcome(stop), outcome(stop)] == ["Stopped.", "Too late: the run has already ended."]
        message = {"action": "send", "session": "broken", "text": "Again", "key": "k"}
        assert [outcome(message), outcome(message)] == ["Sent."] * 2
        assert outcome({"action": "retry", "session": "broken", "length": 1}).startswith("Too late")
    assert with_host(db, lambda host: host.info("broken")).inbox_size == 1


def test_a_late_click_says_so_and_no_other_button_takes_its_place(tmp_path, new_page):
    db = tmp_path / "agents.db"

    async def park(host):
        async with host.serve(agent):
            await start(host, "ask_pay pay")
            await host.wait((await host.tree("chat"))[1].id)

    def deny_first(route):
        assert with_host(db, lambda host: host.deny(route.request.post_data_json["key"]))
        route.continue_()

    with_host(db, park)
    with serving(db, "--control") as address:
        page = new_page(f"{address}#chat")
        expect(page.locator(".card")).to_have_count(2)
        page.evaluate("""() => new MutationObserver(() => {
          const cards = document.querySelectorAll(".card");
          if (cards.length > 1) return;
          window.clicks ??= getComputedStyle(cards[0].querySelector("button")).pointerEvents;
        }).observe(document.getElementById("standing"), { childList: true })""")
        page.route("**/act", deny_first, times=1)
        page.get_by_role("button", name="Approve").last.click()
        expect(page.locator("#outcome")).to_contain_text("Too late")
        expect(page.locator(".card")).to_have_count(1)
        assert page.evaluate("window.clicks") == "none"
        page.get_by_label("Reason for a denial").fill("太贵了")
        page.get_by_role("button", name="Deny").click()
        expect(page.locator(".result.error")).to_contain_text("太贵了")
