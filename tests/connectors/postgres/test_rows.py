"""What `Postgres` writes and refuses, on a real server."""

import ast
import math
import random
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pydantic
import pytest
from psycopg.conninfo import make_conninfo

from streamproc import DefinitionError, NodeFailed, Postgres, Record, Topology
from streamproc.connectors.postgres.connection import SharedConnection
from streamproc.model.errors import StreamprocError
from streamproc.testing import Driver
from tests.support.driving import outcomes


def into(dsn, table="t", key=None, step=None, partitions=1, allow_rounding=False, **topic):
    app = Topology("shop", on_item_failure="dead_letter")
    stream = app.topic("in", **topic)
    sink = Postgres(dsn, table, key=key, allow_rounding=allow_rounding)
    (stream.transform("make", step) if step else stream).to_sink("store", sink)
    return Driver(app, partitions=partitions)


def errors(driver):
    return [letter.error_message for letter in driver.dead_letters("store")]


def test_values_arrive_exactly(database):
    database("CREATE TYPE mood AS ENUM ('glad', 'sad'); CREATE DOMAIN positive AS int CHECK (VALUE > 0)")
    columns = {
        "numeric": Decimal("12345678901234567890.123456789012345678900"),
        "bigint": -(2**63),
        "float8": 0.1 + 0.2,
        "boolean": False,
        "text": "'); DROP TABLE t; -- \\N \t\n é 🙂 %s $1",
        "char(3)": "abc",
        "timestamptz": datetime(2024, 2, 29, 1, 2, 3, 456, timezone(timedelta(hours=5, minutes=30))),
        "timestamp": datetime(1, 1, 1, 0, 0, 0, 12345),
        "date": date(9999, 12, 31),
        "time": time(0, 0, 0, 12345),
        "interval": timedelta(days=-3, microseconds=7),
        "interval[]": [timedelta(microseconds=-7), timedelta(days=-20_000, microseconds=1)],
        "uuid": UUID(int=2**127 + 5),
        "jsonb": {"a": [1, None, {"b": 2**70}], "c": "x"},
        "json": "only text",
        "int[]": [[1, 2], [3, None]],
        "text[]": ["a,b", 'q"}', "NULL", None],
        "numeric[]": [Decimal("0.10"), Decimal("1e-30")],
        "mood": "glad",
        "positive": 5,
        "int": None,
    }
    database(f"CREATE TABLE t ({', '.join(f'c{n} {kind}' for n, kind in enumerate(columns))})")
    with into(database.dsn) as driver:
        driver.send("in", {f"c{n}": value for n, value in enumerate(columns.values())})
        assert errors(driver) == []
    assert dict(zip(columns, database("SELECT * FROM t")[0], strict=True)) == columns


@pytest.mark.parametrize("allowed", [False, True])
def test_a_value_is_rounded_only_if_that_is_allowed_and_never_in_the_key(database, allowed):
    columns = {  # What fits, and what would be rounded.
        "numeric(12, 2)": ([Decimal("1.500"), 7, 1.25, "125e-2", "NaN", None], [1.505, 0.1 + 0.2, 1e-7]),
        "numeric(5)": (["10.0", "1E+2"], [Decimal("0.5")]),
        "numeric(40, 30)[]": ([["1e-30"]], [[1, "1e-31"]]),
        "cents": ([1.25], [1.255]),
        "cents[]": ([[1.25]], [[1.255]]),
        "timestamptz(3)": (["2024-01-01T10:00:00.123000Z"], [datetime(2024, 1, 1, 0, 0, 0, 1)]),
        "timestamp": (["2024-01-01T10:00:00.123456000"], ["2024-01-01T10:00:00.123456001"]),
        "time(0)": ([time(1, 2, 3)], ["23:59:59.5"]),
    }
    listed = ", ".join(f"c{n} {kind}" for n, kind in enumerate(columns))
    database(f"CREATE DOMAIN cents AS numeric(9, 2); CREATE TABLE t (id numeric(9, 1) PRIMARY KEY, {listed})")
    fitting, rounded = (
        [{"id": 1, f"c{n}": value} for n, values in enumerate(columns.values()) for value in values[which]]
        for which in (0, 1)
    )
    with into(database.dsn, key="id", allow_rounding=allowed) as driver:
        driver.send("in", *fitting, *rounded, {"id": 1.01})
        refused = [*([] if allowed else (list(row)[1] for row in rounded)), "id"]
        assert [each.partition(" keeps ")[0] for each in errors(driver)] == [f'column "{n}"' for n in refused]
    assert database.column("SELECT c3 FROM t") == [Decimal("1.26" if allowed else "1.25")]


