"""Sources on the fake clock: positions, failures, schedules, and what becomes of bad values."""

import gzip
import threading
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from streamproc import (
    Backoff,
    Chunk,
    DefinitionError,
    Files,
    NodeFailed,
    NodeRetry,
    Record,
    Topology,
    Transient,
)
from streamproc.metadata import control
from streamproc.model.errors import NewerFormat
from streamproc.runtime.sources import position as stored_position
from streamproc.testing import Driver, FakeClock
from tests.support.driving import outcomes, values
from tests.support.waiting import wait_until


@dataclass
class Row:
    n: int


def number(row: Row) -> int:
    return row.n


class Scripted:
    """Yields the chunks, and raises the exceptions, that follow its position."""

    def __init__(self, *script, finite=True):
        self.script, self.finite, self.positions = list(script), finite, []

    def read(self, position, context):
        self.positions.append(dict(position))
        while self.script:
            if isinstance(entry := self.script.pop(0), Exception):
                raise entry
            yield entry


class Ticker:
    finite = False
    closed = 0

    def read(self, position, context):
        try:
            for n in range(position.get("next", 0), 10**9):
                yield Chunk([n], {"next": n + 1}, wait=10)
        finally:
            self.closed += 1


def to_out(source, *steps, topology=None, **options):
    app = Topology("t", **(topology or {}))
    work = app.source("read", source, **options).transform("work", *steps)
    work.to_topic("out")
    work.errors().to_topic("bad")
    return app


def steer(driver, key, entry):
    driver._producer.write("t.control", [control.control_row(key, entry)], control.STEERING)
    driver._producer.commit()
    driver.advance()


def test_a_source_goes_on_from_its_position_after_a_crash():
    source = Ticker()
    with Driver(to_out(source)) as driver:
        driver.advance(25)
        assert values(driver) == [0, 1, 2]
        driver.crash()
        assert values(driver) == [0, 1, 2, 3]
        assert outcomes(driver, "read") == {"processed": 4}
    assert source.closed == 2


def test_a_paused_source_reads_nothing_until_it_is_resumed():
    with Driver(to_out(Ticker())) as driver:
        steer(driver, control.pause_key("read"), {"time": 0, "by": "a test"})
        driver.advance(100)
        assert values(driver) == [0]
        steer(driver, control.pause_key("read"), None)
        assert values(driver) == [0, 1]


@pytest.mark.parametrize("guarantee", ["exactly_once", "at_least_once"])
def test_a_position_may_outgrow_the_checkpoint_and_lose_entries_again(guarantee):
    entries = {f"entry {n}": {"é": "x" * n} for n in range(0, 900, 10)}
    source = Scripted(Chunk([1], entries), Chunk([], {"entry 10": None, "entry 20": 5}))
    with Driver(to_out(source, topology={"guarantee": guarantee})) as driver:
        driver.crash()
    del entries["entry 10"]
    assert source.positions == [{}, entries | {"entry 20": 5}]


def test_a_position_that_the_log_has_lost_is_refused():
    driver = Driver(to_out(Scripted(Chunk([1], {str(n): "x" * 500 for n in range(3)}))))
    changelog = stored_position.Partition("t.read.changelog", 0)
    driver._broker.purge(driver._broker.offsets([changelog], "end"))
    with pytest.raises(NodeFailed, match=r"has lost 3 entries.*--accept-data-loss"):
        driver.crash()


def test_a_position_of_a_later_release_is_refused(monkeypatch):
    monkeypatch.setattr(stored_position, "VERSION", 2)
    driver = Driver(to_out(Scripted(Chunk([1], {"at": 1}))))
    monkeypatch.undo()
    with pytest.raises(NewerFormat, match='position of source "read"'):
        driver.crash()


