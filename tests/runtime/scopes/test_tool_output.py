"""Whatever a tool gives is stored whole, or refused for its size."""

import datetime
import json
import math

import pytest

import tether_actors as ta
from tests.support import calling, results
from tether_actors import Media, Text


async def result_of(session, *output):
    await session.add(calling("c"))
    async with session.tool("c") as tool:
        await tool.result(*output)
    return (await session.messages())[-1].tool_result


def doubled(value, times):
    for _ in range(times):
        value = [value, value]
    return value


@pytest.mark.parametrize("last", [0, math.nan])
@pytest.mark.slow
async def test_many_small_rows_are_stored_whole(session, last):
    rows = [[0] * 9 for _ in range(250_000)]
    assert json.loads((await result_of(session, [*rows, last])).text) == [*rows, last and "nan"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: [0] * 20_000_000,
        lambda: [datetime.date.max, *[0] * 20_000_000],
        lambda: ["x" * 2**20] * 2**20,
        lambda: [{"x" * 2**20: 0}] * 2**20,
        lambda: doubled(0, 60),
        lambda: doubled(datetime.date.max, 60),
    ],
)
async def test_output_past_the_limit_becomes_an_error_result(session, make):
    result = await result_of(session, make())
    assert (result.is_error, "larger than the limit" in result.text) == (True, True)
    assert results(await session.snapshot()) == [("c", "exception")]


async def test_a_list_of_blocks_is_blocks(session):
    blocks = Text("look"), Media("image/png", data="aGk=")
    assert (await result_of(session, list(blocks))).content == blocks
    assert (await result_of(session, ("look", blocks[1]))).content == blocks
    assert (await result_of(session, ["a", "b"], [])).text == '["a","b"][]'


async def test_json_text_is_that_of_the_sanitized_value(session):
    cycle = {}
    cycle["a"] = cycle["b"] = cycle
    for value in [1, None, (1.5, -0.0), [math.inf], {1: 2}, [2**70], ["\ud800"], cycle, {"a": [{"b": "é"}]}]:
        text = json.dumps(ta.sanitize(value), separators=(",", ":"), ensure_ascii=False)
        assert (await result_of(session, value)).text == text


def test_sanitize_says_so_of_a_value_that_no_store_could_take():
    assert ta.sanitize(doubled(0, 60)) == "<too large>"
