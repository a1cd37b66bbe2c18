"""Random logs and random agent runs, whose every rendering must pass every provider's rules."""

import contextlib
import itertools
import json
import random

import pytest
import trio

import tether_actors as ta
from tests.support.model_server import GEMINI, Call, Reply, Script
from tests.support.provider_samples import ANTHROPIC, CHAT, ITEMS, PNG, checked, thinking
from tether_actors import Log, Media, Message, Opaque, Reasoning, Replace, ToolCall, events
from tether_actors.formats import anthropic, gemini, openai_chat, openai_responses

TEXTS = ["", " ", "\u200b", "plain", "trailing ", "nul\x00", "日本語"]
IDS = ["c1", "c1", "c2", "", "a b", "functions.f:0", "x" * 50, "y" * 80, "call_1_1"]
NAMES = ["f", "f", "", "depot.count crates", "9lives", "工具", "n" * 300]
ARGUMENTS = ["{}", '{"a": 1}', "", '{"a": "x', "null", '{"a": 1e999}']
MEDIA = [
    PNG,
    Media("image/png", ref="sha256:1"),
    Media("image/tiff", data="aGk="),
    Media("image/jpeg", url="https://example.com/a.jpg"),
    Media("application/pdf", data="aGk="),
    Media("audio/wav", data="aGk="),
    Media("image/png", data=""),
]
PARSED = [*openai_chat.parse(CHAT), *anthropic.parse(ANTHROPIC), *openai_responses.parse(ITEMS)]
ODD = [Reasoning("unsigned"), thinking("signed"), Opaque("novel", {"a": 1})]


def random_message(rng, snapshot):
    content = [rng.choice(rng.choice([TEXTS, TEXTS, MEDIA, ODD])) for _ in range(rng.randrange(4))]
    role = rng.choice(["system", "developer", "user", "assistant", "assistant", "tool", "tool", "parsed"])
    if role == "parsed":
        return rng.choice([message for message in PARSED if message.role != "tool"])
    if role == "tool":
        if not snapshot.pending_calls:
            return Message.user(*content)
        content = rng.choice([content, *[m.tool_result.content for m in PARSED if m.role == "tool"][:2]])
        return Message.tool(rng.choice(snapshot.pending_calls).id, *content, is_error=rng.random() < 0.3)
    if role == "assistant":
        content += [
            ToolCall(rng.choice(IDS), rng.choice(NAMES), rng.choice(ARGUMENTS))
            for _ in range(rng.randrange(3))
        ]
        rng.shuffle(content)
    return Message(role, content)


def spoil(value):
    """Empty every container, which works only on plain ones and must not reach the log."""
    if isinstance(value, dict | list):
        assert type(value) in (dict, list)
        for member in value.values() if isinstance(value, dict) else value:
            spoil(member)
        value.clear()


def check_live_and_reopened(snapshot, issued=None):
    requests = checked(snapshot, issued)
    sent = json.dumps(requests)
    spoil(requests)
    assert json.dumps(checked(snapshot)) == sent
    assert json.dumps(checked(Log.restore(snapshot.header, snapshot.events).snapshot())) == sent


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_any_log_renders_validly_and_the_same_when_reopened(seed):
    rng, log = random.Random(seed), Log.create()
    for _ in range(40):
        snapshot = log.snapshot()
        message, nodes = random_message(rng, snapshot), list(snapshot.surface.nodes)
        if nodes and message.role != "tool" and rng.random() < 0.2:
            hidden = nodes[rng.randrange(len(nodes)) :][: rng.randint(1, 3)]
            draft = events.draft_of(message)
            log.append(draft.type, draft.data, replace=Replace(hidden[0], hidden[-1]), sources=hidden)
        else:
            log.add(message)
        checked(log.snapshot())
    check_live_and_reopened(log.snapshot())


APIS = {
    openai_chat: ("/v1/chat/completions", {}),
    openai_responses: ("/v1/responses", {"store": False, "include": ["reasoning.encrypted_content"]}),
    anthropic: ("/v1/messages", {}),
    gemini: (GEMINI, {}),
}