def test_records_keep_their_key_headers_and_time_and_reach_every_reader():
    record = Record({"n": 1}, key=7, headers={"h": "v"}, timestamp=datetime(2020, 1, 1, tzinfo=UTC))
    app = Topology("t")
    stream = app.source("read", Scripted(Chunk([record, Record(None, key="gone"), {"n": 2}])))
    stream.to_topic("direct")
    stream.transform("work").to_topic("out")
    with Driver(app, clock=FakeClock(50)) as driver:
        assert driver.read("direct") == driver.read("out") == [
            Record({"n": 1}, key="7", headers=[("h", b"v")], timestamp=1577836800),
            Record(None, key="gone", headers=[], timestamp=50),
            Record({"n": 2}, key=None, headers=[], timestamp=50),
        ]  # fmt: skip


def test_a_value_that_cannot_be_written_fails_alone_in_the_node_that_reads_it():
    source = Scripted(Chunk([1, object(), "x" * 2_000_000, Record(2, timestamp="noon"), 3]))
    with Driver(to_out(source)) as driver:
        assert values(driver) == [1, 3]
        reasons = [row["error_description"] for row in values(driver, "bad")]
    assert [reason.startswith('source "read": ') for reason in reasons] == [True] * 3
    assert "JSON has no object" in reasons[0]
    assert "2,000,002 bytes is over" in reasons[1]
    assert "'noon'" in reasons[2]


def test_an_unreadable_row_is_kept_out_of_a_users_topic_and_counted(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("a,b\n1,2\n3\n")
    app = Topology("t")
    app.source("read", Files(tmp_path / "a.csv")).to_topic("out")
    with Driver(app) as driver:
        assert values(driver) == [{"a": "1", "b": "2"}]
        assert outcomes(driver, "read") == {"processed": 1, "skipped": 1}
    assert "a.csv, line 3: it has 1 cells" in caplog.text


def test_rows_of_a_file_take_the_codec_of_the_node_that_reads_them(tmp_path):
    class Repr:
        encode = staticmethod(lambda value: b"!" + value["n"].encode())
        decode = staticmethod(lambda data: int(data[1:]))

    (tmp_path / "a.csv").write_text("n\n4\n")
    app = Topology("t")
    app.source("read", Files(tmp_path / "a.csv")).transform("work", lambda n: n + 1, codec=Repr()).to_topic(
        "out"
    )
    with Driver(app) as driver:
        assert values(driver) == [5]


def test_the_type_of_a_step_behind_a_merge_still_finds_the_columns(tmp_path):
    (tmp_path / "a.csv").write_text("Report\n\n N \n4\n")
    app = Topology("t")
    both = app.source("read", Files(tmp_path / "a.csv")).merge("both", app.topic("in"))
    both.transform("work", number).to_topic("out")
    with Driver(app) as driver:
        assert values(driver) == [4]


RETRY = NodeRetry(max_retries=2, backoff=Backoff.none())


def test_case_11_a_source_is_set_up_again_under_node_retry():
    source = Scripted(*[Transient("down")] * 5)
    with pytest.raises(NodeFailed, match='"read" failed: gave up after 3 attempts: Transient: down'):
        Driver(to_out(source, node_retry=RETRY))
    assert len(source.positions) == 3


def test_case_11_an_error_after_the_first_item_is_logged_and_not_retried(caplog):
    source = Scripted(Chunk([1]), Transient("down"), Chunk([2]))
    with Driver(to_out(source, node_retry=RETRY)) as driver:
        driver.advance(3600)
        assert (values(driver), len(source.positions)) == ([1], 1)
    assert "stopped reading after Transient: down" in caplog.text


def test_an_endless_source_that_raised_is_read_again_at_its_next_poll():
    script = Chunk([1], {"at": 1}, wait=60), OSError("gone"), Chunk([2], wait=60)
    source = Scripted(*script, finite=False)
    with Driver(to_out(source)) as driver:
        driver.advance(119)
        assert values(driver) == [1]
        driver.advance(1)
        assert (values(driver), source.positions) == ([1, 2], [{}, {"at": 1}])


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        ({"n": 1}, "read must yield Chunk"),
        (Chunk("text"), "read must yield Chunk"),
        (Chunk([1], {"at": object()}), "a position maps text to JSON"),
        (Chunk([1], 5), "a position maps text to JSON"),
    ],
)
def test_a_source_that_breaks_the_protocol_is_told_how(chunk, message):
    with pytest.raises(NodeFailed, match=message):
        Driver(to_out(Scripted(chunk)))