def test_a_json_number_keeps_digits_that_a_float_has_not(database):
    database("CREATE TABLE t (n numeric, j jsonb)")
    with into(database.dsn) as driver:
        driver.send("in", b'{"n": 0.12345678901234567890123, "j": [123456789012345678901234567890]}')
    assert database("SELECT n::text, j::text FROM t") == [
        ("0.12345678901234567890123", "[123456789012345678901234567890]")
    ]


def test_bytes_and_nan_from_another_codec_arrive(database):
    class Literals:
        def encode(self, value):
            return repr(value).encode()

        def decode(self, data):
            return {"f": math.nan, "fs": [-math.inf, 1.5], "b": ast.literal_eval(data.decode())}

    database("CREATE TABLE t (f float8, fs float4[], b bytea)")
    with into(database.dsn, codec=Literals()) as driver:
        driver.send("in", rb"b'\x00\xff\\'")
    assert database("SELECT f::text, fs, b FROM t") == [("NaN", [-math.inf, 1.5], b"\x00\xff\\")]


def test_a_time_without_offset_is_utc_whatever_the_servers_zone(database):
    database("CREATE TABLE t (at timestamptz)")
    options = f"-csearch_path={database.schema} -cTimeZone=Asia/Tokyo"
    with into(make_conninfo(database.dsn, options=options)) as driver:
        driver.send("in", {"at": datetime(2024, 1, 1)})
    assert database.column("SELECT at FROM t") == [datetime(2024, 1, 1, tzinfo=UTC)]


def test_names_are_quoted(database):
    name, column = 'Odd "table".%s; --', 'a "b" %s $1 {0}'
    quoted = ['"' + each.replace('"', '""') + '"' for each in (name, column)]
    database(f'CREATE TABLE {quoted[0]} ({quoted[1]} int PRIMARY KEY, "select" text)')
    with into(database.dsn, (database.schema, name), column) as driver:
        driver.send("in", {column: 1, "select": "x"}, {column: 2, "select": "y"}, Record(None, key="1"))
    assert database(f"SELECT * FROM {quoted[0]}") == [(2, "y")]


@pytest.mark.parametrize("key", [None, "id"])
def test_each_refused_row_fails_alone_and_says_why(database, key):
    database("CREATE TABLE parent (id int PRIMARY KEY)")
    database(
        "CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n > 0), s varchar(3), at timestamp, day date, "
        "opens time, parent int REFERENCES parent DEFERRABLE INITIALLY DEFERRED)"
    )
    bad = {
        3: ({"n": -1}, 'violates check constraint "t_n_check"; Failing row contains (3, -1,'),
        4: ({"n": 1.5}, 'invalid input syntax for type integer: "1.5"'),
        50: ({"s": "long"}, "value too long for type character varying(3)"),
        51: ({"s": "\0"}, "unsupported Unicode escape sequence"),
        90: ({"parent": 1}, 'Key (parent)=(1) is not present in table "parent"'),
        120: ({"colour": 1}, 'has no column "colour"'),
        121: ({"at": "2024-01-01T10:00:00+02:00"}, "would lose the value's offset from UTC"),
        122: ({"day": "2024-01-01T10:00:00"}, "would lose the value's time of day"),
        123: ({"at": "2024-01-01 10:00:00 Europe/Paris"}, "would lose the value's offset from UTC"),
        124: ({"opens": "2024-01-01 10:00:00"}, "would lose the value's date"),
        150: ({"id": None}, '"id"'),
    }
    good = {"n": 1, "at": "2024-01-01T10:00:00+00:00", "day": "2024-01-01"}
    rows = [{"id": n, **good, **bad.get(n, [{}])[0]} for n in range(200)]
    with into(database.dsn, key=key) as driver:
        driver.send("in", *rows, [1], b"null", b"{", key="7")
        expected = [*(text for _, text in bad.values()), "not list", "is null", ""]
        assert [text for text, found in zip(expected, errors(driver), strict=True) if text not in found] == []
        assert outcomes(driver, "store") == {"processed": 189, "dead_lettered": 14}
    assert database.column("SELECT id FROM t ORDER BY id") == [n for n in range(200) if n not in bad]


