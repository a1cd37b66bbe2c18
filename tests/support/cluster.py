"""A throwaway PostgreSQL cluster on loopback, from the binaries on this machine."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

PASSWORD = "not-for-any-log"

_INITDB = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
BINARIES = _INITDB and Path(_INITDB).resolve().parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster:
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
        self._run("initdb", *options, "--encoding=UTF8", "--locale=C")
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

    def log(self):
        return (self._folder / "log").read_text(errors="replace")

    def _run(self, program, *arguments):
        command = [BINARIES / program, "-D", self._data, *arguments]
        done = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