def test_a_source_that_blocks_holds_up_no_commit():
    release = threading.Event()

    class Blocking:
        finite = True

        def read(self, position, context):
            yield Chunk([1])
            release.wait(60)
            yield Chunk([2])

    with Driver(to_out(Blocking()), patience=1, when_stuck="ignore") as driver:
        wait_until(lambda: driver.advance() or values(driver) == [1])
        release.set()
        wait_until(lambda: driver.advance() or values(driver) == [1, 2])


def test_case_31_an_unreadable_file_stays_until_it_is_mended_and_is_then_ingested_once(tmp_path, caplog):
    for n in (1, 2, 3):
        (tmp_path / f"{n}.csv.gz").write_bytes(gzip.compress(b"n\n%d\n" % n)[: -4 if n == 2 else None])
    with Driver(to_out(Files(tmp_path / "*.gz", every=60), number)) as driver:
        assert values(driver) == [1, 3]
        driver.advance(60)
        assert (values(driver), caplog.text.count("cannot read")) == ([1, 3], 2)
        (tmp_path / "2.csv.gz").write_bytes(gzip.compress(b"n\n2\n"))
        driver.advance(60)
        assert values(driver) == [1, 3, 2]
        driver.crash()
        driver.advance(600)
        assert values(driver) == [1, 3, 2]
    assert len(list(tmp_path.iterdir())) == 3


def test_hundreds_of_files_are_each_remembered(tmp_path):
    for n in range(200):
        (tmp_path / f"{n:03}.jsonl").write_text(f'{{"n": {n}}}\n')
    with Driver(to_out(Files(tmp_path / "*.jsonl"), number)) as driver:
        (tmp_path / "000.jsonl").write_text('{"n": 0}\n{"n": 200}\n')
        driver.crash()
        assert values(driver) == list(range(201))


def test_cron_polls_at_the_local_time_and_makes_up_for_one_that_was_missed(tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n")
    files = Files(tmp_path / "*.csv", cron="0 6 * * *", time_zone="Europe/Oslo")
    with Driver(
        to_out(files, number), clock=FakeClock(datetime(2024, 7, 1, tzinfo=UTC).timestamp())
    ) as driver:
        driver.advance(4 * 3600 - 1)
        assert values(driver) == []
        driver.advance(1)
        (tmp_path / "b.csv").write_text("n\n2\n")
        assert values(driver) == [1]
        driver.clock.time += 30 * 3600
        driver.crash()
        assert values(driver) == [1, 2]


def test_a_file_that_is_still_growing_waits_until_it_is_stable(tmp_path):
    (tmp_path / "a.csv").write_text("n\n1")
    with Driver(to_out(Files(tmp_path / "*.csv", every=10, stable_for=5), number)) as driver:
        (tmp_path / "a.csv").write_text("n\n123\n")
        driver.advance(14)
        assert values(driver) == []
        driver.advance(1)
        assert values(driver) == [123]


def test_a_polled_folder_without_a_pattern_is_refused(tmp_path):
    with pytest.raises(DefinitionError, match=r'"read": no file matches .* add a pattern'):
        Driver(to_out(Files(tmp_path, every=5)))


def test_a_polled_pattern_that_matches_nothing_at_the_start_is_warned_of(tmp_path, caplog):
    Driver(to_out(Files(tmp_path / "typo" / "*.csv", every=5))).close()
    assert f"no file matches {tmp_path}/typo/*.csv yet" in caplog.text
