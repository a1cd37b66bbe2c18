"""A chat backend that any number of workers can serve. The model is scripted: it says your words back.

    python chat_service.py [--store agents.db] [--port 8000]
    curl localhost:8000/chats/demo/messages --json '{"text": "Hello there", "key": "1"}'
    curl -N localhost:8000/chats/demo/events
    curl -X POST localhost:8000/chats/demo/stop

The events are AG-UI's. Point an AG-UI front end at http://localhost:8000/agent.
It needs `starlette` and `hypercorn[trio]`. It has no log-in, so it listens on loopback only.
"""

import argparse
import signal
from collections.abc import AsyncIterator, Awaitable, Callable

import attrs
import hypercorn.trio
import trio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

import tether_actors as ta
from tether_actors import Message
from tether_actors.formats import ag_ui


async def agent(session: ta.Session) -> None:
    async with session.turn() as turn, turn.step() as step:
        asked = [message for message in step.snapshot.messages() if message.role == "user"][-1]
        words = [f"{word} " for word in ["You", "said:", *asked.text.split()]]
        for word in words:
            await trio.sleep(0.05)
            await step.stream(word)
        await step.reply(Message.assistant("".join(words)))


@attrs.frozen
class Service:
    host: ta.Host

    async def take_message(self, request: Request) -> Response:
        match await request.json():
            case {"text": str(text), "key": str(key)}:  # The key makes a retry harmless.
                await self.host.enqueue(request.path_params["name"], Message.user(text), key=key, create=True)
                return Response(status_code=202)
        raise ValueError('expected {"text": "...", "key": "..."}')

    async def stop(self, request: Request) -> Response:
        await self.host.cancel(request.path_params["name"])
        return Response(status_code=202)

    async def stream_events(self, request: Request) -> Response:
        """All the chat's runs. A client that connects again, to any worker, goes on where it was."""
        start = int(request.headers.get("last-event-id", -1)) + 1
        sent = await self.host.read(request.path_params["name"], at=start)
        return StreamingResponse(self.frames(sent, is_one_run=False), media_type="text/event-stream")

    async def run(self, request: Request) -> Response:
        """What a stock front end asks for: it posts the chat, and is sent one run."""
        match await request.json():
            case {"threadId": str(name), "runId": str(key), "messages": [*_, {"content": str(text)}]}:
                await self.host.enqueue(name, Message.user(text), key=key, create=True)
                async with self.host.follow(name) as feed:  # Until the input has reached the log.
                    async for asked in feed:
                        if asked.key == key:
                            break
                sent = await self.host.read(name, at=asked.seq)
                return StreamingResponse(self.frames(sent, is_one_run=True), media_type="text/event-stream")
        raise ValueError("expected a RunAgentInput whose last message is text")

    async def frames(self, sent: ta.Snapshot, *, is_one_run: bool) -> AsyncIterator[str]:
        encoder = ag_ui.Encoder(sent, echo=not is_one_run)
        yield encoder.sse(encoder.opening() if is_one_run and encoder.is_running else [])
        async with self.host.follow(sent.header.id, sent.next_offset) as feed:
            async for event in feed:
                if event.is_a(ta.events.ERASURE):  # The encoder still has the text.
                    sent = await self.host.read(sent.header.id, at=event.seq)
                    encoder = ag_ui.Encoder(sent, echo=not is_one_run)
                if frames := encoder.encode(event):
                    yield encoder.sse(frames, event.seq)
                    if is_one_run and not encoder.is_running:
                        return


def refusing(status: int) -> Callable[[Request, Exception], Awaitable[Response]]:
    async def refuse(request: Request, error: Exception) -> Response:
        return JSONResponse({"error": str(error)}, status)

    return refuse


async def main(store: str, port: int) -> None:
    async with ta.open_host(store) as host, host.serve(agent), trio.open_nursery() as nursery:
        service = Service(host)
        app = Starlette(
            routes=[
                Route("/chats/{name}/messages", service.take_message, methods=["POST"]),
                Route("/chats/{name}/stop", service.stop, methods=["POST"]),
                Route("/chats/{name}/events", service.stream_events),
                Route("/agent", service.run, methods=["POST"]),
            ],
            exception_handlers={
                ValueError: refusing(400),
                ta.SessionNotFoundError: refusing(404),
                ta.StoreError: refusing(503),
            },
        )
        config = hypercorn.Config.from_mapping(bind=f"127.0.0.1:{port}")
        (address,) = await nursery.start(hypercorn.trio.serve, app, config)
        print(f"Serving at {address} with a scripted model.", flush=True)
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            await anext(signals)
        nursery.cancel_scope.cancel()  # Running turns are suspended, and any other worker goes on with them.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--store", default="agents.db", help="a SQLite file or a postgresql:// URL")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    trio.run(main, arguments.store, arguments.port)
