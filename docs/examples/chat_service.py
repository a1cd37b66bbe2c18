"""A chat backend for many tenants, which any number of workers can serve. The model is scripted.

    python chat_service.py [--store agents.db] [--port 8000]
    curl localhost:8000/acme/chats/demo/messages --json '{"text": "refund 20", "key": "1"}'
    curl -N localhost:8000/acme/chats/demo/events
    curl localhost:8000/acme/chats/demo/calls
    curl localhost:8000/acme/calls/KEY/decision --json '{"approved": true}'

"refund 20" needs approval, "export" waits for a webhook, "remind 5" sets a reminder. All else is said back.
The events are AG-UI's. Point an AG-UI front end at http://localhost:8000/acme/agent.
It needs `fastapi` and `uvicorn`. It believes the tenant in the path, so it listens on loopback only.
"""

import argparse
import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated

import uvicorn
from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse

import tether_actors as ta
from tether_actors import Message, aio
from tether_actors.agents import Agent, Call, models, tool
from tether_actors.formats import ag_ui


@tool(approval=True, expires=86_400)
async def refund(euros: int) -> str:
    """Pay money back."""
    return f"Refunded {euros} euros."


@tool(resumable=True)
async def export(call: Call) -> None:
    """Export the customer's data, which takes a while."""
    # Start the job here, with call.key as its idempotency key, and have it call /TENANT/calls/KEY/webhook.
    await call.park(expires=3600)


@tool(resumable=True)
async def remind(call: Call, seconds: int) -> str:
    """Remind the user later."""
    at = datetime.now(UTC) + timedelta(seconds=seconds)
    with suppress(ta.KeyConflictError):  # The call has been resumed, and its reminder is set already.
        await call.session.enqueue(Message.user("The reminder is due."), at=at, key=call.key)
    return "The reminder is set."


async def model(step: aio.Step, instructions: str, tools: object) -> Message:
    """Scripted. For a real one: `model = models.anthropic(AsyncAnthropic(), NAME, max_tokens=4096)`."""
    last = step.snapshot.messages()[-1]
    match last.text.split():
        case ["refund", euros]:
            reply = Message.assistant(models.call("refund", euros=euros))
        case ["remind", seconds]:
            reply = Message.assistant(models.call("remind", seconds=seconds))
        case ["export"]:
            reply = Message.assistant(models.call("export"))
        case words:
            pieces = [f"{word} " for word in (["You said:", *words] if last.role == "user" else words)]
            for piece in pieces:
                await asyncio.sleep(0.05)
                await step.stream(piece)
            reply = Message.assistant("".join(pieces))
    await step.reply(reply)
    return reply


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, aio.Host]]:
    agent = Agent(model, tools=[refund, export, remind])
    async with aio.open_host(app.state.store) as host, host.serve(agent, share_by="tenant"):
        yield {"host": host}  # Leaving suspends the running turns, and any other worker goes on with them.


async def get_host(request: Request) -> aio.Host:
    return request.state.host


app = FastAPI(lifespan=lifespan)
Host = Annotated[aio.Host, Depends(get_host)]
Text = Annotated[str, Body(embed=True)]


@app.post("/{tenant}/chats/{chat}/messages", status_code=202)
async def take_message(host: Host, tenant: str, chat: str, text: Text, key: Text) -> None:
    """The key makes a retry harmless."""
    await host.enqueue(
        f"{tenant}/{chat}", Message.user(text), key=key, create=True, labels={"tenant": tenant}
    )


@app.post("/{tenant}/chats/{chat}/stop", status_code=202)
async def stop(host: Host, tenant: str, chat: str) -> None:
    await host.cancel(f"{tenant}/{chat}")


@app.get("/{tenant}/chats/{chat}/calls")
async def list_calls(host: Host, tenant: str, chat: str) -> list[dict[str, str | None]]:
    calls = await host.parked_calls(f"{tenant}/{chat}")
    return [{"key": c.key, "name": c.name, "arguments": c.arguments, "waits_for": c.waits_for} for c in calls]


async def check_owner(host: Host, tenant: str, key: str) -> None:
    if (await host.info(key)).labels.get("tenant") != tenant:
        raise ta.SessionNotFoundError(key)


@app.post("/{tenant}/calls/{key}/decision", dependencies=[Depends(check_owner)])
async def decide(host: Host, key: str, approved: Annotated[bool, Body(embed=True)]) -> dict[str, bool]:
    return {"counts": await (host.approve(key) if approved else host.deny(key))}


@app.post("/{tenant}/calls/{key}/webhook", dependencies=[Depends(check_owner)])
async def webhook(host: Host, key: str, result: Text) -> dict[str, bool]:
    return {"counts": await host.answer(key, result)}


@app.get("/{tenant}/chats/{chat}/events")
async def stream_events(host: Host, tenant: str, chat: str, last_event_id: Annotated[int, Header()] = -1):
    """All the chat's runs. A client that connects again, to any worker, goes on where it was."""
    sent = await host.read(f"{tenant}/{chat}", at=last_event_id + 1)
    return StreamingResponse(frames(host, sent, is_one_run=False), media_type="text/event-stream")


@app.post("/{tenant}/agent")
async def run(host: Host, tenant: str, body: Annotated[dict, Body()]):
    """What a stock front end asks for: it posts the chat, and is sent one run."""
    match body:
        case {"threadId": str(chat), "runId": str(key), "messages": [*_, {"content": str(text)}]}:
            await take_message(host, tenant, chat, text, key)
            async with host.follow(f"{tenant}/{chat}") as feed:  # Until the input has reached the log.
                async for asked in feed:
                    if asked.key == key:
                        break
            sent = await host.read(f"{tenant}/{chat}", at=asked.seq)
            return StreamingResponse(frames(host, sent, is_one_run=True), media_type="text/event-stream")
    raise HTTPException(422, "expected a RunAgentInput whose last message is text")


async def frames(host: aio.Host, sent: ta.Snapshot, *, is_one_run: bool) -> AsyncIterator[str]:
    encoder = ag_ui.Encoder(sent, echo=not is_one_run)
    yield encoder.sse(encoder.opening() if is_one_run and encoder.is_running else [])
    async with host.follow(sent.header.id, sent.next_offset) as feed:
        async for event in feed:
            if encoded := encoder.encode(event):
                yield encoder.sse(encoded, event.seq)
                if is_one_run and not encoder.is_running:
                    return


@app.exception_handler(ta.TetherError)
async def refuse(request: Request, error: ta.TetherError) -> JSONResponse:
    if isinstance(error, ta.SessionNotFoundError):
        return JSONResponse({"detail": "not found"}, 404)
    return JSONResponse({"detail": str(error)}, 400 if isinstance(error, ValueError) else 503)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--store", default="agents.db", help="a SQLite file or a postgresql:// URL")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    app.state.store = options.store
    listener = socket.create_server(("127.0.0.1", options.port))
    print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]} with a scripted model.", flush=True)
    # A stream of events never ends by itself, so it gets only a second when the server stops.
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)
    uvicorn.Server(config).run([listener])
