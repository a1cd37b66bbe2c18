"""Hearing of other hosts' writes."""

import selectors
import socket
import threading
import time

import psycopg
import trio
from psycopg import sql

from tether_actors.errors import StoreError
from tether_actors.stores.postgres.database import HEARTBEAT_SECONDS, PostgresDatabase
from tether_actors.stores.protocol import Notify
from tether_actors.stores.sql.threaded import from_any_thread

_STANDBY_POLL_SECONDS = 0.2


class Listener:
    """Relays notifications. Each second it also says "anything may have changed", which covers lost ones."""

    def __init__(self, database: PostgresDatabase, notify: Notify) -> None:
        self._database = database
        self._notify = from_any_thread(notify)
        self._stopping = threading.Event()
        # Closing one end wakes the thread, which so needs no short timeout.
        self._bell, self._ringer = socket.socketpair()
        self._stopped = trio.Event()
        self._say_stopped = from_any_thread(lambda *_: self._stopped.set())
        threading.Thread(target=self._run, name="tether-listener", daemon=True).start()

    async def aclose(self) -> None:
        self._stopping.set()
        self._ringer.close()
        await self._stopped.wait()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._listen()
            except (psycopg.Error, StoreError):
                self._notify(None)
                self._stopping.wait(0.2)
            finally:
                self._database.close()
        self._bell.close()
        self._say_stopped(None)

    def _listen(self) -> None:
        connection = self._database.connected()
        while self._database.is_standby:  # Which refuses LISTEN.
            self._notify(None)
            if self._stopping.wait(_STANDBY_POLL_SECONDS):
                return
            self._database.is_standby = connection.execute("SELECT pg_is_in_recovery()").fetchone() == (True,)
        connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(self._database.schema)))
        with selectors.DefaultSelector() as selector:
            selector.register(connection.fileno(), selectors.EVENT_READ)
            selector.register(self._bell, selectors.EVENT_READ)
            due = 0.0
            while not self._stopping.is_set():
                if time.monotonic() >= due:
                    self._notify(None)
                    due = time.monotonic() + HEARTBEAT_SECONDS
                selector.select(max(0, due - time.monotonic()))
                connection.pgconn.consume_input()
                while (notification := connection.pgconn.notifies()) is not None:
                    self._relay(notification.extra.decode())

    def _relay(self, payload: str) -> None:
        """It has the sender's id, whether only records were added, and the tokens, unless there are many."""
        sender, _, news = payload.partition(" ")
        only_records, _, tokens = news.partition(" ")
        if sender != str(self._database.host_id):
            for token in tokens.split(" "):
                self._notify(int(token) if token.isdecimal() else None, only_records == "1")
