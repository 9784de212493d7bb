"""Sinks on the fake clock: positions, bad values, outages and locks."""

import csv
import errno
import threading
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from streamproc import Backoff, DefinitionError, Files, NodeFailed, NodeRetry, Record, Topology, Transient
from streamproc.connectors.appending import AppendedFile
from streamproc.testing import Driver
from tests.support.driving import outcomes


class ListSink:
    """Exactly once: opening cuts the list back. It stores records one by one, until `refuse` raises."""

    def __init__(self, refuse=lambda value: None, opening=()):
        self.records, self.opened, self.closed, self.threads = [], [], 0, set()
        self.refuse, self.opening = refuse, list(opening)

    def open(self, position):
        self.threads.add(threading.get_ident())
        self.opened.append(position)
        if self.opening:
            raise self.opening.pop()
        del self.records[position or 0 :]

    def write(self, records):
        self.threads.add(threading.get_ident())
        for record in records:
            self.refuse(record.value)
            self.records.append(record)
        return len(self.records)

    def close(self):
        self.closed += 1

    @property
    def values(self):
        return [record.value for record in self.records]


def passing():
    app = Topology("t")
    return app, app.topic("in").transform("work")


def to_sink(sink, **options):
    app, stream = passing()
    stream.to_sink("store", sink, **options)
    return app


def test_a_sink_gets_whole_records_on_one_thread_and_is_opened_at_its_position():
    sink = ListSink()
    with Driver(to_sink(sink)) as driver:
        sent = [
            Record(1, key="k", headers=[("h", b"v")], timestamp=5),
            Record(None, key="k", headers=[], timestamp=6),
        ]
        driver.send("in", *sent)
        assert (sink.records, len(sink.threads)) == (sent, 1)
        driver.crash()
    assert (sink.records, sink.opened, sink.closed) == (sent, [None, 2], 2)


def test_values_that_a_sink_refuses_fail_alone_and_the_rest_keep_their_order():
    def refuse(value):
        if value % 30 == 0:
            raise ValueError(f"no {value}")

    sink = ListSink(refuse)
    with Driver(to_sink(sink, on_item_failure="dead_letter")) as driver:
        driver.send("in", *range(100))
        assert sink.values == [n for n in range(100) if n % 30]
        assert [letter.value for letter in driver.dead_letters("store")] == [b"0", b"30", b"60", b"90"]
        assert outcomes(driver, "store") == {"processed": 96, "dead_lettered": 4}


def test_an_outage_of_a_sink_is_waited_out_and_costs_no_item():
    def refuse(value):
        if value == 2 and driver.clock.time < 60:
            raise ConnectionError("down")

    sink = ListSink(refuse)
    with Driver(to_sink(sink, on_item_failure="dead_letter")) as driver:
        driver.send("in", 1, 2, 3)
        driver.advance(59)
        assert 3 not in sink.values
        driver.advance(2)
        assert (sink.values, outcomes(driver, "store")) == ([1, 2, 3], {"processed": 3})


def test_a_sink_is_opened_again_under_node_retry():
    retry = NodeRetry(max_retries=2, backoff=Backoff.none())
    sink = ListSink(opening=[Transient("down")] * 2)
    with Driver(to_sink(sink, node_retry=retry)) as driver:
        driver.send("in", 1)
        assert sink.values == [1]
    with pytest.raises(NodeFailed, match="gave up after 3 attempts"):
        Driver(to_sink(ListSink(opening=[Transient("down")] * 3), node_retry=retry))


@pytest.mark.parametrize("position", [object(), "x" * 1000])
def test_a_position_that_cannot_be_stored_is_refused(position):
    sink = ListSink()
    sink.write = lambda records: position
    with pytest.raises(NodeFailed, match="JSON of at most 1,000 characters"):
        Driver(to_sink(sink))


def test_each_value_is_one_line_of_json_and_a_tombstone_is_none(tmp_path):
    app = Topology("t")
    app.topic("in").to_jsonl("store", tmp_path / "a.jsonl", on_item_failure="skip")
    with Driver(app) as driver:
        driver.send(
            "in", b'{\n"a": 1\r\n}', b"{oops", Record(None), b"null", b"123456789012345678901234567890"
        )
    assert (tmp_path / "a.jsonl").read_text() == '{"a":1}\nnull\n123456789012345678901234567890\n'


