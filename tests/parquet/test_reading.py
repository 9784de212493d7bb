"""`Files` on Parquet."""

import os
from decimal import Decimal
from itertools import islice

import duckdb
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamproc import Files, SourceContext, Topology
from streamproc.testing import Driver, FakeClock
from tests.support.driving import values


def read(source, position=None, chunks=None):
    """The rows, the position after them, and what was reported."""
    position, rows, problems = dict(position or {}), [], []
    context = SourceContext(FakeClock(), {}, [], problems.append)
    for chunk in islice(source.read(dict(position), context), chunks):
        rows += [orjson.loads(row[0]) for row in chunk.values]
        position |= chunk.position
    return rows, position, problems


def numbers(path, count, first=0, **options):
    pq.write_table(pa.table({"n": range(first, first + count)}), path, **options)
    return path


@pytest.mark.parametrize("row_group", [700, 2000, 100_000])
def test_it_resumes_exactly_after_each_chunk(tmp_path, row_group):
    source, position, found = Files(numbers(tmp_path / "a.parquet", 6500, row_group_size=row_group)), {}, []
    for _ in range(6):
        rows, position, problems = read(source, position, chunks=1)
        found += [row["n"] for row in rows]
        assert len(rows) <= 2000 and not problems
    assert found == list(range(6500))


def test_a_touched_file_is_not_read_again_and_a_changed_one_is_reported(tmp_path):
    path = numbers(tmp_path / "a.parquet", 3)
    _, position, _ = read(Files(path))
    os.utime(path, (1, 1))
    assert read(Files(path), position)[::2] == ([], [])
    numbers(path, 4, first=10)
    rows, _, problems = read(Files(path), position)
    assert not rows and "3 of its rows were ingested, and it has changed since" in problems[0]
    assert len(read(Files(path, reread_changed=True), position)[0]) == 4


def test_broken_files_are_reported_and_the_others_are_read(tmp_path):
    whole = numbers(tmp_path / "z.parquet", 3000, write_page_checksum=True).read_bytes()
    broken = {
        "a": (whole[:-20], "has no Parquet footer"),
        "b": (b"", "has no Parquet footer"),
        "c": (b"n\n1\n", "is no Parquet file"),
        "d": (whole[:-60] + b"\xff" * 56 + b"PAR1", "its footer is damaged"),
        "e": (whole[:500] + b"\xff" * 8 + whole[508:], "damaged in the row group that begins with row 1"),
    }
    for name, (data, _) in broken.items():
        (tmp_path / f"{name}.parquet").write_bytes(data)
    numbers(tmp_path / "y.parquet", 0)
    rows, _, problems = read(Files(tmp_path / "*.parquet"))
    assert len(rows) == 3000
    for problem, (name, (_, expected)) in zip(problems, broken.items(), strict=True):
        assert f"{name}.parquet" in problem and expected in problem


def test_a_polled_file_is_read_once_its_writer_has_finished(tmp_path, caplog):
    app, table = Topology("t"), pa.table({"n": [1, 2]})
    app.source("files", Files(tmp_path / "*", every=5, key="n", format="parquet")).to_topic("out")
    writer = pq.ParquetWriter(tmp_path / "data", table.schema)
    writer.write_table(table)
    with Driver(app) as driver:
        driver.advance(20)
        assert values(driver) == [] and "cannot read" not in caplog.text
        writer.close()
        driver.advance(5)
        assert [(each.key, each.value) for each in driver.read("out")] == [("1", {"n": 1}), ("2", {"n": 2})]


def test_values_keep_every_digit(tmp_path):
    nanos = pa.timestamp("ns", "Europe/Berlin")
    cases = {
        "decimal": (pa.decimal256(50, 20), Decimal("1e-20"), "0.00000000000000000001"),
        "nanos": (nanos, -1, "1969-12-31T23:59:59.999999999Z"),
        "naive": (pa.timestamp("ms"), 1500, "1970-01-01T00:00:01.500000"),
        "time": (pa.time64("ns"), 1, "00:00:00.000000001"),
        "took": (pa.duration("ns"), -86_401 * 10**9 - 1, "-P1DT1.000000001S"),
        "day": (pa.date32(), -1, "1969-12-31"),
        "big": (pa.uint64(), 2**64 - 1, 2**64 - 1),
        "floats": (pa.list_(pa.float32()), [float("nan"), -float("inf"), 0.5], ["NaN", "-Infinity", 0.5]),
        "bytes": (pa.binary(), b"\xff", "/w=="),
        "label": (pa.dictionary(pa.int32(), pa.string()), "a", "a"),
        "deep": (
            pa.list_(pa.struct({"at": pa.map_(pa.int8(), nanos)})),
            [{"at": [(1, 0)]}, None],
            [{"at": {"1": "1970-01-01T00:00:00Z"}}, None],
        ),
    }
    table = pa.table({name: pa.array([value, None], kind) for name, (kind, value, _) in cases.items()})
    pq.write_table(table, tmp_path / "a.parquet")
    rows, _, problems = read(Files(tmp_path / "a.parquet"))
    assert (rows, problems) == ([{name: case[2] for name, case in cases.items()}, dict.fromkeys(cases)], [])


def test_a_value_that_has_no_json_fails_its_row_alone_in_a_file_of_duckdbs(tmp_path):
    path, token = tmp_path / "a.parquet", "00000000-0000-0000-0000-000000000007"
    days = "unnest(['2024-01-01'::date, '20000-01-01'::date]) AS day"
    duckdb.execute(f"COPY (SELECT {days}, '{token}'::uuid AS token, 1.10::decimal(4, 2) AS sum) TO '{path}'")
    app = Topology("t")
    rows = app.source("files", Files(path)).transform("work", lambda row: row)
    rows.errors().to_topic("bad")
    with Driver(app) as driver:
        assert [each.value for each in driver.read(rows)] == [
            {"day": "2024-01-01", "token": token, "sum": "1.10"}
        ]
        (bad,) = values(driver, "bad")
        assert bad["error_fields"] == "day" and "line 2" in bad["error_description"]


def test_long_rows_of_one_large_row_group_are_not_all_in_memory(tmp_path):
    texts = pa.DictionaryArray.from_arrays(pa.array([0] * 3000), ["x" * 100_000])
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", store_schema=False)
    before, most, count = pa.total_allocated_bytes(), 0, 0
    for chunk in Files(tmp_path / "a.parquet").read({}, SourceContext(FakeClock(), {}, [], print)):
        most, count = max(most, pa.total_allocated_bytes() - before), count + len(chunk.values)
    assert count == 3000 and most < 10_000_000


def test_only_a_pattern_for_parquet_needs_the_extra():
    assert Files("a/*.parquet")._needs_extra == Files("a/*", format="parquet")._needs_extra
    assert not hasattr(Files("a/*.csv"), "_needs_extra")