class Run:
    """An agent that is disturbed at random, between its turns and at every point inside them."""

    def __init__(self, host, session, rng):
        self.host, self.session, self.rng = host, session, rng
        self.model = Script()
        self.answered = []

    def next_reply(self, api):
        rng = self.rng
        arguments = ARGUMENTS[:2] if api in (anthropic, gemini) else ARGUMENTS
        calls = [
            Call(rng.choice(NAMES), rng.choice(arguments), rng.choice([None, None, *IDS[:6]]))
            for _ in range(rng.randrange(3))
        ]
        return Reply(rng.choice(TEXTS), calls, reasoning=rng.choice(["", "hm", "hm"]))

    async def step(self, turn):
        api = self.rng.choice([*APIS, anthropic])
        path, settings = APIS[api]
        async with turn.step() as step:
            requests = checked(step.snapshot, self.model.issued)
            self.model.replies.append(self.next_reply(api))
            response, stream = self.model.answer(
                path, {"model": "m", **settings, **api.render(step.snapshot)}
            )
            for event in stream:
                for chunk in api.chunks(event):
                    await step.stream(chunk)
            message = api.parse_reply(response)
            try:
                reply = await step.reply(message, usage=api.usage(response))
            except ta.TurnError:  # Its question was rewound meanwhile.
                return
            if message.text.strip(" \u200b") or message.tool_calls:
                self.answered.append((step.snapshot, requests, reply.seq))
            async with trio.open_nursery() as nursery:
                for call in message.tool_calls:
                    nursery.start_soon(self.tool, step, call, self.rng.random())

    async def tool(self, step, call, luck):
        with contextlib.suppress(ta.ToolCallError, ValueError):  # An edit may have hidden the call meanwhile.
            if luck < 0.2:
                await step.park(call)
                return
            async with step.tool(call) as tool:
                if luck < 0.4:
                    raise ValueError("the tool broke")
                await tool.result(PNG if luck < 0.6 else "" if luck < 0.7 else "found")

    async def turn(self):
        inputs = [Message.user(self.rng.choice([*TEXTS, PNG]))] * self.rng.choice([0, 1, 1, 1])
        async with self.session.turn(*inputs) as turn:
            for _ in range(self.rng.randint(1, 3)):
                await self.step(turn)

    async def disturbed_turn(self):
        ticks, disturb = (
            self.rng.randrange(60),
            self.rng.choice([None, None, self.type, self.type, *self.edits]),
        )
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.turn)
            for _ in range(ticks):
                await trio.lowlevel.checkpoint()
            await disturb() if disturb else nursery.cancel_scope.cancel()

    @property
    def edits(self):
        return [self.compact, self.rewind, self.shorten, self.offload, self.approve]

    async def type(self):
        await self.session.add(self.rng.choice([Message.user("wait"), Message.system("new rule")]))

    async def compact(self):
        async def summarise(messages):
            return f"{len(messages)} messages"

        with contextlib.suppress(ta.CompactionConflictError):
            await self.session.compact(summarise, keep=self.rng.randrange(6))

    async def rewind(self):
        if entries := (await self.session.snapshot()).entries():
            added = [Message.user("instead")] * self.rng.randrange(2)
            await self.session.rewind(self.rng.choice(entries[-6:]).seq, *added)

    async def shorten(self):
        if results := [e.seq for e in (await self.session.snapshot()).entries() if e.message.role == "tool"]:
            await self.session.shorten(self.rng.choice(results), "shorter")

    async def offload(self):
        await self.session.offload_media(keep=self.rng.randrange(2))

    async def approve(self):
        for pending in (await self.session.snapshot()).pending_calls:
            if pending.state == "parked":
                with contextlib.suppress(ta.ToolCallError):
                    async with self.session.tool(pending) as tool:
                        await tool.result("approved")

    async def move_to(self, start):
        snapshot = await self.session.snapshot()
        at = max(snapshot.next_offset - self.rng.randrange(25), 0)
        old, self.session = self.session, await start(snapshot, at)
        self.check_extension()
        self.answered = [entry for entry in self.answered if entry[2] < at]
        await old.aclose()

    async def fork(self):
        await self.move_to(lambda _, at: self.session.fork(at))

    async def crash(self):
        await self.move_to(lambda snapshot, at: self.host.create(seed=snapshot.events_between(0, at)))
        await self.session.repair()

    def check_extension(self):
        """A request extends the last one that was answered, but for edits and displaced placeholders."""
        for (old, before, reply_seq), (new, after, _) in itertools.pairwise(self.answered):
            raced = {message.role for seq, message in new.entries() if old.next_offset <= seq < reply_seq}
            if old.surface.content_generation != new.surface.content_generation or "tool" in raced:
                continue
            for earlier, later in zip(before, after, strict=True):
                name = "input" if "input" in earlier else "messages"
                last = earlier[name][-1].get("content")
                if last != "[The conversation begins.]" and not (raced and last == "[Continue.]"):
                    assert later | {name: later[name][: len(earlier[name])]} == earlier


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
async def test_a_run_stays_valid_through_cancels_crashes_forks_compactions_and_rewinds(seed):
    rng = random.Random(seed)
    async with ta.open_host() as host:
        run = Run(host, await host.create(), rng)
        await run.session.add(Message.system("Be brief"))
        for _ in range(12):
            await rng.choice([run.turn, run.disturbed_turn, run.disturbed_turn])()
            checked(await run.session.snapshot(), run.model.issued)
            await rng.choice([run.crash, run.fork, run.crash, run.fork, run.type, *run.edits])()
            checked(await run.session.snapshot(), run.model.issued)
        await run.turn()
        run.check_extension()
        check_live_and_reopened(await run.session.snapshot(), run.model.issued)
        await run.session.aclose()
