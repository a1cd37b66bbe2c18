"""Fixtures for PostgreSQL. Each test has a schema of its own."""

import os
import uuid

import psycopg
import pytest

from tests.support.cluster import BINARIES, Cluster
from tests.support.outside import missing
from tether_actors.stores.postgres import PostgresStore


def with_schema(server, schema):
    return f"{server}{'&' if '?' in server else '?'}schema={schema}"


@pytest.fixture(scope="session")
def cluster():
    """A server of our own, which a test may stop if it starts it again."""
    if BINARIES is None:
        missing("PostgreSQL is not installed; without it, most tests can use the URL in TETHER_TEST_POSTGRES")
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def postgres_server(request):
    return os.environ.get("TETHER_TEST_POSTGRES") or request.getfixturevalue("cluster").url


@pytest.fixture
def schema():
    return f"test_{uuid.uuid4().hex}"


@pytest.fixture
def postgres_url(postgres_server, schema):
    yield with_schema(postgres_server, schema)
    with psycopg.connect(postgres_server, autocommit=True) as connection:
        connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


@pytest.fixture
def postgres_store(postgres_url):
    return PostgresStore(postgres_url)
