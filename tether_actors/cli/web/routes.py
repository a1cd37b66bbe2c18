"""What the page asks for."""

import functools

import attrs
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.websockets import WebSocket

import tether_actors as ta
from tether_actors.cli import terminal
from tether_actors.cli.command import explain
from tether_actors.cli.view.page import page
from tether_actors.cli.web.control import act
from tether_actors.cli.web.finding import Filter, Finder
from tether_actors.cli.web.requests import provider_of, request_text
from tether_actors.cli.web.source import Source
from tether_actors.cli.web.watching import RunStream, root_of

_PAGE_SIZE = 50


@functools.cache
def _document(*, control: bool) -> bytes:
    return page(None, control=control)


def _json(value: object, status: int = 200) -> Response:
    return Response(terminal.json_bytes(value), status, media_type="application/json")


def _filter(request: Request) -> Filter:
    pairs = [label.partition("=") for label in request.query_params.getlist("label")]
    return Filter(request.query_params.get("only", ""), {name: value for name, _, value in pairs})


def _limit(request: Request) -> int:
    """The page asks again for all that it shows, so that none of it goes stale."""
    return _PAGE_SIZE * int(request.query_params.get("pages", 1))


@attrs.define
class _Endpoints:
    source: Source
    controlling_token: str | None
    _finder: Finder | None = None

    @property
    def host(self) -> ta.Host:
        return self.source.get().host

    @property
    def finder(self) -> Finder:
        if self._finder is None or self._finder.opened is not self.source.get():
            self._finder = Finder(self.source.get())
        return self._finder

    def _may_control(self, request: Request) -> bool:
        return bool(request.path_params["token"] == self.controlling_token)

    async def home(self, request: Request) -> Response:
        return HTMLResponse(_document(control=self._may_control(request)))

    async def sessions(self, request: Request) -> Response:
        return _json(await self.finder.sessions(_filter(request), _limit(request)))

    async def attention(self, request: Request) -> Response:
        return _json(await self.finder.attention(_filter(request).labels))

    async def search(self, request: Request) -> Response:
        text = request.query_params.get("q", "")
        return _json(await self.finder.search(text, _filter(request), _limit(request)))

    async def root(self, request: Request) -> Response:
        info = await self.host.info(request.query_params.get("session", ""))
        root = await root_of(self.host, info, request.query_params.get("run"))
        return _json({"session": str(info.id), "root": str(root.id)})

    async def run(self, socket: WebSocket) -> None:
        await RunStream(self.source, socket).serve(socket.query_params.get("root", ""))

    async def request(self, request: Request) -> Response:
        """The history ends `at` an offset. The settings may have been logged later, up to `until`."""
        query = request.query_params
        session, at = query.get("session", ""), int(query.get("at", ""))
        history = await self.host.read(session, at)
        answered = await self.host.read(session, int(query.get("until", at)))
        provider = query.get("provider") or provider_of(answered)
        text = request_text(history, answered, provider)
        return _json({"provider": provider, "text": text})

    async def act(self, request: Request) -> Response:
        if not self._may_control(request):
            return _json({"error": "this address only reads; use the one that web --control printed"}, 403)
        order = await request.json()
        if not isinstance(order, dict):
            raise ta.ArgumentError("expected a JSON object")
        return _json({"outcome": await act(self.host, order)})


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, ta.SessionNotFoundError):
        status = 404
    elif isinstance(error, ta.StoreError):
        status = 503
    else:
        status = 400
    return _json({"error": explain(error)}, status)


def application(source: Source, controlling_token: str | None) -> Starlette:
    """It goes behind a `Guard`, which checks the token that begins each path."""
    endpoints = _Endpoints(source, controlling_token)
    routes = [
        Route("/", endpoints.home),
        Route("/sessions", endpoints.sessions),
        Route("/attention", endpoints.attention),
        Route("/search", endpoints.search),
        Route("/root", endpoints.root),
        Route("/request", endpoints.request),
        # A browser makes only six HTTP connections to a server, which six tabs would use up.
        WebSocketRoute("/run", endpoints.run),
        Route("/act", endpoints.act, methods=["POST"]),
    ]
    return Starlette(
        routes=[Mount("/{token}", routes=routes)],
        exception_handlers={ta.TetherError: _refuse, ValueError: _refuse},
    )
