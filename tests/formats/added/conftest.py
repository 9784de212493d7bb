import json
from pathlib import Path

import pytest

from tests.formats.added import bank
from tests.support.postgres import database  # noqa: F401

POSITIONS = """
    CREATE TABLE streamproc_positions (
        id text PRIMARY KEY, version integer NOT NULL, topology text NOT NULL, node text NOT NULL,
        topic text NOT NULL, partition integer NOT NULL, epoch bigint NOT NULL, position text
    )"""


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v[0-9]*")), ids=lambda folder: folder.name)
def fixtures(request):
    return request.param


@pytest.fixture
def file(stored):
    return stored.write("from tests.formats.added.bank import bank\napp = bank()")


@pytest.fixture
def exports(fixtures):
    return json.loads((fixtures / "exports.json").read_text())


@pytest.fixture
def stored_database(fixtures, database):  # noqa: F811
    database(bank.TABLE)
    database(POSITIONS)
    for table, rows in json.loads((fixtures / "postgres.json").read_text()).items():
        for row in rows:
            database(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", *row)
    return database
