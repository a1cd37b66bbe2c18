"""`web`, in headless Chromium, while another process writes."""

import concurrent.futures
import contextlib
import json
import socket

import httpx
import pytest
import trio
import wsproto
from playwright.sync_api import expect

import tether_actors as ta
from tests.support import long_run
from tests.support.browser import serving
from tests.support.cli import cli, family, save, with_host
from tether_actors import Message, ToolCall


@pytest.fixture
def db(tmp_path):
    db = save(tmp_path / "agents.db", *family())
    cli("label", db, "worker-1", "user=ada", "--title", "<b>Refund</b>")
    return db


@pytest.fixture
def address(db):
    with serving(db) as address:
        yield address


def test_it_answers_only_its_own_page_and_only_reads(db, address):
    port, before = httpx.URL(address).port, cli("export", db).stdout
    with httpx.Client(base_url=address, trust_env=False) as http:
        assert http.get("sessions", headers={"Origin": f"http://127.0.0.1:{port}"}).status_code == 200
        for path in ("/", "/sessions", "/wrong/sessions", "/%ff/", f"/x{httpx.URL(address).path}"):
            assert http.get(f"http://127.0.0.1:{port}{path}").status_code == 403
        for headers in (
            {"Host": f"elsewhere.test:{port}"},
            {"Origin": "http://elsewhere.test"},
            {"Origin": "null"},
        ):
            assert http.get("sessions", headers=headers).status_code == 403
        assert http.post("act", headers={"Origin": f"http://127.0.0.1:{port}"}, json={}).status_code == 403
        assert http.get("root?session=nobody").status_code == 404
        for path in ("request?session=root&provider=gemini&at=x", "request?provider=x", "sessions?label=%00"):
            assert http.get(path).status_code == 400
    assert cli("export", db).stdout == before


@pytest.mark.parametrize("phone", [False, True])
def test_listing_filtering_and_a_hit_that_opens_its_message(new_page, address, phone):
    page = new_page(address, phone=phone)
    choose = (lambda target: target.tap()) if phone else (lambda target: target.click())
    names = page.locator("#found .name")
    expect(names).to_have_count(3)
    choose(page.get_by_role("button", name="user=ada"))
    expect(names).to_have_text(["<b>Refund</b>"])
    choose(page.get_by_role("button", name="user=ada \N{MULTIPLICATION SIGN}"))
    page.get_by_label("Which sessions").select_option("roots")
    expect(names).to_have_text(["root"])
    page.get_by_label("Which sessions").select_option("")
    page.get_by_label("Search all messages").fill("broke")
    choose(page.locator("#found a:has(mark)"))
    expect(page.locator(".result.current")).to_contain_text("it broke")
    expect(page.locator(".result.current")).to_be_in_viewport()
    expect(page.get_by_role("treeitem")).to_have_count(3)


def test_the_request_of_a_step(new_page, address):
    page = new_page(f"{address}#root")
    page.get_by_role("button", name="Request").last.click()
    page.get_by_label("Provider").select_option("anthropic")
    expect(page.locator("#request-body")).to_contain_text("tool_use")
    request = json.loads(page.locator("#request-body").text_content())
    assert "first question" in str(request["messages"][0])
    assert "second question" in str(request["messages"][-1])


def test_a_run_as_it_happens(db, new_page, address):
    gates = [trio.Event() for _ in range(2)]

    async def agent(session):
        async with session.turn() as turn, turn.step() as step:
            await step.stream("First words")
            await gates[0].wait()
            await step.stream(" and more")
            await gates[1].wait()
            await step.reply(Message.assistant("First words and more.", ToolCall("c", "pay", "{}")))
            await (await session.spawn(name="helper")).aclose()
            await step.park("c")

    async def serve(host):
        async with host.serve(agent):
            await host.wait("live")

    async def withdraw(host):
        async with await host.open("live") as session:
            await session.withdraw((await session.snapshot()).inbox[0].seq)

    async def open_gate(host, number):
        gates[number].set()

    with ta.BackgroundHost(db) as background, concurrent.futures.ThreadPoolExecutor() as pool:
        background.call(lambda host: host.enqueue("live", Message.user("Pay it"), create=True))
        page = new_page(f"{address}#live")
        expect(page.locator(".row.waiting")).to_have_count(1)
        pool.submit(background.call, serve)
        with contextlib.closing(background):
            expect(page.locator(".streaming .text")).to_have_text("First words")
            background.call(lambda host: host.enqueue("live", Message.user("In euros"), when="turn"))
            expect(page.locator(".row.waiting")).to_contain_text("In euros")
            background.call(open_gate, 0)
            expect(page.locator(".streaming .text")).to_have_text("First words and more")
            background.call(withdraw)
            expect(page.locator(".row.waiting")).to_have_count(0)
            background.call(open_gate, 1)
            expect(page.locator(".call .badge")).to_have_text("awaiting approval")
            expect(page.locator(".lane .name")).to_have_text(["live", "helper"])
            expect(page.locator(".row.assistant > .body > .text")).to_have_text("First words and more.")


def test_a_long_session_opens_at_its_end_and_forgets_what_is_erased(db, new_page, address):
    async def write(host):
        async with await host.create(name="long") as session:
            await long_run.write(session, 120)
            await session.add(Message.user("my key is sk-leaked"))

    with_host(db, write)
    page = new_page(f"{address}#long")
    expect(page.get_by_text("sk-leaked")).to_be_in_viewport()
    expect(page.locator(".row.user")).to_have_count(121)
    expect(page.get_by_text("sk-leaked")).to_be_in_viewport()
    cli("erase-text", db, "long", input="sk-leaked\n")
    expect(page.get_by_text("my key is")).to_have_text("my key is ⟦erased⟧")


def test_it_ends_though_a_client_has_stopped_reading(db):
    async def write(host):
        await (await host.create(name="large")).add(*[Message.user("word " * 200_000)] * 20)

    with_host(db, write)
    with socket.socket() as client, serving(db) as address:
        assert open_socket(client, address, "large", address).startswith(b"HTTP/1.1 101")
        assert client.recv(1)


def open_socket(client, address, root, origin):
    """Gives the head of the server's answer."""
    url, origin = httpx.URL(address), f"http://{httpx.URL(origin).netloc.decode()}"
    request = wsproto.events.Request(
        url.netloc.decode(), f"{url.path}run?root={root}", extra_headers=[(b"origin", origin.encode())]
    )
    client.settimeout(30)
    client.connect((url.host, url.port))
    client.sendall(wsproto.WSConnection(wsproto.ConnectionType.CLIENT).send(request))
    return client.recv(1000)


def test_another_sites_page_gets_no_socket(address):
    with socket.socket() as client:
        assert open_socket(client, address, "root", "http://elsewhere.test").startswith(b"HTTP/1.1 403")
