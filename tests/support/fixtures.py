"""Putting back the databases that releases left."""

import gzip
import json
import subprocess

from tests.support.cluster import BINARIES
from tests.support.outside import ROOT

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
    subprocess.run(command, input=dump, capture_output=True, check=True)
    return url


def answers(kind, version=1):
    """What the release itself read back from its fixture."""
    return json.loads(gzip.decompress((FIXTURES / f"format-{version}-{kind}-answers.json.gz").read_bytes()))
