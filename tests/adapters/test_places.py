"""The host of a path lets go when it is idle."""

import asyncio
import os
import threading
import time

import pytest

from tests.support.frameworks import FRAMEWORKS
from tether_actors.crossing import background

pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)


def ask(framework, place, question):
    return asyncio.run(FRAMEWORKS[framework][0](place, "chat", question))


def open_places(folder):
    links = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
    return {
        os.path.relpath(link, folder).partition(".")[0] for link in links if link.startswith(f"{folder}/")
    }


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


@pytest.mark.timeout(60)
def test_twenty_idle_places_leave_nothing_behind_and_open_again(framework, tmp_path, monkeypatch):
    monkeypatch.setattr(background, "_IDLE_SECONDS", 0.02)
    threads = set(threading.enumerate())
    for number in range(20):
        ask(framework, tmp_path / f"{number}.db", "Oslo")
    wait_until(lambda: set(threading.enumerate()) <= threads)
    assert open_places(tmp_path) == set()
    assert ask(framework, tmp_path / "0.db", "Lima") == ["Oslo", "Lima"]


@pytest.mark.timeout(60)
def test_only_the_latest_places_stay_open(framework, tmp_path, monkeypatch):
    monkeypatch.setattr(background, "_IDLE_SECONDS", 3600)
    for number in range(10):
        ask(framework, tmp_path / f"{number}.db", "Oslo")
    wait_until(lambda: len(open_places(tmp_path)) <= 8)
    assert open_places(tmp_path) == set("23456789")
    for number in range(10):
        background.host_at(tmp_path / f"{number}.db").close()


@pytest.mark.parametrize("place", ["agents.db", ":memory:"])
def test_a_place_that_lets_go_between_any_two_calls_loses_nothing(framework, place, tmp_path, monkeypatch):
    monkeypatch.setattr(background, "_IDLE_SECONDS", 0.0001)
    monkeypatch.setattr(background, "_places", {})
    monkeypatch.chdir(tmp_path)
    questions = list(map(str, range(8)))
    assert [ask(framework, place, question) for question in questions][-1] == questions
