"""Who may ask: whoever has the address, from this machine, and no other site's page."""

import hmac
from collections.abc import Iterable

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class Guard:
    def __init__(self, app: ASGIApp, tokens: Iterable[str], port: int) -> None:
        self._app = app
        self._tokens = [token.encode() for token in tokens]
        # A name that somebody else's server resolves to this machine is not among these.
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    def _admits(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        own_origin = f"http://{headers.get('host')}"
        # A browser names the origin of every socket and of every request that could change something.
        may_omit = scope.get("method") in ("GET", "HEAD")
        origin = headers.get("origin", own_origin if may_omit else None)
        is_ours = headers.get("host") in self._hosts and origin == own_origin
        given = f"{scope['path']}/".split("/")[1].encode(errors="replace")
        return is_ours and any(hmac.compare_digest(given, token) for token in self._tokens)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        refusal = PlainTextResponse("Use the address that tether-actors web printed.", 403)
        app = self._app if scope["type"] == "lifespan" or self._admits(scope) else refusal
        await app(scope, receive, with_headers)
