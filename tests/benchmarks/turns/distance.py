"""A loopback relay that adds a millisecond to each round trip."""

import contextlib
import socket
import threading
import time


def _relay(source, sink, delay):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 20):
            if delay:
                time.sleep(delay)
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def _accept(listener, server_port):
    with contextlib.suppress(OSError):
        while True:
            client, _ = listener.accept()
            server = socket.create_connection(("127.0.0.1", server_port))
            for source, sink, delay in ((client, server, 0.001), (server, client, 0)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_relay, args=(source, sink, delay), daemon=True).start()


@contextlib.contextmanager
def distant(server_port):
    """Gives the port to connect to."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=_accept, args=(listener, server_port), daemon=True).start()
        yield listener.getsockname()[1]
