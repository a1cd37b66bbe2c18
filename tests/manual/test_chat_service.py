"""Two workers of the chat example on one store."""

import json
import signal
import subprocess
import sys
import time

import httpx
import pytest

from tests.support.outside import ROOT

LONG = " ".join(["word"] * 40)


class Worker:
    def __init__(self, store):
        command = [sys.executable, ROOT / "docs/examples/chat_service.py", "--store", store, "--port", "0"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def connect(self):
        address = self.process.stdout.readline().split()[2]
        self.http = httpx.Client(base_url=f"{address}/chats/demo", trust_env=False, timeout=30)

    def say(self, text, key):
        response = self.http.post("/messages", json={"text": text, "key": key})
        return response.status_code

    def events_until(self, type_name, after=None):
        """Each as its id, type and data."""
        found, headers = [], {} if after is None else {"Last-Event-ID": str(after)}
        with self.http.stream("GET", "/events", headers=headers) as response:
            lines = response.iter_lines()
            while not found or found[-1][1] != type_name:
                id, data, _ = next(lines), next(lines), next(lines)
                found.append(
                    (int(id.removeprefix("id: ")), *json.loads(data.removeprefix("data: ")).values())
                )
        return found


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


def payloads(found, type_name):
    return [data for _, type, data in found if type == type_name]


@pytest.mark.parametrize(("end", "reason"), [("kill", "interrupted"), ("terminate", "suspended")])
def test_retries_stops_and_a_worker_that_ends_in_the_middle_of_a_turn(workers, end, reason):
    first, second = workers
    assert second.http.get("/events").status_code == 404
    assert first.http.post("/messages", json=["text"]).status_code == 400

    assert first.say("Hello", "a") == second.say("Hello", "a") == 202
    log = second.events_until("turn/end")
    assert second.http.get("/events", headers={"Last-Event-ID": "999"}).status_code == 400

    first.say(LONG * 20, "b")
    log += first.events_until("assistant/chunk", log[-1][0])
    assert second.http.post("/stop").status_code == 202
    log += second.events_until("turn/end", log[-1][0])

    time.sleep(0.5)  # Until neither is in a transaction.
    second.process.send_signal(signal.SIGSTOP)  # So that the first gets the turn.
    first.say(LONG, "c")
    log += first.events_until("assistant/chunk", log[-1][0])
    second.process.send_signal(signal.SIGCONT)
    getattr(first.process, end)()
    for _ in range(2):
        log += second.events_until("turn/end", log[-1][0])

    assert [id for id, _, _ in log] == list(range(len(log)))
    assert [end["reason"] for end in payloads(log, "turn/end")] == [
        "completed",
        "cancelled",
        reason,
        "completed",
    ]
    hello, stopped, *_, resumed = payloads(log, "assistant/message")
    assert (hello["message"]["content"], stopped["interrupted"]) == (["You said: Hello "], True)
    assert (resumed["message"]["content"], len(payloads(log, "user/message"))) == ([f"You said: {LONG} "], 3)
