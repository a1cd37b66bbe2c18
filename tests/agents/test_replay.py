"""Trying changed code against a stored session."""

import pytest
import trio

import tether_actors as ta
from tests.agents.serving import chat, results
from tether_actors.agents import Agent, tool
from tether_actors.agents.models import call, scripted
from tether_actors.testing import replay

asked = []


@tool
async def weather(city: str) -> str:
    """The forecast."""
    asked.append(city)
    await trio.sleep(len(city) / 1000)
    return {"Lisbon": "sunny", "Oslo": "raining"}[city]


@pytest.fixture
async def stored():
    script = scripted([call("weather", city=city) for city in ("Lisbon", "Oslo", "Mu")], "Lisbon.")
    ending = await chat(Agent(script, instructions="Be brief.", tools=[weather]), "Where?")
    asked.clear()
    return ending


async def test_the_same_code_gives_the_same_run_and_runs_no_tool(stored):
    recording = replay(stored)
    agent = Agent(recording.model, instructions="Be brief.", tools=[recording.stand_in(weather)])
    again = await chat(agent, "Where?")
    assert (again.answer(), results(again), asked) == (stored.answer(), results(stored), [])


async def test_pictures_whose_data_stayed_in_the_store_are_not_needed():
    pictures = (ta.Media("image/png", data=letter * 80_000) for letter in "ABCDE")

    @tool
    async def shot():
        return next(pictures)

    script = scripted(*[call("shot")] * 3, "Done.")
    stored = await chat(Agent(script, tools=[shot], context_window=3000), next(pictures))
    assert stored.transcript()[0].message.content[0].data is None
    recording = replay(stored)
    agent = Agent(recording.model, tools=[recording.stand_in(shot)], context_window=3000)
    assert (await chat(agent, next(pictures))).answer().text == "Done."


def changed_weather(description):
    async def weather(city: str) -> str:
        return "snowing"

    weather.__doc__ = description
    return tool(weather)


@pytest.mark.parametrize(
    ("change", "said", "complaint"),
    [
        ({"instructions": "Be long."}, ["Where?"], "request 1 differs in the instructions.*brief.*long"),
        ({"tools": [changed_weather("Rain?")]}, ["Where?"], "request 1 differs in tool 1.*forecast.*Rain"),
        ({"tools": [changed_weather("The forecast.")]}, ["Where?"], "request 2 differs in message 3.*snow"),
        ({}, ["When?"], "request 1 differs in message 1"),
        ({}, ["Where?", "Why?"], "request 3 is new"),
    ],
)
async def test_the_first_request_that_differs_is_named(stored, change, said, complaint):
    agent = Agent(replay(stored).model, **{"instructions": "Be brief.", "tools": [weather], **change})
    with pytest.raises(ta.RunFailedError, match=complaint):
        (await chat(agent, *said)).answer()