@pytest.mark.parametrize("kind", ["int", "numeric", "uuid"])
def test_changes_leave_the_table_as_one_at_a_time_would(database, kind):
    database(f"CREATE TABLE t (id {kind} PRIMARY KEY, a int DEFAULT -1 CHECK (a <> 13), b int)")
    chance, expected, changes, refused = random.Random(kind), {}, [], 0
    for _ in range(400):
        id = chance.randrange(10, 30)
        spellings = {"int": [id, str(id)], "numeric": [id, f"{id}.0"], "uuid": [f"{id:032x}", f"{id:032X}"]}
        key = chance.choice(spellings[kind])
        fields = {name: chance.randrange(20) for name in chance.sample("ab", chance.randrange(3))}
        if chance.random() < 0.2:
            changes.append(Record(None, key=key))
            expected.pop(id, None)
            continue
        changes.append(Record({"id": key, **fields}, key=key))
        if fields.get("a") == 13:
            refused += 1
        else:
            expected[id] = expected.get(id, {"a": -1, "b": None}) | fields
    with into(database.dsn, key="id") as driver:
        driver.send("in", *changes)
        assert len(errors(driver)) == refused > 0
    assert {int(id): {"a": a, "b": b} for id, a, b in database("SELECT * FROM t")} == expected


def test_a_tombstone_may_name_its_one_column_in_json_text(database):
    database("CREATE TABLE t (id text PRIMARY KEY)")
    with into(database.dsn, key="id") as driver:
        driver.send("in", *({"id": id} for id in ("a", "b", "{", '{"x":"b"}')))
        driver.send("in", *(Record(None, key=key) for key in ('{"id":"a"}', "{", '{"x":"b"}')))
    assert database.column("SELECT id FROM t") == ["b"]


def test_a_tombstone_names_a_composite_key_by_name_or_in_order(database):
    database("CREATE TABLE t (shop text, day date, n int, PRIMARY KEY (shop, day))")
    rows = [{"shop": shop, "day": f"2024-01-0{day}", "n": day} for shop in "ab" for day in (1, 2)]
    keys = ['{"day": "2024-01-01", "shop": "a"}', '["b", "2024-01-02"]', "a", None]
    with into(database.dsn, key=["shop", "day"]) as driver:
        driver.send("in", *rows, rows[1] | {"n": 9}, *(Record(None, key=key) for key in keys))
        assert ["a tombstone's key must have shop, day" in each for each in errors(driver)] == [True, True]
    assert database("SELECT shop, n FROM t ORDER BY shop") == [("a", 9), ("b", 1)]


def test_appending_keeps_order_and_defaults_filters_tombstones_and_survives_a_crash(database):
    database("CREATE TABLE t (place serial, n int DEFAULT 0 CHECK (n <> 13), s text)")
    with into(database.dsn) as driver:
        with driver.crash_before_commit():
            driver.send("in", {"n": 1}, {"s": "x"}, Record(None), {"n": 13}, {}, {"n": 2})
            assert len(database("SELECT 1 FROM t")) == 4
            database("ALTER TABLE t DROP CONSTRAINT t_n_check")
        assert outcomes(driver, "store") == {"processed": 5, "filtered": 1}
    rows = database("SELECT n, s FROM t ORDER BY place")
    assert rows == [(1, None), (0, "x"), (0, None), (2, None), (13, None)]


def test_all_partitions_share_one_connection_and_see_a_new_column(database, unique):
    database("CREATE TABLE t (id int PRIMARY KEY)")
    with into(make_conninfo(database.dsn, application_name=unique), key="id", partitions=4) as driver:
        database("ALTER TABLE t ADD s text")
        driver.send("in", *(Record({"id": n, "s": "new"}, key=n) for n in range(20)))
        assert database.column(
            "SELECT count(*) FROM pg_stat_activity WHERE application_name = %s", unique
        ) == [1]
    assert database.column("SELECT s FROM t") == ["new"] * 20


@dataclass
class Sale:
    id: int
    cents: int


class Aliased(pydantic.BaseModel):
    id: int
    amount: int = pydantic.Field(serialization_alias="cents")


def as_dataclass(number) -> Sale:
    return Sale(number, 5)


def as_model(number) -> Aliased:
    return Aliased(id=number, amount=5)


