"""Empty databases of each tested kind, and plain SQL on them."""

import os

import mariadb_server
import postgres_server
import pytest
import sqlalchemy as sa


@pytest.fixture
def postgres(servers):
    if not postgres_server.programs() and not os.environ.get("CI"):
        pytest.skip("PostgreSQL is not installed")
    execute(
        url := servers(postgres_server.postgres_server), "DROP SCHEMA public CASCADE", "CREATE SCHEMA public"
    )
    return url


@pytest.fixture
def mariadb(servers):
    if not mariadb_server.program() and not os.environ.get("CI"):
        pytest.skip("MariaDB is not installed")
    execute(url := servers(mariadb_server.mariadb_server), "DROP DATABASE shop", "CREATE DATABASE shop")
    return url


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/test.db"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def any_url(request):
    return request.getfixturevalue(request.param)


def execute(url, *statements):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        for statement in statements:
            result = connection.execute(sa.text(statement))
        return list(map(tuple, result)) if result.returns_rows else None


def tables(url):
    return sorted(sa.inspect(sa.create_engine(url, poolclass=sa.NullPool)).get_table_names())
