"""Putting back the databases that releases left."""

import gzip
import io
import json
import subprocess
import tarfile
import time

import psycopg

from tests.support.cluster import BINARIES
from tests.support.outside import ROOT, missing
from tether_actors.stores.places import store_at

FIXTURES = ROOT / "tests" / "release" / "fixtures"


def restored(name, request):
    """The path or URL of a new copy of a fixture: a SQLite file, or a dump of the schema `fixture`."""
    if name.endswith("sqlite"):
        path = request.getfixturevalue("tmp_path") / "agents.db"
        path.write_bytes(gzip.decompress((FIXTURES / f"{name}.db.gz").read_bytes()))
        return path
    request.getfixturevalue("cluster")
    url, server, schema = map(request.getfixturevalue, ["postgres_url", "postgres_server", "schema"])
    dump = gzip.decompress((FIXTURES / f"{name}.sql.gz").read_bytes()).replace(b"fixture", schema.encode())
    command = [BINARIES / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", server]
    with psycopg.connect(server, autocommit=True) as database:
        database.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
        (age,) = database.execute("SELECT now() - pg_postmaster_start_time()").fetchone()
    subprocess.run(command, input=dump, capture_output=True, check=True)
    # On a server that has only just started, the owner of the crashed session counts as live.
    time.sleep(max(0, 6 - age.total_seconds()))
    return url


def upgraded(name, request):
    """The store of a new copy of a fixture, which the first host to connect upgrades."""
    return store_at(str(restored(name, request)), upgrade=True)


def released_package(commit, folder):
    """Put the package as it was released in the folder, from which a process then imports it."""
    command = ["git", "archive", commit, "tether_actors"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, check=False)
    if done.returncode:
        missing(f"this copy lacks the history with commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder)
    return folder


def answers(kind, version=1):
    """What the release itself read back from its fixture."""
    return json.loads(gzip.decompress((FIXTURES / f"format-{version}-{kind}-answers.json.gz").read_bytes()))
