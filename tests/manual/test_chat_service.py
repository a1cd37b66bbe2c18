"""Two workers of the chat example on one store."""

import json
import signal
import subprocess
import sys
import time

import httpx
import pytest

from tests.support.ag_ui import drawn
from tests.support.outside import ROOT

LONG = " ".join(["word"] * 40)


class Worker:
    def __init__(self, store):
        command = [sys.executable, ROOT / "docs/examples/chat_service.py", "--store", store, "--port", "0"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def connect(self):
        address = self.process.stdout.readline().split()[2]
        self.http = httpx.Client(base_url=f"{address}/acme/chats/demo", trust_env=False, timeout=30)

    def say(self, text, key):
        response = self.http.post("/messages", json={"text": text, "key": key})
        return response.status_code

    def read_until(self, type_name, log):
        """Goes on after the last id in `log`, and adds each frame as its id and its JSON."""
        id, start, headers = None, len(log), {"Last-Event-ID": log[-1][0]} if log else {}
        with self.http.stream("GET", "/events", headers=headers) as response:
            for field, _, value in (line.partition(": ") for line in response.iter_lines()):
                if field == "id":
                    id = value
                elif field == "data":
                    log.append((id, json.loads(value)))
                    if id and any(frame["type"] == type_name for _, frame in log[start:]):
                        return
                    id = None

    def wait_for_an_answer(self, log):
        for type_name in ("STEP_STARTED", "TEXT_MESSAGE_CONTENT"):
            self.read_until(type_name, log)


@pytest.fixture(params=["sqlite", "postgres"])
def workers(request, tmp_path):
    store = tmp_path / "agents.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    workers = [Worker(store), Worker(store)]
    try:
        for worker in workers:
            worker.connect()
        yield workers
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.communicate()


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_retries_stops_and_a_worker_that_ends_in_the_middle_of_a_turn(workers, end):
    (first, second), log = workers, []
    assert second.http.get("/events").status_code == 404
    assert first.http.post("/messages", json=["text"]).status_code == 422

    assert first.say("Hello", "a") == second.say("Hello", "a") == 202
    second.read_until("RUN_FINISHED", log)
    assert second.http.get("/events", headers={"Last-Event-ID": "999"}).status_code == 400

    first.say(LONG * 20, "b")
    first.wait_for_an_answer(log)
    assert second.http.post("/stop").status_code == 202
    second.read_until("RUN_FINISHED", log)

    time.sleep(0.5)  # Until neither is in a transaction.
    second.process.send_signal(signal.SIGSTOP)  # So that the first gets the turn.
    first.say(LONG, "c")
    first.wait_for_an_answer(log)
    second.process.send_signal(signal.SIGCONT)
    getattr(first.process, end)()
    second.read_until("RUN_FINISHED", log)

    frames = [frame for _, frame in log]
    assert [f["outcome"]["type"] for f in frames if "outcome" in f] == ["success", "cancelled", "success"]
    said = drawn(frames)
    assert (said[:2], said[-1]) == (
        [("user", "Hello"), ("assistant", "You said: Hello ")],
        ("assistant", f"You said: {LONG} "),
    )
    assert [role for role, _ in said].count("user") == 3


def test_a_stock_front_end_is_sent_one_run_and_the_same_for_a_retry(workers):
    asked = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hi"}]}
    first, retry = (
        each.http.post(each.http.base_url.join("/acme/agent"), json=asked).text for each in workers
    )
    frames = [json.loads(line[6:]) for line in first.splitlines() if line.startswith("data: ")]
    assert (drawn(frames), retry) == ([("assistant", "You said: Hi ")], first)


@pytest.mark.parametrize("workers", ["sqlite"], indirect=True)
def test_an_approval_a_webhook_and_a_reminder_from_either_worker_and_no_other_tenant(workers):
    (first, second), log = workers, []

    def read_up_to(text):
        while ("assistant", text) not in drawn([frame for _, frame in log]):
            second.read_until("RUN_FINISHED", log)

    for said, route, body, answer in [
        ("refund 20", "decision", {"approved": True}, "Refunded 20 euros. "),
        ("export", "webhook", {"result": "Exported."}, "Exported. "),
    ]:
        first.say(said, said)
        second.read_until("RUN_FINISHED", log)
        (call,) = second.http.get("/calls").json()
        theirs, ours = (
            second.http.post(second.http.base_url.join(f"/{tenant}/calls/{call['key']}/{route}"), json=body)
            for tenant in ("other", "acme")
        )
        assert (theirs.status_code, ours.json()) == (404, {"counts": True})
        read_up_to(answer)
    assert first.http.get(first.http.base_url.join("/other/chats/demo/events")).status_code == 404
    first.say("remind 1", "r")
    read_up_to("You said: The reminder is due. ")
