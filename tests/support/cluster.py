"""A throwaway PostgreSQL cluster on loopback, from the binaries on this machine."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PASSWORD = "not-for-any-log"

_INITDB = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
BINARIES = _INITDB and Path(_INITDB).resolve().parent
PGBOUNCER = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Cluster:
    """With a `primary`, a standby of it as it is now, which hears nothing more: one that lags."""

    def __init__(self, primary=None):
        self._primary = primary

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="tether-postgres-"))
        self._data = self._folder / "data"
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self.port = free_port()
        self.url = f"postgresql://tether:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        options = ["-U", "tether", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
        if self._primary is None:
            self._run("initdb", *options, "--encoding=UTF8", "--locale=C")
        else:
            self._run("pg_basebackup", "--checkpoint=fast", "--no-sync", "-d", self._primary.url)
            (self._data / "standby.signal").touch()
        self.start()
        return self

    def __exit__(self, *exc_info):
        if (self._data / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k ''"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "-m", "immediate")

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    @contextlib.contextmanager
    def pooled(self, mode):
        """The URL of a PgBouncer in front of this server. It resets nothing between clients."""
        port, settings = free_port(), self._folder / f"{mode}.ini"
        (self._folder / "users").write_text(f'"tether" "{PASSWORD}"')
        settings.write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={self.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\npool_mode = {mode}\nserver_reset_query =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
        )
        options = {"cwd": self._folder, "user": self._user, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([PGBOUNCER, settings], **options) as process:
            try:
                while process.poll() is None and not is_listening(port):
                    time.sleep(0.02)
                yield self.url.replace(f":{self.port}/", f":{port}/")
            finally:
                process.kill()

    def log(self):
        return (self._folder / "log").read_text(errors="replace")

    def _run(self, program, *arguments):
        command = [BINARIES / program, "-D", self._data, *arguments]
        done = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