def test_a_row_with_too_many_columns_fails_alone(tmp_path):
    app, stream = passing()
    stream.to_csv("store", tmp_path / "a.csv", on_item_failure="skip")
    with Driver(app) as driver:
        driver.send("in", {"a": "=1+1"}, {str(n): n for n in range(2000)}, {"b": -2})
        assert outcomes(driver, "store") == {"processed": 2, "skipped": 1}
    with (tmp_path / "a.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["a", "b"], ["'=1+1", ""], ["", "-2"]]


def test_what_a_dead_worker_wrote_past_the_commit_is_cut_off_even_before_the_first_row(tmp_path):
    app, stream = passing()
    stream.to_jsonl("store", path := tmp_path / "a.jsonl")
    with Driver(app) as driver:
        for value, expected in ((1, "1\n"), (2, "1\n2\n")):
            with path.open("a") as file:
                file.write('{"half')
            driver.crash()
            driver.send("in", value)
            assert path.read_text() == expected


def test_a_sink_waits_for_a_file_that_another_process_has_locked(tmp_path, caplog):
    app, stream = passing()
    stream.to_jsonl("store", path := tmp_path / "a.jsonl")
    with closing(AppendedFile(path)) as other, Driver(app) as driver:
        driver.send("in", 1)
        driver.advance(5)
        assert (path.read_text(), caplog.text.count("is locked")) == ("", 1)
        other.close()
        driver.advance(1)
        assert path.read_text() == "1\n"


def test_a_full_disk_fails_the_node_and_never_an_item(tmp_path, monkeypatch):
    def full(self, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    app, stream = passing()
    stream.to_jsonl("store", tmp_path / "a.jsonl", on_item_failure="skip")
    driver = Driver(app)
    monkeypatch.setattr(AppendedFile, "append", full)
    with pytest.raises(NodeFailed, match=r"a.jsonl \(No space left on device\); free some space"):
        driver.send("in", 1)
    monkeypatch.undo()
    driver.crash()
    driver.close()
    assert (tmp_path / "a.jsonl").read_text() == "1\n"


def test_two_sinks_cannot_share_a_file(tmp_path):
    app, stream = passing()
    stream.to_jsonl("one", tmp_path / "a")
    stream.to_csv("two", tmp_path / "a")
    with pytest.raises(DefinitionError, match='"one" and "two" both use the file'):
        Driver(app)


@pytest.mark.parametrize(
    "meddle", [Path.unlink, lambda path: path.write_text("")], ids=["deleted", "emptied"]
)
def test_a_file_that_goes_while_the_sink_has_it_open_fails_the_node_and_never_an_item(tmp_path, meddle):
    app, stream = passing()
    stream.to_jsonl("store", path := tmp_path / "a.jsonl", on_item_failure="skip")
    driver = Driver(app)
    driver.send("in", 1)
    meddle(path)
    with pytest.raises(NodeFailed, match="while the sink had it open; put it back"):
        driver.send("in", 2)
    path.write_text("1\n")
    driver.crash()
    driver.close()
    assert path.read_text() == "1\n2\n"


def test_a_deleted_file_is_begun_afresh_only_if_the_loss_is_accepted(tmp_path):
    app = Topology("load")
    kept, lost = tmp_path / "kept.csv", tmp_path / "lost.csv"
    rows = app.source("read", Files(tmp_path / "*.jsonl"))
    rows.to_csv("keep", kept)
    rows.to_csv("lose", lost)
    run = partial(app.run, data_dir=tmp_path / "data", until_done=True)
    (tmp_path / "a.jsonl").write_text('{"n": 1}\n')
    run()
    lost.unlink()
    (tmp_path / "b.jsonl").write_text('{"n": 2}\n')
    with pytest.raises(NodeFailed, match=r"is missing or empty.*--accept-data-loss"):
        run()
    run(accept_data_loss=True)
    run()
    assert (kept.read_text(), lost.read_text()) == ("n\n1\n2\n", "n\n2\n")
