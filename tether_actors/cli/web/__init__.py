"""`web`: the page of `view`, served live."""

import functools
import os
import secrets
import signal
import socket
import threading
import webbrowser

import click
import hypercorn.trio
import trio

from tether_actors.cli.command import Place, command
from tether_actors.cli.web.guard import Guard
from tether_actors.cli.web.routes import application

_LEAVING_SECONDS = 2


@command("web")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any that is free.")
@click.option("--no-open", is_flag=True, help="Do not open a browser.")
async def web_command(place: Place, port: int, no_open: bool) -> None:
    """Watch a store's sessions in a browser, as they run. It only reads, on this machine alone."""
    async with place.open() as host:
        token = secrets.token_urlsafe(24)
        listener = socket.create_server(("127.0.0.1", port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        address = f"http://127.0.0.1:{port}/{token}/"
        config = hypercorn.Config.from_mapping(bind=f"fd://{listener.detach()}", loglevel="WARNING")
        app = Guard(application(host, token), token, port)
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with trio.open_nursery() as nursery:
                await nursery.start(hypercorn.trio.serve, app, config)
                click.echo(f"Press Ctrl-C to stop. Serving at {address}")
                if not no_open:  # A browser in a terminal would not return.
                    opening = functools.partial(trio.to_thread.run_sync, abandon_on_cancel=True)
                    nursery.start_soon(opening, webbrowser.open, address)
                await anext(signals)
                # The server would wait for a client that has stopped reading. We have nothing to save.
                deadline = threading.Timer(_LEAVING_SECONDS, os._exit, [0])
                deadline.daemon = True
                deadline.start()
                nursery.cancel_scope.cancel()
