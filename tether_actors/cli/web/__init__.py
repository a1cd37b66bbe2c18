"""`web`: the page of `view`, served live."""

import functools
import os
import signal
import threading
import webbrowser

import click
import hypercorn.trio
import trio

from tether_actors.cli.command import Place, command
from tether_actors.cli.web.address import listen
from tether_actors.cli.web.guard import Guard
from tether_actors.cli.web.routes import application
from tether_actors.cli.web.source import Source

_LEAVING_SECONDS = 2


@command("web")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="By default, the same for a store each time."
)
@click.option("--no-open", is_flag=True, help="Do not open a browser.")
@click.option("--control", is_flag=True, help="Let the page decide calls, stop, retry and send messages.")
async def web_command(place: Place, port: int, no_open: bool, control: bool) -> None:
    """Watch a store's sessions in a browser, on this machine alone. Without --control it only reads."""
    async with place.open():  # This refuses a store that does not exist, which a writer would make.
        listener, tokens = listen(place, port)
    port = listener.getsockname()[1]
    address = f"http://127.0.0.1:{port}/{tokens.controlling if control else tokens.reading}/"
    config = hypercorn.Config.from_mapping(bind=f"fd://{listener.detach()}", loglevel="WARNING")
    source = Source()
    app = Guard(application(source, tokens.controlling if control else None), tokens, port)
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:
            await nursery.start(source.keep_open, place, control)
            await nursery.start(hypercorn.trio.serve, app, config)
            click.echo(f"Press Ctrl-C to stop. Serving at {address}")
            if not no_open:  # A browser in a terminal would not return.
                opening = functools.partial(trio.to_thread.run_sync, abandon_on_cancel=True)
                nursery.start_soon(opening, webbrowser.open, address)
            await anext(signals)
            # The server would wait for a client that has stopped reading. What was ordered is stored.
            deadline = threading.Timer(_LEAVING_SECONDS, os._exit, [0])
            deadline.daemon = True
            deadline.start()
            nursery.cancel_scope.cancel()
