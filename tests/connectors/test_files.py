import gzip
import os
import zipfile
from datetime import UTC, datetime

import pytest

from streamproc.connectors.files import Files
from streamproc.connectors.reading.lines import MAX_LINE
from streamproc.model.errors import DefinitionError
from tests.connectors.reading import Reading


def numbered(start, stop):
    return "".join(f'{n},"two\nlines"\n' for n in range(start, stop))


def ids(reading):
    return [int(row["id"]) for row in reading.values]


def read(path, content, **options):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    reading = Reading(Files(path, **options))
    reading.run()
    return reading


def test_a_row_carries_its_file_its_line_and_its_key(tmp_path):
    path = tmp_path / "a [1].CSV"
    _, key, headers = read(path, "id,text\n\n" + numbered(0, 2), key="id").records[1]
    assert (key, headers) == (b"1", {"file": bytes(path), "line": b"5"})


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"9", "it has 1 cells, and the header has 2"),
        (b"9,a,", "it has 3 cells"),
        (b'9,"never closed', "it is not CSV"),
        (b"9,\xff", "encoding="),
        (b"id,text", "it repeats the header"),
    ],
)
def test_a_bad_row_is_one_item_and_loses_no_neighbour(tmp_path, bad, cause):
    rest = "".join(f"{n},a\n" for n in range(1, 3000)).encode()
    reading = read(tmp_path / "a.csv", b"id,text\n0,a\n" + bad + b"\n" + rest)
    assert ids(reading) == list(range(3000))
    assert reading.records[1][0] == bad
    assert [cause in reason and "a.csv, line 3: " in reason for reason in reading.unreadable] == [True]


STRAY_QUOTES = 'id\ttitle\n1\t"Best lamp\n2\tPlain desk\n\n3\tMonitor 27"\n4\tChair\n'


@pytest.mark.parametrize(
    "content",
    [
        STRAY_QUOTES,
        STRAY_QUOTES.replace("\t", "|"),
        'id,a,b\n1,"x,y\n2,x,y\n3,x,27"\n4,x,y\n',
    ],
)
def test_two_stray_quotes_fail_one_row_and_join_none(tmp_path, content):
    reading = read(tmp_path / "a.tsv", content)
    assert ids(reading) == [2, 3, 4]
    assert ["line 2: " in reason and "quoted=False" in reason for reason in reading.unreadable] == [True]


@pytest.mark.parametrize(
    ("quoted", "titles"),
    [
        (False, ['"Best lamp', "Plain desk", 'Monitor 27"', "Chair"]),
        (True, ["Best lamp\n2\tPlain desk\n\n3\tMonitor 27", "Chair"]),
    ],
)
def test_an_option_says_what_quotes_mean(tmp_path, quoted, titles):
    assert [row["title"] for row in read(tmp_path / "a.tsv", STRAY_QUOTES, quoted=quoted).values] == titles


@pytest.mark.parametrize(
    ("delimiter", "cell"), [("\t", "two\nlines"), ("\t", "a\tb\nc"), (",", "Main St 1\nSpringfield, IL")]
)
def test_a_quoted_cell_may_still_hold_lines_and_delimiters(tmp_path, delimiter, cell):
    reading = read(tmp_path / "a.csv", f'id{delimiter}text\n1{delimiter}"{cell}"\n')
    assert reading.values == [{"id": "1", "text": cell}]


def test_a_stray_quote_in_the_header_takes_in_no_rows(tmp_path):
    content = 'id\t"title\n1\tMonitor 27"\n2\tChair\n'
    refused = read(tmp_path / "a.tsv", content)
    assert refused.records == []
    assert "quoted=False" in refused.reports[0]
    assert ids(read(tmp_path / "a.tsv", content, quoted=False)) == [1, 2]


@pytest.mark.parametrize("bad", [b'{"id": ', b'"\xff"', b"[" * 5000 + b"]" * 5000])
def test_a_broken_json_line_is_one_item(tmp_path, bad):
    reading = read(tmp_path / "a.jsonl", b'\xef\xbb\xbf{"id": 0}\r\n \n' + bad + b'\n{"id": 1}')
    assert (ids(reading), reading.records[1][0]) == ([0, 1], bad)
    assert "a.jsonl, line 3: " in reading.unreadable[0]


