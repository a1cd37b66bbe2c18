"""A server's port and tokens, which are the same each time that a user serves a store."""

import contextlib
import hmac
import os
import secrets
import socket
import tempfile
from pathlib import Path
from typing import NamedTuple

import click

from tether_actors.cli import terminal
from tether_actors.cli.command import Place, explain

# Below those that systems give to outgoing connections.
_PORTS = range(20_000, 32_000)


class Tokens(NamedTuple):
    """Either lets its holder read, so that links outlast a change of `--control`."""

    reading: str
    controlling: str


def _secret() -> bytes:
    path = Path(click.get_app_dir("tether-actors"), "web-secret")
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # It is whole before it has its name, and only its owner can read it.
            with tempfile.NamedTemporaryFile(dir=path.parent) as file, contextlib.suppress(FileExistsError):
                file.write(secrets.token_bytes(32))
                file.flush()
                os.link(file.name, path)
        secret = path.read_bytes()
        if len(secret) >= 32:
            return secret
        problem = f"{path} is damaged; delete it"
    except OSError as error:
        problem = explain(error)
    terminal.warning(f"this address will not outlast the server: {problem}")
    return secrets.token_bytes(32)


def listen(place: Place, port: int) -> tuple[socket.socket, Tokens]:
    store = place.store if place.is_url else os.path.realpath(place.store)
    key = hmac.digest(_secret(), os.fsencode(store), "sha256")
    try:
        listener = socket.create_server(("127.0.0.1", port or _PORTS[int.from_bytes(key) % len(_PORTS)]))
    except OSError:
        if port:
            raise
        listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def token(use: str) -> str:
        return hmac.digest(key, f"{listener.getsockname()[1]} {use}".encode(), "sha256").hex()[:32]

    return listener, Tokens(reading=token("reading"), controlling=token("controlling"))
