"""The official clients' own errors, from a scripted server."""

import asyncio
import contextlib

import anthropic
import openai
import pytest
from google import genai

from tests.support.cluster import free_port
from tests.support.model_server import Handler, ModelServer, Reply
from tests.support.serving import looping, outcomes, start
from tether_actors import aio, events

pytestmark = pytest.mark.slow

MESSAGES = [{"role": "user", "content": "go"}]


async def ask_openai(url, seconds):
    async with openai.AsyncOpenAI(
        base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=seconds
    ) as client:
        async for _ in await client.chat.completions.create(model="m", messages=MESSAGES, stream=True):
            pass


async def ask_anthropic(url, seconds):
    async with anthropic.AsyncAnthropic(
        base_url=url, api_key="none", max_retries=0, timeout=seconds
    ) as client:
        async for _ in await client.messages.create(model="m", max_tokens=9, messages=MESSAGES, stream=True):
            pass


async def ask_gemini(url, seconds):
    options = {"base_url": url, "timeout": int(1000 * seconds)}
    client = genai.Client(api_key="none", vertexai=False, http_options=options)
    async with client.aio:
        async for _ in await client.aio.models.generate_content_stream(model="m", contents="go"):
            pass


async def ask_pydantic_ai(url, seconds):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async with openai.AsyncOpenAI(
        base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=seconds
    ) as client:
        async with Agent(OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))).run_stream(
            "go"
        ) as run:
            await run.get_output()


def refusing(status):
    class Refusing(Handler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_json(status, {"error": {"code": status, "message": "refused"}})

        def end_headers(self):
            self.send_header("Retry-After", "900")
            super().end_headers()

    return Refusing


class Cutting(Handler):
    def end_headers(self):
        self.send_header("Content-Length", "1000000")
        super().end_headers()


@contextlib.contextmanager
def server(handler=Handler, reply=None):
    with ModelServer(reply) as scripted:
        scripted._http.RequestHandlerClass = handler
        yield scripted.anthropic_url


def first_ending(ask, url, seconds=60):
    """The outcome of the first attempt, whether the run has failed, and the seconds until the next."""

    async def main():
        async with aio.open_host() as host, host.serve(looping(lambda session: ask(url, seconds))):
            await start(host, "s")
            async with host.follow("s") as feed:
                async for event in feed:
                    if event.is_a(events.ATTEMPT_END):
                        snapshot, end = await host.read("s"), event.read(events.ATTEMPT_END)
                        pause = end.retry_at and round((end.retry_at - (end.at or 0)) / 1000)
                        return outcomes(snapshot)[0], snapshot.status == "failed", pause
        return None

    return asyncio.run(main())


@pytest.fixture(params=[ask_openai, ask_anthropic, ask_gemini, ask_pydantic_ai])
def ask(request):
    return request.param


@pytest.mark.parametrize("status", [429, 503])
def test_a_passing_status_is_tried_again_when_the_provider_says(ask, status):
    with server(refusing(status)) as url:
        assert first_ending(ask, url) == ("passing", False, 900)


def test_a_bad_request_is_sent_once(ask):
    with server(refusing(400)) as url:
        assert first_ending(ask, url) == ("error", True, None)


def test_a_refused_connection_passes(ask):
    assert first_ending(ask, f"http://127.0.0.1:{free_port()}")[:2] == ("passing", False)


def test_a_stream_that_hangs_passes(ask):
    with server(reply=Reply("Hello", stall=True)) as url:
        assert first_ending(ask, url, seconds=0.2)[:2] == ("passing", False)


def test_a_stream_that_is_cut_passes(ask):
    with server(Cutting, Reply("Hello", break_after=1)) as url:
        assert first_ending(ask, url)[:2] == ("passing", False)


@pytest.mark.parametrize(
    ("ask", "event"),
    [
        (ask_anthropic, {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        (ask_openai, {"error": {"type": "server_error", "message": "Sorry"}}),
        (ask_pydantic_ai, {"error": {"type": "server_error", "message": "Sorry"}}),
        (ask_gemini, {"error": {"code": 503, "status": "UNAVAILABLE", "message": "Overloaded"}}),
    ],
)
def test_an_overload_in_the_middle_of_a_stream_passes(ask, event):
    with server(reply=Reply(events=[event])) as url:
        assert first_ending(ask, url)[:2] == ("passing", False)
