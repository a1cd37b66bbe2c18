"""What the page asks for."""

import base64
import contextlib
import json
from collections.abc import Callable
from typing import Any

import attrs
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

import tether_actors as ta
from tether_actors.cli.command import explain
from tether_actors.cli.view.contents import Json, heading
from tether_actors.cli.view.page import page
from tether_actors.cli.web.watching import RunStream, root_of
from tether_actors.formats import anthropic, gemini, openai_chat, openai_responses

_PAGE_SIZE = 50
_RENDERERS: dict[str, Callable[[ta.Snapshot], Any]] = {
    "openai-chat": openai_chat.render,
    "openai-responses": openai_responses.render,
    "anthropic": anthropic.render,
    "gemini": gemini.render,
}


def _json(value: object, status: int = 200) -> Response:
    """Not with orjson, which refuses the integers over 64 bits that a call's arguments may hold."""
    text = json.dumps(
        value, default=lambda data: base64.b64encode(data).decode(), ensure_ascii=False, indent=2
    )
    return Response(text, status, media_type="application/json")


def _listed(info: ta.SessionInfo) -> Json:
    status = "unfinished" if info.status == "running" and info.owner is None else info.status
    return heading(info) | {
        "status": status,
        "updated": info.updated_at,
        "labels": info.labels,
    }


def _labels(request: Request) -> dict[str, str]:
    pairs = [label.partition("=") for label in request.query_params.getlist("label")]
    return {name: value for name, _, value in pairs}


@attrs.frozen
class _Endpoints:
    host: ta.Host

    async def sessions(self, request: Request) -> Response:
        query = request.query_params
        infos = await self.host.list_sessions(
            limit=_PAGE_SIZE,
            order="updated",
            before=query.get("before"),
            labels=_labels(request),
            roots=query.get("only") == "roots",
            due=query.get("only") == "due",
        )
        return _json({"sessions": list(map(_listed, infos)), "more": len(infos) == _PAGE_SIZE})

    async def search(self, request: Request) -> Response:
        hits = await self.host.search(
            request.query_params.get("text", ""), labels=_labels(request), limit=_PAGE_SIZE
        )
        infos = {}
        for id in {hit.session_id for hit in hits}:
            with contextlib.suppress(ta.SessionNotFoundError):
                infos[id] = _listed(await self.host.info(id))
        return _json(
            [
                {"session": infos[h.session_id], "seq": h.seq, "role": h.role, "snippet": h.snippet}
                for h in hits
                if h.session_id in infos
            ]
        )

    async def root(self, request: Request) -> Response:
        info = await self.host.info(request.query_params.get("session", ""))
        return _json({"session": str(info.id), "root": str((await root_of(self.host, info)).id)})

    async def run(self, request: Request) -> Response:
        return RunStream(self.host, await self.host.info(request.query_params.get("root", "")))

    async def request(self, request: Request) -> Response:
        query = request.query_params
        render = _RENDERERS.get(query.get("provider", ""))
        if render is None:
            raise ta.ArgumentError(f"the provider must be one of {', '.join(_RENDERERS)}")
        snapshot = await self.host.read(query.get("session", ""), int(query.get("at", "")))
        settings = snapshot.latest(ta.events.REQUEST_HEADER)
        logged = {} if settings is None else settings.data
        tools = {"tools": logged["tools"]} if "tools" in logged else {}
        return _json({**logged.get("config", {}), **tools, **render(snapshot)})


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, ta.SessionNotFoundError):
        status = 404
    elif isinstance(error, ta.StoreError):
        status = 503
    else:
        status = 400
    return _json({"error": explain(error)}, status)


def application(host: ta.Host, token: str) -> Starlette:
    document = page(None)

    async def home(request: Request) -> Response:
        return HTMLResponse(document)

    endpoints = _Endpoints(host)
    routes = [
        Route("/", home),
        Route("/sessions", endpoints.sessions),
        Route("/search", endpoints.search),
        Route("/root", endpoints.root),
        Route("/run", endpoints.run),
        Route("/request", endpoints.request),
    ]
    return Starlette(
        routes=[Mount(f"/{token}", routes=routes)],
        exception_handlers={ta.TetherError: _refuse, ValueError: _refuse},
    )
