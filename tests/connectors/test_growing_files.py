"""Polled files whose writer stops in the middle of a row."""

import gzip
import os
import zlib

import pytest

from streamproc.connectors.files import Files
from tests.connectors.reading import Reading

ROWS = [{"id": "1", "text": "é€😀"}, {"id": "2", "text": 'a "b"\r\nc'}, {"id": "", "text": "1250"}]
CSV = 'id,text\r\n1,é€😀\r\n2,"a ""b""\r\nc"\r\n,1250\r\n'
JSON_LINES = '{"id":"1","text":"é€😀"}\n {"id":"2","text":"a \\"b\\"\\r\\nc"}\n{"id":"","text":"1250"}\n'
each_form = pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.csv", CSV, "utf-8"),
        ("a.csv", CSV, "utf-16"),
        ("a.tsv", CSV.replace(",", "\t"), "utf-8-sig"),
        ("a.jsonl", JSON_LINES, "utf-8"),
    ],
    ids=["csv", "utf-16", "tsv", "jsonl"],
)


def polled(path, content, **options):
    path.write_bytes(content)
    return Reading(Files(path, **{"every": 10} | options))


def append(path, content):
    with path.open("ab") as file:
        file.write(content)


def cents(reading):
    return [row["cents"] for row in reading.values]


@each_form
def test_a_writer_may_pause_after_any_byte(tmp_path, name, text, encoding):
    content = text.encode(encoding)
    reading = polled(tmp_path / name, b"", encoding=encoding)
    for byte in content:
        append(tmp_path / name, bytes([byte]))
        reading.run_for(50)
    assert (reading.values, reading.unreadable, reading.reports) == (ROWS, [], [])


@each_form
def test_wherever_a_writer_stops_for_too_long_only_that_row_suffers(tmp_path, name, text, encoding):
    content = text.encode(encoding)
    for cut in range(len(content)):
        reading = polled(tmp_path / name, content[:cut], encoding=encoding)
        reading.run_for(80)
        before = len(reading.values)
        whole = [row for row in reading.values if row in ROWS]
        reading.unreadable.clear()
        reading.reports.clear()
        append(tmp_path / name, content[cut:])
        reading.restart()
        reading.run()
        failed = ["has grown" in reason for reason in reading.unreadable]
        assert (failed in ([], [True]), reading.reports) == (True, []), cut
        assert whole + reading.values[before:] == ROWS[: len(whole)] + ROWS[len(whole) + len(failed) :], cut


@pytest.mark.parametrize("schedule", [{"every": 1}, {"every": 3600}, {"every": None, "cron": "0 0 * * *"}])
def test_a_last_line_without_an_end_is_read_after_a_minute_whatever_the_schedule(tmp_path, schedule):
    reading = polled(tmp_path / "a.csv", b"cents\n100\n12", **schedule)
    while not reading.values:
        reading.run(rows=1)
    started = reading.time
    while len(reading.values) < 2:
        reading.run(rows=2)
    assert (cents(reading), reading.time - started) == (["100", "12"], 60)


def test_a_row_that_waits_holds_up_no_other_file(tmp_path):
    (tmp_path / "a.csv").write_text("cents\n12")
    reading = Reading(Files(tmp_path / "*.csv", every=1))
    reading.run()
    (tmp_path / "b.csv").write_text("cents\n7\n")
    assert (reading.run(), cents(reading)) == (1, ["7"])


def test_a_single_poll_waits_the_minute_and_a_finite_source_or_an_archive_does_not(tmp_path):
    (tmp_path / "a.csv").write_text("cents\n12")
    once = Reading(Files(tmp_path / "a.csv", every=1), until_done=True)
    assert (once.run(), cents(once)) == (60, [])
    assert (once.run(), cents(once)) == (None, ["12"])
    finite = Reading(Files(tmp_path / "a.csv"))
    assert (finite.run(), cents(finite)) == (None, ["12"])
    packed = polled(tmp_path / "a.csv.gz", gzip.compress(b"cents\n12"))
    assert (packed.run(), cents(packed)) == (10, ["12"])


def test_a_last_line_that_is_touched_and_then_ended_is_read_once(tmp_path):
    reading = polled(tmp_path / "a.csv", b"cents\n12")
    reading.run_for(80)
    os.utime(tmp_path / "a.csv", (1, 1))
    reading.run_for(80)
    append(tmp_path / "a.csv", b"\n300\n")
    reading.run()
    assert (cents(reading), reading.unreadable, reading.reports) == (["12", "300"], [], [])


def test_a_row_that_grew_too_late_fails_whole_and_none_of_its_lines_becomes_a_row(tmp_path):
    reading = polled(tmp_path / "a.csv", b'id,cents\n1,"a\n')
    reading.run_for(80)
    append(tmp_path / "a.csv", b'b,c"\n2,300\n')
    reading.run()
    assert cents(reading) == ["300"]
    assert reading.records[1][0] == b'1,"a\nb,c"'
    assert "a.csv, line 2: the row has grown" in reading.unreadable[1]


def test_the_rows_after_a_quote_that_is_never_closed_are_read_once(tmp_path):
    reading = polled(tmp_path / "a.csv", b'id,cents\n1,"100\n2,200\n')
    reading.run_for(80)
    append(tmp_path / "a.csv", b"3,300\n")
    reading.run_for(80)
    assert (cents(reading), len(reading.unreadable)) == (["200", "300"], 1)


def test_what_is_appended_while_the_end_is_read_is_no_row_of_its_own(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"cents\n" + b"1\n" * 1999 + b"12")
    reading = Reading(Files(tmp_path / "a.csv"))
    reading.run(rows=2000)
    append(tmp_path / "a.csv", b"50\n")
    reading.run()
    assert cents(reading)[1999:] == ["12"]


@pytest.mark.parametrize(
    ("now", "reread", "values", "failed", "reports"),
    [
        (b"cents\n100\n12\n300\n", False, ["300"], 0, 0),
        (b"cents\n100\n1250\n300\n", False, ["300"], 1, 0),
        (b"cents\n100\n1250\n300\n", True, ["100", "1250", "300"], 0, 0),
        (b"cents\n100\n1350\n300\n", False, [], 0, 1),
        (b"cents\n999\n1250\n300\n", False, [], 0, 1),
    ],
)
def test_an_older_workers_position_after_half_a_line_is_taken_up(
    tmp_path, now, reread, values, failed, reports
):
    reading = polled(tmp_path / "a.csv", now, reread_changed=reread)
    entry = {"rows": 2, "line": 3, "checksum": zlib.crc32(b"cents10012"), "done": [12, 1]}
    reading.position = {str(tmp_path / "a.csv"): entry}
    reading.restart()
    reading.run()
    assert (cents(reading), len(reading.unreadable), len(reading.reports)) == (values, failed, reports)