@pytest.mark.parametrize(
    ("name", "before", "after"), [("a.csv", "id\n0\n", "1"), ("a.jsonl", '{"id":0}\n', '{"id":1}')]
)
def test_a_line_past_the_limit_is_one_small_item(tmp_path, name, before, after):
    reading = read(tmp_path / name, f"{before}{'7' * 5 * MAX_LINE}\n{after}\n")
    assert ids(reading) == [0, 1]
    assert len(reading.records[1][0]) == 1000
    assert "limit of 1,000,000 characters" in reading.unreadable[0]


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".csv.zip"])
def test_reading_resumes_in_the_middle_of_a_file_and_never_repeats_it(tmp_path, suffix):
    content = ("id,text\n" + numbered(0, 5000)).encode()
    path = tmp_path / f"a{suffix}"
    path.write_bytes(gzip.compress(content) if suffix == ".csv.gz" else content)
    if suffix == ".csv.zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("a.csv", content)
    reading = Reading(Files(path))
    reading.run(rows=1)
    assert 0 < len(reading.values) < 5000
    for _ in range(2):
        reading.restart()
        reading.run()
    assert ids(reading) == list(range(5000))
    assert reading.records[-1][2]["line"] == b"10000"


def test_no_row_of_a_damaged_archive_gets_out(tmp_path):
    whole = gzip.compress(("id,text\n" + numbered(0, 50_000)).encode())
    reading = read(tmp_path / "a.csv.gz", whole[:-100])
    assert reading.records == []
    assert "a.csv.gz" in reading.reports[0]


def test_a_touched_file_is_not_read_again_and_an_appended_one_goes_on(tmp_path):
    path = tmp_path / "a.csv"
    reading = read(path, "id\n0\n", every=5)
    os.utime(path, (1, 1))
    assert (reading.run(), ids(reading)) == (5, [0])
    path.write_text("id\n0\n1\n")
    reading.run()
    assert (ids(reading), reading.reports) == ([0, 1], [])


@pytest.mark.parametrize(("reread", "expected", "reports"), [(False, [0], 1), (True, [0, 7, 8], 0)])
def test_a_rewritten_file_is_reported_or_on_request_read_again(tmp_path, reread, expected, reports):
    reading = read(tmp_path / "a.csv", "id\n0\n", every=5, reread_changed=reread)
    (tmp_path / "a.csv").write_text("id\n7\n8\n")
    reading.run()
    assert ids(reading) == expected
    assert sum("reread_changed=True" in report for report in reading.reports) == reports


def test_a_file_that_was_empty_is_read_once_it_has_rows(tmp_path):
    reading = read(tmp_path / "a.csv", "", every=5)
    (tmp_path / "a.csv").write_text("id\n7\n")
    reading.run()
    assert (ids(reading), reading.reports) == ([7], [])


def test_a_file_is_left_alone_while_it_grows(tmp_path):
    path = tmp_path / "a.csv"
    reading = read(path, "id\n1", stable_for=3)
    path.write_text("id\n12\n")
    assert (reading.run(), ids(reading)) == (3, [])
    assert (reading.run(), ids(reading)) == (None, [12])


def test_cron_keeps_local_time_and_makes_up_for_a_missed_run(tmp_path):
    (tmp_path / "a.csv").write_text("id\n1\n")
    start = datetime(2024, 3, 30, tzinfo=UTC).timestamp()
    reading = Reading(Files(tmp_path / "*.csv", cron="0 6 * * *", time_zone="Europe/Oslo"), time=start)
    assert (reading.run(), ids(reading)) == (5 * 3600, [])
    assert (reading.run(), ids(reading)) == (23 * 3600, [1])  # Summer time begins.
    (tmp_path / "b.csv").write_text("id\n2\n")
    reading.time += 3600
    reading.restart()
    assert (reading.run(), ids(reading)) == (23 * 3600, [1, 2])


def test_a_finite_source_needs_a_file_and_a_polling_one_does_not(tmp_path):
    Files(tmp_path / "*.csv", every=1).check()
    with pytest.raises(DefinitionError, match="no file matches"):
        Files(tmp_path / "*.csv").check()


def test_an_unknown_extension_asks_for_the_format(tmp_path):
    assert "format=" in read(tmp_path / "a.txt", "id\n1\n").reports[0]
    assert ids(read(tmp_path / "a.txt", "id\n1\n", format="csv")) == [1]


@pytest.mark.parametrize(
    "options",
    [
        {"every": 0},
        {"cron": "often"},
        {"cron": "* * * * *", "every": 1},
        {"time_zone": "Mars/Base", "cron": "* * * * *"},
        {"encoding": "klingon"},
        {"delimiter": "::"},
        {"missing": "NA"},
        {"format": "xlsx"},
        {"decimal": ";"},
        {"header_line": 0},
        {"quoted": "no"},
        {"two_digit_years_from": 30},
    ],
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(DefinitionError, match=next(iter(options))):
        Files("*.csv", **options)
