"""A schema of the test's own in PostgreSQL. Import the fixture `database` to get one on the shared server."""

import psycopg
import pytest
from psycopg.conninfo import make_conninfo


class Database:
    """`dsn` finds the schema's tables by their bare names. Each call has a new connection."""

    def __init__(self, dsn, schema):
        self.schema = schema
        self.dsn = make_conninfo(dsn, options=f"-csearch_path={schema}")

    def __call__(self, statement, *parameters):
        with psycopg.connect(self.dsn, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def column(self, statement, *parameters):
        return [row[0] for row in self(statement, *parameters)]


@pytest.fixture
def database(postgres_dsn, unique):
    database = Database(postgres_dsn, unique)
    database(f"CREATE SCHEMA {unique}")
    yield database
    database(f"DROP SCHEMA {unique} CASCADE")