@pytest.mark.parametrize("step", [as_dataclass, as_model])
def test_a_declared_types_fields_need_their_columns_at_setup(database, step):
    database("CREATE TABLE t (id int PRIMARY KEY)")
    with pytest.raises(NodeFailed, match=r'has no column "cents".*it has id \(at setup\)'):
        into(database.dsn, key="id", step=step)
    database("ALTER TABLE t ADD cents int")
    with into(database.dsn, key="id", step=step) as driver:
        driver.send("in", 1)
    assert database("SELECT * FROM t") == [(1, 5)]


@pytest.mark.parametrize(
    ("table", "key", "dsn", "problem"),
    [
        ("T", None, {}, 'table "T" does not exist in database "postgres"'),
        ("t", "number", {}, 'has no column "number"'),
        ("t", "id", {}, r"no primary key or unique index on \(id\)"),
        ("t", None, {"user": "stranger", "password": "hunter2"}, 'role "stranger" does not exist'),
        ("t", None, "hunter2 is no dsn", "the connection string is neither"),
        ("t", None, "postgresql://me:hunter2/x@127.0.0.1/db", "%2F"),
    ],
)
def test_setup_says_what_is_wrong_and_no_password(database, table, key, dsn, problem, caplog):
    database("CREATE TABLE t (id int)")
    dsn = dsn if isinstance(dsn, str) else make_conninfo(database.dsn, **dsn)
    with pytest.raises(NodeFailed, match=problem) as failure:
        into(dsn, table, key)
    assert "hunter2" not in f"{failure.value} {caplog.text} {Postgres(dsn, table)!r}"


@pytest.mark.parametrize("password", ["a@hunter2", "a@hunter2/b", "1234/hunter2", "/hunter2"])
def test_no_part_of_an_unescaped_password_is_taken_for_an_address(password, monkeypatch):
    monkeypatch.setattr("psycopg.connect", lambda **settings: pytest.fail(f"it connects with {settings}"))
    with pytest.raises(StreamprocError, match="%40 and %2F"):
        SharedConnection(f"postgresql://me:{password}@127.0.0.1/db").acquire()


def test_the_rights_in_the_manual_are_enough_and_losing_one_fails_no_item(database, unique):
    database(f"CREATE TABLE t (id int PRIMARY KEY, n int); CREATE ROLE {unique} LOGIN")
    try:
        database(f"GRANT USAGE ON SCHEMA {unique} TO {unique}")
        database(f"GRANT SELECT, INSERT, UPDATE, DELETE ON t TO {unique}")
        dsn = make_conninfo(database.dsn, user=unique)
        with pytest.raises(NodeFailed, match="may not create it") as failure:
            into(dsn, key="id")
        database(str(failure.value).partition("made with ")[2].partition(", and grant")[0])
        database(f"GRANT SELECT, INSERT, UPDATE ON streamproc_positions TO {unique}")
        database("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY small ON t USING (id < 10)")
        driver = into(dsn, key="id")
        driver.send("in", {"id": 1, "n": 1}, {"id": 10, "n": 1}, Record(None, key="1"))
        database(f"REVOKE INSERT ON t FROM {unique}")
        with pytest.raises(NodeFailed, match="permission denied for table t"):
            driver.send("in", {"id": 2, "n": 1})
        assert outcomes(driver, "store") == {"processed": 2, "dead_lettered": 1}
    finally:
        database(f"DROP OWNED BY {unique}; DROP ROLE {unique}")


@pytest.mark.parametrize(
    "arguments",
    [{"dsn": None}, {"table": ""}, {"table": "a.b.c"}, {"key": []}, {"key": ["a", "a"]}, {"key": 1}],
)
def test_bad_arguments_are_refused_where_they_are_written(arguments):
    with pytest.raises(DefinitionError):
        Postgres(**{"dsn": "", "table": "t", **arguments})


def test_without_psycopg_the_class_imports_and_check_names_the_extra(tmp_path):
    (tmp_path / "job.py").write_text(
        "import sys\n"
        "assert 'psycopg' not in sys.modules\n"
        "sys.modules['psycopg'] = None\n"
        "from streamproc import Postgres, Topology\n"
        "app = Topology('t')\n"
        "app.topic('in').to_sink('store', Postgres('', 't'))\n"
    )
    command = [sys.executable, "-m", "streamproc", "check", tmp_path / "job.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert 'node "store": it needs the extra "postgres"' in done.stderr
    assert 'pip install "streamproc[postgres]"' in done.stderr
