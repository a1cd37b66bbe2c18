"""A loopback proxy in front of a test's own server, which can cut or freeze its connections."""

import contextlib

import trio


class Proxy:
    def __init__(self, server_port):
        self._server_port = server_port
        self._links = set()
        self.frozen = False

    async def serve(self, task_status):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.port = listeners[0].socket.getsockname()[1]
        await trio.serve_listeners(self._link, listeners, task_status=task_status)

    def cut(self):
        for link in self._links:
            link.cancel()

    async def _link(self, client):
        async with await trio.open_tcp_stream("127.0.0.1", self._server_port) as server:
            async with trio.open_nursery() as nursery:
                self._links.add(nursery.cancel_scope)
                nursery.start_soon(self._relay, client, server, nursery.cancel_scope)
                nursery.start_soon(self._relay, server, client, nursery.cancel_scope)

    async def _relay(self, source, sink, link):
        with contextlib.suppress(trio.BrokenResourceError):
            async for data in source:
                while self.frozen:  # noqa: ASYNC110
                    await trio.sleep(0.01)
                await sink.send_all(data)
        link.cancel()
