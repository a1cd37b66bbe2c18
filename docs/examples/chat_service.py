"""A chat backend that any number of workers can serve. The model is scripted: it says your words back.

    python chat_service.py [--store agents.db] [--port 8000]
    curl localhost:8000/chats/demo/messages --json '{"text": "Hello there", "key": "1"}'
    curl -N localhost:8000/chats/demo/events
    curl -X POST localhost:8000/chats/demo/stop

It needs `starlette` and `hypercorn[trio]`. It has no log-in, so it listens on loopback only.
"""

import argparse
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import attrs
import hypercorn.trio
import trio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

import tether_actors as ta
from tether_actors import Message, events


@attrs.frozen
class Stop:
    pass


STOP = ta.EventType("chat/stop", Stop, required_on_read=False)


async def scripted_model(step: ta.Step) -> Message:
    asked = [message for message in step.snapshot.messages() if message.role == "user"][-1]
    words = [f"{word} " for word in ["You", "said:", *asked.text.split()]]
    for word in words:
        await trio.sleep(0.05)
        await step.stream(word)
    return Message.assistant("".join(words))


async def answer(session: ta.Session, turn: ta.Turn) -> None:
    async def watch_for_stop() -> None:
        async with session.follow(turn.seq) as feed:
            async for event in feed:
                if event.is_a(STOP):
                    turn.reason = "stopped"
                    nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch_for_stop)
        async with turn.step() as step:
            await step.reply(await scripted_model(step))
        nursery.cancel_scope.cancel()


async def resume(session: ta.Session) -> None:
    """Opening has closed the turn that a dead worker left. Answer it in a new one."""
    end = (await session.snapshot()).latest(events.TURN_END)
    if end is not None and end.read(events.TURN_END).reason == "interrupted":
        with contextlib.suppress(ta.DuplicateTurnError):
            async with session.turn(key=f"resume:{end.seq}") as turn:
                await answer(session, turn)


@attrs.frozen
class Service:
    host: ta.Host
    nursery: trio.Nursery

    async def take_message(self, request: Request) -> Response:
        match await request.json():
            case {"text": str(text), "key": str(key)}:
                name, message = request.path_params["name"], Message.user(text)
            case _:
                raise ValueError('expected {"text": "...", "key": "..."}')
        try:
            # The turn runs in the worker's nursery, so it outlives this request.
            number = await self.nursery.start(self.run_turn, name, message, f"message:{key}")
        except ta.DuplicateTurnError as first:
            return JSONResponse({"turn": first.turn, "ended": first.reason})
        return JSONResponse({"turn": number}, 202)

    async def run_turn(
        self, name: str, message: Message, key: str, task_status: trio.TaskStatus[int]
    ) -> None:
        with contextlib.ExitStack() as once_accepted:
            async with await self.host.open(name, create=True, on_busy="wait") as session:
                await resume(session)
                async with session.turn(message, key=key) as turn:
                    task_status.started(turn.number)
                    once_accepted.enter_context(self.reporting_failure())
                    await answer(session, turn)

    async def stop(self, request: Request) -> Response:
        await self.host.post(request.path_params["name"], STOP, Stop())
        return Response(status_code=202)

    async def stream_events(self, request: Request) -> Response:
        info = await self.host.info(request.path_params["name"])
        start = int(request.headers.get("last-event-id", -1)) + 1
        if not 0 <= start <= info.next_offset:
            raise ValueError("Last-Event-ID is not an event of this chat")

        async def frames() -> AsyncIterator[str]:
            async with self.host.follow(info.id, start) as feed:
                async for event in feed:
                    data = json.dumps({"type": event.type_name, "data": event.data})
                    yield f"id: {event.seq}\ndata: {data}\n\n"

        return StreamingResponse(frames(), media_type="text/event-stream")

    async def adopt(self, id: ta.SessionId) -> None:
        with self.reporting_failure(), contextlib.suppress(ta.SessionBusyError):
            async with await self.host.open(id) as session:
                await resume(session)

    async def adopt_unattended(self) -> None:
        while True:
            with self.reporting_failure():
                for info in await self.host.list_sessions(unattended=True):
                    self.nursery.start_soon(self.adopt, info.id)
            await trio.sleep(0.5)

    @contextlib.contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """One chat's failure must not end the worker."""
        try:
            yield
        except Exception as error:
            self.host.report("chat", error)


def refusing(status: int) -> Callable[[Request, Exception], Awaitable[Response]]:
    async def refuse(request: Request, error: Exception) -> Response:
        return JSONResponse({"error": str(error)}, status)

    return refuse


async def main(store: str, port: int) -> None:
    async with ta.open_host(store, catalog=ta.Catalog([STOP])) as host, trio.open_nursery() as nursery:
        service = Service(host, nursery)
        app = Starlette(
            routes=[
                Route("/chats/{name}/messages", service.take_message, methods=["POST"]),
                Route("/chats/{name}/stop", service.stop, methods=["POST"]),
                Route("/chats/{name}/events", service.stream_events),
            ],
            exception_handlers={
                ValueError: refusing(400),
                ta.SessionNotFoundError: refusing(404),
                ta.StoreError: refusing(503),
            },
        )
        nursery.start_soon(service.adopt_unattended)
        config = hypercorn.Config.from_mapping(bind=f"127.0.0.1:{port}")
        (address,) = await nursery.start(hypercorn.trio.serve, app, config)
        print(f"Serving at {address} with a scripted model.", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--store", default="agents.db", help="a SQLite file or a postgresql:// URL")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    with contextlib.suppress(KeyboardInterrupt):
        trio.run(main, arguments.store, arguments.port)
