"""What only Gemini does, through its official client."""

import json

import pytest

from tests.formats.providers.test_clients import SPENT, ask_gemini, gemini_client, payloads, run_turn
from tests.support.model_server import Call, ModelServer, Reply
from tether_actors import Log, Message, events
from tether_actors.formats import gemini


def response(*parts, **candidate):
    return {"candidates": [{"content": {"role": "model", "parts": [*parts]}, **candidate}]}


def streamed(*parts):
    """A response for each part, and then the ending."""
    return [*map(response, parts), response({"text": ""}, finishReason="STOP")]


def piece(*partial_args, **fields):
    return {"functionCall": {"partialArgs": [*partial_args], "willContinue": True, **fields}}


END = {"functionCall": {}}
TRANSFER = [
    {"functionCall": {"name": "transfer", "willContinue": True}, "thoughtSignature": "c2ln"},
    piece({"jsonPath": "$.to.name", "stringValue": "Ad", "willContinue": True}),
    piece(
        {"jsonPath": "$.to.name", "stringValue": "a"},
        {"jsonPath": "$.sums[0]", "numberValue": 50},
        {"jsonPath": "$.sums[1]", "numberValue": 0.5},
        {"jsonPath": "$['it\\'s.now']", "boolValue": False},
        {"jsonPath": '$["camelCase"]', "nullValue": None},
    ),
    END,
]
ARGUMENTS = '{"to":{"name":"Ada"},"sums":[50,0.5],"it\'s.now":false,"camelCase":null}'


async def test_the_client_does_not_run_tools_that_are_functions(session):
    paid = []

    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return "paid"

    await session.add(Message.user("go"))
    request = gemini.render(await session.snapshot())
    request["config"]["tools"] = [pay]
    script = Reply(calls=[Call("pay", '{"amount":5}')]), Reply("Paid")
    with ModelServer(*script) as server, gemini_client(server) as client:
        answer = client.models.generate_content(model="m", **request)
    assert (paid, len(server.requests), gemini.usage(answer)) == ([], 1, SPENT)
    assert [call.name for call in gemini.parse_reply(answer).tool_calls] == ["pay"]


async def test_calls_that_come_in_pieces_are_whole(session):
    with ModelServer(Reply(events=streamed(*TRANSFER, *TRANSFER)), Reply("Done")) as server:
        await run_turn(session, server, ask_gemini, "go")
    snapshot = await session.snapshot()
    assert [(c.name, c.arguments) for c in snapshot.messages()[1].tool_calls] == [("transfer", ARGUMENTS)] * 2
    whole = {"functionCall": {"name": "transfer", "args": json.loads(ARGUMENTS)}, "thoughtSignature": "c2ln"}
    assert server.requests[1]["contents"][1]["parts"] == [whole] * 2
    chunks = [chunk for chunk in payloads(snapshot, events.ASSISTANT_CHUNK) if chunk.kind == "tool_call"]
    assert [(chunk.name, chunk.text) for chunk in chunks] == [("transfer", "")] * 2


@pytest.mark.parametrize(
    "parts",
    [
        *[TRANSFER[:count] for count in (1, 2, 3)],
        TRANSFER[1:],
        [*TRANSFER[:2], {"functionCall": {"name": "other", "args": {}}}],
        *[
            [*TRANSFER[:3], piece({"jsonPath": path, "numberValue": 1}), END]
            for path in ("$", "to", "$..a", "$.sums[9]", "$.sums[0]", "$.to[0]", "$.to.name.first")
        ],
    ],
)
def test_a_call_whose_pieces_do_not_add_up_is_withheld(parts):
    reply = gemini.parse_reply(streamed(*parts))
    assert (reply.extra["stop"], reply.tool_calls) == ("failed", ())


@pytest.mark.parametrize("is_one_response", [True, False])
async def test_two_calls_of_one_function_stay_apart(session, is_one_response):
    parts = [{"functionCall": {"name": "f", "args": {"n": n}}} for n in (1, 2)]
    received = [response(*parts, finishReason="STOP")] if is_one_response else streamed(*parts)
    by_id = {chunk.call_id: chunk.text for event in received for chunk in gemini.chunks(event)}
    assert list(by_id.values()) == ['{"n":1}', '{"n":2}']
    async with session.turn(Message.user("go")) as turn, turn.step() as step:
        reply = gemini.parse_reply(received)
        await step.reply(reply)
        for call in reversed(reply.tool_calls):
            async with step.tool(call) as tool:
                await tool.result(call.arguments)
    results = gemini.render(await session.snapshot())["contents"][-1]["parts"]
    assert [part["function_response"]["response"]["output"] for part in results] == ['{"n":1}', '{"n":2}']


@pytest.mark.parametrize(
    "signed",
    [{"text": ""}, {"text": " "}, {"text": "!"}, {"text": "", "thought": True}],
    ids=str,
)
async def test_a_signed_part_goes_back_as_it_came(session, signed):
    signed = signed | {"thoughtSignature": "c2ln"}
    with ModelServer(Reply(events=streamed({"text": "Hel"}, {"text": "lo"}, signed)), Reply("Bye")) as server:
        await run_turn(session, server, ask_gemini, "go")
        await run_turn(session, server, ask_gemini, "again")
    assert server.requests[1]["contents"][1]["parts"] == [{"text": "Hello"}, signed]


def paused(text, token):
    return response({"text": text}, finishReason="CONTINUATION", continuationToken=token)


def test_a_continuation_token_goes_back_with_the_same_contents():
    hops = [paused("One", "-_8="), paused(" two", "dHdv"), response({"text": " three"}, finishReason="STOP")]
    log, stops = Log.create(), []
    log.add(Message.user("go"))
    with ModelServer(*[Reply(events=[hop]) for hop in hops]) as server, gemini_client(server) as client:
        for _ in hops:
            request = gemini.render(log.snapshot())
            request["config"]["automatic_continuation"] = False
            reply = gemini.parse_reply(list(client.models.generate_content_stream(model="m", **request)))
            stops.append(reply.extra.get("stop"))
            log.add(reply)
    assert stops == ["paused", "paused", None]
    assert [body.get("continuationToken") for body in server.requests] == [None, "-_8=", "dHdv"]
    assert [body["contents"] for body in server.requests] == [server.requests[0]["contents"]] * 3
    log.add(Message.user("more"))
    request = gemini.render(log.snapshot())
    assert "continuation_token" not in request["config"]
    assert [part["text"] for part in request["contents"][1]["parts"]] == ["One", " two", " three"]


def test_new_input_ends_a_pause_and_a_continuation_can_break_off():
    log = Log.create()
    log.add(Message.user("go"), gemini.parse_reply(paused("One", "b25l")), Message.user("stop"))
    request = gemini.render(log.snapshot())
    assert ("continuation_token" in request["config"], len(request["contents"])) == (False, 3)
    assert gemini.parse_reply([paused("One", "b25l"), response({"text": " tw"})]).extra["stop"] == "failed"
