"""The page goes on after its database's connections are cut, and can stop a dead worker's run."""

import subprocess
import sys

import psycopg
from playwright.sync_api import expect

from tests.cli import doomed_worker
from tests.support.browser import serving
from tests.support.cli import with_host
from tether_actors import Message


def test_after_an_outage_a_dead_workers_run_is_stopped(postgres_url, postgres_server, schema, new_page):
    with_host(postgres_url, lambda host: host.enqueue("chat", Message.user("tool"), create=True))
    command = [sys.executable, "-m", doomed_worker.__name__, postgres_url]
    with serving(f"{postgres_url}&application_name={schema}", "--control") as address:
        page = new_page(f"{address}#chat")
        expect(page.locator(".row.waiting")).to_have_count(1)
        with psycopg.connect(postgres_server, autocommit=True) as connection:
            cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s"
            assert connection.execute(cut, [schema]).fetchall()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:
            try:
                assert worker.stdout.readline() == "hanging\n"
            finally:
                worker.kill()
        page.get_by_role("button", name="1 worker died").click()
        expect(page.locator(".entry")).to_contain_text(["Its worker died in build"])
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("#outcome")).to_have_text("Stopped.")
        expect(page.locator(".lane .badge:not(.count)")).to_have_text("stopped")
        expect(page.locator(".span.tool.ok, .span.open")).to_have_count(0)
        expect(page.get_by_role("alert")).to_be_hidden()
